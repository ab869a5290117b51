"""Bounds on a quantile, from draws: the inverse of the bound of `gibbs` on a probability."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit, logit

from pymc_unbiased.bounds.draws.means import constant_side, upper_mean
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.draws.reliability import FEW_DRAWS, MIN_INDEPENDENT_DRAWS
from pymc_unbiased.bounds.gibbs import LARGEST_EXPONENT, Budget
from pymc_unbiased.bounds.mixing import autocorrelation_time

_MIN_BEYOND = 10
_MIN_INDEPENDENT_BEYOND = 4
_ASCENT_STEPS = 4


def quantile_bounds(quantity: Quantity, budget: Budget, prob: float) -> Bounds:
    """The sharp range of the quantile at `prob`."""
    upper = _upper_through_fit if quantity.given else _upper_quantile
    return Bounds(
        float(np.quantile(quantity.values, prob)),
        upper(quantity.mirror, budget, 1 - prob).negated(),
        upper(quantity, budget, prob),
    )


def _mass_above(prob: float, kl: float) -> float:
    """The least baseline mass that the budget can inflate to ``1 - prob``."""
    start = logit(prob)

    def excess_kl(odds: float) -> float:
        below, above = log_expit(start) - log_expit(odds), log_expit(-start) - log_expit(-odds)
        return prob * below + (1 - prob) * above - kl

    if excess_kl(LARGEST_EXPONENT) <= 0:
        return 0.0
    return float(expit(-brentq(excess_kl, start, LARGEST_EXPONENT)))


def _upper_quantile(quantity: Quantity, budget: Budget, prob: float) -> Side:
    values, count, kl = quantity.values, quantity.values.size, budget.kl
    if quantity.is_constant and kl > 0:
        return constant_side(quantity, quantity.top, quantity.high)
    above = max(_mass_above(prob, kl), (1 - prob) / budget.closed_form_ratio)
    value = float(np.quantile(values, 1 - above))
    time = max(autocorrelation_time(1.0 * (quantity.draws >= value)), 1.0)
    spread = math.sqrt(above * (1 - above) * time / count)
    low, high = np.quantile(values, np.clip([1 - above - spread, 1 - above + spread], 0, 1))
    outer = min(above, 1 - above)
    side = Side(value, float(high - low) / 2, ess=count * outer / time)
    if kl == 0:
        return side
    if count < MIN_INDEPENDENT_DRAWS * quantity.autocorr_time:
        return side.refused(
            quantity.high, FEW_DRAWS, MIN_INDEPENDENT_DRAWS * quantity.autocorr_time
        )
    needed = max(_MIN_BEYOND, _MIN_INDEPENDENT_BEYOND * time) / max(outer, 1e-300)
    if needed > count:
        reason = f"it lies in the baseline's outer {outer:.1e}, where there are too few draws"
        return side.refused(quantity.high, reason, needed)
    return side


def _upper_through_fit(quantity: Quantity, budget: Budget, prob: float) -> Side:
    """Raise the chance of passing the quantile, move to the new quantile, and repeat."""
    values = quantity.values
    value = start = np.quantile(values, prob)
    for _ in range(_ASCENT_STEPS):
        event = quantity.derived(1.0 * (values > value), 0, 1)
        weights = event.tilt(budget).weights
        value = max(np.quantile(values, prob, weights=weights, method="inverted_cdf"), start)
    side = upper_mean(event, budget)
    if not side.reliable:
        return side._replace(value=quantity.high, mcse=math.nan)
    levels = np.clip([prob - side.mcse, prob + side.mcse], 0, 1)
    low, high = np.quantile(values, levels, weights=weights, method="inverted_cdf")
    return side._replace(value=float(value), mcse=float(high - low) / 2)
