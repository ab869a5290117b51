"""Models with discrete variables, alone or beside continuous ones."""

import numpy as np
import pymc as pm
from scipy import special, stats

from tests.gallery.case import Case
from tests.gallery.exact import Gaussian, average, states


def bernoulli_switch():
    y = np.array([1.9, 0.7, 1.4])
    with pm.Model() as model:
        on = pm.Bernoulli("on", 0.3)
        mu = pm.Normal("mu", 2 * on, 1)
        pm.Normal("y", mu, 1, observed=y)

    fits = [Gaussian.independent(2 * on, 1).observe(np.ones((3, 1)), y, 1) for on in (0, 1)]
    log_p = np.log([0.7, 0.3]) + [fit.log_evidence for fit in fits]
    means = {
        "on": average([0, 1], log_p),
        "mu": average([fit.mean[0] for fit in fits], log_p),
        "above_one": average(
            [stats.norm.sf(1, fit.mean[0], np.sqrt(fit.cov[0, 0])) for fit in fits], log_p
        ),
    }
    return Case(model, means, {"above_one": mu > 1})


def bernoulli_lattice():
    """A matrix of interacting sites, with no continuous variable and an integer quantity."""
    p = np.linspace(0.2, 0.7, 12).reshape(3, 4)

    def agreements(sites):
        down = (sites[..., 1:, :] - sites[..., :-1, :]) ** 2
        across = (sites[..., 1:] - sites[..., :-1]) ** 2
        return (1 - down).sum((-2, -1)) + (1 - across).sum((-2, -1))

    with pm.Model() as model:
        sites = pm.Bernoulli("sites", p)
        pm.Potential("interaction", 0.6 * agreements(sites))

    every = states(*[(0, 1)] * p.size).reshape(-1, *p.shape)
    log_p = stats.bernoulli.logpmf(every, p).sum((1, 2)) + 0.6 * agreements(every)
    mean = average(every, log_p)
    return Case(model, {"sites": mean, "occupied": mean.sum()}, {"occupied": sites.sum()})


def categorical_index():
    """An index that would raise out of range, with one category that cannot occur."""
    p = np.array([0.4, 0.1, 0.0, 0.3, 0.2])
    rates = np.array([2.0, 6.0, 4.0, 1.0, 3.5])
    y = np.array([3, 5, 2])
    with pm.Model() as model:
        kind = pm.Categorical("kind", p)
        exposure = pm.Gamma("exposure", 4, 4)
        rate = pm.Deterministic("rate", exposure * pm.math.constant(rates)[kind])
        pm.Poisson("y", rate, observed=y)

    kinds = np.flatnonzero(p)
    alpha, beta = 4 + y.sum(), 4 + len(y) * rates[kinds]
    log_p = np.log(p[kinds]) + y.sum() * np.log(rates[kinds]) - alpha * np.log(beta)
    means = {
        "kind": average(kinds, log_p),
        "exposure": average(alpha / beta, log_p),
        "rate": average(rates[kinds] * alpha / beta, log_p),
    }
    return Case(model, means)


def bounded_integer():
    """A binomial's unknown size, which trades off against its probability."""
    y = np.array([14, 18, 11, 16, 15])
    with pm.Model() as model:
        size = pm.DiscreteUniform("size", 10, 60)
        p = pm.Beta("p", 4, 4)
        pm.Binomial("y", size, p, observed=y)

    sizes = np.arange(y.max(), 61)
    alpha, beta = 4 + y.sum(), 4 + len(y) * sizes - y.sum()
    log_p = np.log(special.comb(sizes[:, None], y)).sum(1) + special.betaln(alpha, beta)
    return Case(model, {"size": average(sizes, log_p), "p": average(alpha / (alpha + beta), log_p)})


def bounded_integer_vector():
    """Binomials with different bounds, and a negative integer, seen through their sum."""
    n, p = np.array([3, 10, 25]), np.array([0.8, 0.1, 0.5])
    with pm.Model() as model:
        counts = pm.Binomial("counts", n, p)
        shift = pm.DiscreteUniform("shift", -4, 2)
        pm.Normal("y", counts.sum() + shift, 1.5, observed=17.3)

    every = states(*map(range, n + 1), range(-4, 3))
    log_p = stats.binom.logpmf(every[:, :3], n, p).sum(1)
    mean = average(every, log_p + stats.norm.logpdf(17.3, every.sum(1), 1.5))
    return Case(model, {"counts": mean[:3], "shift": mean[3]})


def unbounded_integer():
    """A long-tailed count under a continuous rate."""
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 0.1)
        total = pm.Poisson("total", rate)
        pm.Binomial("seen", total, 0.2, observed=4)

    # Thinning makes the seen and the unseen counts independent Poissons.
    mean_rate = (2 + 4) / (0.1 + 0.2)
    return Case(model, {"rate": mean_rate, "total": 4 + 0.8 * mean_rate})


def unbounded_integer_vector():
    """Counts whose posterior standard deviations run from below 1 to 100."""
    rates, seen = np.array([0.7, 12.0, 400.0, 20_000.0]), np.array([0, 8, 190, 10_050])
    with pm.Model() as model:
        totals = pm.Poisson("totals", rates)
        pm.Binomial("seen", totals, 0.5, observed=seen)
    return Case(model, {"totals": seen + 0.5 * rates})


