import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from pymc_unbiased.bounds.draws.pareto import exceedances, pareto_shape
from pymc_unbiased.bounds.explicit.cumulants import cumulant_bound
from pymc_unbiased.bounds.gibbs import divergence, influence, worst_tilt

quick = settings(derandomize=True, deadline=None, max_examples=100)
samples = st.lists(st.floats(-1e6, 1e6).map(lambda x: round(x, 6)), min_size=2, max_size=30).map(
    np.array
)
seeds = st.integers(0, 2**32 - 1)


def slack(values):
    return 1e-7 * np.ptp(values) + 1e-9


@quick
@given(samples, seeds)
def test_every_alternative_within_the_budget_is_below_the_bound(values, seed):
    baseline, alternative = np.random.default_rng(seed).dirichlet(np.ones(values.size), 2)
    tilt = worst_tilt(values, stats.entropy(alternative, baseline), baseline)
    assert alternative @ values <= tilt.mean + slack(values)


@quick
@given(samples, st.floats(1e-10, 5))
def test_the_tilt_attains_the_bound_and_spends_the_budget(values, kl):
    tilt = worst_tilt(values, kl)
    affordable = min(kl, -math.log(np.mean(values == values.max())))
    assert divergence(tilt.weights) == pytest.approx(affordable, rel=1e-6, abs=1e-13)
    assert tilt.weights @ values == pytest.approx(tilt.mean, abs=slack(values))
    assert tilt.mean <= worst_tilt(values, 2 * kl).mean + slack(values)


@pytest.mark.parametrize("kl", [1e-6, 0.1, 2, 10])
def test_the_primal_and_the_dual_agree(kl):
    values = np.random.default_rng(0).gamma(2, size=50)
    tilt = worst_tilt(values, kl)
    assert cumulant_bound(lambda c: logsumexp(c * values, b=1 / 50), kl) == pytest.approx(tilt.mean)


@quick
@given(samples, seeds, st.floats(1, 3))
def test_a_capped_tilt_is_feasible_and_beats_any_alternative(values, seed, slackening):
    baseline, alternative = np.random.default_rng(seed).dirichlet(np.ones(values.size), 2)
    kl, cap = stats.entropy(alternative, baseline), max(alternative / baseline)
    for limits in (kl * slackening, cap), (kl, cap * slackening):
        tilt = worst_tilt(values, limits[0], baseline, limits[1])
        assert tilt.weights.sum() == pytest.approx(1)
        assert stats.entropy(tilt.weights, baseline) <= limits[0] * (1 + 1e-6)
        assert max(tilt.weights / baseline) <= limits[1] * (1 + 1e-9)
        assert alternative @ values <= tilt.mean + slack(values)
        assert tilt.weights @ values == pytest.approx(tilt.mean, abs=slack(values))


@pytest.mark.parametrize(("kl", "cap"), [(0.1, 3), (0.5, 5), (3, 4.3), (0.1, math.inf)])
def test_the_influence_is_the_derivative_in_the_baseline(kl, cap):
    values, equal = np.random.default_rng(0).lognormal(size=50), np.full(50, 0.02)
    tilt, step = worst_tilt(values, kl, equal, cap), 1e-6
    moved = [worst_tilt(values, kl, equal + step * row, cap).mean for row in np.eye(50)]
    effect = influence(tilt, values, cap)
    assert (np.array(moved) - tilt.mean) / step == pytest.approx(effect - effect.mean(), abs=0.01)


def test_impossible_values_get_no_weight():
    assert worst_tilt(np.array([0.0, 1, 9]), 5, np.array([0.5, 0.5, 0])).mean == 1


@pytest.mark.parametrize("shape", [-0.5, 0, 0.5, 1])
def test_the_tail_fit_recovers_a_known_shape(shape):
    values = stats.genpareto(shape).rvs(20_000, random_state=0)
    error = (1 + max(shape, 0)) / math.sqrt(4000)
    assert pareto_shape(exceedances(values, 4000)) == pytest.approx(shape, abs=4 * error)
