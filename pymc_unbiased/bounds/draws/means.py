"""Bounds on a mean: the bound of `gibbs`, applied to draws."""

import math

from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.draws.reliability import FEW_DRAWS, MIN_WEIGHTED_DRAWS, check_reliability
from pymc_unbiased.bounds.events import event_bounds
from pymc_unbiased.bounds.gibbs import Tilt, worst_tilt
from pymc_unbiased.bounds.mixing import batched, standard_error

SATURATED = "the budget puts all the mass on the most extreme value seen, taken as the edge"
CONSTANT = "it never varied, and is taken to be a constant"


def mean_bounds(quantity: Quantity, kl: float, *, with_error: bool = True) -> Bounds:
    """The sharp range of the mean. Its standard errors are most of the work."""
    if quantity.is_event:
        return event_bounds(quantity, kl)
    lower = upper_mean(quantity.mirror, kl, with_error=with_error).negated()
    return Bounds(quantity.mean, lower, upper_mean(quantity, kl, with_error=with_error))


def upper_mean(
    quantity: Quantity, kl: float, tail_allowance: float = 0.0, *, with_error: bool = True
) -> Side:
    """The largest mean, centred on the unbiased estimate if there is one."""
    draws, unbiased = quantity.draws, quantity.unbiased
    if kl == 0:
        error = unbiased[1] if unbiased else standard_error(draws)
        return Side(quantity.mean, error, ess=draws.size / quantity.autocorr_time)
    if quantity.is_constant:
        return constant_side(quantity, quantity.mean, quantity.high)

    tilt = worst_tilt(quantity.values, kl)
    side = check_reliability(quantity, tilt, kl, tail_allowance)
    if not side.reliable:
        return side
    # A shift to the unbiased estimate must not carry the bound past an edge that the draws show.
    edge = max(quantity.top, quantity.mean) if quantity.piles_up_at_top else quantity.high
    if tilt.slope == math.inf:
        return side._replace(value=min(edge, quantity.high), mcse=0.0, reason=SATURATED)

    centred = max(tilt.mean + (quantity.mean - quantity.draws_mean), quantity.mean)
    error = _error(quantity, tilt, kl) if with_error else math.nan
    return side._replace(value=min(centred, edge), mcse=error)


def _error(quantity: Quantity, tilt: Tilt, kl: float) -> float:
    # To first order the bound is the average of this. It cancels badly for a tiny budget.
    influence = draws = batched(quantity.draws)
    if kl > 1e-18:
        weights = tilt.weights.reshape(quantity.draws.shape)
        influence = batched(weights) * (weights.size / tilt.slope)
    if quantity.unbiased:
        return math.hypot(standard_error(influence - draws), quantity.unbiased[1])
    return standard_error(influence)


def constant_side(quantity: Quantity, value: float, edge: float) -> Side:
    """A side for draws that never vary: `edge` if they might have, otherwise `value`."""
    side = Side(value, 0.0, reason=CONSTANT)
    if quantity.values.size < MIN_WEIGHTED_DRAWS:
        return side.refused(edge, FEW_DRAWS, MIN_WEIGHTED_DRAWS)
    has_support = math.isfinite(quantity.low) or math.isfinite(quantity.high)
    if has_support or (quantity.unbiased and not math.isclose(quantity.mean, quantity.top)):
        return side.refused(edge, "it can vary, but never did in these draws")
    return side
