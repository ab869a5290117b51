"""Decide whether draws can support a reweighting of themselves.

The test of the weights follows Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed
importance sampling".
"""

import math

import numpy as np

from pymc_unbiased.bounds.draws.pareto import pareto_shape
from pymc_unbiased.bounds.draws.quantity import Quantity, Side
from pymc_unbiased.bounds.gibbs import LARGEST_EXPONENT, Tilt, divergence

MIN_WEIGHTED_DRAWS = 100
MIN_INDEPENDENT_DRAWS = 10
# Past a shape of 1/2 the weights have no variance, and their error bar holds only in large samples.
MAX_WEIGHT_SHAPE, MAX_WEIGHT_SHAPE_WITH_PLENTY, PLENTY = 0.55, 0.7, 2000
# The share of the divergence that one draw may carry.
MAX_SHARE = 1 / 3
# Weights below this multiple of equal weights are harmless, whatever their fitted shape.
_FLAT_WEIGHT = 2.0

NO_MEAN = "a moment that it needs seems not to exist, as the tail is so heavy"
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


def check_size(quantity: Quantity, tilt: Tilt, kl: float) -> Side:
    """Return the tilted mean if it rests on enough draws, or else the upper edge with a reason."""
    count, time = quantity.values.size, quantity.autocorr_time
    weighted = 1 / float(tilt.weights @ tilt.weights)
    needed = draws_needed(count, weighted, time)
    side = Side(tilt.mean, ess=weighted / time)
    if needed <= count:
        return side
    at_least = max(needed, MIN_WEIGHTED_DRAWS * math.exp(min(kl, LARGEST_EXPONENT)))
    reason = LARGE_BUDGET if has_enough_draws(quantity) else FEW_DRAWS
    return side.refused(quantity.high, reason, at_least)


def check_weights(quantity: Quantity, tilt: Tilt) -> Side:
    """As `check_size`, for weights with no cap, which may lack a variance of their own."""
    count, kl = quantity.values.size, divergence(tilt.weights)
    side = check_size(quantity, tilt, kl)
    if not side.reliable or quantity.piles_up_at_top or quantity.top == quantity.high:
        return side
    with np.errstate(over="ignore"):
        shape = pareto_shape(np.expm1(tilt.slope * quantity.excess))
    side = side._replace(tail_shape=quantity.tail_shape, weight_shape=shape)
    largest = count * float(tilt.weights.max())
    if largest < _FLAT_WEIGHT:
        return side
    limit = MAX_WEIGHT_SHAPE if side.ess < PLENTY else MAX_WEIGHT_SHAPE_WITH_PLENTY
    if not shape < limit:
        curable = shape < MAX_WEIGHT_SHAPE_WITH_PLENTY or side.tail_shape < 0
        plenty = count * max(PLENTY / side.ess, 2) if curable else math.nan
        return side.refused(quantity.high, HEAVY_WEIGHTS, plenty)
    if largest * math.log(largest) - largest + 1 > MAX_SHARE * count * kl:
        return side.refused(quantity.high, "it rests on a single draw", 10 * count)
    return side
