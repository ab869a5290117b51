"""Time series, hidden Markov models and differential equations."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

ordered = pm.distributions.transforms.ordered


def level_and_season():
    """A stochastic level and a stochastic quarterly season (Durbin and Koopman 2012, chapter 3)."""
    rng, size, pattern = np.random.default_rng(21), 108, [0.3, 0, -0.4]
    for shock in rng.normal(0, 0.03, size - 3):
        pattern.append(shock - sum(pattern[-3:]))
    y = rng.normal(5 + rng.normal(0.01, 0.04, size).cumsum() + pattern, 0.05)
    with pm.Model() as model:
        sd = pm.HalfNormal("sd", 0.2, shape=3)
        level = pm.GaussianRandomWalk("level", 0, sd[0], init_dist=pm.Normal.dist(5), shape=size)
        season = pm.AR("season", -np.ones(3), sigma=sd[1], init_dist=pm.Normal.dist(), shape=size)
        pm.Normal("y", level + season, sd[2], observed=y)
    return model


def broken_trend():
    """A piecewise-linear trend, with Laplace changes of slope (Taylor and Letham 2018)."""
    rng, t = np.random.default_rng(22), np.linspace(0, 1, 144)
    angles = 2 * np.pi * np.outer(np.arange(144) / 12, [1, 2, 3])
    waves = np.hstack([np.sin(angles), np.cos(angles)])
    truth = np.interp(t, [0, 0.3, 0.55, 1], [0.2, 0.3, 0.55, 0.8])
    y = rng.normal(truth * (1 + waves @ rng.normal(0, 0.06, 6)), 0.02)
    hinges = np.maximum(t[:, None] - np.linspace(0, 0.8, 26)[1:], 0)
    with pm.Model() as model:
        changes = pm.Laplace("changes", 0, pm.Exponential("sparsity", 10), shape=25)
        trend = pm.Normal("offset", 0, 5) + pm.Normal("slope", 0, 5) * t + hinges @ changes
        season = 1 + waves @ pm.Normal("season", shape=6)
        pm.Normal("y", trend * season, pm.HalfNormal("sigma", 0.5), observed=y)
    return model


def coal_mines():
    """A discrete change point in yearly counts, two missing (Carlin, Gelfand and Smith 1992)."""
    years = np.arange(1851, 1962)
    counts = np.random.default_rng(23).poisson(np.where(years < 1891, 3.1, 0.9))
    known = ~np.isin(years, [1890, 1934])
    with pm.Model() as model:
        change, rates = pm.DiscreteUniform("change", 1851, 1961), pm.Exponential("rates", [1, 1])
        rate = pt.switch(years < change, rates[0], rates[1])
        pm.Poisson("missing", rate[~known])
        pm.Poisson("counts", rate[known], observed=counts[known])
    return model


def volatility():
    """A centred random walk of log volatility, with t returns (Hoffman and Gelman 2014)."""
    rng, days = np.random.default_rng(24), 400
    returns = rng.standard_t(10, days) * np.exp(-4.6 + rng.normal(0, 0.09, days).cumsum())
    with pm.Model() as model:
        step, first = pm.Exponential("step", 10), pm.Normal.dist(0, 100)
        log_sd = pm.GaussianRandomWalk("log_sd", 0, step, init_dist=first, shape=days)
        pm.StudentT("returns", pm.Exponential("nu", 0.1), sigma=pt.exp(log_sd), observed=returns)
    return model


def markov_states(rng, transition, size):
    states = [0]
    while len(states) < size:
        states.append(rng.choice(len(transition), p=transition[states[-1]]))
    return np.array(states)


def forward(log_emission, transition):
    """Return the log likelihood of a hidden Markov model with a uniform first state."""

    def step(emitted, before, log_transition):
        return emitted + pt.logsumexp(before[:, None] + log_transition, axis=0)

    first = log_emission[0] - pt.log(transition.shape[0].astype(float))
    joint = pytensor.scan(step, log_emission[1:], first, pt.log(transition), return_updates=False)
    return pt.logsumexp(joint[-1])


def earthquakes():
    """A Poisson hidden Markov model of three states (Zucchini, MacDonald and Langrock 2016)."""
    rng = np.random.default_rng(25)
    states = markov_states(rng, [[0.92, 0.05, 0.03], [0.05, 0.88, 0.07], [0.02, 0.18, 0.8]], 107)
    counts = rng.poisson(np.array([13, 20, 30])[states])
    with pm.Model() as model:
        logs = pm.Normal("log_rates", 3, 0.5, shape=3, transform=ordered, initval=[2.5, 3, 3.5])
        transition = pm.Dirichlet("transition", 1 + 4 * np.eye(3))
        emitted = pm.logp(pm.Poisson.dist(pt.exp(logs)), counts[:, None])
        pm.Potential("counts", forward(emitted, transition))
    return model


def business_cycle():
    """An autoregression whose intercept and variance switch regime (after Hamilton 1989)."""
    rng, y = np.random.default_rng(26), [0.0]
    for state in markov_states(rng, [[0.75, 0.25], [0.1, 0.9]], 135):
        y.append(rng.normal([-0.4, 1.1][state] + 0.15 * y[-1], [0.9, 0.7][state]))
    y = np.array(y)[:, None]
    with pm.Model() as model:
        growth = pm.Normal("growth", [-0.5, 1], 1, transform=ordered)
        stay = pm.Beta("stay", 8, 2, shape=2)
        transition = pt.stack([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
        mean = growth + pm.Uniform("lag", -1, 1) * y[:-1]
        emitted = pm.logp(pm.Normal.dist(mean, pm.HalfNormal("sigma", shape=2)), y[1:])
        pm.Potential("y", forward(emitted, transition))
    return model


def runge_kutta(slope, start, parameters, dt, steps):
    """Return the state after each step of the classical fourth-order method."""

    def step(state, parameters):
        a = slope(state, parameters)
        b = slope(state + dt / 2 * a, parameters)
        c = slope(state + dt / 2 * b, parameters)
        d = slope(state + dt * c, parameters)
        return state + dt / 6 * (a + 2 * b + 2 * c + d)

    start, parameters = pt.as_tensor(start), pt.as_tensor(parameters)
    return pytensor.scan(step, None, start, parameters, n_steps=steps, return_updates=False)


def influenza():
    """SIR for boys in bed at a boarding school (data: BMJ 1978; Grinsztajn et al. 2021)."""
    in_bed = [3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4]

    def slope(state, rates):
        infections = rates[0] * state[0] * state[1] / 763
        return pt.stack([-infections, infections - rates[1] * state[1]])

    with pm.Model() as model:
        rates = pm.TruncatedNormal("rates", [2, 0.4], [1, 0.5], lower=0)
        ill = runge_kutta(slope, np.array([762.0, 1]), rates, 0.25, 56)[3::4, 1]
        pm.NegativeBinomial("in_bed", ill, 1 / pm.Exponential("dispersion", 5), observed=in_bed)
    return model


def nerve_impulses():
    """The FitzHugh-Nagumo oscillator, whose likelihood has ripples (Ramsay et al. 2007)."""

    def slope(state, p):
        voltage, recovery = state[0], state[1]
        rise = p[2] * (voltage - voltage**3 / 3 + recovery)
        return pt.stack([rise, (p[0] - voltage - p[1] * recovery) / p[2]])

    def solve(parameters):
        return runge_kutta(slope, np.array([-1.0, 1]), parameters, 0.125, 160)[3::4]

    y = np.random.default_rng(27).normal(solve(np.array([0.2, 0.2, 3])).eval(), 0.5)
    with pm.Model() as model:
        parameters = pm.Gamma("parameters", 2, [4, 4, 1])
        pm.Normal("y", solve(parameters), pm.HalfNormal("sigma", shape=2), observed=y)
    return model


MODELS = [
    level_and_season,
    broken_trend,
    coal_mines,
    volatility,
    earthquakes,
    business_cycle,
    influenza,
    nerve_impulses,
]
