"""The range of a correlation. It is attained, but the problem is not convex, so not certified.

The search is that of Frank and Wolfe (1956), "An algorithm for quadratic programming".
"""

import math

import numpy as np

from pymc_unbiased.bounds.draws.means import upper_mean
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.draws.variances import SQUARE_TAIL_ALLOWANCE
from pymc_unbiased.bounds.gibbs import worst_tilt
from pymc_unbiased.bounds.mixing import standard_error

# Each shifted start gets a few steps, and only the best of them a full ascent.
_TRIAL_STEPS, _STEPS = 3, 100
_DIRECTIONS = [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b]


def correlation_bounds(first: Quantity, kl: float, second: Quantity) -> Bounds:
    """The most extreme correlations that a search from several starts finds."""
    if first.is_constant or second.is_constant:
        reason = "one of the two never varied"
        return Bounds(math.nan, Side(0).refused(-1.0, reason), Side(0).refused(1.0, reason))
    x, y = first.standardised, second.standardised
    estimate, influence = _correlation(x, y, np.full(x.size, 1 / x.size))
    if kl == 0 or abs(estimate) > 1 - 1e-12:
        side = Side(estimate, standard_error(influence.reshape(first.draws.shape)))
        return Bounds(estimate, side, side)
    return Bounds(estimate, _upper(first, x, -y, kl).negated(), _upper(first, x, y, kl))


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
    x: np.ndarray, y: np.ndarray, kl: float, weights: np.ndarray, steps: int
) -> tuple[float, np.ndarray]:
    """Frank-Wolfe ascent. The tilt along the gradient is the best linear step within the budget."""
    value, gradient = _correlation(x, y, weights)
    for _ in range(steps):
        target = worst_tilt(gradient, kl)
        # The gradient has mean zero under the present weights, so this is the gain on offer.
        if target.mean < 1e-7 * (1 - value**2):
            break
        for fraction in 0.5 ** np.arange(12):
            moved = weights + fraction * (target.weights - weights)
            moved_value, moved_gradient = _correlation(x, y, moved)
            if moved_value > value + fraction * target.mean / 4:
                weights, value, gradient = moved, moved_value, moved_gradient
                break
        else:
            break
    return value, weights


def _upper(like: Quantity, x: np.ndarray, y: np.ndarray, kl: float) -> Side:
    equal = np.full(x.size, 1 / x.size)
    shifted = ((worst_tilt(a * x + b * y, kl).weights + equal) / 2 for a, b in _DIRECTIONS)
    best = _frank_wolfe(x, y, kl, equal, _STEPS)
    rival = max(
        (_frank_wolfe(x, y, kl, start, _TRIAL_STEPS) for start in shifted),
        key=lambda found: found[0],
    )
    value, weights = max(best, _frank_wolfe(x, y, kl, rival[1], _STEPS), key=lambda found: found[0])
    if value > 1 - 1e-9:
        return Side(1.0, 0.0)
    side = upper_mean(like.derived(_correlation(x, y, weights)[1]), kl, SQUARE_TAIL_ALLOWANCE)
    return side._replace(value=value if side.reliable else 1.0)
