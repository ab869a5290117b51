"""Estimates against answers that are known by other means."""

import functools
import statistics

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_unbiased as pmu
from tests.estimators.multilevel import hierarchies as cases
from tests.estimators.multilevel.checks import QUIET, assert_agrees, largest_error

METHODS = ["lagged", "truncation"]
PRIOR_PROPOSALS = functools.partial(pmu.CoupledIndependence, proposal="prior")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_eulers_method_loses_its_bias_and_gaps_shrink_at_twice_its_order(method):
    assert cases.growth_mean() == pytest.approx(0.3908006, abs=1e-7)
    fit = pmu.estimate_multilevel(cases.growth, method=method, target_ess=20_000, **QUIET)
    assert_agrees(fit, {"u": 0.3908006})
    assert largest_error(fit, {"u": cases.growth_mean(fit.attrs["base_level"])}) > 5
    assert fit.attrs["target"] == "limit"
    assert fit.attrs["shrink_rate"] == pytest.approx(2, abs=0.6)
    # A run is sized for its expected squared error, which a few deep levels can far exceed.
    others = [
        pmu.estimate_multilevel(
            cases.growth, method=method, target_ess=20_000, **QUIET | {"random_seed": seed}
        )
        for seed in (1, 2, 3)
    ]
    assert statistics.harmonic_mean(each.attrs["ess"] for each in (fit, *others)) > 10_000


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("finest", [0, 2])
def test_the_finest_level_is_the_target(method, finest):
    assert cases.growth_mean(0) == pytest.approx(0.5267526, abs=1e-7)
    fit = pmu.estimate_multilevel(cases.growth, finest_level=finest, method=method, **QUIET)
    assert_agrees(fit, {"u": cases.growth_mean(finest)})
    assert largest_error(fit, {"u": 0.3908006}) > 4
    assert (fit.attrs["target"], fit.attrs["finest_level"]) == (f"level {finest}", finest)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_short_chains_from_a_poor_start_are_unbiased_across_levels(method):
    settings = {"burn_in": 0, "length": 1, "initvals": {"u": -1.5}, "law": 0.35}
    fit = pmu.estimate_multilevel(
        cases.growth, finest_level=1, method=method, replicates=100_000, **settings, **QUIET
    )
    assert_agrees(fit, {"u": cases.growth_mean(1)})
    assert largest_error(fit, {"u": cases.growth_mean(0)}) > 3


@pytest.mark.slow
def test_intervals_cover():
    errors = [
        largest_error(
            pmu.estimate_multilevel(cases.growth, finest_level=4, **QUIET | {"random_seed": seed}),
            {"u": cases.growth_mean(4)},
        )
        for seed in range(30)
    ]
    assert np.mean(np.less(errors, 1.96)) >= 0.83
    assert 0.6 < np.sqrt(np.mean(np.square(errors))) < 1.35


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_series_needs_no_truncation(method):
    fit = pmu.estimate_multilevel(cases.series, method=method, target_ess=10_000, **QUIET)
    assert set(fit.estimate) == {"first", "energy"}
    assert_agrees(fit, cases.series_means())
    assert largest_error(fit, cases.series_means(4)) > 10


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("law", "step"), [("gaussian", pmu.PCN), ("uniform", PRIOR_PROPOSALS)])
@pytest.mark.slow
def test_groundwater_with_more_modes_and_elements(law, step, method):
    levels = functools.partial(cases.groundwater, law)
    fit = pmu.estimate_multilevel(levels, step=step, method=method, target_ess=500, **QUIET)
    assert_agrees(fit, cases.groundwater_means(law))
    coarsest = pmu.estimate_multilevel(levels, step=step, finest_level=0, **QUIET)
    assert largest_error(coarsest, cases.groundwater_means(law)) > 20


@pytest.mark.slow
def test_epidemic_up_to_a_finest_tolerance():
    fit = pmu.estimate_multilevel(
        cases.epidemic, finest_level=2, law=0.6, replicates=100, length=8, **QUIET
    )
    assert_agrees(fit, cases.epidemic_means(2))
    assert largest_error(fit, cases.epidemic_means(0)) > 6


@functools.cache
def funnel_with_switches(level):
    """Its scale and effects need a transport, and both its modes and its integers grow."""
    with pm.Model() as model:
        modes = pm.Normal("modes", 1, 2, shape=(2**level, 2))
        scale = pm.LogNormal("scale", 0.2 * 2.0**-level, 0.7)
        pm.Normal("effects", 0, scale, shape=3)
        switches = pm.Bernoulli("switches", 0.3, shape=level + 1)
        pm.Deterministic("share", switches @ 0.5 ** np.arange(1, level + 2))
        pm.Deterministic("sum", 4.0 ** -np.arange(2**level) @ modes)
    return model


def test_tuning_is_inherited_under_a_transport_and_with_integers():
    fit = pmu.estimate_multilevel(funnel_with_switches, finest_level=3, law=0.7, **QUIET)
    assert fit.attrs["deepest_tuned_level"] < 3
    scale, total = np.exp(0.2 / 8 + 0.7**2 / 2), (4.0 ** -np.arange(8)).sum()
    assert_agrees(fit, {"scale": scale, "effects": 0, "share": 0.3 * 15 / 16, "sum": total})


def test_the_result_serves_arviz_and_survives_netcdf(tmp_path):
    fit = pmu.estimate_multilevel(cases.series, **QUIET | {"draws": 200})
    level = fit.attrs["posterior_level"]
    assert fit.posterior["u"].shape == (4, 200, 2 ** (level + 1))
    drawn = az.summary(fit, var_names="energy", round_to="none").iloc[0]
    exact = cases.series_means(2 ** (level + 1))["energy"]
    assert drawn["mean"] == pytest.approx(exact, abs=4 * drawn["mcse_mean"])
    assert pmu.summary(fit).loc["energy", "mean"] == pytest.approx(
        float(fit.estimate["energy"]), rel=0.01
    )

    table, stats = pmu.level_summary(fit, "energy"), fit.replicate_stats
    assert table.index[0] == fit.attrs["base_level"]
    assert list(table["visits"]) == [(stats["truncation_level"] >= n).sum() for n in table.index]
    assert {"meeting_time", "cost"} <= set(stats)
    assert pmu.plot_levels(fit, backend="none") is not None
    fit.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "fit.nc"), fit)
