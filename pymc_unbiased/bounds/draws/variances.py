"""Bounds on a variance: the bound of `gibbs` on the least mean square about any centre."""

import heapq
import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from pymc_unbiased.bounds.draws.means import constant_side, mean_bounds, upper_mean
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.gibbs import Budget, Tilt, worst_tilt
from pymc_unbiased.bounds.mixing import standard_error

# The search for the least variance ends within this share of it.
_TOLERANCE = 1e-4


def variance_bounds(quantity: Quantity, budget: Budget) -> Bounds:
    """The sharp range of the variance."""
    if quantity.is_event:
        return _event_variance(quantity, budget)
    sd = quantity.sd
    variance = sd * sd
    largest = (quantity.high - quantity.low) ** 2 / 4
    if budget.kl == 0:
        side = Side(variance, standard_error((quantity.draws - quantity.draws_mean) ** 2))
        return Bounds(variance, side, side)
    if quantity.is_constant:
        return Bounds(0.0, Side(0.0, 0.0), constant_side(quantity, 0.0, largest))

    values = quantity.standardised
    low, high = ((edge - quantity.draws_mean) / sd for edge in (quantity.low, quantity.high))
    first, second = quantity.fit.values, values * values
    if quantity.given and (square := quantity.derived(second)).sd > 0:
        second = 1 + square.sd * square.fit.values

    def tilt(sign: int, centre: float) -> Tilt:
        """The worst case for the mean square about `centre`."""
        squares = second - 2 * centre * first + centre**2
        return worst_tilt(sign * squares, budget.kl, max_ratio=budget.max_ratio)

    # The problem is convex, and solved where the centre is the worst case's own mean.
    ends = first.min() - 1, first.max() + 1
    centre = brentq(lambda at: tilt(1, at).weights @ first - at, *ends, xtol=1e-9, maxiter=500)
    squares = quantity.derived((values - centre) ** 2, 0, max(centre - low, high - centre) ** 2)
    upper = upper_mean(squares, budget)
    if np.ptp(squares.values) < 1e-7:  # Two values, and the centre midway between them.
        upper = Side(squares.top, 0.0)
    # Where the mean can run past the draws, so can the variance.
    for tail in (quantity, quantity.mirror):
        if upper.reliable and not (mean := upper_mean(tail, budget)).reliable:
            upper = mean._replace(value=math.inf) if mean.value == tail.high else upper
    centre = _narrowest_centre(first, lambda at: tilt(-1, at), budget.kl)
    lower = upper_mean(quantity.derived(-((values - centre) ** 2), high=0), budget).negated()
    lower, upper = (
        side._replace(value=min(side.value * sd * sd, largest), mcse=side.mcse * variance)
        for side in (lower, upper)
    )
    return Bounds(variance, lower, upper)


def sd_bounds(quantity: Quantity, budget: Budget) -> Bounds:
    """The sharp range of the standard deviation."""
    variance, *sides = variance_bounds(quantity, budget)
    roots = [
        side._replace(value=root, mcse=side.mcse / (2 * root) if root else math.sqrt(side.mcse))
        for side in sides
        for root in [math.sqrt(side.value)]
    ]
    return Bounds(math.sqrt(variance), *roots)


def _narrowest_centre(values: np.ndarray, narrowest: Callable[[float], Tilt], kl: float) -> float:
    """Search globally, by branch and bound: there is a local minimum at every mode.

    The least mean square, less the centre's square, is concave in the centre. So between two
    centres it lies above their chord less a known parabola.
    """
    tried: dict[float, tuple[float, float]] = {}

    def square(centre: float) -> float:
        if centre not in tried:
            tilt = narrowest(centre)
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


def _event_variance(event: Quantity, budget: Budget) -> Bounds:
    probability, lower, upper = mean_bounds(event, budget)
    ends = [
        side._replace(value=side.value * (1 - side.value), mcse=abs(1 - 2 * side.value) * side.mcse)
        for side in (lower, upper)
    ]
    least, most = sorted(ends, key=lambda side: side.value)
    if lower.value < 0.5 < upper.value:
        most = most._replace(value=0.25, mcse=0.0)
    return Bounds(probability * (1 - probability), least, most)
