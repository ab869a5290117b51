"""Closed forms for how far a mean can rise within a Kullback-Leibler budget.

`headroom` is the distance from the baseline's mean up to the largest possible value.

Gourgoulias, Katsoulakis, Rey-Bellet and Wang (2020), "How biased is your model? Concentration
inequalities, information and model bias".
"""

import math
from typing import NamedTuple

from scipy.optimize import brentq


class Interval(NamedTuple):
    """The least and the greatest value that a mean can take."""

    lower: float
    upper: float


def bernstein_shift(variance: float, scale: float, kl: float) -> float:
    """The shift when the cumulant function is at most ``variance c² / (2 (1 - scale c))``."""
    return math.sqrt(2 * variance * kl) + scale * kl if kl else 0.0


def bennett_shift(variance: float, headroom: float, kl: float) -> float:
    """The shift of a quantity bounded above; never more than Bernstein's."""
    if 0 in (variance, headroom, kl):
        return 0.0
    if headroom == math.inf:
        return math.inf
    unit = variance / headroom
    budget = kl * headroom / unit
    bernstein = bernstein_shift(1, 1 / 3, budget)
    if budget < 1e-8:  # The two agree to nine digits, and the equation below cancels.
        return unit * bernstein
    return unit * brentq(lambda x: (1 + x) * math.log1p(x) - x - budget, 0, 2 * bernstein)
