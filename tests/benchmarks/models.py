"""The benchmark models.

`POSTERIORDB_MODELS` each take the root of a checkout of posteriordb, which holds their data.
`FURTHER_MODELS` simulate their own data and take no arguments.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.signal import lfilter


def load(root: Path, name: str) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(root / f"posterior_database/data/data/{name}.json.zip") as archive:
        return {k: np.asarray(v) for k, v in json.loads(archive.read(f"{name}.json")).items()}


def eight_schools(root: Path) -> pm.Model:
    """Reference: eight_schools-eight_schools_noncentered."""
    d = load(root, "eight_schools")
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
        pm.Normal("y", theta, d["sigma"], observed=d["y"])
    return model


def kidiq(root: Path) -> pm.Model:
    """Reference: kidiq-kidscore_interaction."""
    d = load(root, "kidiq")
    x = np.column_stack([np.ones(d["N"]), d["mom_hs"], d["mom_iq"], d["mom_hs"] * d["mom_iq"]])
    with pm.Model() as model:
        mean = x @ pm.Flat("beta", shape=4)
        pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d["kid_score"])
    return model


def autoregression(root: Path) -> pm.Model:
    """Reference: arK-arK."""
    d = load(root, "arK")
    y, order = d["y"], int(d["K"])
    lags = np.column_stack([y[order - k : -k] for k in range(1, order + 1)])
    with pm.Model() as model:
        mean = pm.Normal("alpha", 0, 10) + lags @ pm.Normal("beta", 0, 10, shape=order)
        pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y[order:])
    return model


def garch(root: Path) -> pm.Model:
    """Reference: garch-garch11."""
    d = load(root, "garch")
    with pm.Model() as model:
        mu, alpha0 = pm.Flat("mu"), pm.HalfFlat("alpha0")
        alpha1 = pm.Beta("alpha1", 1, 2)  # With beta1: uniform on alpha1 + beta1 < 1.
        beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
        first = pt.constant(d["sigma1"] ** 2, dtype="float64")
        later = pytensor.scan(
            lambda shock, previous, beta1: shock + beta1 * previous,
            sequences=alpha0 + alpha1 * (d["y"][:-1] - mu) ** 2,
            outputs_info=first,
            non_sequences=beta1,
            return_updates=False,
        )
        pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=d["y"])
    return model


def mixture(root: Path) -> pm.Model:
    """Reference: low_dim_gauss_mix-low_dim_gauss_mix."""
    d = load(root, "low_dim_gauss_mix")
    with pm.Model() as model:
        ascending = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", 0, 2, shape=2, transform=ascending, initval=[-1, 1])
        sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
        pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma=sigma, observed=d["y"])
    return model


def wells(root: Path) -> pm.Model:
    d = load(root, "wells_data")
    x = np.column_stack([np.ones(d["N"]), d["dist"] / 100, d["arsenic"], d["educ"] / 4])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Flat("beta", shape=4), observed=d["switched"])
    return model


def radon(root: Path) -> pm.Model:
    d = load(root, "radon_mn")
    with pm.Model() as model:
        spread = pm.HalfNormal("spread", 1)
        county = pm.Normal("mu", 0, 10) + spread * pm.Normal("z", shape=int(d["J"]))
        mean = county[d["county_idx"] - 1] + pm.Normal("floor", 0, 10) * d["floor_measure"]
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=d["log_radon"])
    return model


def item_response(root: Path) -> pm.Model:
    d = load(root, "irt_2pl")
    items, people = d["y"].shape
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, pm.HalfCauchy("sigma_theta", 2), shape=people)
        a = pm.LogNormal("a", 0, pm.HalfCauchy("sigma_a", 2), shape=items)
        b = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sigma_b", 2), shape=items)
        pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=d["y"])
    return model


def volatility(root: Path, days: int = 500) -> pm.Model:
    """Simulated data, so `root` is unused."""
    rng = np.random.default_rng(0)
    returns = np.exp(np.cumsum(rng.normal(0, 0.15, days)) / 2) * rng.normal(size=days)
    with pm.Model() as model:
        steps = pm.HalfNormal("scale", 0.5) * pm.Normal("z", shape=days)
        pm.Normal("y", 0, pt.exp((pm.Normal("start", 0, 2) + steps.cumsum()) / 2), observed=returns)
    return model


def hierarchical_counts() -> pm.Model:
    """Negative binomial regression on 3,000 rows, with an intercept for each of 60 groups."""
    rng = np.random.default_rng(1)
    x, group = rng.normal(size=(3000, 5)), rng.integers(60, size=3000)
    mean = np.exp(1 + rng.normal(0, 0.3, 60)[group] + x @ [0.4, -0.3, 0.2, 0, 0.1])
    counts = rng.negative_binomial(4, 4 / (4 + mean))
    with pm.Model() as model:
        centre, spread = pm.Normal("centre", 0, 2), pm.HalfNormal("spread", 1)
        intercept = pm.Normal("intercept", centre, spread, shape=60)
        rate = pm.math.exp(intercept[group] + x @ pm.Normal("beta", 0, 1, shape=5))
        pm.NegativeBinomial("y", mu=rate, alpha=pm.Gamma("alpha", 2, 0.2), observed=counts)
    return model


def gaussian_process(points: int = 60) -> pm.Model:
    """Regression with a Matérn process, integrated out."""
    rng = np.random.default_rng(2)
    x = np.sort(rng.uniform(0, 10, points))
    y = np.sin(x) + 0.3 * np.cos(2.5 * x) + rng.normal(0, 0.25, points)
    with pm.Model() as model:
        length, height = pm.InverseGamma("length", 4, 5), pm.HalfNormal("height", 2)
        process = pm.gp.Marginal(cov_func=height**2 * pm.gp.cov.Matern52(1, ls=length))
        process.marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfNormal("sigma", 1))
    return model


def state_space() -> pm.Model:
    """A noisily observed autoregression of 150 steps, integrated out by a Kalman filter."""
    rng = np.random.default_rng(3)
    state = np.zeros(150)
    for t in range(1, 150):
        state[t] = 0.85 * state[t - 1] + rng.normal(0, 0.5)
    y = 2 + state + rng.normal(0, 0.6, 150)

    def predict(observation, mean, variance, rho, drift, noise):
        gain = variance / (variance + noise**2)
        return rho * (mean + gain * (observation - mean)), rho**2 * (1 - gain) * variance + drift**2

    with pm.Model() as model:
        level, rho = pm.Normal("level", 0, 5), pm.Beta("rho", 4, 2)
        drift, noise = pm.Gamma("drift", 3, 5), pm.Gamma("noise", 3, 5)
        mean, variance = pytensor.scan(
            predict,
            sequences=y[:-1] - level,
            outputs_info=[pt.zeros(()), pt.ones(())],
            non_sequences=[rho, drift, noise],
            return_updates=False,
        )
        pm.Normal("y", level + mean, pt.sqrt(variance + noise**2), observed=y[1:])
    return model


def arma_series() -> np.ndarray:
    return 1 + lfilter([1, 0.4], [1, -0.7], np.random.default_rng(8).normal(0, 0.5, 300))


def arma() -> pm.Model:
    """A stationary and invertible ARMA(1, 1), given the first of its 300 observations."""
    y = arma_series()
    with pm.Model() as model:
        level, rho = pm.Normal("level", 0, 10), pm.Uniform("rho", -1, 1)
        shocks = pytensor.scan(
            lambda surprise, previous, carry: surprise - carry * previous,
            sequences=y[1:] - level - rho * (y[:-1] - level),
            outputs_info=pt.zeros(()),
            non_sequences=pm.Uniform("carry", -1, 1),
            return_updates=False,
        )
        pm.Potential("y", pm.logp(pm.Normal.dist(0, pm.HalfNormal("sigma", 2)), shocks))
    return model


def predator_prey() -> pm.Model:
    """The Lotka-Volterra equations, solved by 30 Runge-Kutta steps in a scan."""

    def step(state, rates, stack=pt.stack, h=0.25):
        def slope(z):
            prey, predators = z[0], z[1]
            return stack(
                [(rates[0] - rates[1] * predators) * prey, (rates[2] * prey - rates[3]) * predators]
            )

        k1 = slope(state)
        k2 = slope(state + h / 2 * k1)
        k3 = slope(state + h / 2 * k2)
        return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + h * k3))

    truth = [np.array([2.0, 1.0])]
    for _ in range(30):
        truth.append(step(truth[-1], [1.0, 0.8, 0.6, 0.9], np.array))
    y = np.array(truth[1:]) * np.random.default_rng(4).lognormal(0, 0.15, (30, 2))
    with pm.Model() as model:
        rates = pm.LogNormal("rates", np.log(0.8), 0.3, shape=4)
        start = pm.LogNormal("start", np.log(1.5), 0.5, shape=2)
        path = pytensor.scan(
            step, outputs_info=start, non_sequences=rates, n_steps=30, return_updates=False
        )
        pm.LogNormal("y", pt.log(path), pm.HalfNormal("sigma", 0.5), observed=y)
    return model


def sparse_regression() -> pm.Model:
    """A regularised horseshoe prior on 40 coefficients, 4 of which matter, with 150 rows.

    The slab has 8 degrees of freedom: with 4, its variance and so any efficiency would be infinite.
    """
    rng = np.random.default_rng(5)
    x = rng.normal(size=(150, 40))
    y = 1 + x[:, :4] @ [1.5, -1, 0.7, 0.5] + rng.normal(size=150)
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 2.5)
        tau = pm.HalfStudentT("tau", 2, 4 / 36 * sigma / np.sqrt(150))
        local, slab = pm.HalfStudentT("local", 5, 1, shape=40), pm.InverseGamma("slab", 4, 16)
        scale = tau * local * pt.sqrt(slab / (slab + tau**2 * local**2))
        beta = pm.Deterministic("beta", scale * pm.Normal("z", shape=40))
        pm.Normal("y", pm.Normal("intercept", 0, 5) + x @ beta, sigma, observed=y)
    return model


def survival() -> pm.Model:
    """Weibull regression on 1,000 lifetimes, censored at the end of each one's follow-up."""
    rng = np.random.default_rng(6)
    x, end = rng.normal(size=(1000, 4)), rng.uniform(1, 6, 1000)
    lifetime = np.exp(1 + x @ [0.5, -0.3, 0.2, 0]) * rng.weibull(1.5, 1000)
    with pm.Model() as model:
        scale = pm.math.exp(pm.Normal("intercept", 0, 2) + x @ pm.Normal("beta", 0, 1, shape=4))
        uncensored = pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale)
        pm.Censored("y", uncensored, lower=None, upper=end, observed=np.minimum(lifetime, end))
    return model


