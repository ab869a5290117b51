"""The lagged estimator has no bias, and its error bars are honest."""

import numpy as np
import pytest

from pymc_unbiased.estimators import lagged
from pymc_unbiased.tuning import control_variates as controls
from tests.exact_models import hierarchical, skewed

FAR = {"rate": [12.0, 0.01, 15.0], "share": 0.97}


@pytest.fixture(scope="module")
def case():
    return skewed()


def from_far(case, lag, length):
    return case.estimate(1, initvals=FAR, burn_in=0, lag=lag, length=length, replicates=100_000)


@pytest.mark.parametrize(("lag", "length"), [(1, 1), (3, 7)])
def test_no_bias_from_a_far_start(case, lag, length):
    assert abs(case.errors(from_far(case, lag, length))).max() < 4


@pytest.mark.parametrize(("lag", "length"), [(1, 1), (3, 7)])
def test_the_plain_average_of_the_same_chains_is_biased(case, lag, length, monkeypatch):
    honest, run_pairs = from_far(case, lag, length), lagged.run_lagged_pairs

    def without_corrections(
        sampler, starts, burn_in, lag, length, limit, sums, times, costs, notes
    ):
        # The follower never starts before the leader's average ends, and no pair is waited for.
        for row in range(len(sums)):
            run_pairs(
                sampler, starts, burn_in, length, length, 0, sums[row:][:1], times, costs, notes
            )
        times[:], costs[:] = 1, length

    monkeypatch.setattr(lagged, "run_lagged_pairs", without_corrections)
    plain = from_far(case, lag, length)
    misses = (plain.estimate["rate"] - case.means["rate"]) / honest.mcse["rate"]
    assert abs(misses).max() > 10


def coverage(case, seeds):
    return np.mean([abs(case.errors(case.estimate(seed, draws=0))) < 1.96 for seed in seeds])


@pytest.mark.parametrize("build", [skewed, hierarchical])
@pytest.mark.slow
def test_intervals_cover_at_their_level(build):
    # Even if a run's quantities counted as only three, 0.05 would be three standard errors.
    assert abs(coverage(build(), range(60)) - 0.95) < 0.049


def test_coverage_fails_when_the_noise_terms_do_not_have_mean_zero(case, monkeypatch):
    def shifted(sums, count):
        means, terms = controls.split_sums(sums, count)
        return means, terms + 0.02

    monkeypatch.setattr(lagged, "split_sums", shifted)
    assert coverage(case, range(10)) < 0.8


def test_control_variates_shrink_the_error(case):
    fit = case.estimate(2)
    iterations = fit.replicates.sizes["replicate"] * fit.attrs["length"]
    independent = fit.posterior["log_rate"].std(("chain", "draw")) / np.sqrt(iterations)
    assert (fit.mcse["log_rate"] < 0.8 * independent).all()
