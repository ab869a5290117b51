"""Kinds of model on which a sampler is easily wrong with a small error bar."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import pymc_unbiased as pmu
from tests.gallery.case import Case

CIRCLE = (np.arange(200_000) + 0.5) * np.pi / 100_000 - np.pi


def _resultant(kappa):
    return special.i1e(kappa) / special.i0e(kappa)


def angle_beside_the_cut():
    with pm.Model() as model:
        pm.Deterministic("sine", pt.sin(pm.VonMises("angle", 2.8, 20)))
    mean = special.softmax(20 * np.cos(CIRCLE - 2.8)) @ CIRCLE
    return Case(model, {"sine": _resultant(20) * np.sin(2.8), "angle": mean})


def angle_that_seldom_crosses():
    """One draw in 3,000 wraps round, and moves the angle's own mean by 2π."""
    with pm.Model() as model:
        pm.VonMises("angle", 2.8, 100)
    return Case(model, {"angle": special.softmax(100 * np.cos(CIRCLE - 2.8)) @ CIRCLE})


def angles_of_every_width():
    mu, kappa = np.array([np.pi, -3.0, 4.0, 0.5, 3.1, -9.5]), np.array([500, 30, 8, 1, 0.01, 60])
    with pm.Model() as model:
        pm.Deterministic("sine", pt.sin(pm.VonMises("angle", mu, kappa)))
    return Case(model, {"sine": _resultant(kappa) * np.sin(mu)})


def axial_angle():
    """Two modes half a turn apart, so that wherever one has its antipode, the other lies."""
    with pm.Model() as model:
        angle = pm.VonMises("angle", 1.0, 0.5)
        pm.Potential("axis", 15 * pt.cos(2 * (angle - 3.0)))
    weights = special.softmax(0.5 * np.cos(CIRCLE - 1) + 15 * np.cos(2 * (CIRCLE - 3)))
    quantities = {"sine": pt.sin(angle), "cosine": pt.cos(angle)}
    return Case(
        model, {"sine": weights @ np.sin(CIRCLE), "cosine": weights @ np.cos(CIRCLE)}, quantities
    )


def phase_through_a_solver():
    times = np.linspace(0, 5, 8)
    y = np.cos(times + 3.1) + np.random.default_rng(0).normal(0, 0.3, 8)
    with pm.Model() as model:
        phase = pm.VonMises("phase", 0, 0.1)
        pm.Normal("y", pmu.Solver("wave", lambda x: np.cos(times + x), phase), 0.3, observed=y)
    misfit = ((y - np.cos(times + CIRCLE[:, None])) ** 2).sum(axis=1) / 0.18
    weights = special.softmax(0.1 * np.cos(CIRCLE) - misfit)
    return Case(
        model,
        {"phase": weights @ CIRCLE, "sine": weights @ np.sin(CIRCLE)},
        {"sine": pt.sin(phase)},
    )


def _excess(threshold):
    return stats.norm.pdf(threshold) - threshold * stats.norm.sf(threshold)


def rare_losses():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Deterministic("excess", pt.maximum(x - 4, 0))
        pm.Deterministic("loss", pt.switch(x > 4, 1e6, 0))
    return Case(model, {"excess": _excess(4), "loss": 1e6 * stats.norm.sf(4)})


def rare_layers():
    """Clipped losses, from one that is seen often to one that no run would see."""
    floors = np.array([2.5, 3.2, 3.8, 4.5, 6.0])
    with pm.Model() as model:
        total = pm.Normal("x", shape=16).sum() / 4
        pm.Deterministic("layer", 1e4 * pt.clip(total - floors, 0, 0.5))
    return Case(model, {"layer": 1e4 * (_excess(floors) - _excess(floors + 0.5))})


def rare_loss_in_a_common_one():
    """The quantity varies all the time, and its mean is ruled by what is never seen."""
    with pm.Model() as model:
        x = pm.Normal("x")
    quantities = {
        "sharp": x + pt.switch(x > 4.2, 1e6, 0),
        "smooth": x + 1e6 * pt.erfc(30 * (4.2 - x)) / 2,
    }
    means = {
        "sharp": 1e6 * stats.norm.sf(4.2),
        "smooth": 1e6 * stats.norm.sf(4.2 / np.sqrt(1 + 1 / 1800)),
    }
    return Case(model, means, quantities)


def rare_count_with_a_price():
    with pm.Model() as model:
        pm.Deterministic("bill", 1e6 * pm.Poisson("claims", 2e-5) + 0 * pm.Normal("x"))
    return Case(model, {"claims": 2e-5, "bill": 20.0})


def power_of_zero():
    """Some of the spending is zero, so the gradient in the exponent is NaN everywhere."""
    rng = np.random.default_rng(0)
    spend = rng.gamma(2, 0.3, 60) * (rng.random(60) > 0.3)
    y = (1.5 * spend) ** 0.6 + rng.normal(0, 0.1, 60)
    with pm.Model() as model:
        a, b = pm.Beta("a", 1, 2), pm.HalfNormal("b", 2)
        pm.Normal("y", (b * spend) ** a, 0.1, observed=y)
    a, b = np.meshgrid(np.linspace(0.3, 0.9, 200), np.linspace(1.1, 2.0, 200))
    misfit = ((y - (b[..., None] * spend) ** a[..., None]) ** 2).sum(axis=-1) / 0.02
    weights = special.softmax(np.log1p(-a) - b**2 / 8 - misfit)
    return Case(model, {"a": (weights * a).sum(), "b": (weights * b).sum()})


def root_behind_a_switch():
    """The branch that is not taken makes the gradient NaN over half the space."""
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Potential("tilt", pt.sum(pt.sqrt(x * (x > 0)) ** 3) / 3)
    grid = np.linspace(-9, 9, 200_001)
    weights = special.softmax(np.maximum(grid, 0) ** 1.5 / 3 - grid**2 / 2)
    return Case(model, {"x": weights @ grid})


def distance_to_itself():
    """A point's distance from itself is among those summed, and has no derivative."""
    with pm.Model() as model:
        x = pm.Normal("x", [1.0, -1.0])
        pm.Potential("attraction", -pt.sqrt((x[:, None] - x) ** 2 + 0 * x).sum() / 2)
    gap = np.linspace(-12, 14, 200_001)
    mean = special.softmax(-((gap - 2) ** 2) / 4 - abs(gap)) @ gap
    return Case(model, {"x": [mean / 2, -mean / 2]})
