"""Bounds on a mean: the bound of `gibbs`, applied to draws."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from pymc_unbiased.bounds.draws.pareto import unseen_tail
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.draws.reliability import (
    FEW_DRAWS,
    MIN_WEIGHTED_DRAWS,
    NO_MEAN,
    check_size,
    has_enough_draws,
)
from pymc_unbiased.bounds.events import UNSEEN_DRAWS, event_bounds
from pymc_unbiased.bounds.gibbs import Budget, Tilt, influence, worst_tilt
from pymc_unbiased.bounds.mixing import batch_error, batched, standard_error

SATURATED = "the budget puts all the mass on the most extreme value seen, taken as the edge"
CONSTANT = "it never varied, and is taken to be a constant"
NO_EDGE = (
    "with no cap on the density ratio, draws prove nothing unless the support has an edge; give "
    "`support` or a finite `max_ratio`, or state the tail in `pmu.explicit`"
)
AT_EDGE = "it allows for mass at the edge of the support that the draws may have missed"
FITTED_TAIL = "part of it lies beyond the draws, and comes from a fitted tail"
# A run that falls short also reads the shape low, so a positive one is raised, but keeps a mean.
_SHAPE_MARGIN, _HEAVIEST_FIT = 1.25, 0.9


def mean_bounds(quantity: Quantity, budget: Budget) -> Bounds:
    """The sharp range of the mean."""
    if quantity.is_event and not quantity.given:
        return event_bounds(quantity, budget)
    lower = upper_mean(quantity.mirror, budget).negated()
    return Bounds(quantity.mean, lower, upper_mean(quantity, budget))


def upper_mean(quantity: Quantity, budget: Budget) -> Side:
    """The largest mean, centred on the unbiased estimate if there is one."""
    draws, unbiased = quantity.draws, quantity.unbiased
    if budget.kl == 0:
        error = unbiased[1] if unbiased else standard_error(draws)
        return Side(quantity.mean, error, ess=draws.size / quantity.autocorr_time)
    if quantity.is_constant:
        return constant_side(quantity, quantity.mean, quantity.high)
    if budget.max_ratio == quantity.high == math.inf:
        return Side(math.nan).refused(math.inf, NO_EDGE)
    if quantity.high == math.inf and has_enough_draws(quantity) and quantity.lacks_mean:
        return Side(math.nan, tail_shape=quantity.tail_shape).refused(math.inf, NO_MEAN)

    tilt = quantity.tilt(budget)
    side = check_size(quantity, tilt, budget.kl)
    if not side.reliable:
        return side
    side = (
        _through_fit(quantity, budget, tilt, side)
        if quantity.given
        else _direct(quantity, budget, tilt, side)
    )
    return side._replace(value=min(max(side.value, quantity.mean), quantity.high))


def _direct(quantity: Quantity, budget: Budget, tilt: Tilt, side: Side) -> Side:
    """The bound of the draws, with an allowance for what lies beyond the largest."""
    values, time = quantity.values, quantity.autocorr_time
    offset = quantity.mean - quantity.draws_mean
    # A shift to the unbiased estimate must not carry the bound past an edge that the draws show.
    edge = quantity.top if quantity.piles_up_at_top else math.inf
    side = side._replace(value=min(tilt.mean + offset, edge), tail_shape=quantity.tail_shape)
    if tilt.neutral == quantity.top and tilt.slope == math.inf and budget.max_ratio < math.inf:
        return side._replace(value=min(edge, quantity.high), mcse=0.0, reason=SATURATED)

    effect = influence(tilt, values, budget.max_ratio)
    rough = quantity.sd * float((effect / quantity.sd).std()) * math.sqrt(time / values.size)
    if budget.max_ratio == math.inf or quantity.lacks_mean:
        gap = _gap_to_edge(quantity, values, quantity.high, budget, tilt)
        if gap > rough:
            side, gap = side.refused(tilt.mean + offset + gap, AT_EDGE), gap / 2
    else:
        # The draws' own bound is right on average, unless most of the true one lies beyond them.
        slack = max(2 * rough, tilt.mean - quantity.draws_mean)
        gap = _gap_to_fitted_tail(quantity, budget, tilt, slack)
        if gap > slack:
            side = side._replace(value=side.value + gap - slack, reason=FITTED_TAIL)
        # A run that missed the far tail has a low bound, and too small an error of its own.
        # A chain lingers out there, though not for a whole autocorrelation time.
        gap *= 2 * time**0.25
    return side._replace(
        mcse=math.hypot(_error(quantity, effect, lambda x: standard_error(batched(x))), gap)
    )


def _through_fit(quantity: Quantity, budget: Budget, tilt: Tilt, side: Side) -> Side:
    """The fit only chooses the weights, so its noise cannot pass for sensitivity."""
    values, (fitted, missed) = quantity.standardised, quantity.fit
    shift, ratios = max(float(tilt.weights @ values), 0.0), values.size * tilt.weights
    effect = ratios * (values - fitted) + influence(tilt, fitted, budget.max_ratio)
    error = _error(
        quantity, quantity.sd * effect, partial(batch_error, time=quantity.autocorr_time)
    )
    # Weights from a noisy fit fall short of the worst ones by about this.
    gap = math.sqrt(shift**2 + missed * float(ratios.var())) - shift
    side = side._replace(value=quantity.mean + quantity.sd * shift)
    error += quantity.sd * gap
    if budget.max_ratio == math.inf:
        edge = max((quantity.high - quantity.draws_mean) / quantity.sd, fitted.max())
        beyond = quantity.sd * _gap_to_edge(quantity, fitted, edge, budget, tilt)
        if beyond > error:
            side, error = side.refused(side.value + beyond, AT_EDGE), math.hypot(error, beyond / 2)
    return side._replace(mcse=error)


def _error(quantity: Quantity, effect: np.ndarray, error: Callable[[np.ndarray], float]) -> float:
    """To first order, a bound is the average of `effect`."""
    series = effect.reshape(quantity.draws.shape)
    if quantity.unbiased:
        return math.hypot(error(series - quantity.draws), quantity.unbiased[1])
    return error(series)


def _gap_to_edge(
    quantity: Quantity, values: np.ndarray, edge: float, budget: Budget, tilt: Tilt
) -> float:
    """What the bound would gain from as much mass at `edge` as the draws could have missed."""
    masses = np.append(np.ones(values.size), UNSEEN_DRAWS * quantity.autocorr_time)
    return worst_tilt(np.append(values, edge), budget.kl, masses, budget.max_ratio).mean - tilt.mean


def _gap_to_fitted_tail(quantity: Quantity, budget: Budget, tilt: Tilt, slack: float) -> float:
    """What the bound would gain if the largest draw were spread over a fitted Pareto tail."""
    values, excess, shape = quantity.values, quantity.excess, quantity.tail_shape
    if math.isnan(shape) or quantity.piles_up_at_top:
        return 0.0
    shape = max(shape, _SHAPE_MARGIN * shape)
    tail, masses = unseen_tail(excess, min(shape, quantity.shape_limits[1], _HEAVIEST_FIT))
    tail = np.clip(tail + (quantity.top - excess[-1]), quantity.top, quantity.high)
    effects = influence(tilt, np.append(quantity.top, tail), budget.max_ratio)
    gap = float(masses @ (effects[1:] - effects[0])) / values.size
    if gap < slack:  # This first-order gain is an upper bound.
        return gap
    masses = np.append(np.ones(values.size), masses)
    masses[values.argmax()] = 0
    return worst_tilt(np.append(values, tail), budget.kl, masses, budget.max_ratio).mean - tilt.mean


def constant_side(quantity: Quantity, value: float, edge: float) -> Side:
    """A side for draws that never vary: `edge` if they might have, otherwise `value`."""
    side = Side(value, 0.0, reason=CONSTANT)
    if quantity.values.size < MIN_WEIGHTED_DRAWS:
        return side.refused(edge, FEW_DRAWS, MIN_WEIGHTED_DRAWS)
    can_vary = quantity.low < quantity.high and np.isfinite([quantity.low, quantity.high]).any()
    if can_vary or (quantity.unbiased and not math.isclose(quantity.mean, quantity.top)):
        return side.refused(edge, "it can vary, but never did in these draws")
    return side
