"""Models by level, with their posterior means from other methods. Builders are cached."""

import functools

import numpy as np
import pymc as pm
from scipy.integrate import solve_ivp
from scipy.special import ndtri
from scipy.stats import qmc

import pymc_unbiased as pmu
from pymc_unbiased.problems import Groundwater, KarhunenLoeve
from tests.gallery.exact import average, quadrature


def euler_growth(u, level):
    steps = 2 ** (level + 1)
    return (1 + np.tanh(u) / steps) ** steps


@functools.cache
def growth(level):
    """Euler's method for x' = tanh(u) x, differentiable. Its error only halves with each level."""
    with pm.Model() as model:
        pm.Normal("y", euler_growth(pm.Normal("u"), level), 0.3, observed=1.5)
    return model


def growth_mean(level=None):
    u, log_weight = quadrature(np.linspace(-9, 9, 7))
    end = np.exp(np.tanh(u)) if level is None else euler_growth(u, level)
    return average(u, log_weight - u**2 / 2 - (end - 1.5) ** 2 / 0.18)


SITES, READINGS, NOISE = np.array([0.1, 0.45, 0.8]), np.array([1.9, 0.2, -0.4]), 0.3


def _series(modes):
    k = np.arange(1, modes + 1)
    return k**-2.0, k**-1.5, np.cos(np.pi * np.outer(SITES, k))


@functools.cache
def series(level):
    """A curve seen at three points. Levels add modes, whose priors have means and scales."""
    mean, sd, basis = _series(2 ** (level + 1))
    with pm.Model() as model:
        u = pm.Normal("u", mean, sd)
        pm.Normal("y", basis @ u, NOISE, observed=READINGS)
        pm.Deterministic("first", u[:2])
        pm.Deterministic("energy", u @ u)
    return model


def series_means(modes=2**18):
    mean, sd, basis = _series(modes)
    cross = basis * sd**2
    gain = np.linalg.solve(cross @ basis.T + NOISE**2 * np.eye(3), cross)
    center, variance = mean + (READINGS - basis @ mean) @ gain, sd**2 - (gain * cross).sum(axis=0)
    return {"first": center[:2], "energy": center @ center + variance.sum()}


WELLS = np.array([0.2, 0.5, 0.7])
# The field's amplitude, the heads that were measured, and their noise.
AQUIFERS = {
    "gaussian": (1.0, [0.06, 0.125, 0.13], 0.02),
    "uniform": (0.55, [0.07, 0.125, 0.115], 0.01),
}


def aquifer(law, modes, elements):
    amplitude, heads, noise = AQUIFERS[law]
    field = KarhunenLoeve(modes, amplitude=amplitude, law=law)
    with pm.Model() as model:
        u = field.coefficients("u")
        head = pmu.Solver("head", Groundwater(field, WELLS).on_mesh(elements), u)
        pm.Normal("y", head, noise, observed=heads)
        pm.Deterministic("first", u[:2])
    return model


@functools.cache
def groundwater(law, level):
    """Each level doubles both the modes and the elements."""
    return aquifer(law, 2 ** (level + 1), 2 ** (level + 1))


@functools.cache
def groundwater_means(law, log_points=15, modes=64):
    """Weight quasi-random prior draws, with the flow's closed form by Gauss quadrature."""
    amplitude, heads, noise = AQUIFERS[law]
    unit = qmc.Sobol(modes, rng=0).random_base2(log_points)
    u = ndtri(unit) if law == "gaussian" else 2 * unit - 1
    x, log_weight = quadrature([0, *WELLS, 1], order=40)
    k = np.arange(1, modes + 1)
    field = (amplitude * u / k**2) @ np.cos(np.pi * np.outer(k, x))
    resistance = np.exp(log_weight) / (np.exp(field) if law == "gaussian" else 1 + field)
    flux = resistance @ x / resistance.sum(axis=1)
    head = ((flux[:, None] - x) * resistance) @ (x[:, None] < WELLS)
    log_likelihood = -(((head - heads) / noise) ** 2).sum(axis=1) / 2
    return {"first": average(u[:, :2], log_likelihood), "head": average(head, log_likelihood)}


DAYS, CASES = np.arange(2.0, 13, 2), np.array([6, 38, 112, 96, 47, 22])


def infected(rates, level):
    contact, recovery = rates

    def change(_, state):
        caught = contact * state[0] * state[1]
        return -caught, caught - recovery * state[1]

    tolerance = 0.1 * 10.0**-level
    path = solve_ivp(
        change, (0, DAYS[-1]), (0.9975, 0.0025), t_eval=DAYS, rtol=tolerance, atol=tolerance / 10
    )
    return 400 * np.maximum(path.y[1], 1e-9) if path.success else np.full(len(DAYS), np.nan)


@functools.cache
def epidemic(level):
    """An SIR outbreak with Poisson counts. Each level divides the solver's tolerances by ten."""
    with pm.Model() as model:
        rates = pm.LogNormal("rates", np.log([1.5, 0.5]), 0.3)
        mean = pmu.Solver("mean", functools.partial(infected, level=level), rates)
        pm.Poisson("cases", mean, observed=CASES)
    return model


def epidemic_means(level):
    center = np.log([1.45, 0.52])
    *axes, log_weight = quadrature(*(center[:, None] + [-0.3, 0.3]), order=36)
    logs = np.column_stack(axes)
    mean = np.array([infected(rates, level) for rates in np.exp(logs)])
    log_prior = -((logs - np.log([1.5, 0.5])) ** 2).sum(axis=1) / 0.18
    log_likelihood = (CASES * np.log(mean) - mean).sum(axis=1)
    return {"rates": average(np.exp(logs), log_weight + log_prior + log_likelihood)}
