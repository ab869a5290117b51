"""Models whose levels agree exactly for a while, and their posterior means in the limit."""

import functools

import pymc as pm

import pymc_unbiased as pmu
from tests.estimators.multilevel.hierarchies import euler_growth, growth_mean
from tests.estimators.truncation.plateaus import node

# Each hierarchy sets its solver here when it is asked for a level, so they share compiled levels.
SOLVER = {}


@functools.cache
def _line(level):
    with pm.Model() as model:
        u = pm.Normal("u")
        misfit = pmu.Solver("misfit", lambda u: SOLVER["misfit"](u, level), u, shape=())
        pm.Normal("y", misfit, observed=0.0)
    return model


def slope(gain, noise, reading):
    """The slope of a line is seen through `gain(level)`."""

    def model_at_level(level):
        SOLVER["misfit"] = lambda u, level: (u * gain(level) - reading) / noise
        return _line(level)

    return model_at_level


def slope_mean(gain, noise, reading):
    return {"u": gain * reading / (gain**2 + noise**2)}


def sensor(position, noise=0.001):
    return slope(functools.partial(node, position), noise, 0.5), slope_mean(position, noise, 0.5)


@functools.cache
def flat_quantity(level):
    """The posterior converges steadily, and only a quantity is read at the nearest node."""
    with pm.Model() as model:
        u = pm.Normal("u")
        pm.Normal("y", euler_growth(u, level), 0.3, observed=1.5)
        pm.Deterministic("reading", (2 + u / 1000) * node(0.499, level))
        pm.Deterministic("zero", 0 * u)
    return model


PLATEAUS = {
    "Sensor at 0.499": sensor(0.499),
    "Sensor at 0.498": sensor(0.498),
    "A second error, from level 8": (
        slope(lambda n: 1 + 0.25**n * (n < 3) / 4 + 0.2 * min(1, 4.0 ** (7 - n)), 0.2, 1),
        slope_mean(1, 0.2, 1),
    ),
    "One quantity of two": (
        flat_quantity,
        {"u": growth_mean(), "reading": (2 + growth_mean() / 1000) * 0.499},
    ),
}
