"""Which variables count as effects, and that recentring them keeps the posterior."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import pymc_unbiased as pmu
from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.effects import find_hubs
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.transport.recentring import fit_recentring

GROUP, WEIGHTS = np.array([0, 0, 1, 2, 2]), np.array([1.0, 2, 3, 4, 5])


def z():
    return pm.Normal("z", shape=3)


def nested(m, s):
    return pm.Normal("x", pm.Normal("z", m, s, shape=3)[GROUP], s)


def used_twice(m, s):
    effect = z()
    return s * effect + effect**2


def bounded_by_an_effect(m, s):
    effect = pm.Normal("z", m, s, shape=3)
    return pm.Normal("x", 0, pm.Uniform("u", 0, 4 + (effect**2).sum()), shape=5)


def sharing_an_intercept(m, s):
    return m + s * z()[GROUP] + s * pm.Normal("x", shape=5)


# With m = 5 and s = 2: each effect's location, scale, factor and offset.
FORMS = {
    "centred": (lambda m, s: pm.Normal("z", m, s, shape=3), {"z": (5, 2, 1, 0)}),
    "by precision": (lambda m, s: pm.Normal("z", 1, tau=s**2, shape=3), {"z": (1, 0.5, 1, 0)}),
    "non-centred": (lambda m, s: pm.Deterministic("e", m + s * z())[GROUP], {"z": (0, 1, 2, 5)}),
    "divided": (lambda m, s: (z() + m) / s, {"z": (0, 1, 0.5, 2.5)}),
    "indexed first": (lambda m, s: m + s * z()[GROUP] + WEIGHTS, {"z": (0, 1, 2, 5)}),
    "a slope": (lambda m, s: m + s * z()[GROUP] * WEIGHTS, {"z": (0, 1, 2, 0)}),
    "a walk": (lambda m, s: m + s * z().cumsum(), {"z": (0, 1, 2, 0)}),
    "a product": (lambda m, s: m + s * (np.ones((4, 3)) @ z()), {"z": (0, 1, 2, 0)}),
    "log-normal": (lambda m, s: s * pm.LogNormal("z", m, s, shape=3), {"z_log__": (5, 2, 1, 0)}),
    "student": (lambda m, s: pm.StudentT("z", 4, mu=m, sigma=s, shape=3), {"z": (5, 2, 1, 0)}),
    "an infinite offset": (lambda m, s: pt.exp(s * z() + -np.inf), {"z": (0, 1, 2, 0)}),
    "nested": (nested, {"x": (0, 2, 1, 0)}),
    "sharing an intercept": (sharing_an_intercept, {"x": (0, 1, 2, 0), "z": (0, 1, 2, 0)}),
    "bounded by an effect": (bounded_by_an_effect, {"x": (0, 2, 1, 0)}),
    "built in a loop": (
        lambda m, s: pt.stack([pm.Normal(f"x{i}", m, s) for i in range(30)]),
        {f"x{i}": (5, 2, 1, 0) for i in range(30)},
    ),
    "switched on": (
        lambda m, s: m + pm.Bernoulli("on", 0.5, shape=3) * (s * z()),
        {"z": (0, 1, 2, 0)},
    ),
    "shifted by an integer": (lambda m, s: s * z() + pm.Poisson("n", 3) + m, {"z": (0, 1, 2, 5)}),
    "a fixed scale": (lambda m, s: m + 2 * z(), {}),
    "used twice": (used_twice, {}),
    "scaled by an integer": (lambda m, s: pm.Poisson("n", 3) * s * z(), {}),
    "ordered": (
        lambda m, s: pm.Normal("z", [0, 1, 2], s, transform=pm.distributions.transforms.ordered),
        {},
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_frames_are_read_from_the_graph(name):
    build, expected = FORMS[name]
    with pm.Model() as model:
        mean = build(pm.Flat("m", initval=5), pm.HalfFlat("s", initval=2))
        pm.Potential("data", -pt.square(mean).sum())
    problem = read_model(model, recentre=True).problem
    at = problem._at | {x: np.zeros(3) for x in problem._at if x.name == "z"}
    found = {
        x.name: graphs.evaluate(list(frame), at) for x, frame in problem.routines.frames.items()
    }
    assert set(found) == set(expected)
    for variable, parts in expected.items():
        for part, value in zip(found[variable][:4], parts, strict=True):
            np.testing.assert_allclose(part, value)


@pytest.fixture(scope="module")
def problem():
    """Given its scale, each effect is normal, with precision 4 and shift 4 y."""
    with pm.Model() as model:
        level, spread = pm.Normal("level"), pm.LogNormal("spread")
        pm.Normal("y", level + spread * z(), 0.5, observed=[1.0, -2, 0.5])
        pm.Normal("w", pm.Normal("x", level, spread, shape=2), 0.5, observed=[3.0, 0])
    return read_model(model, recentre=True).problem


def model_states(problem, count):
    pilots = Pilots(Run(problem))
    at = np.random.default_rng(0).normal(size=(count, problem.continuous))
    return pilots.with_model_gradients(pilots.evaluate(at))


def test_a_normal_likelihood_is_its_own_pseudo_likelihood(problem):
    transport, _, _ = fit_recentring(problem, model_states(problem, 300), Gaussian.standard(7))
    np.testing.assert_allclose(transport.elements["precision"], 4, atol=1e-6)
    np.testing.assert_allclose(transport.elements["shift"], [4, -8, 2, 12, 0], atol=1e-6)


def test_a_scale_that_rounding_swallows_is_refused():
    with pm.Model():
        x = pm.Normal("x", pm.Normal("mean", 3), pm.Gamma("scale", 0.05, 1), shape=4)
        pm.Normal("y", x, 1, observed=[3.1, 2.4, 3.6, 2.9])
        with pytest.raises(pmu.UnreliableEstimateError, match=r"rounding merges .*mu \+ sigma"):
            pmu.estimate(random_seed=0, cores=1, progressbar=False)


@pytest.mark.parametrize(("dtype", "origin"), [("float64", 1e8), ("float32", 3.0)])
def test_a_scale_far_below_its_location_is_estimated(dtype, origin):
    y, scales = np.array([0.25, -1.5, 0.5, 1, -0.75, 0.0]), np.arange(0.0005, 8, 0.001)
    variance = 1 + scales**2
    weights = np.exp(-(scales**2) / 2 - y @ y / (2 * variance)) * variance ** (-len(y) / 2)
    with pytensor.config.change_flags(floatX=dtype), pm.Model():
        x = pm.Normal("x", origin, pm.HalfNormal("scale"), shape=len(y))
        pm.Normal("y", x, 1, observed=origin + y)
        fit = pmu.estimate(random_seed=0, cores=1, progressbar=False)
    assert abs(fit.estimate["scale"] - np.average(scales, weights=weights)) < 4 * fit.mcse["scale"]


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.slow
def test_effects_made_in_a_loop_are_recentred_as_one_array_is(shape):
    rng, results = np.random.default_rng(0), []
    spreads, y = rng.uniform(1, 2, 34), rng.normal(size=(34, *shape))
    for looped in (True, False):
        with pm.Model() as model:
            m, s = pm.Normal("m"), pm.LogNormal("s")
            if looped:
                x = pt.stack([pm.Normal(f"x{k}", m, k * s, shape=shape) for k in spreads])
            else:
                x = pm.Normal("x", m, pt.shape_padright(spreads * s, len(shape)), shape=y.shape)
            pm.Normal("y", x, observed=y)
        problem = read_model(model, recentre=True).problem
        assert problem.backend == "fused"
        source, found = np.random.default_rng(1).random(1000), np.zeros((4, 1000))
        names = ("gradient", "frames", "recentre", "recentre_gradient")
        for name, row in zip(names, found, strict=True):
            problem.routines.compiled[name](source, row)
        results.append(found)
    np.testing.assert_allclose(*results, rtol=1e-10)


@pytest.mark.parametrize(
    ("mean", "hubs"),
    [
        (lambda m, s: m + s * z()[GROUP], {"s_log__"}),
        (lambda m, s: 2 * m * WEIGHTS - pm.Normal("z", 0, s, shape=3)[GROUP], {"s_log__"}),
        (lambda m, s: pm.Normal("z", m, s, shape=3)[GROUP], {"s_log__"}),
        (lambda m, s: s + pt.exp(m) * z()[GROUP], {"m", "s_log__"}),
        (lambda m, s: m + m * s * z()[GROUP], {"m", "s_log__"}),
    ],
)
def test_a_variable_that_only_shifts_effects_is_no_hub(mean, hubs):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("m"), pm.LogNormal("s")), observed=WEIGHTS)
    problem = read_model(model, recentre=True).problem
    assert set(map(problem.layout.label, problem.hubs)) == hubs


def test_hubs_are_found_behind_a_long_sum():
    with pm.Model() as model:
        mean = sum([pm.Normal("m"), *range(1, 1200), pm.LogNormal("s") * z()])
        pm.Normal("y", mean, observed=np.zeros(3))
    assert find_hubs(model, dict.fromkeys(model.value_vars, 1), {"z"}) == ["s_log__"]