def correlated_slopes() -> pm.Model:
    """An intercept and a slope for each of 18 subjects, correlated through an LKJ prior."""
    rng = np.random.default_rng(1)
    subject, day = np.repeat(np.arange(18), 10), np.tile(np.arange(10.0), 18)
    truth = np.array([250, 10]) + rng.normal(size=(18, 2)) * [25, 6]
    y = truth[subject, 0] + truth[subject, 1] * day + rng.normal(0, 25, 180)
    with pm.Model() as model:
        spreads = pm.Exponential.dist(1 / 25, shape=2)
        factor, _, _ = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=spreads)
        lines = pm.Normal("line", [250, 0], [100, 20]) + pm.Normal("z", shape=(18, 2)) @ factor.T
        mean = lines[subject, 0] + lines[subject, 1] * day
        pm.Normal("y", mean, pm.HalfNormal("sigma", 50), observed=y)
    return model


def media_mix() -> pm.Model:
    """Sales over 120 weeks, from three channels whose effects decay and saturate."""
    rng = np.random.default_rng(11)
    spend = np.vstack([np.zeros((5, 3)), rng.gamma(2, 0.3, (120, 3))])
    lagged = np.stack([spend[5 - lag : 125 - lag] for lag in range(6)])

    def lift(decay, steepness, height, tanh=pt.tanh):
        weights = decay ** np.arange(6)[:, None]
        carried = (lagged * (weights / weights.sum(axis=0))[:, None]).sum(axis=0)
        return (height * tanh(steepness * carried / 2)).sum(axis=1)

    y = lift(*np.array([[0.4, 0.2, 0.6], [3, 2, 4], [2, 1, 1.5]]), np.tanh) + rng.normal(
        1, 0.2, 120
    )
    with pm.Model() as model:
        decay, steepness = pm.Beta("decay", 1, 3, shape=3), pm.Gamma("steepness", 3, 1, shape=3)
        mean = pm.Normal("base", 0, 2) + lift(decay, steepness, pm.HalfNormal("height", 2, shape=3))
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)
    return model


def large_process() -> pm.Model:
    return gaussian_process(250)


def large_regression() -> pm.Model:
    """Logistic regression on 50,000 rows and 40 columns."""
    rng = np.random.default_rng(7)
    x = rng.normal(size=(50_000, 40))
    y = x @ rng.normal(0, 0.3, 40) > rng.logistic(size=50_000)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", shape=40), observed=y)
    return model


POSTERIORDB_MODELS = [
    eight_schools,
    kidiq,
    autoregression,
    garch,
    mixture,
    wells,
    radon,
    item_response,
    volatility,
]
FURTHER_MODELS = [
    hierarchical_counts,
    gaussian_process,
    state_space,
    arma,
    predator_prey,
    sparse_regression,
    survival,
    correlated_slopes,
    media_mix,
]
# Their densities take about a millisecond, so they run only when named.
LARGE_MODELS = [large_process, large_regression]
