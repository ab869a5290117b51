"""Funnels and separated modes, where a sampler can be wrong with no sign of it."""

import numpy as np
import pymc as pm
from scipy import stats

from tests.gallery.case import Case
from tests.gallery.exact import Gaussian, average, quadrature


def neals_funnel():
    with pm.Model() as model:
        log_variance = pm.Normal("log_variance", 0, 3)
        pm.Normal("x", 0, pm.math.exp(log_variance / 2), shape=9)
    means = {"log_variance": 0.0, "x": np.zeros(9), "in_neck": stats.norm.cdf(-4, 0, 3)}
    return Case(model, means, {"in_neck": log_variance < -4})


def hidden_funnel():
    """The graph shows no random effects to recentre, so only a shear can remove this funnel."""
    with pm.Model() as model:
        log_variance, x = pm.Normal("log_variance", 0, 2), pm.Flat("x", shape=9)
        pm.Potential("effects", pm.logp(pm.Normal.dist(0, pm.math.exp(log_variance / 2)), x))
    return Case(model, {"log_variance": 0.0, "x": np.zeros(9)})


def centred_hierarchy():
    """Eight noisy group effects, with invented data, that allow a spread near zero."""
    y = np.array([24.0, 9, -5, 6, -2, 3, 20, 10])
    sigma = np.array([14.0, 9, 15, 12, 10, 12, 11, 17])
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, shape=8)
        pm.Normal("y", theta, sigma, observed=y)
    quantities = {"in_neck": tau < 1}

    tau, log_p = quadrature([0, 1, 10, 100, 1000], order=30)
    design = np.column_stack([np.ones(8), np.eye(8)])
    fits = [Gaussian.independent(0, [5, *[sd] * 8]).observe(design, y, sigma) for sd in tau]
    log_p += stats.halfcauchy.logpdf(tau, scale=5) + [fit.log_evidence for fit in fits]
    mean = average([fit.mean for fit in fits], log_p)
    means = {
        "mu": mean[0],
        "tau": average(tau, log_p),
        "theta": design @ mean,
        "in_neck": average(tau < 1, log_p),
    }
    return Case(model, means, quantities)


def _marginalised(scale, log_prior, y, sigma):
    """Return the log posterior of a grid of scales, and each effect's mean given its scale."""
    log_p = log_prior + stats.norm.logpdf(y, 0, np.hypot(scale, sigma))
    return log_p, y * scale**2 / (scale**2 + sigma**2)


def deep_funnel():
    """The data cannot tell a small scale from none, over many orders of magnitude."""
    y = np.random.default_rng(1).normal(0, 1.1, 30)
    with pm.Model() as model:
        log_scale = pm.Normal("log_scale", 0, 5)
        pm.Normal("y", pm.Normal("x", 0, pm.math.exp(log_scale), shape=30), 1, observed=y)
    grid, log_p = quadrature([-35, -10, -3, 0, 3])
    each, x = _marginalised(np.exp(grid)[:, None], 0, y, 1)
    log_p += stats.norm.logpdf(grid, 0, 5) + each.sum(axis=1)
    return Case(model, {"log_scale": average(grid, log_p), "x": average(x, log_p)})


def _shrinkage(centred):
    """Signals and noise, each with a scale of its own, which a slab caps."""
    y = np.array([0.1, -0.4, 0.9, 1.4, -2.0, 4.0, -7.0, 0.0])
    with pm.Model() as model:
        local = pm.LogNormal("local", -1, 1.5, shape=8)
        scale = local / pm.math.sqrt(1 + local**2 / 9)
        if centred:
            beta = pm.Normal("beta", 0, scale)
        else:
            beta = pm.Deterministic("beta", scale * pm.Normal("z", shape=8))
        pm.Normal("y", beta, 0.5, observed=y)
    grid, log_p = quadrature([-12, -3, 0, 3, 10])
    log_p += stats.norm.logpdf(grid, -1, 1.5)
    scales = 1 / np.sqrt(np.exp(-2 * grid) + 1 / 9)
    fits = [_marginalised(scales, log_p, each, 0.5) for each in y]
    means = {
        "beta": [average(mean, log_p) for log_p, mean in fits],
        "scale": [average(scales, log_p) for log_p, _ in fits],
    }
    return Case(model, means, {"scale": scale}, var_names=["beta"])


