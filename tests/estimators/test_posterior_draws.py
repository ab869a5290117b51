"""The draws reach their goal, follow the posterior, and keep within a budget."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import pymc_unbiased as pmu
from pymc_unbiased.bounds.convergence import convergence
from pymc_unbiased.estimators import lagged
from tests.benchmarks.table import ERRORS, FIGURES, diagnostics

QUIET = {"cores": 1, "progressbar": False}
RATES = stats.gamma([1.5, 4, 9], scale=0.5)
EXACT = np.array([RATES.std(), *RATES.ppf([[0.055], [0.945]])]).T


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Gamma("rate", [1.5, 4, 9], 2)
    return model


def errors(fit):
    table = pmu.summary(fit)
    return (table[FIGURES].to_numpy() - EXACT) / table[ERRORS].to_numpy()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(-0.5, 0.9), st.sampled_from([0, 1, 8]), st.integers(0, 1000))
def test_diagnostics_are_arvizs(memory, decimals, seed):
    noise = np.random.default_rng(seed).normal(size=(4, 600))
    series = np.exp(signal.lfilter([1], [1, -memory], noise) / 2).round(decimals)
    size = min(az.ess(series), az.ess(series, method="tail", prob=(0.05, 0.95)))
    (ess,), (r_hat,) = convergence(series[..., None])
    assert ess == pytest.approx(size, rel=0.02)
    assert r_hat == pytest.approx(az.rhat(series), abs=1e-6)


def test_the_quick_screen_passes_only_series_that_meet_the_goal():
    noise, memories = np.random.default_rng(0).normal(size=(300, 4, 1000)), np.linspace(0, 0.8, 300)
    series = [signal.lfilter([1], [1, -x], own) for x, own in zip(memories, noise, strict=True)]
    draws = np.stack(series, axis=-1)
    passed, (sizes, r_hats) = np.isnan(convergence(draws, 1000)[0]), convergence(draws)
    assert passed[:50].all()
    assert sizes[passed].min() > 1000
    assert r_hats[passed].max() < 1.01


@pytest.mark.slow
def test_error_bars_of_the_sd_and_the_interval_cover(model):
    found = np.array([errors(pmu.estimate(model, random_seed=x, **QUIET)) for x in range(40)])
    # Each figure has 120 intervals, so this allows three standard errors.
    assert ((abs(found) < 1.96).mean(axis=(0, 1)) > 0.95 - 0.06).all()
    assert (found.std(axis=(0, 1)) > 0.7).all()


def test_the_replicates_sharpen_the_sd(model):
    fit = pmu.estimate(model, replicates=5000, random_seed=1, **QUIET)
    plain = pmu.summary(fit.posterior.to_dataset())
    assert (pmu.summary(fit)["mcse_sd"] < plain["mcse_sd"] / 3).all()
    assert abs(errors(fit)).max() < 4
    alone = pmu.summary(pmu.estimate(model, draws=0, random_seed=1, **QUIET))
    assert (abs(alone["sd"] - RATES.std()) < 4 * alone["mcse_sd"]).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"replicates": 2},
        {"method": "truncation"},
        {"initvals": {"rate": [90, 1e-3, 70]}, "burn_in": 0},
    ],
)
def test_slow_chains_still_give_draws_worth_reporting(model, options):
    step = pmu.PCN(model=model, step_size=0.25)
    fit = pmu.estimate(model, step=step, random_seed=1, **options, **QUIET)
    ess, r_hat = diagnostics(fit)
    assert fit.posterior["rate"].shape == (4, 1000, 3)
    assert ess >= 1000
    assert r_hat < 1.01
    assert abs(errors(fit)).max() < 4
    assert not pmu.summary(fit).attrs["notes"]
    assert list(fit.sample_stats) == ["lp"]


def test_a_budget_binds_the_draws_and_the_summary_says_so(model):
    step = pmu.PCN(model=model, step_size=0.25)
    with pytest.warns(UserWarning, match="max_evaluations"):
        fit = pmu.estimate(model, step=step, max_evaluations=30_000, random_seed=1, **QUIET)
    assert fit.attrs["evaluations"] < 1.05 * 30_000
    assert diagnostics(fit)[0] < 1000
    assert "fall short of a bulk and tail ESS of 1,000" in repr(pmu.summary(fit))


@pytest.mark.parametrize("draws", [0, 1000])
def test_a_constant_is_printed_in_full(model, draws):
    quantities = {"fixed": pt.constant(1234567.891), "unseen": model["rate"][0] > 99}
    fit = pmu.estimate(model, quantities=quantities, draws=draws, random_seed=1, **QUIET)
    table = pmu.summary(fit)
    assert set(table.loc[["fixed"]].to_string().split("\n")[1].split()) == {
        "fixed",
        "1234567.891",
        "0",
    }
    assert table.loc["unseen", "mcse_sd"] > 0


def test_waves_of_blocks_change_nothing(model, monkeypatch):
    whole = pmu.estimate(model, target_ess=1e5, random_seed=1, **QUIET)
    monkeypatch.setattr(lagged, "MOST_NOTED", 1000)
    assert pmu.estimate(model, target_ess=1e5, random_seed=1, **QUIET).equals(whole)


def test_energy_is_the_hamiltonian():
    """For a normal posterior it is half a chi-squared variable, in position and momentum."""
    with pm.Model():
        pm.Normal("x", 0, [1, 2, 3, 4, 5])
        fit = pmu.estimate(random_seed=1, **QUIET)
    noted = fit.sample_stats
    kinetic = (noted["energy"] + noted["lp"]).to_numpy().ravel()
    assert stats.kstest(2 * kinetic[::4], stats.chi2(5).cdf).pvalue > 1e-3
    assert (az.bfmi(fit)["energy"] > 0.8).all()
    assert 0.8 < noted["acceptance_rate"].mean() <= 1
    assert (noted["n_steps"] >= 1).all()
    assert not noted["diverging"].any()
    az.plot_energy(fit, backend="none")


def test_a_cliff_too_steep_for_any_step_is_marked():
    with pm.Model():
        x = pm.Normal("x", shape=2)
        pm.Potential("cliff", -1e9 * pt.maximum(x[0] - 1, 0) ** 2)
        fit = pmu.estimate(random_seed=1, **QUIET)
    diverging, x = fit.sample_stats["diverging"], fit.posterior["x"][..., 0]
    assert diverging.dtype == bool
    assert x.where(diverging).mean() > x.mean()


@pytest.mark.slow
def test_a_centred_horseshoe_gets_a_full_table():
    y = np.random.default_rng(0).normal(size=40) + np.pad([6, -4, 3], (0, 37))
    with pm.Model():
        scales = pm.HalfCauchy("overall", 1) * pm.HalfCauchy("local", 1, shape=40)
        pm.Normal("y", pm.Normal("effect", 0, scales), observed=y)
        fit = pmu.estimate(random_seed=1, **QUIET)
    table = pmu.summary(fit)
    assert np.isfinite(table[[*FIGURES, "mcse_lb", "mcse_ub"]]).all(axis=None)
    # No local scale has a variance.
    local = table.filter(like="local", axis=0)
    assert local["mean"].isna().mean() > 0.9
    assert np.isinf(local["mcse_sd"]).equals(local["mean"].isna())

    logs = np.linspace(-12, 9, 400)
    prior, variances = 1 / np.cosh(logs), 1 + np.exp(2 * np.add.outer(logs, logs))
    joint = prior * stats.norm.pdf(y[:, None, None], 0, np.sqrt(variances))
    given = y[:, None] * (1 - (joint / variances).sum(axis=2) / joint.sum(axis=2))
    exact = np.average(given, axis=1, weights=prior * joint.sum(axis=2).prod(axis=0))
    assert (abs(fit.estimate["effect"] - exact) < 4.5 * fit.mcse["effect"]).all()
