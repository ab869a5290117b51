"""Levels that agree exactly, and increments that are nearly always zero."""

import numpy as np
import pytest

import pymc_unbiased as pmu
from pymc_unbiased.estimators.truncation.laws import SCHEMES
from tests.estimators.truncation import plateaus
from tests.estimators.truncation.sequences import halving
from tests.estimators.truncation.test_debias import debias, errors_away


@pytest.mark.parametrize("name", plateaus.PLATEAUS)
def test_agreement_is_not_convergence(name):
    increment, limit = plateaus.PLATEAUS[name]
    fit = debias(increment, replicates=2000)
    assert errors_away(fit, limit) < 4


def test_a_precise_run_tells_the_limit_from_the_plateau():
    fit = debias(plateaus.sensor(0.499)[0], target_mcse=1e-4)
    assert errors_away(fit, 0.998) < 4
    assert errors_away(fit, 1) > 10


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_plateau_ends_before_the_finest_level(scheme):
    increment, _ = plateaus.sensor(0.499)
    fit = debias(increment, replicates=2000, finest_level=10, scheme=scheme)
    assert errors_away(fit, 2 * plateaus.node(0.499, 10)) < 4


def test_a_change_at_the_last_level_within_reach_asks_for_the_finest():
    with pytest.raises(pmu.UnreliableEstimateError, match="finest_level"):
        debias(lambda level, rng: rng.normal(1) * (level in (0, 14)), replicates=100)


@pytest.mark.parametrize("name", [name for name in plateaus.RARE if name != "Excess over 4"])
def test_rare_increments_get_an_error_bar_that_holds(name):
    increment, limit = plateaus.RARE[name]
    for seed in range(3):
        assert errors_away(debias(increment, replicates=500, random_seed=seed), limit) < 4


@pytest.mark.parametrize("threshold", [4, 9])
def test_increments_too_rare_to_measure_are_refused(threshold):
    with pytest.raises(pmu.UnreliableEstimateError, match="too rarely"):
        debias(plateaus.excess(threshold)[0], replicates=2000)


def test_only_a_true_constant_has_no_error():
    fit = debias(lambda level, rng: 0.1 * (level == 0), replicates=100)
    assert fit["estimate"]["value"] == pytest.approx(0.1)
    assert fit["mcse"]["value"] < 1e-16

    fit = debias(lambda n, rng: [halving(n, rng), 0.1 * (n == 0), rng.normal() > 9], replicates=500)
    assert (abs(fit["estimate"]["value"] - [2, 0.1, 0]) / fit["mcse"]["value"])[:2].max() < 4
    assert np.isnan([fit["estimate"]["value"][2], fit["mcse"]["value"][2]]).all()
    assert "too rare" in pmu.summary(fit).attrs["notes"]["value[2]"]


@pytest.mark.parametrize(
    "error",
    [lambda n: 0, lambda n: 1e-4**n, lambda n: 1e-16 * 4**n * (n > 8)],
    ids=["exact", "sinks to rounding", "rounding grows with the mesh"],
)
def test_a_sequence_that_has_converged_is_answered_at_a_bounded_cost(error):
    fit = debias(plateaus.differences(lambda n, z: z + error(n)), replicates=1000)
    assert errors_away(fit, 0) < 4
    assert fit["mcse"]["value"] < 0.04
    assert fit.attrs["pilot_cost"] < 200_000


def test_a_checkpoint_keeps_the_look_beyond_a_plateau(tmp_path):
    increment, calls = plateaus.sensor(0.499)[0], []

    def counted(level, rng):
        calls.append(level)
        return increment(level, rng)

    first = debias(counted, replicates=200, checkpoint=tmp_path / "run")
    calls.clear()
    again = debias(counted, replicates=200, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(again["replicates"]["value"], first["replicates"]["value"])
    # The replicates are replayed to identify the increment. The look drew level 0 16,384 times.
    assert calls.count(0) < 1000