def centred_shrinkage():
    return _shrinkage(centred=True)


def non_centred_shrinkage():
    return _shrinkage(centred=False)


def indexed_effects():
    """Groups of very unequal size, with effects that sum to zero and are indexed, then scaled."""
    group = np.repeat(np.arange(5), [1, 2, 4, 12, 40])
    y = np.random.default_rng(2).normal(np.array([0.6, 0.2, 1.3, 0.9, 1.1])[group], 0.7)
    with pm.Model() as model:
        spread, z = pm.HalfNormal("spread", 1), pm.ZeroSumNormal("z", shape=5)
        pm.Normal("y", pm.Normal("level", 0, 3) + spread * z[group], 0.7, observed=y)
    grid, log_p = quadrature([0, 0.5, 2, 7], order=30)
    centring = np.eye(5) - 0.2
    fits = [
        Gaussian.independent(0, [3, *[1] * 5]).observe(
            np.column_stack([np.ones(len(y)), sd * centring[group]]), y, 0.7
        )
        for sd in grid
    ]
    log_p += stats.halfnorm.logpdf(grid) + [fit.log_evidence for fit in fits]
    mean = average([fit.mean for fit in fits], log_p)
    return Case(model, {"spread": average(grid, log_p), "level": mean[0], "z": centring @ mean[1:]})


def outlying_group():
    """With a Student's t likelihood, 2% of the mass has a small spread and ignores one group."""
    y = np.append(np.random.default_rng(0).normal(0, 0.15, 15), 2.5)
    group = np.append(np.arange(16), [15, 15])
    with pm.Model() as model:
        spread = pm.HalfNormal("spread", 1)
        effect = pm.Normal("effect", 0, spread, shape=16)
        pm.StudentT("y", nu=4, mu=effect[group], sigma=0.3, observed=y[group])
    grid, log_p = quadrature([0, 0.1, 0.4, 1, 4], order=25)
    z, log_weight = quadrature(np.linspace(-9, 9, 19), order=25)
    effects = grid[:, None, None] * z[:, None]
    likelihood = np.bincount(group) * stats.t.logpdf(y, 4, effects, 0.3)
    density = np.exp(likelihood + (log_weight - z**2 / 2)[:, None])
    log_p += stats.halfnorm.logpdf(grid) + np.log(density.sum(axis=1)).sum(axis=1)
    given_spread = (effects * density).sum(axis=1) / density.sum(axis=1)
    return Case(model, {"spread": average(grid, log_p), "effect": average(given_spread, log_p)})


def separated_modes():
    """Two modes of unequal weight and width, in the prior."""
    weights, centres = np.array([0.25, 0.75]), np.array([-6.0, 7.0])
    with pm.Model() as model:
        x = pm.NormalMixture("x", weights, centres, [1.0, 0.4])
    means = {"x": weights @ centres, "positive": weights @ stats.norm.sf(0, centres, [1.0, 0.4])}
    return Case(model, means, {"positive": x > 0})


def separated_modes_five_dimensions():
    """Two modes of unequal weight and width, in the likelihood."""
    weights, widths = np.array([0.8, 0.2]), np.array([0.3, 0.6])
    centres = np.array([[3.0, 2, -3, 2, 3], [-2.0, -3, 2, -3, -1]])
    with pm.Model() as model:
        x = pm.Normal("x", 0, 4, shape=5)
        components = [
            pm.MvNormal.dist(x - centre, width**2 * np.eye(5))
            for centre, width in zip(centres, widths, strict=True)
        ]
        pm.Mixture("y", weights, components, observed=np.zeros(5))

    prior = Gaussian.independent(np.zeros(5), 4)
    fits = [prior.observe(np.eye(5), *mode) for mode in zip(centres, widths, strict=True)]
    log_p = np.log(weights) + [fit.log_evidence for fit in fits]
    return Case(model, {"x": average([fit.mean for fit in fits], log_p)})
