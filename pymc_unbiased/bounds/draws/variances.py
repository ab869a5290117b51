"""Bounds on a variance: the bound of `gibbs` on the least mean square about any centre."""

import heapq
import math

import numpy as np
from scipy.optimize import brentq

from pymc_unbiased.bounds.draws.means import constant_side, upper_mean
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.events import event_bounds
from pymc_unbiased.bounds.gibbs import worst_tilt
from pymc_unbiased.bounds.mixing import standard_error

# The square of a normal has an exponential tail, but a fit to a finite sample reads this high.
SQUARE_TAIL_ALLOWANCE = 0.06
# The search for the least variance ends within this share of it.
_TOLERANCE = 1e-4


def variance_bounds(quantity: Quantity, kl: float) -> Bounds:
    """The sharp range of the variance."""
    if quantity.is_event:
        return _event_variance(quantity, kl)
    sd = quantity.sd
    variance = sd * sd
    largest = (quantity.high - quantity.low) ** 2 / 4
    if kl == 0:
        side = Side(variance, standard_error((quantity.draws - quantity.draws_mean) ** 2))
        return Bounds(variance, side, side)
    if quantity.is_constant:
        return Bounds(0.0, Side(0.0, 0.0), constant_side(quantity, 0.0, largest))

    values = quantity.standardised
    low, high = ((edge - quantity.draws_mean) / sd for edge in (quantity.low, quantity.high))
    centre = _widest_centre(values, kl)
    squares = quantity.derived((values - centre) ** 2, 0, max(centre - low, high - centre) ** 2)
    upper = upper_mean(squares, kl, SQUARE_TAIL_ALLOWANCE)
    if np.ptp(squares.values) < 1e-7:  # Two values, and the centre midway between them.
        upper = Side(squares.top, 0.0)
    # Where the mean can run past the draws, so can the variance.
    for tail in (quantity, quantity.mirror):
        if upper.reliable and not (mean := upper_mean(tail, kl, with_error=False)).reliable:
            upper = mean._replace(value=math.inf)
    squares = quantity.derived(-((values - _narrowest_centre(values, kl)) ** 2), high=0)
    lower = upper_mean(squares, kl).negated()
    lower, upper = (
        side._replace(value=min(side.value * sd * sd, largest), mcse=side.mcse * variance)
        for side in (lower, upper)
    )
    return Bounds(variance, lower, upper)


def sd_bounds(quantity: Quantity, kl: float) -> Bounds:
    """The sharp range of the standard deviation."""
    variance, *sides = variance_bounds(quantity, kl)
    roots = [
        side._replace(value=root, mcse=side.mcse / (2 * root) if root else math.sqrt(side.mcse))
        for side in sides
        for root in [math.sqrt(side.value)]
    ]
    return Bounds(math.sqrt(variance), *roots)


def _widest_centre(values: np.ndarray, kl: float) -> float:
    """The problem is convex, and solved where the centre is the worst case's own mean."""

    def offset(centre: float) -> float:
        return worst_tilt((values - centre) ** 2, kl).weights @ values - centre

    return brentq(offset, values.min(), values.max(), xtol=1e-9, maxiter=500)


def _narrowest_centre(values: np.ndarray, kl: float) -> float:
    """Search globally, by branch and bound: there is a local minimum at every mode.

    The least mean square, less the centre's square, is concave in the centre. So between two
    centres it lies above their chord less a known parabola.
    """
    tried: dict[float, tuple[float, float]] = {}

    def square(centre: float) -> float:
        if centre not in tried:
            tilt = worst_tilt(-((values - centre) ** 2), kl)
            tried[centre] = (-tilt.mean, float(tilt.weights @ values))
        return tried[centre][0]

    def interval(left: float, right: float) -> tuple[float, float, float]:
        rise, bend = square(right) - square(left), (right - left) ** 2
        at = min(max(0.5 - rise / (2 * bend), 0), 1) if bend else 0
        return square(left) + at * rise - at * (1 - at) * bend, left, right

    queue = [interval(-worst_tilt(-values, kl).mean, worst_tilt(values, kl).mean)]
    best = min(tried, key=square)
    while max(queue[0][0], 0) < square(best) * (1 - _TOLERANCE) - 1e-12:
        _, left, right = heapq.heappop(queue)
        middle = (left + right) / 2
        heapq.heappush(queue, interval(left, middle))
        heapq.heappush(queue, interval(middle, right))
        best = min(best, middle, key=square)
    for _ in range(5):
        best = min(best, tried[best][1], key=square)
    return best


def _event_variance(event: Quantity, kl: float) -> Bounds:
    probability, lower, upper = event_bounds(event, kl)
    ends = [
        side._replace(value=side.value * (1 - side.value), mcse=abs(1 - 2 * side.value) * side.mcse)
        for side in (lower, upper)
    ]
    least, most = sorted(ends, key=lambda side: side.value)
    if lower.value < 0.5 < upper.value:
        most = most._replace(value=0.25, mcse=0.0)
    return Bounds(probability * (1 - probability), least, most)
