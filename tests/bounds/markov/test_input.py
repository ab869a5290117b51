import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from pymc_unbiased import InvalidInputError, markov
from tests.bounds.markov.examples import TWO_RATES, TWO_STATES


@pytest.mark.parametrize(
    ("matrix", "continuous", "cause"),
    [
        ([[0.9, 0.2], [0.2, 0.8]], False, "row 0 sums to 1.1"),
        (TWO_STATES.T, False, "transpose"),
        (TWO_RATES.T, True, "transpose"),
        (TWO_RATES, False, "continuous_time=True"),
        (TWO_STATES, True, "sum to zero"),
        (1e-30 * np.array([[-1, 2], [2, -2]]), True, "sum to zero"),
        ([[1.1, -0.1], [0.2, 0.8]], False, r"negative probability, -0.1, at \[0, 1\]"),
        ([[1, -1], [2, -2]], True, "negative rate"),
        (np.eye(2), False, "reducible"),
        ([[1, 0], [0.5, 0.5]], False, "reducible"),
        (sparse.csr_array(([1, 0, 0, 1], [0, 1, 0, 1], [0, 2, 4])), False, "reducible"),
        (np.zeros((2, 2)), True, "reducible"),
        ([[0.5, 0.5]], False, "square"),
        ([], False, "square"),
        ([[np.nan, 1], [0.5, 0.5]], False, "finite"),
        ([[1], [0.5, 0.5]], False, "real numbers"),
        (TWO_STATES + 0j, False, "real numbers"),
        (np.full((3, 3), 1 / 3), False, "one value for each state"),
    ],
)
def test_a_bad_chain_is_refused_by_name(matrix, continuous, cause):
    with pytest.raises(InvalidInputError, match=cause):
        markov.steady_state_bounds(matrix, [0, 1], 0.1, continuous_time=continuous)


LABELLED = pd.DataFrame(TWO_STATES, ["up", "down"], ["up", "down"])


def dynamics(**changes):
    return markov.Hypocoercive(**{"sampler": "langevin", "gap": 1, "concavity": 0} | changes)


def guarantee(**options):
    return markov.chain_guarantee(TWO_STATES, [0, 1], **options)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: markov.steady_state_bounds(TWO_STATES, [0, 1], -1), "kl_rate"),
        (lambda: markov.steady_state_bounds(TWO_STATES, [0, 1], np.nan), "kl_rate"),
        (lambda: markov.steady_state_bounds(TWO_STATES, [0, np.inf], 1), "finite"),
        (lambda: markov.worst_case_chain(TWO_STATES, [0, 1], 1, "top"), "bound"),
        (lambda: markov.entropy_rate(TWO_STATES, np.full((3, 3), 1 / 3)), "same states"),
        (lambda: markov.entropy_rate(np.eye(2), TWO_STATES), "`alternative` is reducible"),
        (
            lambda: markov.poincare_bounds(np.roll(np.eye(3), 1, 1), [0, 1, 2], 1, reversible=True),
            "not reversible",
        ),
        (lambda: markov.asymptotic_variance(LABELLED, pd.Series({"up": 0, "off": 1})), "labels"),
        (lambda: guarantee().interval(7, 10), "between 0 and 1"),
        (lambda: markov.diffusion_entropy_rate(np.sin, abs, np.ones((4, 99)), noise=1), "chains"),
        (lambda: guarantee(start=2), "start"),
        (lambda: guarantee(start="first"), "start"),
        (lambda: guarantee(start=[0.5, 0.6]), "sum to one"),
        (lambda: guarantee().half_width(0.5), "time"),
        (lambda: guarantee().half_width(10, ci_prob=95), "ci_prob"),
        (lambda: guarantee().run_length(0), "half_width"),
        (lambda: markov.poincare_guarantee(0, max_deviation=1, log_start_norm=0), "constant"),
        (lambda: markov.poincare_guarantee(1, max_deviation=1, log_start_norm=-1), "log_start"),
        (lambda: dynamics().guarantee(max_deviation=1, variance=2, log_start_norm=0), "variance 2"),
        (lambda: dynamics().rate(0), "refresh_rate"),
        (lambda: dynamics().rate(1e200), "too far apart"),
        (lambda: dynamics(sampler="nuts"), "sampler"),
        (lambda: dynamics(concavity=-1), "concavity"),
        (lambda: dynamics(sampler="bouncy_particle"), "dimension"),
        (lambda: dynamics(sampler="zig_zag"), "hessian_bound"),
        (lambda: dynamics(hessian_bound=0.5), "No density"),
        (lambda: markov.gaussian_log_start_norm(2, 1, 3), "cannot exceed"),
        (lambda: markov.log_sobolev_bounds([0, 1], 0.1, constant=1), "probabilities"),
        (lambda: markov.log_sobolev_bounds(np.exp, 0.1, constant=1), "not 0 at 0"),
        (lambda: markov.diffusion_entropy_rate(np.sum, np.sin, np.ones((5, 2)), noise=1), "shape"),
        (lambda: markov.diffusion_entropy_rate(np.sin, np.sin, np.ones(5), noise=[1, 2]), "noise"),
        (lambda: markov.diffusion_entropy_rate(1, np.sin, np.ones(5), noise=1), "function"),
    ],
)
def test_a_bad_argument_is_refused_by_name(call, cause):
    with pytest.raises(InvalidInputError, match=cause):
        call()


