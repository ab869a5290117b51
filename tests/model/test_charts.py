"""Charts hold the same values as PyMC's transforms, and keep the posterior."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pymc.distributions.transforms import CholeskyCovPacked
from pymc.logprob.transforms import SimplexTransform
from scipy.special import digamma

import pymc_unbiased as pmu
from pymc_unbiased.model.charts import (
    ScalesAndCorrelations,
    StickBreaking,
    charted_view,
    factor_terms,
)
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.model.starts import read_initvals

QUIET = {"random_seed": 0, "cores": 1, "progressbar": False}
SEEDED = settings(derandomize=True, deadline=None, max_examples=20)
# Each chart, the transform that it stands in for, and the shape of their values.
CHARTS = {
    f"simplex {shape}": (StickBreaking(), SimplexTransform(), shape)
    for shape in [(2,), (6,), (3, 2), (2, 1, 4)]
} | {
    f"factor of order {n}": (ScalesAndCorrelations(size), CholeskyCovPacked(n), (size,))
    for n, size in [(1, 1), (2, 3), (3, 6), (5, 15)]
}
each_chart = pytest.mark.parametrize("name", CHARTS)


def values(name, reach, leading=()):
    return arrays(float, leading + CHARTS[name][2], elements=st.floats(-reach, reach))


@cache
def compiled(name):
    """Return our backward map, PyMC's, and our log Jacobian, as functions."""
    chart, transform, shape = CHARTS[name]
    value = pt.tensor(shape=shape)
    outputs = chart.backward(value), transform.backward(value), chart.log_jac_det(value)
    mode = pytensor.compile.Mode("py", None)
    return [pytensor.function([value], output, mode=mode) for output in outputs]


@each_chart
@SEEDED
@given(st.data())
def test_inward_and_outward_undo_each_other_in_every_draw(name, data):
    chart, at = CHARTS[name][0], data.draw(values(name, 30, leading=(2,)))
    np.testing.assert_allclose(chart.inward(chart.outward(at)), at, atol=1e-9)
    np.testing.assert_allclose(chart.outward(chart.inward(at)), at, atol=1e-9)
    np.testing.assert_allclose(chart.outward(at)[1], chart.outward(at[1]), atol=1e-12)


@each_chart
@SEEDED
@given(st.data())
def test_a_point_stands_for_the_value_that_pymc_reads(name, data):
    (ours, theirs, _), at = compiled(name), data.draw(values(name, 30))
    np.testing.assert_allclose(ours(at), theirs(CHARTS[name][0].outward(at)), 1e-9, 1e-300)


@each_chart
@SEEDED
@given(st.data())
def test_the_jacobian_matches_finite_differences(name, data):
    (backward, _, log_jac_det), at = compiled(name), data.draw(values(name, 2))
    size = at.shape[-1]
    # A simplex's density is that of all its shares but the last.
    columns = [(backward(at + h) - backward(at - h))[..., :size] for h in 1e-5 * np.eye(size)]
    expected = np.linalg.slogdet(np.stack(columns, axis=-1) / 2e-5)[1]
    np.testing.assert_allclose(log_jac_det(at), expected, atol=1e-5, strict=True)


ALPHA, COUNTS = np.array([[0.3, 1, 2], [4, 0.5, 1]]), np.array([[0, 6, 3], [2, 0, 7]])
SCALES, ETA = np.array([0.5, 1, 3]), 2
MEANS = {
    "shares": (ALPHA + COUNTS) / (ALPHA + COUNTS).sum(axis=1, keepdims=True),
    "cov_stds": SCALES,
    "correlations": np.zeros(3),
    "squares": np.full(3, 1 / (2 * ETA + 2)),
}
SHARES = np.array([[0.9, 0.07, 0.03], [0.01, 0.8, 0.19]])
PACKED = np.array([2.0, -1.5, 0.4, 0.3, 0.9, 0.2])


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Multinomial("counts", 9, pm.Dirichlet("shares", ALPHA), observed=COUNTS)
        _, corr, _ = pm.LKJCholeskyCov("cov", n=3, eta=ETA, sd_dist=pm.Gamma.dist(4, 4 / SCALES))
        pm.Deterministic(
            "squares", pm.Deterministic("correlations", corr[[1, 2, 2], [0, 0, 1]]) ** 2
        )
    return model


