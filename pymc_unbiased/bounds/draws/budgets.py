"""Budgets estimated from draws: that of a given alternative, and the least that reaches a value.

To be safe, the first errs on the large side and the second on the small side.
"""

import functools
import math
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from pymc_unbiased.bounds.draws.means import SATURATED, mean_bounds, upper_mean
from pymc_unbiased.bounds.draws.perturbation import WHOLE, narrowed
from pymc_unbiased.bounds.draws.quantity import Quantity, Side
from pymc_unbiased.bounds.draws.regression import Regression
from pymc_unbiased.bounds.draws.reliability import FEW_DRAWS, check_weights
from pymc_unbiased.bounds.events import bernoulli_kl, cautious_probability
from pymc_unbiased.bounds.gibbs import Budget, divergence, tilt_by
from pymc_unbiased.bounds.mixing import standard_error

_SMALLEST_BUDGET, _LARGEST_BUDGET = 1e-12, 50.0
_VANISHING_LOG = -800
OUTSIDE_SUPPORT = "the value lies outside the support"
BEYOND_CAP = "no budget reaches the value under this `max_ratio`"


def kl_of_log_ratio(log_ratio: np.ndarray) -> Side:
    """KL(alternative ‖ baseline), from their unnormalised log ratio at the baseline's draws."""
    top = log_ratio.max()
    if top == -np.inf:
        return Side(math.nan).refused(math.inf, "the alternative rules out every draw")
    # The floor gives a weight of exactly zero, and keeps the arithmetic finite.
    quantity = Quantity(np.maximum(log_ratio - top, _VANISHING_LOG))
    if np.ptp(quantity.values) < 1e-12 * max(abs(top), 100):
        return Side(0.0, 0.0, ess=log_ratio.size)
    tilt = tilt_by(quantity.values, 1.0)
    kl = divergence(tilt.weights)
    side = check_weights(quantity, tilt)
    if not side.reliable:
        return side
    relative = log_ratio.size * tilt.weights.reshape(log_ratio.shape)
    influence = relative * (quantity.draws - tilt.mean - 1)
    return side._replace(value=kl, mcse=standard_error(influence))


def kl_to_move_mean(
    quantity: Quantity, value: float, max_ratio: float | None, given: Regression | None
) -> Side:
    """The least budget that moves the mean to `value`, or a lower limit on it."""
    if not quantity.low <= value <= quantity.high:
        return Side(math.inf, 0.0, reason=OUTSIDE_SUPPORT)
    if value == quantity.mean:
        return Side(0.0, 0.0)
    if quantity.is_event and (not given or quantity.is_constant):
        return _kl_to_move_probability(quantity, value, max_ratio or math.inf)
    if value < quantity.mean and quantity.is_event:
        unbiased = quantity.unbiased and (1 - quantity.unbiased[0], quantity.unbiased[1])
        quantity, value = replace(quantity, draws=1 - quantity.draws, unbiased=unbiased), 1 - value
    elif value < quantity.mean:
        quantity, value = quantity.mirror, -value
    perturbed = quantity.perturbed(given)

    @functools.cache
    def bound(root: float) -> Side:
        budget = Budget(root * root, max_ratio)
        if not given:
            return upper_mean(quantity, budget)
        return narrowed(mean_bounds(quantity, budget), mean_bounds, perturbed, budget).upper

    def excess(root: float) -> float:
        """Nearly linear in the root of the budget. Reaching the value counts as passing it."""
        gap = min((bound(root).value - value) / (value - quantity.mean), 10)
        return 1e-9 if gap == 0 or (gap < 0 and bound(root).reason == SATURATED) else gap

    low, high = math.sqrt(_SMALLEST_BUDGET), 0.25
    if excess(low) > 0:
        side = bound(low)._replace(value=0.0)
        return side._replace(mcse=0.0) if side.reliable else _at_least(side)
    while excess(high) < 0:
        if high * high > _LARGEST_BUDGET:
            return Side(math.inf, 0.0, reason=bound(high).reason or BEYOND_CAP)
        low, high = high, 2 * high
    root = brentq(excess, low, high, rtol=1e-8, maxiter=200)
    side = bound(root * (1 + 1e-6))
    if not side.reliable or side.reason.startswith(WHOLE):
        return _at_least(side._replace(value=root * root))
    if side.reason == SATURATED:
        if side.value < value:
            return _at_least(side._replace(value=root * root, reason="it lies beyond every draw"))
        at_top = 1.0 * (quantity.draws == quantity.top)
        return side._replace(value=root * root, mcse=standard_error(at_top) / at_top.mean())
    rise = side.value - bound(0.99 * root).value or math.nan
    return side._replace(value=root * root, mcse=side.mcse * 0.0199 * root * root / abs(rise))


def kl_to_move_quantile(
    quantity: Quantity, value: float, max_ratio: float | None, given: Regression | None, prob: float
) -> Side:
    """The least budget that moves the quantile at `prob` to `value`, or a lower limit on it."""
    if not quantity.low <= value <= quantity.high:
        return Side(math.inf, 0.0, reason=OUTSIDE_SUPPORT)
    rises = value > np.quantile(quantity.values, prob)
    beyond, wanted = (
        (quantity.draws >= value, 1 - prob) if rises else (quantity.draws <= value, prob)
    )
    if beyond.mean() >= wanted:
        return Side(0.0, 0.0)
    event = Quantity(1.0 * beyond, 0, 1, is_event=True, mixing=lambda: quantity.autocorr_time)
    return kl_to_move_mean(event, wanted, max_ratio, given)


def _kl_to_move_probability(event: Quantity, value: float, max_ratio: float) -> Side:
    sign = 1 if value > event.mean else -1
    start = cautious_probability(event, sign)
    if start.reason == FEW_DRAWS or sign * (value - start.value) <= 0:
        return _at_least(start._replace(value=0.0))
    if max(value / max_ratio - start.value, (1 - value) / max_ratio - (1 - start.value)) > 0:
        return Side(math.inf, 0.0, reason=BEYOND_CAP)
    kl = bernoulli_kl(value, start.value)
    if not start.reliable:
        return _at_least(start._replace(value=kl))
    derivative = abs(value - start.value) / (start.value * (1 - start.value))
    return start._replace(value=kl, mcse=derivative * start.mcse)


def _at_least(side: Side) -> Side:
    return side._replace(mcse=math.nan, reliable=False, reason=f"a lower limit: {side.reason}")
