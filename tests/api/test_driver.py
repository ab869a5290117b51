"""What the driver does alike for every estimator."""

import math
import re

import numpy as np
import pymc as pm
import pytest

import pymc_unbiased as pmu
from pymc_unbiased.tuning import pilots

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


def test_a_long_wait_is_forecast_with_its_reason_and_changes_no_result(model, capsys, monkeypatch):
    def shown(long_wait, progressbar):
        monkeypatch.setattr(pilots, "LONG_WAIT", long_wait)
        fit = pmu.estimate(model, **QUIET | {"progressbar": progressbar})
        printed = capsys.readouterr()
        return fit.estimate["rate"].item(), " ".join((printed.out + printed.err).split())

    (short, silent), (long, told), (quiet, nothing) = map(
        shown, [math.inf, 0, 0], [True, True, False]
    )
    assert "will take" not in silent
    assert re.search(r"Tuning's next stage will take about [\d,]+ (s|min): \w", told)
    assert re.search(
        r"The run will take about [\d,]+ (s|min): it needs about [\d,]+ replicates", told
    )
    assert told.index("The run will take") < told.index("Replicates")
    assert not nothing
    assert short == long == quiet


def test_the_search_for_modes_shrinks_to_a_solvers_budget():
    with pm.Model():
        x = pm.Normal("x", shape=2)
        pm.Normal("y", pmu.Solver("doubled", lambda x: 2 * x, x), observed=[1.0, -2.0])
        free, tight = (
            pmu.estimate(step=pmu.PCN, **budget, **QUIET)
            for budget in ({}, {"max_evaluations": 10_000})
        )
    assert 4 <= tight.attrs["starts"] < free.attrs["starts"] / 3
    assert tight.attrs["evaluations"] < 11_000
    assert (abs(tight.estimate["x"] - np.array([0.4, -0.8])) < 4.5 * tight.mcse["x"]).all()
