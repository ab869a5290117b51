import os
import subprocess

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numba.core.event import install_recorder
from pytensor.gradient import NullTypeGradError
from scipy import stats

import pymc_unbiased as pmu
from pymc_unbiased.api import call
from tests.steps.inverse_problems import errors_in_mcse, linear_posterior

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}
MATRIX = np.random.default_rng(0).normal(size=(4, 3))
DATA = np.array([1.0, -0.5, 0.3, 2.0, 0.7])
JOINT = np.block([[MATRIX, np.ones((4, 1))], [np.ones(3), -2]])
MEAN = linear_posterior(JOINT, 0.5, DATA, np.zeros(4), np.eye(4))[0]


class Linear:
    """A solver of several inputs and outputs, whose gradient must follow its own solve."""

    solves = adjoints = 0

    def __call__(self, u, matrix, shift):
        self.solves += 1
        self.last = os.getpid(), u.tolist(), shift
        return {"heads": matrix @ u + shift, "flux": u.sum() - 2 * shift}

    def vjp(self, u, matrix, shift, weights):
        assert self.last == (os.getpid(), u.tolist(), shift)
        self.adjoints += 1
        heads, flux = weights["heads"], weights["flux"]
        return heads @ matrix + flux, None, heads.sum() - 2 * flux


def linear_model(solver, vjp):
    with pm.Model() as model:
        inputs = pm.Normal("u", shape=3), MATRIX, pm.Normal("shift")
        out = pmu.Solver("f", solver, *inputs, vjp=vjp)
        pm.Normal("y", pt.concatenate([out["heads"], out["flux"][None]]), 0.5, observed=DATA)
    return model


@pytest.fixture(scope="module")
def linear():
    solver = Linear()
    model = linear_model(solver, solver.vjp)
    assert solver.solves <= 15
    return model, solver


def sample(step, draws=500, **options):
    options = QUIET | {"chains": 2, "tune": 300, "compute_convergence_checks": False} | options
    return pm.sample(draws, step=step, **options)


def assert_exact(result):
    assert abs(errors_in_mcse(result.posterior["u"], MEAN[:3])).max() < 4
    assert abs(errors_in_mcse(result.posterior["shift"], MEAN[3])).max() < 4


@pytest.mark.slow
def test_pymc_compiles_the_gradient_once(linear):
    model, _ = linear
    model.compile_dlogp()(model.initial_point())
    with install_recorder("numba:compile") as compiled:
        model.compile_dlogp()(model.initial_point())
    assert not compiled.buffer


@pytest.mark.slow
def test_estimate_follows_the_gradient_and_resumes(linear, tmp_path, monkeypatch):
    model, solver = linear
    solver.solves = solver.adjoints = 0
    monkeypatch.setattr(call, "is_learnable", lambda problem: False)
    fit = pmu.estimate(model, checkpoint=tmp_path / "run", **QUIET)
    assert abs((fit.estimate["u"] - MEAN[:3]) / fit.mcse["u"]).max() < 4
    assert abs(fit.estimate["shift"] - MEAN[3]) < 4 * fit.mcse["shift"]
    assert 0.9 * solver.solves < solver.adjoints
    assert solver.solves < 1.05 * fit.attrs["evaluations"]
    solver.solves = 0
    again = pmu.estimate(model, checkpoint=tmp_path / "run", **QUIET)
    assert solver.solves < 100
    np.testing.assert_array_equal(again.estimate["u"], fit.estimate["u"])
    with pytest.raises(pmu.CheckpointError):
        pmu.estimate(linear_model(solver, None), checkpoint=tmp_path / "run", **QUIET)
    forked = pmu.estimate(model, **QUIET | {"cores": 2})
    np.testing.assert_array_equal(forked.estimate["u"], fit.estimate["u"])


def test_a_gradient_takes_one_solve(linear):
    model, solver = linear
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    solver.solves = solver.adjoints = 0
    x = np.array([0.3, -1.0, 0.5, 2.0])
    np.testing.assert_allclose(function(x)[1], 4 * (DATA - JOINT @ x) @ JOINT - x)
    assert (solver.solves, solver.adjoints) == (1, 1)


@pytest.mark.parametrize("step", [pmu.Langevin, pmu.RandomizedHMC, pmu.PCN])
def test_our_steps_use_the_gradient_if_they_need_it(linear, step):
    model, solver = linear
    solver.solves = solver.adjoints = 0
    with model:
        assert_exact(sample(step()))
    assert solver.adjoints == 0 if step is pmu.PCN else solver.adjoints > 0.9 * solver.solves


@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.slow
def test_nuts_beside_our_step_in_workers(linear, context):
    model, _ = linear
    with model:
        steps = [pm.NUTS([model["u"]]), pmu.Langevin([model["shift"]])]
        assert_exact(sample(steps, cores=2, mp_ctx=context))


