"""What the driver does alike for every estimator."""

import pymc as pm
import pytest

import pymc_unbiased as pmu

QUIET = {"random_seed": 1, "cores": 1, "progressbar": False}


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Gamma("rate", 2, 1)
    return model


@pytest.mark.parametrize("method", ["lagged", "truncation"])
def test_chains_that_stay_apart_are_refused_as_a_labelled_result(model, method):
    with pytest.raises(pmu.UnreliableEstimateError, match="max_meeting_time") as refusal:
        pmu.estimate(model, method=method, initvals={"rate": 1e4}, max_meeting_time=1, **QUIET)
    assert type(refusal.value) is pmu.UnreliableEstimateError
    assert refusal.value.result.posterior["rate"].dims == ("chain", "draw")


@pytest.mark.parametrize("method", ["lagged", "truncation"])
def test_a_run_held_short_warns_at_the_callers_line(model, method):
    with pytest.warns(UserWarning, match="max_evaluations") as caught:
        fit = pmu.estimate(model, method=method, target_ess=1e9, max_evaluations=500_000, **QUIET)
    assert caught[0].filename == __file__
    assert 350_000 < fit.attrs["evaluations"] < 550_000
    assert abs(fit.estimate["rate"] - 2) < 4 * fit.mcse["rate"]
