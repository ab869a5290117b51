import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from pymc_unbiased import markov
from tests.bounds.markov import examples as ex
from tests.bounds.markov.simulate import chain_averages


def test_known_half_widths():
    steps = markov.chain_guarantee(ex.TWO_STATES, [0, 1], start="stationary")
    jumps = markov.chain_guarantee(ex.TWO_RATES, [0, 1], start="stationary", continuous_time=True)
    stated = markov.poincare_guarantee(1 / 3, max_deviation=2 / 3, variance=2 / 9, log_start_norm=0)
    assert_allclose(steps.half_width(10_000), 0.03130009, rtol=1e-6)
    assert_allclose([jumps.half_width(1000), stated.half_width(1000)], 0.03388032, rtol=1e-6)
    assert_allclose(jumps.interval(0.3, 1000), (0.3 - 0.03388032, 0.3 + 0.03388032), rtol=1e-6)


def test_nothing_passes_the_range_of_the_quantity():
    guarantee = markov.chain_guarantee(ex.TWO_STATES, [0, 1])  # The mean is 1/3.
    assert_allclose([guarantee.half_width(1), guarantee.bias_bound(9)], 2 / 3)
    assert_allclose(guarantee.interval(0.1, 10), (0, 0.1 + 2 / 3))
    assert guarantee.run_length(0.7) == 1 < guarantee.run_length(0.6)


def test_a_stated_asymptotic_variance_replaces_the_general_one():
    guarantee = markov.poincare_guarantee(
        5, max_deviation=1, log_start_norm=0, reversible_asymptotic_variance=2
    )
    assert_allclose(guarantee.bias_bound(0.01), 0.2 + 0.05)
    assert (guarantee.bias_bound(0), guarantee.bias_bound(np.inf)) == (0, 1)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 2**32), st.floats(-0.99, 0.99), st.sampled_from([1, 2, 7, 100, 10_000]))
@pytest.mark.slow
def test_exact_exponential_moments_obey_every_inequality(seed, share, time):
    example = ex.random_example(seed, decades=3)
    law = ex.dense_law(example.matrix, example.continuous)
    spread = np.random.default_rng(seed).dirichlet(np.ones(law.size))
    for start, weights in ("stationary", law), (0, np.eye(law.size)[0]), (spread, spread):
        guarantee = markov.chain_guarantee(
            *example[:2], start=start, continuous_time=example.continuous
        )
        assert guarantee.tails
        for tail in guarantee.tails:
            c = share / max(tail.scale, 0.1)
            exact = np.log(
                weights @ np.exp((logs := ex.log_moments(example, c, time)) - logs.max())
            )
            assert exact + logs.max() <= ex.promised_log_moment(tail, c, time) + 1e-8


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.floats(1e-3, 1), st.floats(0.5, 0.9999))
def test_run_length_is_the_least_that_suffices(seed, wanted, ci_prob):
    matrix, f, continuous = ex.random_example(seed)
    guarantee = markov.chain_guarantee(matrix, f, continuous_time=continuous)
    time = guarantee.run_length(wanted, ci_prob)
    assert guarantee.half_width(time, ci_prob) <= wanted * (1 + 1e-12)
    if time > (0 if continuous else 1):
        assert guarantee.half_width(time * 0.999 if continuous else time - 1, ci_prob) > wanted
    for state in range(f.size):
        known = markov.chain_guarantee(matrix, f, start=state, continuous_time=continuous)
        assert known.run_length(wanted, ci_prob) <= time * (1 + 1e-12)


@pytest.mark.parametrize("kind", ex.KINDS)
@pytest.mark.parametrize("continuous", [False, True])
def test_intervals_cover(kind, continuous):
    example, rng = ex.random_example(5, kind=kind, continuous=continuous), np.random.default_rng(0)
    law = ex.dense_law(example.matrix, continuous)
    rarest = int(law.argmin())
    starts = {"stationary": rng.choice(law.size, 1000, p=law), rarest: np.full(1000, rarest)}
    for start, states in starts.items():
        guarantee = markov.chain_guarantee(*example[:2], start=start, continuous_time=continuous)
        for time in 10, 300:
            errors = np.abs(chain_averages(example, states, time, rng) - law @ example.f)
            for ci_prob in 0.5, 0.95:
                assert np.mean(errors <= guarantee.half_width(time, ci_prob)) >= ci_prob


def test_the_asymptotic_interval_fails_where_the_guarantee_holds():
    # A long way downhill to a well that then mixes quickly.
    matrix = ex.lazy(ex.line(40, up=0.1)).toarray()
    example, time = ex.Example(matrix, np.arange(40.0), False), 2000
    averages = chain_averages(example, np.full(500, 39), time, np.random.default_rng(0))
    errors = np.abs(averages - ex.dense_law(matrix, False) @ example.f)
    asymptotic = 1.96 * np.sqrt(markov.asymptotic_variance(matrix, example.f) / time)
    wrong_start = markov.chain_guarantee(matrix, example.f, start="stationary").half_width(time)
    right_start = markov.chain_guarantee(matrix, example.f, start=39).half_width(time)
    assert np.mean(errors <= asymptotic) < 0.5
    assert np.mean(errors <= wrong_start) < 0.5
    assert np.mean(errors <= right_start) >= 0.95


def test_a_periodic_chain_has_an_interval_that_shrinks():
    guarantee = markov.chain_guarantee(np.roll(np.eye(4), 1, axis=1), [1, 1, 0, 0])
    assert_allclose(guarantee.half_width(1002), 1 / 1002)  # The true worst error.


@pytest.mark.parametrize("stiffness", [0.0, 1.0, 30.0])
def test_gaussian_start_norm_bounds_the_true_one(stiffness):
    def density(x):
        return np.exp(-x * x / 2 - stiffness * np.log(np.cosh(x)))

    start = stats.norm(scale=(1 + stiffness) ** -0.5)
    square = integrate.quad(lambda x: start.pdf(x) ** 2 / density(x), -8, 8)[0]
    exact = np.log(square * integrate.quad(density, -8, 8)[0]) / 2
    assert 3 * exact <= markov.gaussian_log_start_norm(1, 1 + stiffness, dimension=3) + 1e-9
    assert_allclose(markov.gaussian_log_start_norm(1, 100, 10_000), 2500 * np.log(100))
