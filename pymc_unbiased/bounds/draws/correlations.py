"""The range of a correlation. It is attained, but the problem is not convex, so not certified.

The search is that of Frank and Wolfe (1956), "An algorithm for quadratic programming".
"""

import math

import numpy as np

from pymc_unbiased.bounds.draws.means import upper_mean
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.draws.reliability import NO_MEAN
from pymc_unbiased.bounds.gibbs import Budget
from pymc_unbiased.bounds.mixing import standard_error

# Each shifted start gets a few steps, and only the best of them a full ascent.
_TRIAL_STEPS, _STEPS = 3, 100
_DIRECTIONS = [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b]


def correlation_bounds(first: Quantity, budget: Budget, second: Quantity) -> Bounds:
    """The most extreme correlations that a search from several starts finds."""
    if first.is_constant or second.is_constant:
        return _anything(math.nan, "one of the two never varied")
    x, y = first.standardised, second.standardised
    estimate, influence = _correlation(x, y, np.full(x.size, 1 / x.size))
    if budget.kl == 0 or abs(estimate) > 1 - 1e-12:
        side = Side(estimate, standard_error(influence.reshape(first.draws.shape)))
        return Bounds(estimate, side, side)
    for each in (first, second):
        if each.high - each.low == math.inf and each.derived(each.standardised**2).lacks_mean:
            return _anything(estimate, NO_MEAN)
    lower = _upper(first, second.mirror, budget).negated()
    return Bounds(estimate, lower, _upper(first, second, budget))


def _anything(estimate: float, reason: str) -> Bounds:
    return Bounds(estimate, Side(0).refused(-1.0, reason), Side(0).refused(1.0, reason))


def _correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted correlation, and its gradient in the weights."""
    x, y = x - weights @ x, y - weights @ y
    variances = weights @ (x * x), weights @ (y * y)
    if min(variances) < 1e-20:
        return -math.inf, np.zeros(x.size)
    x, y = x / math.sqrt(variances[0]), y / math.sqrt(variances[1])
    correlation = float(np.clip(weights @ (x * y), -1, 1))
    return correlation, x * y - correlation * (x * x + y * y) / 2


def _frank_wolfe(
    first: Quantity, y: np.ndarray, budget: Budget, weights: np.ndarray, steps: int
) -> tuple[float, np.ndarray]:
    """Frank-Wolfe ascent. The tilt along the gradient is the best linear step within the budget."""
    x = first.standardised
    value, gradient = _correlation(x, y, weights)
    for _ in range(steps):
        target = first.derived(gradient).tilt(budget).weights
        # The gradient has mean zero under the present weights, so this is the gain on offer.
        gain = target @ gradient
        if gain < 1e-7 * (1 - value**2):
            break
        for fraction in 0.5 ** np.arange(12):
            moved = weights + fraction * (target - weights)
            moved_value, moved_gradient = _correlation(x, y, moved)
            if moved_value > value + fraction * gain / 4:
                weights, value, gradient = moved, moved_value, moved_gradient
                break
        else:
            break
    return value, weights


def _upper(first: Quantity, second: Quantity, budget: Budget) -> Side:
    x, y = first.standardised, second.standardised
    equal = np.full(x.size, 1 / x.size)
    shifted = (first.derived(a * x + b * y).tilt(budget).weights for a, b in _DIRECTIONS)
    trials = (_frank_wolfe(first, y, budget, (w + equal) / 2, _TRIAL_STEPS) for w in shifted)
    rival = max(trials, key=lambda found: found[0])[1]
    ascents = (_frank_wolfe(first, y, budget, start, _STEPS) for start in (equal, rival))
    value, weights = max(ascents, key=lambda found: found[0])
    if value > 1 - 1e-9:
        return Side(1.0, 0.0)

    gradient, edge = _correlation(x, y, weights)[1], math.inf
    if first.high - first.low + second.high - second.low < math.inf:
        # The gradient's own edge is its largest value on a grid over the two supports.
        axes = ((np.linspace(q.low, q.high, 33) - q.draws_mean) / q.sd for q in (first, second))
        points = map(np.append, (x, y), np.meshgrid(*axes))
        edge = _correlation(next(points), next(points), np.pad(weights, (0, 33**2)))[1].max()
    side = upper_mean(first.derived(gradient, high=edge), budget)
    return side._replace(value=value) if side.reliable else side._replace(value=1.0, mcse=math.nan)
