"""Top and bottom chains on one model."""

import functools

import numpy as np
import pymc as pm
import pytest

import pymc_unbiased as pmu
from tests.estimators.multilevel import hierarchies as cases
from tests.estimators.multilevel.checks import QUIET, assert_agrees, largest_error

truncated = functools.partial(pmu.estimate, method="truncation", **QUIET)


@pytest.fixture(scope="module")
def autoregression():
    """On a standard normal, textbook pCN is x -> 0.8 x + 0.6 noise."""
    with pm.Model() as model:
        pm.Normal("x")
    step = functools.partial(pmu.PCN, reference="prior", step_size=0.6)
    return functools.partial(truncated, model, step=step)


def test_known_mean_square_of_the_first_increment(autoregression):
    fit = autoregression(initvals={"x": 0.0}, burn_in=4, length=1, replicates=20_000)
    first = pmu.level_summary(fit).loc[1]
    assert first["draws"] > 1000
    assert first["variance"] == pytest.approx(0.09584497, rel=4 * np.sqrt(2 / first["draws"]))


def test_chains_that_never_meet_lose_the_bias_of_their_start(autoregression):
    fit = autoregression(initvals={"x": 5.0}, burn_in=4, length=1, replicates=4000)
    assert_agrees(fit, {"x": 0})
    first_stage = 5 * 0.8**5
    assert pmu.level_summary(fit).loc[0, "mean"] == pytest.approx(first_stage, abs=0.05)
    assert largest_error(fit, {"x": first_stage}) > 20


def test_chains_that_stay_apart_are_refused(autoregression):
    with pytest.raises(pmu.UnreliableEstimateError, match="still apart in x") as caught:
        autoregression(initvals={"x": 5.0}, max_meeting_time=5)
    assert "x" in caught.value.result.posterior


def test_tuned_lengths_reach_the_target():
    model = cases.series(2)
    fit = truncated(model, quantities={"high": model["u"][0] > 9}, draws=100)
    assert_agrees(fit, cases.series_means(8) | {"high": 0})
    assert fit.attrs["ess"] > 2000
    assert fit.posterior["u"].shape == (4, 100, 8)
    assert "truncation_level" in fit.replicate_stats


def test_later_stages_are_visited_though_the_pilot_saw_no_straggler():
    for seed in range(8):
        fit = truncated(cases.growth(0), random_seed=seed)
        assert pmu.level_summary(fit).loc[3, "probability"] > 0.01