def latent_multinomial():
    """Counts with a fixed sum, so that no single one can change alone."""
    alpha, y = np.array([2.0, 3.0, 4.0]), np.array([6, 1, 4])
    with pm.Model() as model:
        p = pm.Dirichlet("p", alpha)
        counts = pm.Multinomial("counts", 12, p)
        pm.Poisson("y", counts + 0.5, observed=y)

    every = states(*[range(13)] * 3)
    every = every[every.sum(1) == 12]
    log_p = stats.dirichlet_multinomial.logpmf(every, alpha, 12)
    mean = average(every, log_p + stats.poisson.logpmf(y, every + 0.5).sum(1))
    return Case(model, {"counts": mean, "p": (alpha + mean) / (alpha.sum() + 12)})


def imputed_counts():
    y = np.ma.masked_equal([4, 7, -1, 5, 3, -1, 6], -1)
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 0.5)
        pm.Poisson("y", rate, observed=y)

    mean = (2 + y.sum()) / (0.5 + y.count())
    return Case(model, {"rate": mean, "y_unobserved": np.full(2, mean)})


def imputed_measurements():
    """Gaps in a univariate and in a multivariate likelihood."""
    y = np.array([1.2, np.nan, 0.4, 2.1, np.nan])
    pair, cov = np.array([2.5, np.nan]), np.array([[1.0, 0.7], [0.7, 1.0]])
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 2)
        pm.Normal("y", mu, 1, observed=y)
        pm.MvNormal("pair", mu * np.ones(2), cov, observed=pair)

    mean = (np.nansum(y) + pair[0]) / (4 + 1 / 2**2)
    means = {
        "mu": mean,
        "y_unobserved": np.full(2, mean),
        "pair_unobserved": np.array([mean + 0.7 * (pair[0] - mean)]),
    }
    return Case(model, means)


def change_point():
    y = np.array([4, 5, 2, 3, 6, 3, 1, 4, 3, 2, 0, 3, 1, 0, 2, 1, 0, 1, 2, 0])
    times = np.arange(len(y))
    with pm.Model() as model:
        switch = pm.DiscreteUniform("switch", 0, len(y) - 1)
        early, late = pm.Exponential("early", 0.5), pm.Exponential("late", 0.5)
        pm.Poisson("y", pm.math.switch(times <= switch, early, late), observed=y)

    alpha = 1 + np.column_stack([y.cumsum(), y.sum() - y.cumsum()])
    beta = 0.5 + np.column_stack([times + 1, times[::-1]])
    log_p = (special.gammaln(alpha) - alpha * np.log(beta)).sum(1)
    rates = average(alpha / beta, log_p)
    return Case(model, {"switch": average(times, log_p), "early": rates[0], "late": rates[1]})


def spike_and_slab():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(25, 5))
    x[:, 1] = 0.7 * x[:, 0] + 0.7 * x[:, 1]
    y = x @ [0.5, 0.0, -0.4, 0.0, 0.2] + rng.normal(size=25)
    with pm.Model() as model:
        included = pm.Bernoulli("included", 0.4, shape=5)
        slab = pm.Normal("slab", 0, 1, shape=5)
        effect = pm.Deterministic("effect", included * slab)
        pm.Normal("y", x @ effect, 1, observed=y)

    every = states(*[(0, 1)] * 5)
    fits = [Gaussian.independent(np.zeros(5), 1).observe(x * row, y, 1) for row in every]
    log_p = stats.bernoulli.logpmf(every, 0.4).sum(1) + [fit.log_evidence for fit in fits]
    # An excluded slab keeps its prior mean of zero, so slab and effect have the same mean.
    mean = average([fit.mean for fit in fits], log_p)
    return Case(model, {"included": average(every, log_p), "slab": mean, "effect": mean})


def labelled_mixture():
    y = np.array([-1.9, -1.2, -0.8, -0.1, 0.5, 1.1, 1.6, 2.2])
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", [2.0, 2.0])
        ordered = pm.distributions.transforms.ordered
        centres = pm.Normal("centres", 0, 2, shape=2, transform=ordered, initval=[-1, 1])
        labels = pm.Categorical("labels", weights, shape=len(y))
        pm.Normal("y", centres[labels], 1, observed=y)

    every = states(*[(0, 1)] * len(y))
    prior = Gaussian.independent(np.zeros(2), 2)
    fits = [prior.observe(np.eye(2)[row], y, 1).beyond([-1, 1]) for row in every]
    centre_means, log_evidence = zip(*fits, strict=True)
    alpha = 2 + np.eye(2)[every].sum(1)
    log_p = special.betaln(*alpha.T) + log_evidence
    means = {
        "weights": average(alpha / (4 + len(y)), log_p),
        "centres": average(centre_means, log_p),
        "labels": average(every, log_p),
    }
    return Case(model, means)


def rare_regime():
    """An indicator that its prior seldom turns off, with the continuous variable far from there."""
    with pm.Model() as model:
        pm.Normal("x", 20 * pm.Bernoulli("on", 0.97), 1)
    return Case(model, {"on": 0.97, "x": 20 * 0.97})


def large_count():
    """A count and its rate, on a ridge thirty times longer than it is wide."""
    with pm.Model() as model:
        pm.Poisson("count", pm.Gamma("rate", 10, 1e-3))
    return Case(model, {"rate": 1e4, "count": 1e4})


def truncated_index():
    """An index whose range only its density knows, used in another integer's prior."""
    rates = np.array([1.0, 2, 3, 4])
    with pm.Model() as model:
        kind = pm.Truncated("kind", pm.Poisson.dist(2), upper=3)
        pm.Poisson("count", pm.math.constant(rates)[kind])
    return Case(model, {"count": average(rates, stats.poisson.logpmf(np.arange(4), 2))})
