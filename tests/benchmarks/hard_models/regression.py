"""Regressions with awkward priors or likelihoods."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.interpolate import BSpline
from scipy.special import expit


def horseshoe():
    """A regularised horseshoe on 1,500 predictors and 80 rows (Piironen and Vehtari 2017)."""
    rng, rows, columns = np.random.default_rng(11), 80, 1500
    x = 0.9 * rng.normal(size=(rows, columns)) + 0.4 * rng.normal(size=(rows, 30)).repeat(50, 1)
    y = rng.normal(x[:, ::300] @ [2, -1.5, 1, 1, -0.5])
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 2.5)
        overall = pm.HalfStudentT("overall", 2, 5 / (columns - 5) * sigma / np.sqrt(rows))
        scale = overall * pm.HalfStudentT("local", 5, 1, shape=columns)
        slab = pm.InverseGamma("slab", 2, 8)
        b = pm.Normal("z", shape=columns) * scale / pt.sqrt(1 + scale**2 / slab)
        pm.Normal("y", pm.Normal("a", 0, 5) + x @ b, sigma, observed=y)
    return model


def trolley():
    """Ordinal answers and an ordered predictor (McElreath, Statistical Rethinking, chapter 12)."""
    rng, rows = np.random.default_rng(12), 600
    x, education = rng.binomial(1, [0.4, 0.45, 0.2], (rows, 3)), rng.binomial(7, 0.6, rows)
    latent = x @ [-0.7, -0.7, -0.95] - 0.3 * np.sqrt(education / 7) + rng.logistic(size=rows)
    answers = np.digitize(latent, [-3, -2.3, -1.7, -0.7, 0, 0.9])
    with pm.Model() as model:
        ordered, start = pm.distributions.transforms.ordered, np.linspace(-2, 2, 6)
        cuts = pm.Normal("cuts", 0, 1.5, shape=6, transform=ordered, initval=start)
        steps = pt.concatenate([[0], pm.Dirichlet("steps", np.full(7, 2))]).cumsum()
        eta = x @ pm.Normal("b", shape=3) + pm.Normal("education") * steps[education]
        pm.OrderedLogistic("answers", eta, cuts, compute_p=False, observed=answers)
    return model


def penalised_spline():
    """Cubic B-splines under a centred second-order random walk (Lang and Brezger 2004)."""
    rng = np.random.default_rng(13)
    x = np.sort(rng.random(200))
    y = rng.normal(np.sin(8 * x) + 2 * np.exp(-100 * (x - 0.5) ** 2), 0.4)
    basis = BSpline.design_matrix(x, np.arange(-3, 24) / 20, 3).toarray()
    with pm.Model() as model:
        sd = pt.sqrt(pm.InverseGamma("roughness", 1, 0.005))
        weights = pm.AR("weights", [2, -1], sigma=sd, init_dist=pm.Normal.dist(0, 10), shape=23)
        pm.Normal("y", basis @ weights, pt.sqrt(pm.InverseGamma("noise", 1, 0.005)), observed=y)
    return model


def process_classifier():
    """Classification by a latent Gaussian process (Rasmussen and Williams 2006, chapter 3)."""
    rng = np.random.default_rng(14)
    x = rng.uniform(-2, 2, (60, 2))
    y = rng.binomial(1, expit(3 * np.sin(1.5 * x[:, 0]) + x[:, 1]))
    with pm.Model() as model:
        lengths = pm.InverseGamma("lengths", 4, 5, shape=2)
        cov = pm.HalfNormal("amplitude", 3) ** 2 * pm.gp.cov.Matern52(2, lengths)
        pm.Bernoulli("y", logit_p=pm.gp.Latent(cov_func=cov).prior("f", X=x), observed=y)
    return model


def kidney_frailty():
    """Censored Weibull times with gamma frailties (Ibrahim, Chen and Sinha 2001, chapter 4)."""
    rng, patient = np.random.default_rng(15), np.arange(38).repeat(2)
    x = np.column_stack([rng.normal(size=38), rng.binomial(1, 0.7, 38)])[patient]
    rate = rng.gamma(2, 0.5, 38)[patient] * np.exp(2.8 + x @ [0.1, -1.8])
    years, followed = rng.exponential(1 / rate) ** (1 / 1.2), rng.uniform(0.05, 1.5, 76)
    with pm.Model() as model:
        shape, variance = pm.Gamma("shape", 2, 2), pm.Exponential("variance", 1)
        frailty = pm.Gamma("frailty", 1 / variance, 1 / variance, shape=38)
        risk = pm.Normal("a", 0, 10) + x @ pm.Normal("b", 0, 5, shape=2) + pt.log(frailty)[patient]
        times = pm.Weibull.dist(shape, pt.exp(-risk / shape))
        pm.Censored("years", times, upper=followed, observed=np.minimum(years, followed))
    return model


def divorce():
    """Errors in outcome and predictor, centred (McElreath, Statistical Rethinking, chapter 15)."""
    rng = np.random.default_rng(16)
    age, error = rng.normal(size=50), rng.uniform(0.1, 1.2, 50)
    married = rng.normal(-0.7 * age, 0.6)
    divorced = rng.normal(-0.55 * age + 0.2 * married, 0.55)
    with pm.Model() as model:
        marriage, b = pm.Normal("marriage", shape=50), pm.Normal("b", 0, 0.5, shape=2)
        mean = pm.Normal("a", 0, 0.2) + b[0] * age + b[1] * marriage
        rate = pm.Normal("rate", mean, pm.Exponential("sigma", 1))
        pm.Normal("marriages", marriage, 0.6 * error, observed=rng.normal(married, 0.6 * error))
        pm.Normal("divorces", rate, error, observed=rng.normal(divorced, error))
    return model


def sea_levels():
    """Annual maxima with a trend, whose support moves with the parameters (Coles 2001)."""
    centuries = np.linspace(-0.43, 0.43, 86)
    y = stats.genextreme.rvs(0.12, 1.5 + 0.2 * centuries, 0.125, random_state=17)

    def logp(value, location, scale, shape):
        t = 1 + shape * (value - location) / scale
        return pt.switch(
            t > 0, -pt.log(scale) - (1 + 1 / shape) * pt.log(t) - t ** (-1 / shape), -np.inf
        )

    with pm.Model() as model:
        location = pm.Normal("level", 1.5, 0.5) + pm.Normal("trend", 0, 0.5) * centuries
        shape = pm.TruncatedNormal("shape", 0, 0.2, lower=-0.6, upper=0.6, initval=0.05)
        pm.CustomDist("y", location, pm.HalfNormal("scale", 0.5), shape, logp=logp, observed=y)
    return model


MODELS = [
    horseshoe,
    trolley,
    penalised_spline,
    process_classifier,
    kidney_frailty,
    divorce,
    sea_levels,
]
