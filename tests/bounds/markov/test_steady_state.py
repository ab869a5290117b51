import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from pymc_unbiased import UnbiasedError, markov
from tests.bounds.markov import examples as ex

seeds = st.integers(0, 2**32)
quick = settings(derandomize=True, deadline=None, max_examples=60)


@pytest.mark.parametrize(
    ("baseline", "alternative", "continuous", "rate", "bias"),
    [
        (ex.TWO_STATES, [[0.85, 0.15], [0.2, 0.8]], False, 0.006991494, (-0.1248542, 0.1379233)),
        (ex.TWO_RATES, [[-1.5, 1.5], [2, -2]], True, 0.06182724, (-0.1270767, 0.1408161)),
    ],
)
@pytest.mark.parametrize(
    "hold", [np.ndarray.tolist, pd.DataFrame, xr.DataArray, sparse.csc_matrix, sparse.coo_array]
)
def test_known_answers(baseline, alternative, continuous, rate, bias, hold):
    found = markov.entropy_rate(alternative, hold(baseline), continuous_time=continuous)
    bounds = markov.steady_state_bounds(
        hold(baseline), [False, True], found, continuous_time=continuous
    )
    assert_allclose(found, rate, rtol=1e-6)
    assert_allclose(np.array(bounds) - 1 / 3, bias, rtol=1e-6)


def test_known_poincare_bound():
    bounds = markov.poincare_bounds(ex.TWO_RATES, [0, 1], 0.06182724, continuous_time=True)
    assert_allclose(bounds.upper - 1 / 3, 0.1490878, rtol=1e-6)


@quick
@given(seeds, st.floats(0.01, 3))
def test_every_alternative_lies_inside(seed, change):
    matrix, f, continuous = ex.random_example(seed, decades=3)
    factors = np.exp(change * np.random.default_rng(seed).normal(size=matrix.shape))
    alternative = ex.from_weights(matrix * factors, continuous)
    rate = markov.entropy_rate(alternative, matrix, continuous_time=continuous)
    lower, upper = markov.steady_state_bounds(matrix, f, rate, continuous_time=continuous)
    assert lower - 1e-8 <= ex.dense_law(alternative, continuous) @ f <= upper + 1e-8


def assert_attained(matrix, f, rate, continuous):
    bounds = markov.steady_state_bounds(matrix, f, rate, continuous_time=continuous)
    for side, bound in bounds._asdict().items():
        worst = markov.worst_case_chain(matrix, f, rate, side, continuous_time=continuous)
        assert sparse.issparse(worst) == sparse.issparse(matrix)
        assert markov.entropy_rate(worst, matrix, continuous_time=continuous) <= rate * (1 + 1e-5)
        mean = markov.stationary_distribution(worst, continuous_time=continuous) @ f
        assert abs(mean - bound) <= 1e-7 * np.ptp(f)
    return bounds


@quick
@given(seeds, st.sampled_from([0, 1, 4, 12]), st.floats(-12, 2))
def test_the_worst_case_chain_attains_the_bound(seed, decades, log_rate):
    matrix, f, continuous = ex.random_example(seed, decades)
    assert_attained(matrix, f, 10**log_rate, continuous)


@pytest.mark.parametrize("kind", ["dense", "reversible", "birth_death", "two_wells"])
@pytest.mark.parametrize("continuous", [False, True])
def test_matches_dense_eigenvalues(kind, continuous):
    example = ex.random_example(3, kind=kind, continuous=continuous)
    upper = markov.steady_state_bounds(*example[:2], 1e-3, continuous_time=continuous).upper
    assert_allclose(upper, ex.dense_upper_bound(example, 1e-3), rtol=1e-7)


@quick
@given(seeds, st.sampled_from([1, 4, 10]), st.floats(-10, 0))
def test_each_relaxed_bound_contains_the_sharp_one(seed, decades, log_rate):
    matrix, f, continuous = ex.random_example(seed, decades)
    rate, time = 10**log_rate, {"continuous_time": continuous}
    law = markov.stationary_distribution(matrix, **time)
    shift = markov.chain_guarantee(matrix, f, **time).bias_bound(rate)
    relaxed = [(law @ f - shift, law @ f + shift)]
    relaxed += [
        markov.poincare_bounds(matrix, f, rate, reversible=r, **time) for r in (None, False)
    ]
    if continuous:
        # Diaconis and Saloff-Coste's log-Sobolev constant, which two states attain.
        ratio = 2.0 if law.min() > 0.4999 else np.log(1 / law.min() - 1) / (1 - 2 * law.min())
        constant = ratio * markov.poincare_constant(matrix, **time)
        relaxed.append(markov.log_sobolev_bounds(f, rate, constant=constant, probabilities=law))
    sharp = markov.steady_state_bounds(matrix, f, rate, **time)
    for lower, upper in relaxed:
        assert lower - 1e-8 <= sharp.lower <= sharp.upper <= upper + 1e-8