@pytest.mark.slow
def test_a_step_method_gives_pymc_its_own_values(model):
    with model:
        step = pmu.Langevin()
        draws = pm.sample(4000, tune=500, step=step, chains=1, quiet=True, **QUIET).posterior
    for name, mean in MEANS.items():
        batches = draws[name].values.reshape(40, -1, *mean.shape).mean(axis=1)
        error = batches.std(axis=0, ddof=1) / np.sqrt(40)
        assert (abs(batches.mean(axis=0) - mean) < 4.5 * error).all(), name


def test_a_step_method_starts_at_initvals(model):
    with model:
        step = pmu.Langevin(step_size=1e-6, duration=1e-6)
        initvals = {"shares": SHARES, "cov": PACKED}
        draws = pm.sample(1, tune=0, step=step, initvals=initvals, chains=1, quiet=True, **QUIET)
    for name, value in initvals.items():
        np.testing.assert_allclose(draws.posterior[name][0, 0], value, atol=1e-3)


def test_an_estimate_starts_at_initvals_and_forgets_them(model):
    initvals = {"shares": SHARES, "cov": PACKED}
    fit = pmu.estimate(model, initvals=initvals, **QUIET)
    for name, mean in MEANS.items():
        assert (abs(fit.estimate[name] - mean) < 4.5 * fit.mcse[name]).all(), name

    layout = read_model(model).problem.layout
    held = layout.parts(read_initvals(model, layout, initvals)[0])
    for name, value in initvals.items():
        key = model.rvs_to_values[model[name]].name
        np.testing.assert_allclose(
            layout.charts[key].backward(pt.constant(held[key])).eval(), value
        )


def test_an_expression_of_a_value_variable_keeps_pymcs_meaning():
    counts = np.array([2.0, 3.0, 9.0])
    with pm.Model() as model:
        value = model.rvs_to_values[pm.Dirichlet("shares", counts)]
        fit = pmu.estimate(quantities={"log_ratios": value}, **QUIET)
    exact = (digamma(counts) - digamma(counts).mean())[:-1]
    assert (abs(fit.estimate["log_ratios"] - exact) < 4 * fit.mcse["log_ratios"]).all()


@pytest.mark.parametrize(("order", "eta"), [(2, 1.0), (3, 0.7), (5, 4.0)])
def test_the_lkj_density_in_the_chart_is_pymcs_up_to_a_constant(order, eta):
    with pm.Model() as model:
        scales = pm.Gamma.dist(3, pm.LogNormal("rate"), shape=order)
        pm.LKJCholeskyCov("factor", n=order, eta=eta, sd_dist=scales)
    size, rv = order * (order + 1) // 2, model["factor"]
    view = charted_view(model, {model.rvs_to_values[rv].name: ScalesAndCorrelations(size)})
    gap = factor_terms(view)[rv] - view.logp([rv])
    at, rng = (
        pytensor.function(model.value_vars, gap, mode="FAST_COMPILE"),
        np.random.default_rng(0),
    )
    assert np.ptp([at(rng.normal(), rng.normal(size=size)) for _ in range(5)]) < 1e-8


def test_a_small_scale_is_not_lost_beside_a_large_one():
    means = np.array([1e4, 1, 1e-4])
    with pm.Model():
        pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=pm.Exponential.dist(scale=means))
        fit = pmu.estimate(**QUIET)
    assert (abs(fit.estimate["factor_stds"] - means) < 4 * fit.mcse["factor_stds"]).all()
