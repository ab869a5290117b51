"""Increments that agree exactly for a while, or are nearly always zero, and their limits."""

import numpy as np
from scipy.stats import norm


def node(position, level):
    """The nearest node of a mesh of 2**(level + 1) cells."""
    return round(position * 2 ** (level + 1)) / 2 ** (level + 1)


def differences(approximation):
    """Both sides share one standard normal."""

    def increment(level, rng):
        z = rng.standard_normal()
        return approximation(level, z) - (approximation(level - 1, z) if level else 0)

    return increment


def sensor(position):
    return differences(lambda n, z: (2 + z / 1000) * node(position, n)), 2 * position


def resumed(level, z):
    """A second error is mended from level 9 on, long after the first has gone."""
    return (1 + z / 10) * (1 + 0.25**level * (level < 3) + 0.05 * min(1, 2.0 ** (8 - level)))


def one_of_two(level, z):
    return np.array([z + 2.0**-level, (2 + z / 1000) * node(0.499, level)])


def excess(threshold):
    """A payoff above a threshold, which the levels approach from above."""
    mean = norm.pdf(threshold) - threshold * norm.sf(threshold)
    return differences(lambda n, z: 100 * max(z - threshold, 0) * (1 + 4.0**-n)), 100 * mean


def rare_correction(level, rng):
    return rng.normal(0, 0.01) if level == 0 else 500.0 * (level == 1) * (rng.random() < 2e-3)


PLATEAUS = {
    "Sensor at 0.499": sensor(0.499),
    "Sensor at 0.3": sensor(0.3),
    "Sensor at 0.2501, after a level that differs": sensor(0.2501),
    "Sensor with no noise": (differences(lambda n, z: 2 * node(0.499, n)), 0.998),
    "A second error, from level 9": (differences(resumed), 1),
    "One element of two": (differences(one_of_two), [0, 0.998]),
}
RARE = {
    "A loss of 1,000, once in 4,300": (
        differences(lambda n, z: 1000.0 * (z > 3.5)),
        1000 * norm.sf(3.5),
    ),
    "Excess over 3 standard deviations": excess(3),
    "Excess over 4": excess(4),
    "A rare correction at level 1": (rare_correction, 1),
    "A rare element beside a common one": (
        differences(lambda n, z: np.array([z + 2.0**-n, 50.0 * (z > 3.5)])),
        [0, 50 * norm.sf(3.5)],
    ),
}