@quick
@given(seeds)
def test_linearisation_is_the_limit_for_small_rates(seed):
    matrix, f, continuous = ex.random_example(seed, kind="sparse")
    sharp = markov.steady_state_bounds(matrix, f, 1e-10, continuous_time=continuous)
    linear = markov.linearized_bounds(matrix, f, 1e-10, continuous_time=continuous)
    assert_allclose(np.ptp(sharp), np.ptp(linear), rtol=1e-3, atol=1e-7)


@quick
@given(seeds)
def test_spectral_quantities_match_dense_algebra(seed):
    matrix, f, continuous = ex.random_example(seed)
    law, moving = ex.dense_law(matrix, continuous), ex.dense_generator(matrix, continuous)
    similar = np.sqrt(law)[:, None] * moving / np.sqrt(law)
    gap = -np.linalg.eigvalsh(similar + similar.T)[-2] / 2
    centred = f - law @ f
    g = np.linalg.solve(law - moving, centred)
    variance = law @ (centred * (2 * g - (not continuous) * centred))
    assert_allclose(markov.poincare_constant(matrix, continuous_time=continuous), 1 / gap, 1e-7)
    found = markov.asymptotic_variance(matrix, f, continuous_time=continuous)
    assert_allclose(found, variance, rtol=1e-7, atol=1e-12)


def test_extreme_budgets_and_trivial_chains():
    assert_allclose(markov.steady_state_bounds(ex.TWO_STATES, [0, 1], 0), 1 / 3)
    assert markov.steady_state_bounds(ex.TWO_STATES, [0, 1], np.inf) == (0, 1)
    assert markov.steady_state_bounds(ex.TWO_STATES, [0, 1], 1e6) == (0, 1)
    assert markov.steady_state_bounds(ex.TWO_STATES, [7, 7], 0.1) == (7, 7)
    for matrix, time in ([[1]], {}), ([[0]], {"continuous_time": True}):
        assert markov.steady_state_bounds(matrix, [3], 0.1, **time) == (3, 3)
        assert markov.poincare_bounds(matrix, [3], 0.1, **time) == (3, 3)
        assert markov.entropy_rate(matrix, matrix, **time) == 0
        assert markov.chain_guarantee(matrix, [3], **time).half_width(5) == 0
        assert_allclose(markov.worst_case_chain(matrix, [3], 0.1, **time), matrix)


def test_a_large_budget_stops_at_the_best_cycle():
    no_holding = (1 - np.eye(3)) / 2
    assert_allclose(markov.steady_state_bounds(no_holding, [0, 1, 5], 50), (0.5, 3), rtol=1e-11)
    rotation = np.roll(np.eye(3), 1, axis=1)
    assert_allclose(markov.steady_state_bounds(rotation, [0, 1, 5], 0.1), 2, rtol=1e-11)
    assert markov.poincare_bounds(rotation, [0, 1, 5], 0.1) == (0, 5)


@pytest.mark.parametrize("scale", [1e-100, 1e-20, 1e20, 1e100])
def test_units_of_time_and_of_f_do_not_matter(scale):
    f = scale * np.array([5, 6])
    for method in markov.steady_state_bounds, markov.poincare_bounds, markov.linearized_bounds:
        usual = method(ex.TWO_RATES, [5, 6], 0.06, continuous_time=True)
        scaled = method(scale * ex.TWO_RATES, f, scale * 0.06, continuous_time=True)
        assert_allclose(np.array(scaled) / scale, usual, rtol=1e-9)


def test_jumps_too_rare_to_change_the_diagonal():
    rare = np.eye(2) + 1e-20 * ex.TWO_RATES
    alternative = np.eye(2) + 1e-20 * np.array([[-1.5, 1.5], [2, -2]])
    rate = markov.entropy_rate(alternative, rare)
    assert_allclose(rate, 0.06182724e-20, rtol=1e-6)
    bounds = markov.steady_state_bounds(rare, [0, 1], rate)
    assert_allclose(np.array(bounds) - 1 / 3, (-0.1270767, 0.1408161), rtol=1e-6)
    assert_allclose(markov.poincare_constant(rare), 1e20 / 3)


@pytest.mark.parametrize("barrier", [60, 2000])
def test_two_wells_keep_their_exact_weights(barrier):
    x = np.linspace(-1.3, 1.3, 401)
    energy = barrier * (x * x - 1) ** 2 + 0.5 * x
    rises = np.diff(energy)
    matrix = ex.generator(ex.line(x.size, np.exp(-rises.clip(0)), np.exp(rises.clip(max=0))))
    exact = np.exp(-energy) / np.exp(-energy).sum()
    found = markov.stationary_distribution(matrix, continuous_time=True)
    assert_allclose(found, exact, rtol=1e-9, atol=1e-300)
    assert markov.poincare_constant(matrix, continuous_time=True) > np.exp(min(barrier - 5, 700))
    lower, upper = assert_attained(matrix, x, 1e-6, continuous=True)
    assert lower < -0.98 < 0.98 < upper


