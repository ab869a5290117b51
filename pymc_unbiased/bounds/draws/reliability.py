"""Decide whether draws can support a reweighting of themselves.

Reweighting never reaches past the largest draw, so unchecked it is finite where the truth is
infinite, and too narrow where the budget is large.

The test of the weights follows Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed
importance sampling".
"""

import math

import numpy as np

from pymc_unbiased.bounds.draws.pareto import MIN_EXCEEDANCES, pareto_shape, tail_size
from pymc_unbiased.bounds.draws.quantity import Quantity, Side
from pymc_unbiased.bounds.gibbs import LARGEST_EXPONENT, Tilt

MIN_WEIGHTED_DRAWS = 100
MIN_INDEPENDENT_DRAWS = 20
# Past a shape of 1/2 the weights have no variance, and their error bar holds only in large samples.
MAX_WEIGHT_SHAPE, MAX_WEIGHT_SHAPE_WITH_PLENTY, PLENTY = 0.55, 0.7, 2000
MAX_SHOULDER_SHAPE = 0.18
# These floors allow for tails, such as the gamma's, that become exponential only slowly.
_LEAST_SHAPE_ERROR, _LEAST_POOLED_SHAPE = 0.04, 0.05
# The share of the divergence that one draw may carry.
MAX_SHARE = 1 / 3
# Weights below this multiple of equal weights are harmless, whatever their fitted shape.
_FLAT_WEIGHT = 2.0
# A log weight, relative to the largest, that no sample could support.
_OUT_OF_REACH = 50

HEAVY_TAIL = "the tail looks heavier than exponential, so a small budget can move it very far"
FEW_IN_TAIL = "too few distinct draws lie in the tail to judge it"
HEAVY_WEIGHTS = "the weights have too heavy a tail"
FEW_DRAWS = "there are too few effective draws"
LARGE_BUDGET = "the reweighting leaves too few effective draws"


def draws_needed(count: int, weighted: float, time: float) -> float:
    """The size at which `weighted` draws of `count` would become enough."""
    return count * max(MIN_WEIGHTED_DRAWS, MIN_INDEPENDENT_DRAWS * time) / weighted


def has_enough_draws(quantity: Quantity) -> bool:
    """Whether the draws can support any budget at all."""
    count = quantity.values.size
    return draws_needed(count, count, quantity.autocorr_time) <= count


def check_reliability(
    quantity: Quantity, tilt: Tilt, kl: float, tail_allowance: float | None = 0.0
) -> Side:
    """Return the tilted mean with its reliability figures, or the upper edge with a reason.

    `tail_allowance` is added to the largest shape that passes for an exponential tail. With None
    the quantity's own tail is not tested, only that of the weights.
    """
    count, time = quantity.values.size, quantity.autocorr_time
    weighted = 1 / float(tilt.weights @ tilt.weights)
    needed = draws_needed(count, weighted, time)
    at_least = max(needed, MIN_WEIGHTED_DRAWS * math.exp(min(kl, LARGEST_EXPONENT)))
    side = Side(tilt.mean, ess=weighted / time, tail_shape=quantity.tail_shape)
    if not has_enough_draws(quantity):
        return side.refused(quantity.high, FEW_DRAWS, at_least)

    sees_edge = quantity.piles_up_at_top or _covers_support(quantity, tilt, weighted)
    if not sees_edge and tail_allowance is not None:
        if quantity.excess.size < MIN_EXCEEDANCES:
            return side.refused(quantity.high, FEW_IN_TAIL, 10 * count)
        if _looks_heavy(quantity, tail_allowance):
            return side.refused(quantity.high, HEAVY_TAIL)
    if needed > count:
        return side.refused(quantity.high, LARGE_BUDGET, at_least)
    if sees_edge:
        return side

    with np.errstate(over="ignore"):
        side = side._replace(weight_shape=pareto_shape(np.expm1(tilt.slope * quantity.excess)))
    largest = count * float(tilt.weights.max())
    if largest < _FLAT_WEIGHT:
        return side
    limit = MAX_WEIGHT_SHAPE if side.ess < PLENTY else MAX_WEIGHT_SHAPE_WITH_PLENTY
    if not side.weight_shape < limit:
        curable = side.weight_shape < MAX_WEIGHT_SHAPE_WITH_PLENTY or side.tail_shape < 0
        plenty = count * max(PLENTY / side.ess, 2) if curable else math.nan
        return side.refused(quantity.high, HEAVY_WEIGHTS, plenty)
    if largest * math.log(largest) - largest + 1 > MAX_SHARE * count * kl:
        return side.refused(quantity.high, "it rests on a single draw", 10 * count)
    return side


def _looks_heavy(quantity: Quantity, allowance: float) -> bool:
    """Two standard errors above an exponential tail, or less if other draws say so too."""
    # The error of independent draws: autocorrelation must not make a heavy tail easier to pass.
    sampling_error = 1 / math.sqrt(tail_size(quantity.values.size))
    error, shape = max(sampling_error, _LEAST_SHAPE_ERROR), quantity.tail_shape - allowance
    if not shape < 2 * error:
        return True
    if shape > error and quantity.shoulder_shape - allowance > MAX_SHOULDER_SHAPE:
        return True
    if shape <= 0:
        return False
    # Two ends that look alike, as a Student t's do, hold four tails' draws, which halves the error.
    lower, upper = quantity.end_shapes
    limit = max(sampling_error, _LEAST_POOLED_SHAPE)
    return lower - upper < 2 * error and (lower + upper) / 2 - allowance > limit


def _covers_support(quantity: Quantity, tilt: Tilt, weighted: float) -> bool:
    """Whether a draw missed at the known edge would move the bound by under a standard error."""
    if quantity.high == quantity.top:
        return True
    reach = tilt.slope * (quantity.high - quantity.top)
    if not reach < _OUT_OF_REACH:
        return False
    equal = 1 / quantity.values.size
    missed = tilt.weights.max() * math.exp(reach) - equal
    return bool(missed**2 * quantity.autocorr_time <= 1 / weighted - equal)
