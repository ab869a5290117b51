"""Effects that vary by group."""

import itertools

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit


def correlated_effects(name, size, groups, scale=1):
    scales = pm.Exponential.dist(1 / scale, shape=size)
    chol, _, _ = pm.LKJCholeskyCov(f"cov_{name}", n=size, eta=2, sd_dist=scales)
    return (chol @ pm.Normal(f"z_{name}", shape=(size, groups))).T


def chimpanzees():
    """Two sets of 4 x 4 correlated effects (McElreath, Statistical Rethinking, chapter 14)."""
    rng = np.random.default_rng(1)
    actor, block, treatment, _ = np.indices((7, 6, 4, 3)).reshape(4, -1)
    handedness = np.array([-0.6, 4.5, -0.9, -0.9, -0.6, 0.3, 1.8])
    truth = handedness[actor] + np.array([0.2, 0.7, -0.2, 0.6])[treatment]
    with pm.Model() as model:
        odds = pm.Normal("base", shape=4)[treatment]
        odds += correlated_effects("actor", 4, 7)[actor, treatment]
        odds += correlated_effects("block", 4, 6)[block, treatment]
        pm.Bernoulli("left", logit_p=odds, observed=rng.binomial(1, expit(truth)))
    return model


def maximal_slopes():
    """8 x 8 correlated effects of a 2 x 2 x 2 design (Bates et al. 2015, Parsimonious models)."""
    rng = np.random.default_rng(2)
    a, b, c = np.array(list(itertools.product([-1, 1], repeat=3))).T
    subject, cell, _ = np.indices((32, 8, 3)).reshape(3, -1)
    x = np.column_stack([np.ones(8), a, b, c, a * b, a * c, b * c, a * b * c])[cell]
    scales = np.array([0.45, 0.12, 0.1, 0.15, 0.05, 0.02, 0.02, 0])
    truth = rng.multivariate_normal(np.zeros(8), 0.6 * np.eye(8) + 0.4, 32) * scales
    truth += [2.2, 0.07, -0.33, 0.08, 0.02, 0, 0, -0.02]
    y = rng.normal((x * truth[subject]).sum(axis=1), 0.6)
    with pm.Model() as model:
        slopes = pm.Normal("fixed", 0, 2, shape=8) + correlated_effects("subject", 8, 32, 0.5)
        pm.Normal("y", (x * slopes[subject]).sum(axis=1), pm.HalfNormal("sigma"), observed=y)
    return model


def forests():
    """An explicit Dirichlet-multinomial (PyMC gallery, Dirichlet mixtures of multinomials)."""
    rng = np.random.default_rng(3)
    counts = rng.multinomial(50, rng.dirichlet(6 * np.array([0.45, 0.3, 0.15, 0.09, 0.01]), 10))
    with pm.Model() as model:
        weights = pm.Dirichlet("mean", np.ones(5)) * pm.LogNormal("concentration", 1, 1)
        shares = pm.Dirichlet("shares", weights, shape=counts.shape)
        pm.Multinomial("counts", 50, shares, observed=counts)
    return model


def crossed_survey():
    """11,000 votes, five crossed centred effects with vague scales (Gelman and Hill 2007)."""
    rng, rows = np.random.default_rng(4), 11_000
    factors = {
        "age": (4, 0.1),
        "income": (5, 0.3),
        "ethnicity": (4, 0.6),
        "occupation": (20, 0.1),
        "state": (50, 0.3),
    }
    x = rng.binomial(1, [0.55, 0.3], (rows, 2))
    truth = 0.3 + x @ [-0.15, -0.5]
    with pm.Model() as model:
        odds = pm.Normal("intercept", 0, 100) + x @ pm.Normal("b", 0, 100, shape=2)
        for name, (size, scale) in factors.items():
            level = rng.choice(size, rows, p=rng.dirichlet(np.full(size, 2)))
            truth += rng.normal(0, scale, size)[level]
            odds += pm.Normal(name, 0, pm.Uniform(f"sd_{name}", 0, 100), shape=size)[level]
        pm.Bernoulli("vote", logit_p=odds, observed=rng.binomial(1, expit(truth)))
    return model


def wald_claims():
    """Claim sizes with slopes by area, by Bambi's defaults (de Jong and Heller 2008, chapter 8)."""
    rng = np.random.default_rng(5)
    area, value = rng.integers(8, size=240), rng.uniform(0, 2, 240)
    precision = rng.normal(0.6, 0.1, 8)[area] + rng.normal(0.4, 0.1, 8)[area] * value
    data = pd.DataFrame({"claim": rng.wald(precision**-0.5, 4), "value": value, "area": area})
    model = bmb.Model("claim ~ value + (value | area)", data, family="wald", categorical="area")
    model.build()
    return model


def theophylline():
    """Nonlinear mixed effects for an oral dose (Pinheiro and Bates 2000, section 8.2)."""
    rng = np.random.default_rng(6)
    hours, dose = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24]), rng.uniform(3, 6, (12, 1))

    def concentration(logs):
        absorption, elimination, clearance = (np.exp(logs[:, [k]]) for k in range(3))
        shape = np.exp(-elimination * hours) - np.exp(-absorption * hours)
        return dose * absorption * elimination / clearance / (absorption - elimination) * shape

    y = rng.normal(concentration(rng.normal([0.45, -2.45, -3.2], [0.6, 0.05, 0.17], (12, 3))), 0.7)
    with pm.Model() as model:
        typical = pm.Normal("typical", [0, -2.5, -3], 0.5)
        logs = typical + pm.HalfNormal("spread", 0.5, shape=3) * pm.Normal("z", shape=(12, 3))
        pm.Normal("y", concentration(logs), pm.HalfNormal("sigma"), observed=y)
    return model


def batting():
    """Partial pooling of hits in 45 at-bats (data: Efron and Morris 1975; PyMC gallery)."""
    hits = [18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7]
    with pm.Model() as model:
        mean, size = pm.Uniform("mean"), pt.exp(pm.Exponential("log_size", 1.5))
        ability = pm.Beta("ability", mean * size, (1 - mean) * size, shape=18)
        pm.Binomial("hits", 45, ability, observed=hits)
    return model


def lip_cancer():
    """Counts on a map with a proper CAR effect (Banerjee, Carlin and Gelfand 2014, chapter 6)."""
    rng, size = np.random.default_rng(7), 56
    places = rng.random((size, 2)) * [1, 2]
    nearest = np.linalg.norm(places[:, None] - places, axis=2).argsort(axis=1)[:, 1:5]
    neighbours = np.eye(size, dtype=int)[nearest].sum(axis=1)
    neighbours |= neighbours.T
    precision = 1.5 * (np.diag(neighbours.sum(axis=1)) - 0.95 * neighbours)
    truth = rng.multivariate_normal(np.zeros(size), np.linalg.inv(precision))
    outdoors, expected = rng.gamma(2, 0.4, size), rng.lognormal(1.8, 0.9, size)
    cases = rng.poisson(expected * np.exp(-0.3 + 0.4 * outdoors + truth))
    with pm.Model() as model:
        alpha, tau = pm.Beta("alpha", 1, 1), pm.Gamma("tau", 2, 2)
        spatial = pm.CAR("spatial", np.zeros(size), neighbours, alpha, tau)
        risk = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * outdoors + spatial
        pm.Poisson("cases", expected * pt.exp(risk), observed=cases)
    return model


MODELS = [
    chimpanzees,
    maximal_slopes,
    forests,
    crossed_survey,
    wald_claims,
    theophylline,
    batting,
    lip_cancer,
]