def test_a_forbidden_jump_costs_infinity_and_a_dropped_one_does_not():
    flip, ring = [[0, 1], [1, 0]], np.roll(np.eye(3), 1, axis=1) - np.eye(3)
    assert markov.entropy_rate(TWO_STATES, flip) == np.inf
    assert markov.entropy_rate(ring + ring.T, ring, continuous_time=True) == np.inf
    assert_allclose(markov.entropy_rate(flip, TWO_STATES), -np.log(0.1 * 0.2) / 2)
    assert_allclose(markov.entropy_rate(ring, ring + ring.T, continuous_time=True), 1)


@pytest.mark.parametrize("held", [lambda table: table, xr.DataArray])
def test_states_are_matched_by_label(held):
    shuffled, f = held(LABELLED[["down", "up"]]), held(pd.Series({"down": 1, "up": 0}))
    expected = markov.steady_state_bounds(TWO_STATES, [0, 1], 0.01)
    assert markov.steady_state_bounds(shuffled, f, np.array(0.01)) == expected
    assert markov.steady_state_bounds(TWO_STATES, pd.Series({1: 1, 0: 0}), 0.01) == expected
    assert markov.entropy_rate(held(LABELLED.iloc[::-1]), shuffled) == 0
    assert_allclose(markov.stationary_distribution(shuffled)["down"], 1 / 3)
    worst = markov.worst_case_chain(shuffled, f, 0.01)
    assert_allclose(markov.stationary_distribution(worst)["down"], expected.upper)
    for start in "down", held(pd.Series({"down": 1, "up": 0})):
        found = markov.chain_guarantee(shuffled, f, start=start)
        assert_allclose(found.half_width(1000), guarantee(start=1).half_width(1000))


def test_a_posterior_variable_is_read_as_chains_of_points():
    draws = np.random.default_rng(0).normal(size=(4, 50))
    rate, _ = markov.diffusion_entropy_rate(
        lambda x: 2 * x, lambda x: x, xr.DataArray(draws, dims=["chain", "draw"]), noise=1
    )
    assert_allclose(rate, np.mean(draws**2) / 2)


def test_rounded_input_is_accepted_and_left_unchanged():
    matrix = sparse.csr_array(TWO_STATES.astype(np.float32))
    assert_allclose(markov.stationary_distribution(matrix), [2 / 3, 1 / 3], rtol=1e-6)
    assert_array_equal(matrix.toarray(), TWO_STATES.astype(np.float32))
