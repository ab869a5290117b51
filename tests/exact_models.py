"""A skewed and a hierarchical posterior with exact means, for the studies of bias and coverage."""

import numpy as np
import pymc as pm
from scipy import special, stats

from tests.gallery.case import Case
from tests.gallery.exact import Gaussian, average, quadrature


def skewed():
    """Conjugate Gamma and Beta posteriors from very few counts."""
    counts = np.array([0, 1, 3])
    with pm.Model(coords={"site": ["north", "east", "south"]}) as model:
        rate = pm.Gamma("rate", 1.5, 1, dims="site")
        share = pm.Beta("share", 1, 2)
        pm.Poisson("counts", rate, observed=pm.Data("seen", counts, dims="site"), dims="site")
        pm.Binomial("hits", 6, share, observed=1)
        pm.Deterministic("log_rate", pm.math.log(rate), dims="site")
    shape = 1.5 + counts
    means = {
        "rate": shape / 2,
        "share": 2 / 9,
        "log_rate": special.digamma(shape) - np.log(2),
        "busy": stats.gamma.sf(2, shape[2], scale=0.5),
    }
    return Case(model, means, {"busy": rate[2] > 2})


def hierarchical():
    """Six noisy group effects, non-centred, with a spread that may be near zero."""
    y, sigma = np.array([12.0, -3, 5, 20, 1, -8]), np.array([8.0, 10, 7, 12, 9, 11])
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=6))
        pm.Normal("y", theta, sigma, observed=y)
    taus, log_p = quadrature([0, 1, 10, 100, 1000, 1e4], order=30)
    designs = [np.column_stack([np.ones(6), tau * np.eye(6)]) for tau in taus]
    fits = [Gaussian.independent(0, [5, *[1] * 6]).observe(x, y, sigma) for x in designs]
    log_p += stats.halfcauchy.logpdf(taus, scale=5) + [fit.log_evidence for fit in fits]
    mean = average([fit.mean for fit in fits], log_p)
    effects = average([x @ fit.mean for x, fit in zip(designs, fits, strict=True)], log_p)
    return Case(
        model, {"mu": mean[0], "z": mean[1:], "tau": average(taus, log_p), "theta": effects}
    )
