"""Budgets estimated from draws: that of a given alternative, and the least that reaches a value.

To be safe, the first errs on the large side and the second on the small side.
"""

import math

import numpy as np

from pymc_unbiased.bounds.draws.means import upper_mean
from pymc_unbiased.bounds.draws.quantity import Quantity, Side
from pymc_unbiased.bounds.draws.reliability import FEW_DRAWS, check_reliability
from pymc_unbiased.bounds.events import bernoulli_kl, cautious_probability
from pymc_unbiased.bounds.gibbs import divergence, tilt_by, tilt_to_mean
from pymc_unbiased.bounds.mixing import standard_error

_SMALLEST_BUDGET = 1e-9
_VANISHING_LOG = -800
OUTSIDE_SUPPORT = "the value lies outside the support"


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
    side = check_reliability(quantity, tilt, kl, tail_allowance=None)
    if not side.reliable:
        return side
    relative = log_ratio.size * tilt.weights.reshape(log_ratio.shape)
    influence = relative * (quantity.draws - tilt.mean - 1)
    return side._replace(value=kl, mcse=standard_error(influence))


def kl_to_move_mean(quantity: Quantity, value: float) -> Side:
    """The least budget that moves the mean to `value`, or a lower limit on it."""
    if not quantity.low <= value <= quantity.high:
        return Side(math.inf, 0.0, reason=OUTSIDE_SUPPORT)
    if value == quantity.mean:
        return Side(0.0, 0.0)
    if quantity.is_event:
        return _kl_to_move_probability(quantity, value)
    if value < quantity.mean:
        quantity, value = quantity.mirror, -value
    if quantity.is_constant:
        side = upper_mean(quantity, _SMALLEST_BUDGET)
        return side._replace(value=math.inf if side.reliable else 0.0)

    target = value - quantity.mean + quantity.draws_mean
    if quantity.piles_up_at_top and value >= quantity.top:
        target = value
    tilt = tilt_to_mean(quantity.values, target)
    kl = divergence(tilt.weights)
    side = upper_mean(quantity, kl)
    if not side.reliable:
        return _at_least(side._replace(value=_largest_supported(quantity, kl)))
    if target > quantity.top:
        return _at_least(side._replace(value=kl, reason="the value lies beyond every draw"))
    if tilt.slope == math.inf:
        at_top = 1.0 * (quantity.draws == quantity.top)
        return side._replace(value=kl, mcse=standard_error(at_top) / at_top.mean())
    return side._replace(value=kl, mcse=tilt.slope * side.mcse)


def kl_to_move_quantile(quantity: Quantity, value: float, prob: float) -> Side:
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
    return _kl_to_move_probability(event, wanted)


def _kl_to_move_probability(event: Quantity, value: float) -> Side:
    sign = 1 if value > event.mean else -1
    start = cautious_probability(event, sign)
    if start.reason == FEW_DRAWS or sign * (value - start.value) <= 0:
        return _at_least(start._replace(value=0.0))
    kl = bernoulli_kl(value, start.value)
    if not start.reliable:
        return _at_least(start._replace(value=kl))
    derivative = abs(value - start.value) / (start.value * (1 - start.value))
    return start._replace(value=kl, mcse=derivative * start.mcse)


def _at_least(side: Side) -> Side:
    return side._replace(mcse=math.nan, reliable=False, reason=f"a lower limit: {side.reason}")


def _largest_supported(quantity: Quantity, unsupported: float) -> float:
    """The largest budget whose bound the draws support; it falls short of the value."""

    def is_supported(kl: float) -> bool:
        return upper_mean(quantity, kl, with_error=False).reliable

    low, high = _SMALLEST_BUDGET, unsupported
    if low >= high or not is_supported(low):
        return 0.0
    while high > 1.02 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if is_supported(middle) else (low, middle)
    return low
