"""Easy posteriors, written with each of PyMC's ways to build a model."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

from tests.gallery.case import Case
from tests.gallery.exact import Gaussian, average, quadrature


def simplex_and_zero_sum():
    alpha, counts = np.array([0.5, 1.0, 2.0, 3.0]), np.array([0, 7, 2, 11])
    y = np.array([[1.0, -0.5, 2.0], [0.3, 1.1, -1.4]])
    with pm.Model(coords={"party": list("abcd")}) as model:
        shares = pm.Dirichlet("shares", alpha, dims="party")
        pm.Multinomial("counts", counts.sum(), shares, observed=counts)
        effects = pm.ZeroSumNormal("effects", 2, n_zerosum_axes=2, shape=y.shape)
        pm.Normal("y", effects, 1, observed=y)

    centred = y - y.mean(0) - y.mean(1, keepdims=True) + y.mean()
    means = {"shares": (alpha + counts) / (alpha + counts).sum(), "effects": centred * 4 / 5}
    return Case(model, means)


def ordered():
    """Order statistics, which draws from the prior would not respect."""
    with pm.Model() as model:
        transform = pm.distributions.transforms.ordered
        pm.Normal("x", 0, 1, shape=4, transform=transform, initval=[-1, -0.3, 0.3, 1])

    x, log_weight = quadrature([-9, 0, 9])
    log_weight += stats.norm.logpdf(x)
    below, above = special.log_ndtr(x), special.log_ndtr(-x)
    means = [average(x, log_weight + rank * below + (3 - rank) * above) for rank in range(4)]
    return Case(model, {"x": np.array(means)})


def lkj_covariance():
    """Its correlation Deterministic also has a diagonal that varies only by rounding."""
    y = np.random.default_rng(2).multivariate_normal([0, 0], [[1, 0.9], [0.9, 2]], size=10)
    with pm.Model() as model:
        chol, corr, _ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.LogNormal.dist(0, 0.5))
        pm.MvNormal("y", np.zeros(2), chol=chol, observed=y)

    log_a, log_b, r, log_p = quadrature([-1.6, 2], [-1.6, 2], [-1, 1], order=50)
    a, b, scatter = np.exp(log_a), np.exp(log_b), y.T @ y
    misfit = scatter[0, 0] / a**2 - 2 * r * scatter[0, 1] / (a * b) + scatter[1, 1] / b**2
    log_p += np.log1p(-(r**2)) - (log_a**2 + log_b**2) / (2 * 0.5**2)
    log_p -= len(y) * (log_a + log_b + np.log1p(-(r**2)) / 2) + misfit / (2 * (1 - r**2))
    means = {"cov_stds": average(np.column_stack([a, b]), log_p), "r": average(r, log_p)}
    return Case(model, means, {"r": corr[0, 1]})


def truncated_and_censored():
    kept, clipped = np.array([0.3, 1.4, 0.8, 2.6]), np.array([0.2, 1.5, -0.6, 1.5, 1.1])
    with pm.Model() as model:
        mu = pm.Truncated("mu", pm.Logistic.dist(0, 1), lower=-1, upper=2)
        pm.Truncated("kept", pm.Normal.dist(mu, 1), lower=0, observed=kept)
        pm.Censored("clipped", pm.Normal.dist(mu, 1), lower=None, upper=1.5, observed=clipped)

    mu, log_p = quadrature([-1, 2])
    exactly_seen = np.concatenate([kept, clipped[clipped < 1.5]])
    log_p += stats.logistic.logpdf(mu) + stats.norm.logpdf(exactly_seen[:, None], mu).sum(0)
    log_p += (clipped == 1.5).sum() * stats.norm.logsf(1.5, mu) - len(kept) * special.log_ndtr(mu)
    return Case(model, {"mu": average(mu, log_p)})


def mixture_and_custom():
    """A Mixture, and a CustomDist of each kind: from a graph and from a log density."""
    y, waits = np.array([0, 1, 6, 4, 0, 7, 2]), np.array([0.4, 1.3, 0.2])

    def shifted(shift, size):
        return shift + pm.Exponential.dist(0.5, size=size)

    def exponential_logp(value, rate):
        return pt.log(rate) - rate * value

    with pm.Model() as model:
        share = pm.Beta("share", 2, 2)
        rate = pm.CustomDist("rate", 2.0, dist=shifted)
        components = [pm.Poisson.dist(0.8), pm.Poisson.dist(rate)]
        pm.Mixture("y", [share, 1 - share], components, observed=y)
        pm.CustomDist("waits", rate / 4, logp=exponential_logp, observed=waits)

    share, rate, log_p = quadrature([0, 1], [2, 30])
    low, high = stats.poisson.pmf(y[:, None], 0.8), stats.poisson.pmf(y[:, None], rate)
    log_p += stats.beta.logpdf(share, 2, 2) - 0.5 * rate
    log_p += np.log(share * low + (1 - share) * high).sum(0)
    log_p += stats.expon.logpdf(waits[:, None], scale=4 / rate).sum(0)
    return Case(model, {"share": average(share, log_p), "rate": average(rate, log_p)})


def nested_with_potentials():
    """Flat priors that only Potentials make proper, under prefixed names."""
    with pm.Model() as model:
        with pm.Model("left"):
            left = pm.Flat("x")
            pm.Potential("prior", -((left - 1) ** 2) / 2)
        with pm.Model("right"):
            right = pm.HalfFlat("x")
            pm.Potential("prior", 2 * pt.log(right) - 1.5 * right)
            pm.Deterministic("product", left * right)
    return Case(model, {"left::x": 1.0, "right::x": 3 / 1.5, "right::product": 3 / 1.5})


def named_dimensions():
    y = np.array([[0.4, 1.9, -0.7], [1.0, 2.3, 0.1]])
    with pm.Model(coords={"visit": [1, 2], "site": ["north", "east", "south"]}) as model:
        data = pmd.Data("data", y, dims=("visit", "site"))
        level = pmd.Normal("level", 0, 2, dims="site")
        pmd.Normal("y", level, 1, observed=data, dims=("visit", "site"))
        rate = pmd.Gamma("rate", 3, 1)
        pmd.Potential("tilt", -rate)
        pmd.Deterministic("scaled", rate * level)

    mean = y.sum(0) / (2 + 1 / 2**2)
    return Case(model, {"level": mean, "rate": 3 / 2, "scaled": 3 / 2 * mean})


def intervened_and_observed():
    """A model that pm.do and pm.observe have rebuilt."""
    y = np.array([2.9, 3.8, 3.1])
    with pm.Model() as generative:
        confounder = pm.Normal("confounder", 0, 1)
        dose = pm.Normal("dose", confounder, 1)
        effect = pm.Normal("effect", 0, 2)
        pm.Normal("y", confounder + effect * dose, 1, shape=3)
    model = pm.observe(pm.do(generative, {"dose": 2.0}), {"y": y})

    mean = Gaussian.independent(0, [1, 2]).observe([[1, 2]] * 3, y, 1).mean
    return Case(model, {"confounder": mean[0], "effect": mean[1]})


def replaced_data():
    """Data that pm.set_data has resized, and the free variable with them."""
    y = np.array([3.0, -1.0, 0.5])
    with pm.Model(coords={"unit": ["a", "b"]}) as model:
        data = pm.Data("data", [10.0, 20.0], dims="unit")
        level = pm.Normal("level", 0, 1, dims="unit")
        pm.Normal("y", level, 1, observed=data, dims="unit")
        pm.set_data({"data": y}, coords={"unit": ["c", "d", "e"]})
    return Case(model, {"level": y / 2})


def bambi_varying_intercepts():
    # Importing Bambi takes seconds, which the other cases need not pay.
    import bambi

    rng = np.random.default_rng(3)
    group, x = np.arange(16) % 4, np.linspace(-1, 1, 16)
    y = 1 + 0.8 * x + rng.normal(0, 0.6, 4)[group] + rng.normal(0, 0.7, 16)
    normal = bambi.Prior("Normal", mu=0, sigma=2)
    scale = bambi.Prior("HalfNormal", sigma=1)
    regression = bambi.Model(
        "y ~ x + (1|group)",
        pd.DataFrame({"y": y, "x": x, "group": np.array(list("abcd"))[group]}),
        priors={
            "Intercept": normal,
            "x": normal,
            "1|group": bambi.Prior("Normal", mu=0, sigma=scale),
            "sigma": scale,
        },
    )

    design = np.column_stack([np.ones(16), x, np.eye(4)[group]])
    spread, sigma, log_p = quadrature([0, 5], [0.2, 3], order=36)
    fits = [
        Gaussian.independent(0, [2, 2, *[between] * 4]).observe(design, y, within)
        for between, within in zip(spread, sigma, strict=True)
    ]
    log_p += [fit.log_evidence for fit in fits] - (spread**2 + sigma**2) / 2
    mean = average([fit.mean for fit in fits], log_p)
    means = {
        "Intercept": mean[0],
        "x": mean[1],
        "1|group": mean[2:],
        "1|group_sigma": average(spread, log_p),
        "sigma": average(sigma, log_p),
    }
    return Case(regression, means)


_TIMES = np.array([0.5, 1.0, 2.0, 4.0])
_DECAY_DATA = np.array([1.7, 1.1, 0.9, 0.2])


@pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dvector])
def _decay(rate):
    return np.exp(-rate * _TIMES)


def gradient_free():
    """Every free variable passes through an Op that has no gradient."""

    @pytensor.wrap_py(itypes=[pt.dscalar, pt.dscalar], otypes=[pt.dvector])
    def curve(rate, amplitude):
        return amplitude * np.exp(-rate * _TIMES)

    return _decay_case(curve)


def partly_gradient_free():
    """The rate passes through an Op that has no gradient, and the amplitude does not."""
    return _decay_case(lambda rate, amplitude: amplitude * _decay(rate))


def _decay_case(curve):
    with pm.Model() as model:
        rate = pm.LogNormal("rate", -1, 0.5)
        amplitude = pm.Normal("amplitude", 2, 1)
        pm.Normal("y", curve(rate, amplitude), 0.3, observed=_DECAY_DATA)

    rate, amplitude, log_p = quadrature([0, 1, 6], [-1, 7])
    curves = amplitude * np.exp(-rate * _TIMES[:, None])
    log_p += stats.norm.logpdf(_DECAY_DATA[:, None], curves, 0.3).sum(0)
    log_p += stats.lognorm.logpdf(rate, 0.5, scale=np.exp(-1)) + stats.norm.logpdf(amplitude, 2)
    return Case(model, {"rate": average(rate, log_p), "amplitude": average(amplitude, log_p)})


def scan_recursion():
    y = np.array([0.9, 1.8, 1.1, -0.2, 0.4, 1.3])
    with pm.Model() as model:
        shocks = pm.Normal("shocks", 0, 1, shape=len(y))
        path = pytensor.scan(
            lambda shock, previous: 0.8 * previous + shock,
            sequences=[shocks],
            outputs_info=[pt.zeros(())],
            return_updates=False,
        )
        pm.Normal("y", pm.Deterministic("path", path), 0.5, observed=y)

    response = np.linalg.inv(np.eye(len(y)) - 0.8 * np.eye(len(y), k=-1))
    mean = Gaussian.independent(np.zeros(len(y)), 1).observe(response, y, 0.5).mean
    return Case(model, {"shocks": mean, "path": response @ mean})


def circular():
    """An angle whose mode lies near the cut at ±π."""
    with pm.Model() as model:
        angle = pm.VonMises("angle", 3, 2)
    quantities = {"cosine": pt.cos(angle)}
    angle, log_p = quadrature([-np.pi, np.pi])
    log_p += 2 * np.cos(angle - 3)
    means = {"angle": average(angle, log_p), "cosine": average(np.cos(angle), log_p)}
    return Case(model, means, quantities)
