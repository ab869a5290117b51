"""A quantity with no sound error bar is declined, or refused if named, and the rest stands."""

import functools

import matplotlib
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_unbiased as pmu
from pymc_unbiased.core import declined
from pymc_unbiased.estimators import error_bars
from pymc_unbiased.estimators.sizing import Sizing

quietly = functools.partial(pmu.estimate, random_seed=0, progressbar=False, cores=1)


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"kind": ["<b>tame</b>", "wild"]}) as model:
        x = pm.Normal("x", 2)
        scale = pm.HalfCauchy("scale", 1)
        pm.Deterministic("both", pt.stack([x, scale]), dims="kind")
        pm.Deterministic("root", pt.sqrt(x - 1))
        pm.Deterministic("needle", pt.switch(abs(x - 2) < 1e-9, 1e12 * x, 0))
        pm.Pareto("wealth", 1.5, 1)
    return model


@pytest.fixture(scope="module")
def fit(model):
    return quietly(model)


def test_default_quantities_are_declined_one_by_one(fit):
    table = pmu.summary(fit)
    reasons = {
        "scale": "mean is infinite",
        "both[wild]": "mean is infinite",
        "wealth": "variance is infinite",
        "root": "not finite",
        "needle": "too rare",
    }
    assert set(table.index[table["mean"].isna()]) == set(reasons) == set(table.attrs["notes"])
    assert table["mcse"].isna().equals(table["mean"].isna())
    for label, reason in reasons.items():
        assert reason in table.attrs["notes"][label]
        assert reason in repr(table)
    for label in ("x", "both[<b>tame</b>]"):
        assert abs(table.loc[label, "mean"] - 2) < 4 * table.loc[label, "mcse"]
    assert table.loc["scale", "eti89_lb"] == pytest.approx(np.tan(0.055 * np.pi / 2), rel=0.3)
    assert fit.attrs["ess"] > 2500


def test_a_declined_result_is_saved_plotted_and_bounded(fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    assert repr(pmu.summary(xr.load_datatree(tmp_path / "fit.nc"))) == repr(pmu.summary(fit))
    matplotlib.use("agg")
    assert pmu.plot_errors(fit, var_names=["x", "scale"], kl=0.05).viz["figure"] is not None
    assert np.isfinite(pmu.summary(fit, "both", kl=0.05)["worst_lb"].iloc[0])


@pytest.mark.parametrize("name", ["scale", "both", "wealth", "needle", "root"])
def test_a_named_quantity_still_raises(model, name):
    with pytest.raises(pmu.UnbiasedError, match=f"leave '{name}' out"):
        quietly(model, var_names=["x", name])


@pytest.mark.slow
def test_levels_decline_too():
    def model_at_level(level):
        with pm.Model() as model:
            pm.HalfCauchy("scale", 1)
            pm.Normal("x", 1 + 4.0**-level)
        return model

    options = {"random_seed": 0, "progressbar": False, "cores": 1}
    fit = pmu.estimate_multilevel(model_at_level, **options)
    assert np.isnan([fit.estimate["scale"], fit.mcse["scale"]]).all()
    assert abs(fit.estimate["x"] - 1) < 4 * fit.mcse["x"]
    with pytest.raises(pmu.UnreliableEstimateError, match="scale has so heavy a tail"):
        pmu.estimate_multilevel(model_at_level, var_names="scale", **options)


@pytest.mark.slow
def test_true_constants_have_no_error_even_beside_a_branch():
    with pm.Model():
        chol, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=4, sd_dist=pm.Gamma.dist(9, 9, shape=2))
        pm.Deterministic("floored", pt.tril(pt.maximum(chol, -0.1)))
        pmu.Solver("path", lambda x: np.array([5.0, np.tanh(x)]), pm.Normal("x"))
        fit = quietly(var_names=["cov_corr", "floored", "path"])
    np.testing.assert_allclose(np.diag(fit.estimate["cov_corr"]), 1)
    assert np.diag(fit.mcse["cov_corr"]).max() < 1e-12
    assert fit.estimate["floored"][0, 1] == fit.mcse["floored"][0, 1] == 0
    assert fit.estimate["path"][0] == pytest.approx(5)
    assert fit.mcse["path"][0] < 1e-12


@pytest.mark.slow
def test_a_rare_value_inside_a_solver_gets_an_error_bar():
    with pm.Model():
        x = pm.Normal("x")
        flow = pmu.Solver("flow", lambda x: {"level": x, "spill": 1e6 * (x > 5)}, x)
        pm.Normal("y", flow["level"], 100, observed=0.0)
        fit = quietly()
    assert abs(fit.estimate["flow_spill"] - 1e6 * 2.87e-7) < 2 * fit.mcse["flow_spill"]


def test_an_observed_variable_in_a_quantity_is_ambiguous():
    data = np.array([0.3, 1.2, 2.5])
    with pm.Model():
        x = pm.Normal("x")
        y = pm.Normal("y", x, observed=data)
        residual = pm.Deterministic("residual", y - x)
        for ambiguous in (y.max() > data.max(), ((y - x) ** 2).sum()):
            with pytest.raises(pmu.InvalidInputError, match=r"'y'.*pmu.predictive"):
                quietly(quantities={"p": ambiguous})
        fit = quietly(quantities={"total": residual.sum(), "scaled": x * y.shape[0]})
    assert abs(fit.estimate["total"] - 1) < 4 * fit.mcse["total"]
    assert abs(fit.estimate["scaled"] - 3) < 4 * fit.mcse["scaled"]


def test_two_replicates_have_an_error_bar_that_holds():
    with pm.Model():
        pm.Gamma("x", 2, 1, shape=30)
        fit = quietly(replicates=2)
    assert (abs(fit.estimate["x"] - 2) / fit.mcse["x"]).max() < 5


def unit_sizing(size):
    zeros = np.zeros(size)
    return Sizing(zeros + 1, zeros, zeros, zeros, zeros.astype(int), zeros + 1, 1, 5, 1, 1, 0, 0)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(2, 2000))
def test_one_wild_replicate_is_caught_in_a_run_of_any_size(count):
    values = np.random.default_rng(count).normal(size=(count, 2))
    values[0, 1] = 60 + 6 * np.sqrt(count)
    verdicts = error_bars.judge_quantities(unit_sizing(2), values)
    assert list(verdicts) == [declined.KEPT, declined.OUTLIER]
    times = np.random.default_rng(count).geometric(0.4, count)
    assert error_bars.trapped_chains(unit_sizing(2), times) is None
    times[0] = 2000
    assert "heavy-tailed" in error_bars.trapped_chains(unit_sizing(2), times)


@pytest.mark.slow
def test_a_start_that_traps_some_chains_is_refused():
    with pm.Model():
        # A chain that starts on the spike refuses a thousand proposals from the prior.
        pm.Potential("spike", pt.switch(abs(pm.Normal("x") - 6) < 0.01, 7, 0))
        starts, step = [{"x": 0.0}] * 40 + [{"x": 6.0}], pmu.CoupledIndependence(proposal="prior")
        with pytest.raises(pmu.UnreliableEstimateError, match="Meeting times") as refusal:
            quietly(step=step, initvals=starts, replicates=40)
    assert refusal.value.result.replicates.sizes["replicate"] == 40
