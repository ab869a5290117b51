"""Factors, mixtures, abilities and animals that are not seen."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit


def exploratory_factors():
    """Two factors integrated out, with triangular loadings (Lopes and West 2004)."""
    rng = np.random.default_rng(31)
    truth = np.array([[0.8, 0.9, 0.4, 0.4, 0.4, 0.4], [0, 0.1, 0.6, 0.8, 0.8, 0.7]])
    y = rng.normal(rng.normal(size=(143, 2)) @ truth, [0.5, 0.35, 0.65, 0.3, 0.45, 0.5])
    with pm.Model() as model:
        loadings = pt.zeros((6, 2))[[0, 1], [0, 1]].set(pm.HalfNormal("diagonal", shape=2))
        loadings = loadings[np.tril_indices(6, -1, 2)].set(pm.Normal("below", shape=9))
        cov = loadings @ loadings.T + pt.diag(pm.InverseGamma("unique", 1.1, 0.05, shape=6))
        pm.MvNormal("y", np.zeros(6), cov, observed=y)
    return model


def confirmatory_factors():
    """Three correlated factors with explicit scores, nine tests (Holzinger and Swineford 1939)."""
    rng, pupils, factor = np.random.default_rng(32), 150, np.arange(3).repeat(3)
    truth = rng.multivariate_normal(np.zeros(3), 0.45 * np.eye(3) + 0.3, pupils)
    y = rng.normal(4 + truth[:, factor] * [1, 0.55, 0.7, 1, 1.1, 0.9, 1, 1.2, 1.1], 0.75)
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("cov", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
        scores = pm.MvNormal("scores", np.zeros(3), chol=chol, shape=(pupils, 3))
        loadings = pt.ones(9)[[1, 2, 4, 5, 7, 8]].set(pm.Normal("loadings", 1, 1, shape=6))
        mean = pm.Normal("intercepts", 0, 10, shape=9) + scores[:, factor] * loadings
        pm.Normal("y", mean, pm.Exponential("sigma", 1, shape=9), observed=y)
    return model


def galaxies():
    """A mixture of four normals, ordered, for 82 velocities (Richardson and Green 1997)."""
    rng = np.random.default_rng(33)
    counts = [7, 36, 36, 3]
    y = rng.normal(np.repeat([9.7, 19.8, 23, 33], counts), np.repeat([0.5, 0.7, 1.6, 1], counts))
    with pm.Model() as model:
        ordered, start = pm.distributions.transforms.ordered, [10, 18, 24, 32]
        means = pm.Normal("means", 21, 12, shape=4, transform=ordered, initval=start)
        precisions = pm.Gamma("precisions", 2, pm.Gamma("rate", 0.2, 0.016), shape=4)
        pm.NormalMixture(
            "y", pm.Dirichlet("weights", np.ones(4)), means, tau=precisions, observed=y
        )
    return model


def raters():
    """Five raters' confusion matrices, with true classes summed out (Dawid and Skene 1979)."""
    rng, rater = np.random.default_rng(34), np.arange(5)
    truth = rng.choice(4, 45, p=[0.4, 0.4, 0.12, 0.08])
    ratings = np.clip(truth[:, None] + rng.choice([-1, 0, 1], (45, 5), p=[0.1, 0.8, 0.1]), 0, 3)
    with pm.Model() as model:
        prevalence = pm.Dirichlet("prevalence", np.full(4, 3))
        confusion = pm.Dirichlet("confusion", 1 + 4 * np.eye(4), shape=(5, 4, 4))
        given_class = pt.log(confusion).transpose(0, 2, 1)[rater, ratings].sum(axis=1)
        pm.Potential("ratings", pt.logsumexp(pt.log(prevalence) + given_class, axis=1).sum())
    return model


def guessing():
    """Item responses with three parameters an item (Birnbaum 1968; Fox 2010, chapter 4)."""
    rng, pupils, items = np.random.default_rng(35), 150, 15
    gap = rng.normal(size=(pupils, 1)) - rng.normal(size=items)
    right = rng.binomial(1, 0.2 + 0.8 * expit(rng.lognormal(0.2, 0.3, items) * gap))
    with pm.Model() as model:
        mean, sd = pm.Normal("mean_difficulty", 0, 2), pm.HalfNormal("sd_difficulty", 2)
        gap = pm.Normal("ability", shape=(pupils, 1)) - pm.Normal(
            "difficulty", mean, sd, shape=items
        )
        knows = pm.math.sigmoid(pm.LogNormal("discrimination", 0, 0.5, shape=items) * gap)
        guess = pm.Beta("guess", 5, 17, shape=items)
        pm.Bernoulli("right", guess + (1 - guess) * knows, observed=right)
    return model


def dippers():
    """Cormack-Jolly-Seber by year, the last two rates confounded (Lebreton et al. 1992)."""
    rng, released = np.random.default_rng(36), np.array([22, 60, 78, 80, 88, 98])
    later = np.triu(np.ones((6, 6)))

    def first_recaptures(survival, capture):
        lost = pt.log(survival) + pt.log1p(-capture)
        cells = later * pt.exp((later * lost).cumsum(axis=1)) * capture / (1 - capture)
        return pt.concatenate([cells, 1 - cells.sum(axis=1, keepdims=True)], axis=1)

    truth = first_recaptures(np.array([0.7, 0.45, 0.48, 0.62, 0.6, 0.58]), np.full(6, 0.9)).eval()
    counts = rng.multinomial(released, truth)
    with pm.Model() as model:
        cells = first_recaptures(pm.Uniform("survival", shape=6), pm.Uniform("capture", shape=6))
        pm.Multinomial("recaptures", released, cells, observed=counts)
    return model


def hares():
    """A closed population, augmented with discrete members (Royle, Dorazio and Link 2007)."""
    rng, size = np.random.default_rng(37), 180
    caught = rng.binomial(6, expit(rng.normal(-1, 0.8, 85)))
    caught = caught[caught > 0]
    unseen = size - len(caught)
    with pm.Model() as model:
        inclusion = pm.Uniform("inclusion")
        pm.Binomial("seen", len(caught), inclusion, observed=len(caught))
        real = pt.concatenate([np.ones(len(caught)), pm.Bernoulli("real", inclusion, shape=unseen)])
        odds = pm.Logistic("mean") + pm.HalfNormal("sd", 1.5) * pm.Normal("z", shape=size)
        pm.Binomial("caught", 6, real * pt.sigmoid(odds), observed=np.pad(caught, (0, unseen)))
        pm.Deterministic("population", real.sum())
    return model


MODELS = [exploratory_factors, confirmatory_factors, galaxies, raters, guessing, dippers, hares]
