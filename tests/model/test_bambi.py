"""A Bambi model is reported in its own parameters. `tests.benchmarks.bambi_fits` runs `fit`."""

import runpy
import sys

import arviz as az
import bambi as bmb
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_unbiased as pmu
from pymc_unbiased.compiler import graphs
from pymc_unbiased.model.bambi import as_reported, from_bambi
from pymc_unbiased.model.quantities import read_quantities
from tests.bambi_models import MODELS, table

QUICK = {"random_seed": 0, "cores": 1, "progressbar": False}


def estimated(view):
    return as_reported(view, read_quantities(view, None, None))


@pytest.mark.parametrize("name", MODELS)
def test_a_point_is_reported_as_bambi_would_report_it(name):
    model, rng = MODELS[name](), np.random.default_rng(0)
    view = from_bambi(model)
    backend = model.backend.model
    point = graphs.initial_point(backend)
    at = {x: point[x.name] + rng.normal(size=point[x.name].shape) for x in backend.value_vars}

    def draw(variables, dims):
        values = graphs.evaluate(backend.replace_rvs_by_values([*variables.values()]), at)
        arrays = {k: x[None, None] for k, x in zip(variables, values, strict=True)}
        coords = {dim: list(labels) for dim, labels in backend.coords.items()}
        return az.from_dict({"posterior": arrays}, coords=coords, dims=dims)

    kept = [x for x in backend.deterministics if x.name not in model.family.likelihood.params]
    raw = draw({x.name: x for x in backend.free_RVs + kept}, backend.named_vars_to_dims)
    theirs = model.backend._clean_results(raw, True, False).posterior.to_dataset()
    ours = draw(estimated(view), view.named_vars_to_dims).posterior.to_dataset()
    xr.testing.assert_allclose(ours, theirs)


def linear_model():
    """A regression with known noise, and the exact mean and covariance of its parameters."""
    data, prior = table(), bmb.Prior("Normal", mu=0, sigma=2)
    model = bmb.Model("y ~ x", data, priors={"Intercept": prior, "x": prior, "sigma": 1.0})
    design = np.column_stack([np.ones(len(data)), data.x - data.x.mean()])
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 4)
    shift = np.array([[1, -data.x.mean()], [0, 1]])
    return model, shift @ covariance @ design.T @ data.y, shift @ covariance @ shift.T


def assert_near(fit, name, exact):
    assert abs(fit.estimate[name] - exact) < 4 * fit.mcse[name] + 1e-9


def test_names_and_expressions_mean_bambis_parameters():
    model, mean, covariance = linear_model()
    model.build()
    backend = model.backend.model
    quantities = {"square": backend["Intercept"] ** 2, "gap": backend["mu"][0] - backend["x"]}
    fit = pmu.estimate(model, var_names=["x", "mu"], quantities=quantities, **QUICK)
    assert list(fit.estimate) == ["x", "mu", "square", "gap"]
    assert_near(fit, "square", mean[0] ** 2 + covariance[0, 0])
    assert_near(fit, "gap", mean @ [1, model.data.x[0] - 1])
    line = fit.posterior["Intercept"] + fit.posterior["x"] * model.data.x[0]
    np.testing.assert_allclose(line, fit.posterior["mu"][..., 0])
    fit = pmu.estimate(model, quantities={"mu": backend["mu"]}, **QUICK)
    assert list(fit.estimate) == ["Intercept", "x", "mu"]


@pytest.mark.parametrize(
    "estimator",
    [
        lambda model: pmu.estimate(model, method="truncation", **QUICK),
        lambda model: pmu.estimate_multilevel(lambda _: model, finest_level=0, **QUICK),
    ],
)
def test_truncated_estimators_uncentre_too(estimator):
    model, mean, _ = linear_model()
    fit = estimator(model)
    assert list(fit.estimate) == ["Intercept", "x"]
    assert_near(fit, "Intercept", mean[0])


def test_a_model_is_read_again_only_when_it_changes():
    model = linear_model()[0]
    assert from_bambi(model) is from_bambi(model)
    with model.backend.model as backend:
        pm.Deterministic("twice", 2 * backend["x"])
    assert "twice" in estimated(from_bambi(model))
    model.set_alias({"Intercept": "a"})
    assert list(estimated(from_bambi(model))) == ["a", "x"]


def test_the_backend_is_refused_with_the_call_to_make():
    model = linear_model()[0]
    model.build()
    with pytest.raises(pmu.ModelError, match=r"pmu\.estimate\(model\)"):
        pmu.estimate(model.backend.model)
    with pytest.raises(pmu.ModelError, match="Bambi model itself"):
        pmu.estimate_multilevel(lambda _: model.backend.model, finest_level=0)


def test_the_example_gives_the_published_line_and_bambi_can_use_its_result(capsys):
    names = runpy.run_path("examples/bambi_sleepstudy.py")
    model, fit = names["model"], names["fit"]
    assert "Days|Subject_sigma" in capsys.readouterr().out
    # The design is balanced, so only the weak priors move the means from least squares.
    slope, intercept = np.polyfit(model.data.Days, model.data.Reaction, 1)
    assert (round(intercept, 3), round(slope, 3)) == (251.405, 10.467)
    assert abs(fit.estimate["Intercept"] - intercept) < 0.1 + 4 * fit.mcse["Intercept"]
    assert fit.posterior.attrs["modeling_interface"] == "bambi"
    assert abs(fit.posterior["mu"].mean() - model.data.Reaction.mean()) < 0.5
    assert 20 < names["loo"].p < 45
    table = bmb.interpret.predictions(model, fit, {"Days": [0, 9], "Subject": ["309"]}).summary
    np.testing.assert_allclose(table["estimate"], [213, 228], atol=8)


def test_other_models_need_no_bambi(monkeypatch):
    monkeypatch.setitem(sys.modules, "bambi", None)
    model = pm.Model()
    assert from_bambi(model) is model
