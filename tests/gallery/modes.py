"""Posteriors whose modes a few starts would miss, or whose chains meet only with help."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests.gallery.case import Case
from tests.gallery.exact import Gaussian, average, quadrature, states


def mirror_image():
    """Sensors nearly in a line hear a source and its reflection alike. The prior prefers one."""
    sensors = np.array([[-4.0, 0], [1, 0.1], [6, 0]])
    heard = np.hypot(*(sensors - [2, 5]).T)
    with pm.Model() as model:
        source = pm.Normal("source", [0, 2.5], 2.5)
        pm.Normal("heard", pt.sqrt(pt.square(source - sensors).sum(axis=1)), 0.15, observed=heard)
    *grid, log_p = quadrature([0, 2, 4], [-7, -5, -3, 3, 5, 7])
    grid = np.column_stack(grid)
    log_p += stats.norm.logpdf(grid, [0, 2.5], 2.5).sum(axis=1)
    log_p += stats.norm.logpdf(heard, np.linalg.norm(grid[:, None] - sensors, axis=2), 0.15).sum(1)
    return Case(model, {"source": average(grid, log_p)})


def frequency_aliases():
    """Evenly spaced samples cannot tell a frequency from its images about each multiple of 2π."""
    times = np.arange(1.0, 13)
    y = np.cos(2.2 * times) + np.random.default_rng(3).normal(0, 0.3, 12)
    with pm.Model() as model:
        pm.Normal("y", pt.cos(pm.Gamma("frequency", 2, 0.4) * times), 0.3, observed=y)
    grid, log_p = quadrature(np.linspace(0, 80, 801), order=20)
    log_p += stats.gamma.logpdf(grid, 2, scale=2.5)
    log_p += stats.norm.logpdf(y, np.cos(np.outer(grid, times)), 0.3).sum(axis=1)
    return Case(model, {"frequency": average(grid, log_p)})


def switched_block():
    """While the block is off, its coefficients roam a prior far wider than their posterior."""
    rng = np.random.default_rng(4)
    design = rng.normal(size=(60, 4))
    y = design @ [0.4, -0.4, 0.35, 0.3] + rng.normal(size=60)
    with pm.Model() as model:
        used, slopes = pm.Bernoulli("used", 0.4), pm.Normal("slopes", 0, 8, shape=4)
        pm.Normal("y", used * (design @ slopes), 1, observed=y)
    fits = [Gaussian.independent(np.zeros(4), 8).observe(on * design, y, 1) for on in (0, 1)]
    log_p = np.log([0.6, 0.4]) + [fit.log_evidence for fit in fits]
    means = {"used": average([0, 1], log_p), "slopes": average([x.mean for x in fits], log_p)}
    return Case(model, means)


def sign_flip():
    """A loading and its scores can change sign together, and only the prior minds."""
    y = np.array([2.4, -3.1, 1.7, 3.5, -2.2, 2.9])
    with pm.Model() as model:
        loading = pm.Normal("loading", 0.4, 1.5)
        pm.Normal("y", loading * pm.Normal("scores", shape=6), 0.5, observed=y)
    grid, log_p = quadrature([-10, -3, 0, 3, 10])
    variance = grid[:, None] ** 2 + 0.25
    log_p += stats.norm.logpdf(grid, 0.4, 1.5) + stats.norm.logpdf(y, 0, variance**0.5).sum(axis=1)
    scores = average(grid[:, None] * y / variance, log_p)
    return Case(model, {"loading": average(grid, log_p), "scores": scores})


def label_switching():
    """Three clusters can be named in six ways, which the prior weighs unequally."""
    y, prior = np.array([-4.2, -3.7, -4.0, 0.3, -0.2, 3.8, 4.4]), np.array([-1.0, 0, 1.5])
    with pm.Model() as model:
        centres = pm.Normal("centres", prior, 4)
        pm.NormalMixture("y", np.ones(3) / 3, centres, 0.4, observed=y)
    before = Gaussian.independent(prior, 4)
    fits = [before.observe(np.eye(3)[labels], y, 0.4) for labels in states(*[range(3)] * 7)]
    return Case(model, {"centres": average([x.mean for x in fits], [x.log_evidence for x in fits])})


def thirty_two_modes():
    """Only the squares of five variables are seen."""
    prior, y = np.array([0.1, -0.3, 0.5, 0, 0.2]), np.array([4.0, 2.5, 3, 5, 3.5])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", prior, 2) ** 2, 0.3, observed=y)
    grid, log_p = quadrature(np.arange(-3.0, 4))
    each = stats.norm.logpdf(grid, prior[:, None], 2) + stats.norm.logpdf(y[:, None], grid**2, 0.3)
    return Case(model, {"x": [average(grid, log_p + own) for own in each]})


def small_basin():
    """In ten dimensions, 1% of the prior leads to a mode that has 0.5% of the posterior."""
    direction, width, weights = np.ones(10) / np.sqrt(10), 0.15, np.array([0.995, 0.005])
    # The posterior is a mixture of two normals, whose basins meet at the 99th percentile.
    middle = stats.norm.isf(0.01) - width**2 * np.log(199) / 3
    centres = np.outer([middle - 1.5, middle + 1.5], direction)
    with pm.Model() as model:
        x = pm.Normal("x", shape=10)
        terms = np.log(weights) - pt.square(x - centres).sum(axis=1) / (2 * width**2)
        pm.Potential("likelihood", pt.logsumexp(terms) + x @ x / 2)
    quantities = {"along": x @ direction}
    return Case(model, {"x": weights @ centres, "along": weights @ centres @ direction}, quantities)


def lkj_prior():
    scales, eta, pairs = np.array([0.5, 1, 2, 4]), 1.5, np.tril_indices(4, -1)
    with pm.Model() as model:
        _, corr, _ = pm.LKJCholeskyCov("cov", n=4, eta=eta, sd_dist=pm.HalfNormal.dist(scales))
    means = {"cov_stds": scales * np.sqrt(2 / np.pi), "r": 0.0, "r_squared": 1 / (2 * eta + 3)}
    return Case(model, means, {"r": corr[pairs], "r_squared": corr[pairs] ** 2})


def sparse_dirichlet():
    """Shares that were never seen spread over dozens of orders of magnitude."""
    base = np.array([0.55, 0.3, 0.12, 0.03])
    counts = np.array([[19, 1, 0, 0], [4, 16, 0, 0], [11, 0, 9, 0]])
    with pm.Model() as model:
        strength = pm.LogNormal("strength", 1, 0.5)
        shares = pm.Dirichlet("shares", strength * base, shape=counts.shape)
        pm.Multinomial("counts", 20, shares, observed=counts)
    logs, log_p = quadrature([-3, 1, 5])
    alpha = np.exp(logs)[:, None, None] * base
    log_p += stats.norm.logpdf(logs, 1, 0.5) - 3 * np.log(special.poch(np.exp(logs), 20))
    log_p += np.log(special.poch(alpha, counts)).sum(axis=(1, 2))
    given = (alpha + counts) / (np.exp(logs)[:, None, None] + 20)
    return Case(model, {"strength": average(np.exp(logs), log_p), "shares": average(given, log_p)})


def dice_with_a_known_total():
    """To change one die alone is to contradict the total."""
    with pm.Model() as model:
        dice = pm.DiscreteUniform("dice", 1, 4, shape=7)
        pm.Normal("total", dice.sum(), 0.35, observed=21.0)
    throws = states(*[range(1, 5)] * 7)
    log_p = stats.norm.logpdf(21, throws.sum(axis=1), 0.35)
    means = {"dice": average(throws, log_p), "fours": average((throws == 4).sum(axis=1), log_p)}
    return Case(model, means, {"fours": pt.eq(dice, 4).sum()})


def free_counts():
    """One cell holds nearly all, so most transfers between two cells have nothing to move."""
    shares = np.append(np.linspace(1, 3, 12), 376) / 400
    with pm.Model() as model:
        pm.Multinomial("counts", 300, shares)
    return Case(model, {"counts": 300 * shares})
