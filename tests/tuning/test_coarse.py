"""`Solver(coarse=)` changes the cost and never the posterior, in `estimate` and in `PCN`."""

import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_unbiased as pmu
from pymc_unbiased.api import call
from pymc_unbiased.tuning.fit.ridge import ridge_regression
from tests.coarse_models import DATA, MEAN, NOISE, Bent, bent_model

QUIET = {"random_seed": 1, "cores": 1, "progressbar": False}
SHORT = {"target_ess": 300, "draws": 0, "var_names": "x", **QUIET}
FAIR, BAD = {"slope": 0.3, "wave": 0.02}, {"slope": 0.3, "wave": 0.6}


@pytest.fixture(autouse=True)
def without_a_surrogate(monkeypatch):
    """One would answer such small problems before any chain ran."""
    monkeypatch.setattr(call, "is_learnable", lambda problem: False)


def assert_right(fit, mean=MEAN):
    assert (abs(fit.estimate["x"] - mean) < 4 * fit.mcse["x"]).all()


@pytest.mark.parametrize(
    ("gradients", "fault"),
    [((), BAD), (["vjp"], FAIR), (["coarse_vjp"], FAIR), (["vjp", "coarse_vjp"], FAIR)],
)
@pytest.mark.slow
def test_estimates_are_right_and_solves_are_counted_apart(gradients, fault):
    true, coarse = Bent(), Bent(**fault)
    model = bent_model(true, coarse, gradients)
    true.solves = coarse.solves = coarse.adjoints = 0
    fit = pmu.estimate(model, **SHORT)
    assert_right(fit)
    assert true.solves == pytest.approx(fit.attrs["evaluations"], rel=0.1)
    assert coarse.solves == pytest.approx(fit.attrs["coarse_evaluations"], rel=0.1)
    assert coarse.solves > true.solves
    assert (coarse.adjoints > 0) == ("coarse_vjp" in gradients)


def test_a_coarse_solver_that_fails_on_much_of_the_posterior_is_soon_dropped():
    fit = pmu.estimate(bent_model(Bent(), Bent(fails_above=0.0)), **SHORT)
    assert_right(fit)
    assert fit.attrs["coarse_evaluations"] < 1000
    assert fit.attrs["failure_rate"] == 0


def test_a_coarse_solver_that_overflows_is_dropped():
    fit = pmu.estimate(bent_model(Bent(), Bent(slope=1e300)), **SHORT)
    assert_right(fit)
    assert fit.attrs["coarse_evaluations"] < 1000


def test_a_mode_that_the_coarse_solver_lacks_keeps_its_weight():
    with pm.Model():
        x = pm.Normal("x", 0.5, 1.5)
        square = pmu.Solver("square", np.square, x, coarse=lambda x: x * abs(x))
        pm.Normal("y", square, 0.2, observed=2.0)
        fit = pmu.estimate(**SHORT)
    grid = np.linspace(-4, 4, 8001)
    weights = stats.norm.pdf(grid, 0.5, 1.5) * stats.norm.pdf(grid**2, 2.0, 0.2)
    assert_right(fit, np.average(grid, weights=weights))


@pytest.mark.slow
def test_solvers_in_a_chain_with_dicts_and_batches():
    def first(x, error=0.0):
        return {"sum": x[:, 1] + x[:, 0] ** 2 + error, "half": x[:, 0] / 2 + error}

    with pm.Model():
        x = pm.Normal("x", shape=2)
        parts = pmu.Solver("parts", first, x, coarse=lambda x: first(x, 0.5), batched=True)
        growth = pmu.Solver("growth", np.exp, parts["half"], coarse=lambda x: 1 + x + x * x / 2)
        pm.Normal("y", pm.math.stack([parts["sum"], growth]), NOISE, observed=DATA)
        fit = pmu.estimate(**SHORT)
    assert_right(fit)
    assert fit.attrs["coarse_evaluations"] > fit.attrs["evaluations"]


@pytest.mark.slow
def test_a_coarse_gradient_alone_serves_correlated_and_uniform_priors():
    def coarse_vjp(x, shift, weights):
        return 1.1 * weights, 1.1 * weights.sum()

    covariance = np.array([[1.0, 0.8], [0.8, 1.0]])
    with pm.Model():
        x, shift = pm.MvNormal("x", np.zeros(2), covariance), pm.Uniform("shift", -1, 1)
        options = {"coarse": lambda x, shift: 1.1 * (x + shift), "coarse_vjp": coarse_vjp}
        pm.Normal("y", pmu.Solver("sum", np.add, x, shift, **options), NOISE, observed=DATA)
        fit = pmu.estimate(**SHORT)
    gaps, total = DATA - np.linspace(-1, 1, 2001)[:, None], covariance + NOISE**2 * np.eye(2)
    gap = np.average(gaps, axis=0, weights=stats.multivariate_normal(cov=total).pdf(gaps))
    assert_right(fit, covariance @ np.linalg.solve(total, gap))


