"""Funnels and separated modes, which must be answered rightly or refused."""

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
    return Case(model, means, {"in_neck": log_variance < -4}, may_refuse=True)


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
    return Case(model, means, quantities, may_refuse=True)


def separated_modes():
    """Two modes of unequal weight and width, in the prior."""
    weights, centres = np.array([0.25, 0.75]), np.array([-6.0, 7.0])
    with pm.Model() as model:
        x = pm.NormalMixture("x", weights, centres, [1.0, 0.4])
    means = {"x": weights @ centres, "positive": weights @ stats.norm.sf(0, centres, [1.0, 0.4])}
    return Case(model, means, {"positive": x > 0}, may_refuse=True)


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
    return Case(model, {"x": average([fit.mean for fit in fits], log_p)}, may_refuse=True)
