"""Models with exact log marginal likelihoods. Each function returns the model and that value."""

import numpy as np
import pymc as pm
from scipy import special, stats

from tests.gallery.exact import Gaussian, quadrature, states


def _regression_data(rows, columns):
    rng = np.random.default_rng(columns)
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    return x, rng.normal(x @ rng.normal(size=columns))


def _poisson_gamma(counts, shape, rate):
    return stats.nbinom.logpmf(counts, shape, rate / (rate + 1)).sum()


def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 20, pm.Beta("share", 0.5, 2), observed=1)
    return model, stats.betabinom.logpmf(1, 20, 0.5, 2)


def shares():
    counts, alpha = np.array([9, 0, 3, 1, 17, 2]), np.full(6, 0.8)
    with pm.Model() as model:
        pm.Multinomial("counts", counts.sum(), pm.Dirichlet("shares", alpha), observed=counts)
    return model, stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum())


def regression():
    """Twenty coefficients whose prior scales with an unknown noise."""
    x, y = _regression_data(40, 20)
    with pm.Model() as model:
        sd = pm.InverseGamma("variance", 2, 2) ** 0.5
        pm.Normal("y", x @ pm.Normal("b", 0, sd, shape=20), sd, observed=y)
    return model, stats.multivariate_t(shape=np.eye(40) + x @ x.T, df=4).logpdf(y)


def wide_regression():
    x, y = _regression_data(300, 200)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", shape=200), observed=y)
    return model, Gaussian.independent(np.zeros(200), 1).observe(x, y, 1).log_evidence


def many_rates():
    """Two hundred skewed variables."""
    counts = np.random.default_rng(0).negative_binomial(2, 1 / 3, 200)
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 0.5, shape=200), observed=counts)
    return model, _poisson_gamma(counts, 2, 0.5)


def funnel():
    """The eight schools, centred, under a half-Cauchy scale."""
    y, sd = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", effect, sd, observed=y)
    taus, log_weight = quadrature([0, 5, 20, 100, 1000])
    given = [stats.multivariate_normal(cov=25 + np.diag(sd**2 + x**2)).logpdf(y) for x in taus]
    return model, special.logsumexp(log_weight + stats.halfcauchy(0, 5).logpdf(taus) + given)


def two_modes():
    """Ten dimensions, with modes of unequal mass and width that lie far apart."""
    weights, centers, sds, y = [0.3, 0.7], [-3.0, 3.0], [0.3, 0.6], np.linspace(-1, 1, 10)
    with pm.Model() as model:
        laws = zip(centers, sds, strict=True)
        parts = [pm.MvNormal.dist(np.full(10, mu), sd**2 * np.eye(10)) for mu, sd in laws]
        pm.Normal("y", pm.Mixture("x", weights, parts), 3, observed=y)
    each = stats.norm.logpdf(y[:, None], centers, np.hypot(sds, 3)).sum(axis=0)
    return model, special.logsumexp(each, b=weights)


def selection():
    """Indicators that switch six coefficients."""
    x, y = _regression_data(15, 6)
    with pm.Model() as model:
        used = pm.Bernoulli("used", 0.5, shape=6)
        pm.Normal("y", x @ (used * pm.Normal("b", shape=6)), 2, observed=y)
    prior = Gaussian.independent(np.zeros(6), 1)
    each = [prior.observe(x * used, y, 2).log_evidence for used in states(*[(0, 1)] * 6)]
    return model, special.logsumexp(each) - 6 * np.log(2)


def hidden_counts():
    """Unbounded integers, of which a share was seen."""
    seen = np.random.default_rng(1).poisson(6, 12)
    with pm.Model() as model:
        present = pm.Poisson("present", 15, shape=12, initval=seen + 9)
        pm.Binomial("seen", present, 0.4, observed=seen)
    return model, stats.poisson.logpmf(seen, 6).sum()


def long_tails():
    """One observation under Cauchy laws, which leaves tails like the fourth power."""
    with pm.Model() as model:
        pm.Cauchy("y", pm.Cauchy("x", 0, 1), 2, observed=1.0)
    return model, stats.cauchy.logpdf(1, 0, 3)


def angle():
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("angle", 3, 1), 2, observed=-2.8)
    length = abs(np.exp(3j) + 2 * np.exp(-2.8j))
    return model, np.log(special.i0(length) / (2 * np.pi * special.i0(1) * special.i0(2)))


def ordered():
    """The transform keeps a sixth of the prior, and the data cannot tell the order."""
    with pm.Model() as model:
        x = pm.Normal(
            "x", shape=3, transform=pm.distributions.transforms.ordered, initval=[0, 1, 2]
        )
        pm.Normal("y", x.sum(), observed=2.0)
    return model, stats.norm.logpdf(2, 0, 2)


MODELS = [
    *(coin, shares, regression, wide_regression, many_rates, funnel),
    *(two_modes, selection, hidden_counts, long_tails, angle, ordered),
]