@pytest.mark.slow
def test_workers_and_checkpoints_give_the_same_result(tmp_path):
    model, path = bent_model(Bent(), Bent(**FAIR)), tmp_path / "run"
    alone = pmu.estimate(model, **SHORT)
    for _ in range(2):
        shared = pmu.estimate(model, **SHORT | {"cores": 2, "checkpoint": path})
        np.testing.assert_array_equal(shared.replicates["x"], alone.replicates["x"])
        assert shared.attrs["coarse_evaluations"] == alone.attrs["coarse_evaluations"]
    with pytest.raises(pmu.CheckpointError):
        pmu.estimate(bent_model(Bent(), None), **SHORT | {"checkpoint": path})


def sample(step):
    options = {"chains": 2, "quiet": True, "compute_convergence_checks": False}
    return pm.sample(1000, tune=400, step=step, **options, **QUIET)


@pytest.mark.parametrize(("reference", "fault"), [("fitted", BAD), ("prior", FAIR)])
def test_pcn_is_right_and_counts_its_solves(reference, fault):
    true, coarse = Bent(), Bent(**fault)
    with bent_model(true, coarse):
        idata = sample(pmu.PCN(reference=reference))
    x = idata.posterior["x"].mean(("chain", "draw"))
    assert (abs(x - MEAN) < 4 * az.mcse(idata, var_names="x")["x"]).all()
    np.testing.assert_allclose(
        idata.posterior["found"].values.T, Bent()(idata.posterior["x"].values.T), atol=1e-12
    )
    counts = idata.sample_stats.sum()
    assert counts["n_coarse_evaluations"] > 2 * counts["n_evaluations"]
    assert true.solves < 0.5 * coarse.solves


@pytest.mark.slow
def test_pcn_beside_another_step():
    with pm.Model():
        x, offset = pm.Normal("x", shape=2), pm.Normal("offset")
        total = pmu.Solver("total", np.add, x, offset, coarse=lambda x, y: x + np.sin(y) + 1)
        pm.Normal("y", total, NOISE, observed=DATA)
        idata = sample([pmu.PCN([x]), pm.Slice([offset])])
    mean = np.linalg.solve((1 + NOISE**2) * np.eye(2) + 1, DATA)
    error = idata.posterior["x"].mean(("chain", "draw")) - mean
    assert (abs(error) < 4 * az.mcse(idata, var_names="x")["x"]).all()


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"coarse": 8}, pmu.InvalidInputError, "`coarse` must be a function"),
        ({"coarse_vjp": np.multiply}, pmu.InvalidInputError, "gradient of `coarse`"),
        ({"coarse": lambda x: x[:1]}, pmu.ModelError, r"\(coarse\).*shape \(1,\) in place of"),
        ({"coarse": lambda: 0}, pmu.ModelError, r"\(coarse\).*TypeError"),
        ({"coarse": np.exp, "coarse_vjp": np.multiply}, pmu.ModelError, r"\(coarse\).*wrong"),
    ],
)
def test_a_faulty_coarse_solver_is_refused_at_once(options, kind, words):
    with pm.Model(), pytest.raises(kind, match=words):
        pmu.Solver("found", np.exp, pm.Normal("x", shape=2), **options)


def test_a_coarse_gradient_is_not_the_models():
    with bent_model(Bent(), Bent(), ["coarse_vjp"]), pytest.raises(pmu.ModelError, match="vjp"):
        pm.sample(step=pmu.Langevin(), quiet=True, **QUIET)


@pytest.mark.slow
def test_a_slow_run_without_a_gradient_is_forecast_early():
    from examples.darcy_flow import Flow, darcy_model

    flow, raising = Flow(8), warnings.catch_warnings(action="error", category=UserWarning)
    with raising, pytest.raises(UserWarning, match=r"Forecast.*`vjp`.*`coarse`"):
        pmu.estimate(darcy_model(flow), **QUIET)
    assert flow.solves < 100_000


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 6), st.floats(-6, 6))
def test_ridge_recovers_an_exact_linear_map_in_any_units(seed, inputs, outputs, power):
    rng = np.random.default_rng(seed)
    x, slopes = rng.normal(size=(80, inputs)), rng.normal(size=(inputs, outputs))
    features = np.column_stack([(x + 3) * 10**power, np.ones(80)])
    shift, left, right = ridge_regression(features, x @ slopes + 1, np.arange(80) // 10, 10)
    np.testing.assert_allclose(shift + features @ left.T @ right, x @ slopes + 1, atol=1e-4)


def test_ridge_fits_next_to_nothing_to_noise():
    features, noise = np.split(np.random.default_rng(0).normal(size=(400, 100)), [90], axis=1)
    shift, left, right = ridge_regression(features[:100], noise[:100], np.arange(100) // 10, 50)
    assert (shift + features[100:] @ left.T @ right).std() < 0.4