@pytest.mark.slow
def test_failures_are_rejections_also_in_chained_solvers():
    def first(u):
        if u > 0.5:
            raise subprocess.TimeoutExpired("solver", 1)
        return np.array([u, np.inf if u < -1.5 else 0])

    def first_vjp(u, weights):
        assert -1.5 <= u <= 0.5
        return weights[0]

    def second(x):
        assert np.isfinite(x).all()
        return 2 * x[0]

    with pm.Model():
        u = pm.Normal("u")
        x = pmu.Solver("x", first, u, vjp=first_vjp, failures=subprocess.TimeoutExpired)
        twice = pmu.Solver("twice", second, x, vjp=lambda x, weight: [2 * weight, 0])
        pm.Normal("y", twice, 2, observed=0.0)
        fit = pmu.estimate(**QUIET)
        results = [sample(step) for step in (pm.NUTS(), pmu.Langevin())]
    mean = stats.truncnorm(-1.5 * 2**0.5, 0.5 * 2**0.5, scale=0.5**0.5).mean()
    assert abs(fit.estimate["u"] - mean) < 4 * fit.mcse["u"]
    assert fit.attrs["failure_rate"] > 0
    for result in results:
        assert -1.5 <= result.posterior["u"].min() < result.posterior["u"].max() <= 0.5
        assert abs(errors_in_mcse(result.posterior["u"], mean)).max() < 4


def test_one_solver_may_serve_two_terms():
    solver = Linear()
    with pm.Model() as model:
        u, shift = pm.Normal("u", shape=3), pm.Normal("shift")
        for name, scale in (("a", 1), ("b", 2)):
            out = pmu.Solver(name, solver, scale * u, MATRIX, shift, vjp=solver.vjp)
            pm.Potential(f"{name}_term", out["flux"])
    gradient = model.compile_dlogp(mode="FAST_COMPILE")({"u": np.ones(3), "shift": 0.0})
    np.testing.assert_allclose(gradient, [2, 2, 2, -4])


def test_nuts_without_a_vjp_points_to_the_remedies():
    with pm.Model():
        pm.Normal("y", pmu.Solver("f", np.sin, pm.Normal("u")), observed=0.0)
        with pytest.raises(NullTypeGradError, match=r"'f' has no gradient.*pmu\.PCN.*`vjp`"):
            pm.NUTS()


def single(x):
    return np.asarray(x, "float32")


# Elementwise solvers, their derivatives, and whether differences can tell a wrong one.
AWKWARD = {
    "kink": (abs, np.sign, True),
    "hinge": (lambda u: np.maximum(u, 0), lambda u: u > 0, True),
    "flat at the start": (lambda u: u**3, lambda u: 3 * u**2, True),
    "flat around it": (lambda u: np.maximum(u, 0.3), lambda u: u > 0.3, True),
    "float32": (lambda u: np.exp(single(u)), lambda u: np.exp(single(u)), True),
    "fast": (lambda u: np.sin(300 * u), lambda u: 300 * np.cos(300 * u), True),
    "tiny": (lambda u: 1e-12 * np.exp(u), lambda u: 1e-12 * np.exp(u), True),
    "jumps": (lambda u: u + np.floor(30 * u), np.ones_like, True),
    "float32 offset": (lambda u: single(1e5 + u), np.ones_like, False),
    "rounded": (lambda u: np.exp(u).round(2), np.exp, False),
    "noisy": (lambda u: u + 1e-4 * np.sin(1e9 * u), np.ones_like, False),
    "constant": (np.ones_like, np.zeros_like, False),
    "failing": (lambda u: np.nan * u, np.ones_like, False),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_the_check_passes_right_gradients_and_refuses_wrong_ones(case):
    forward, slope, is_clear = AWKWARD[case]
    with pm.Model() as model:
        u = pm.Normal("u", shape=20)
        pmu.Solver("right", forward, u, vjp=lambda u, w: w * slope(u))
        if is_clear:
            with pytest.raises(pmu.ModelError, match=r"'wrong' has a `vjp` that is wrong for u"):
                pmu.Solver("wrong", forward, u, vjp=lambda u, w: 1.2 * w * slope(u))
    assert [x.name for x in model.deterministics] == ["right"]


def test_the_check_keeps_constraints_and_weighs_each_input_alone():
    def forward(shares, rate, count):
        assert np.isclose(shares.sum(), 1, rtol=0, atol=1e-12)
        return count * shares + 1e-6 * np.log(rate)

    with pm.Model():
        inputs = pm.Dirichlet("p", np.ones(3)), pm.Gamma("rate", 2, 1), pm.Poisson("count", 3)
        pmu.Solver("f", forward, *inputs, vjp=lambda p, r, n, w: (n * w, 1e-6 * w.sum() / r, 0))
        with pytest.raises(pmu.ModelError, match="wrong for rate"):
            pmu.Solver("g", forward, *inputs, vjp=lambda p, r, n, w: (n * w, 0, 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vjp": 1.0}, "`vjp` must be a function"),
        ({"vjp": lambda u, v: u}, r"raised TypeError.*vjp\(\*values, weights\)"),
        ({"vjp": lambda u, v, w: w}, "in place of 2 gradients"),
        ({"vjp": lambda u, v, w: None}, "in place of 2 gradients"),
        ({"vjp": lambda u, v, w: (w, w)}, r"the shape \(3,\) in place of \(\)"),
        ({"vjp": lambda u, v, w: (np.nan * w, w.sum())}, "wrong for u"),
        ({"failures": "timeout"}, "`failures` must be exception types"),
        ({"failures": [ValueError()]}, "`failures` must be exception types"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pm.Model(), pytest.raises(pmu.UnbiasedError, match=message):
        pmu.Solver("f", np.add, pm.Normal("u", shape=3), pm.Normal("v"), **options)
