"""Levels that agree exactly have converged only if deeper ones agree too."""

import numpy as np
import pytest

import pymc_unbiased as pmu
from tests.estimators.multilevel import plateaus
from tests.estimators.multilevel.checks import QUIET, assert_agrees, largest_error

METHODS = ["lagged", "truncation"]


@pytest.mark.parametrize("name", plateaus.PLATEAUS)
@pytest.mark.slow
def test_a_run_carries_on_where_a_plateau_ends(name):
    levels, means = plateaus.PLATEAUS[name]
    fit = pmu.estimate_multilevel(levels, replicates=200, **QUIET)
    assert_agrees(fit, means)
    assert largest_error(pmu.estimate_multilevel(levels, finest_level=4, **QUIET), means) > 5


def test_growing_chains_carry_on_too():
    levels, means = plateaus.PLATEAUS["Sensor at 0.498"]
    fit = pmu.estimate_multilevel(levels, method="truncation", replicates=100, **QUIET)
    assert_agrees(fit, means)
    assert largest_error(fit, {"u": 1}) > 5


def test_a_plateau_that_ends_out_of_reach_asks_for_the_finest_level():
    levels = plateaus.slope(lambda n: 1 + 0.5 * (n < 13), 0.2, 1)
    with pytest.raises(pmu.UnreliableEstimateError, match=r"level 13 differs.*`finest_level`"):
        pmu.estimate_multilevel(levels, **QUIET)
    fit = pmu.estimate_multilevel(levels, finest_level=13, **QUIET)
    assert_agrees(fit, plateaus.slope_mean(1, 0.2, 1))


def test_a_small_change_out_of_reach_widens_the_error_bar():
    levels = plateaus.slope(lambda n: 1 + 0.02 * (n < 13), 0.2, 1)
    fit = pmu.estimate_multilevel(levels, **QUIET)
    assert largest_error(fit, plateaus.slope_mean(1, 0.2, 1)) < 2


@pytest.mark.parametrize("method", METHODS)
def test_levels_that_agree_as_far_as_can_be_seen_have_converged(method):
    levels = plateaus.slope(lambda n: 1 + 0.5 * (n == 0), 0.2, 1)
    fit = pmu.estimate_multilevel(levels, method=method, **QUIET)
    assert_agrees(fit, plateaus.slope_mean(1, 0.2, 1))
    assert fit.attrs["shrink_rate"] == np.inf
    assert fit.attrs["ess"] > 2000


def test_a_column_of_zeros_is_no_plateau():
    fit = pmu.estimate_multilevel(plateaus.flat_quantity, var_names=["u", "zero"], **QUIET)
    assert_agrees(fit, {"u": plateaus.growth_mean()})
    assert fit.estimate["zero"] == 0