def test_a_long_queue_can_hide_at_its_far_end():
    size, rate = 3000, 0.01
    matrix = ex.generator(ex.line(size, up=0.5))
    upper = assert_attained(matrix, np.linspace(0, 1, size), rate, continuous=True).upper
    # Holding the queue full costs (1 - √0.5)² per unit of time, and the budget buys a share of it.
    assert_allclose(upper, rate / (1 - 0.5**0.5) ** 2, rtol=0.03)
    constant = markov.poincare_constant(matrix, continuous_time=True)
    exact = 1 / (1.5 - 2 * 0.5**0.5 * np.cos(np.pi / size))
    assert exact <= constant <= exact * 1.002


@pytest.mark.parametrize("continuous", [False, True])
def test_independent_copies_add_up(continuous):
    """Twelve copies of a two-state chain: too tangled to factor cheaply, with an exact answer."""
    if continuous:
        matrix, single = ex.generator(ex.lattice(2, 12, up=0.05)), [[-0.05, 0.05], [1, -1]]
        copies = 12
    else:
        matrix = single = ex.TWO_STATES
        for _ in range((copies := 9) - 1):
            matrix = np.kron(matrix, single)
    time, f = {"continuous_time": continuous}, np.bitwise_count(np.arange(2**copies)) / copies
    assert_allclose(
        assert_attained(matrix, f, 0.01 * copies, continuous),
        markov.steady_state_bounds(single, [0, 1], 0.01, **time),
        rtol=1e-7,
    )
    exact = markov.poincare_constant(single, **time)
    assert exact * (1 - 1e-9) <= markov.poincare_constant(matrix, **time) <= exact * 1.002
    variance = markov.asymptotic_variance(single, [0, 1], **time) / copies
    assert_allclose(markov.asymptotic_variance(matrix, f, **time), variance, rtol=1e-8)


@pytest.mark.slow
def test_a_sparse_chain_of_100_000_states():
    matrix, f = ex.normalised(ex.tangle(100_000)), np.random.default_rng(0).random(100_000)
    sharp, linear = (
        m(matrix, f, 1e-6) for m in (markov.steady_state_bounds, markov.linearized_bounds)
    )
    assert_allclose(np.ptp(sharp), np.ptp(linear), rtol=1e-4)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("rate", [0.5, 20])
@pytest.mark.slow
def test_a_large_budget_traps_a_chain_too_tangled_to_factor(continuous, rate):
    rates, f = ex.tangle(20_000), np.random.default_rng(1).random(20_000)
    if continuous:
        upper = markov.steady_state_bounds(ex.generator(rates), f, rate, continuous_time=True).upper
        # One alternative holds a single state for as long as the budget allows.
        held = np.minimum(1, rate / rates.sum(axis=1))
        assert np.max(held * f + (1 - held) * f.mean()) - 0.01 <= upper <= f.max()
    else:
        matrix = ex.normalised(rates + sparse.eye_array(f.size))
        upper = markov.steady_state_bounds(matrix, f, rate).upper
        assert upper == f.max() if rate == 20 else 0.7 < upper < f.max()


@pytest.mark.parametrize("continuous", [False, True])
def test_a_budget_that_can_hold_any_state_buys_the_whole_range(continuous):
    rates, f = ex.tangle(700), np.random.default_rng(1).random(700)
    matrix = ex.generator(rates) if continuous else ex.lazy(rates)
    assert assert_attained(matrix, f, 10, continuous) == (f.min(), f.max())


def test_the_best_cycle_may_be_very_long():
    size = 5000
    restarts = sparse.csr_array(
        (np.full(size, 0.1), (np.arange(size), np.zeros(size, int))), (size, size)
    )
    matrix = ex.normalised(ex.line(size, down=0) + restarts)
    assert_allclose(markov.steady_state_bounds(matrix, np.linspace(0, 1, size), 0.5).upper, 0.5)


def weakly_joined(size, strength):
    half = ex.tangle(size) + ex.tangle(size).T
    rates = sparse.block_diag([half, half], format="lil")
    rates[0, size], rates[size, 0] = strength, 3 * strength
    return ex.generator(sparse.csr_array(rates))


@pytest.mark.parametrize("strength", [1e-2, 1e-7, 1e-18])
def test_a_weak_link_between_tangles_is_not_missed(strength):
    law = markov.stationary_distribution(weakly_joined(300, strength), continuous_time=True)
    assert_allclose(law[:300].sum(), 0.75, rtol=1e-7)


@pytest.mark.slow
def test_a_chain_beyond_both_solvers_is_refused():
    with pytest.raises(UnbiasedError, match="mixes too slowly"):
        markov.stationary_distribution(weakly_joined(20_000, 1e-18), continuous_time=True)
