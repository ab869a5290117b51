"""Bounds on the risk-sensitive functional log E exp(g).

Atar, Chowdhary and Dupuis (2015), "Robust bounds on risk-sensitive functionals via Rényi
divergence".
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import logsumexp

from pymc_unbiased.bounds.draws.means import constant_side, upper_mean
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.draws.reliability import FEW_DRAWS, check_weights, has_enough_draws
from pymc_unbiased.bounds.events import RenyiBudgets
from pymc_unbiased.bounds.gibbs import Budget, tilt_by
from pymc_unbiased.bounds.mixing import standard_error


def risk_bounds(quantity: Quantity, budget: Budget | RenyiBudgets) -> Bounds:
    """Sharp under a Kullback-Leibler budget; the best over the orders under Rényi budgets."""
    estimate = _log_moment(quantity, 1.0)
    if isinstance(budget, Budget) and budget.kl == 0:
        return Bounds(estimate.value, estimate, estimate)
    if quantity.is_constant:
        lower = constant_side(quantity, quantity.top, quantity.low)
        return Bounds(quantity.top, lower, constant_side(quantity, quantity.top, quantity.high))
    if isinstance(budget, Mapping):
        return Bounds(estimate.value, *_renyi_sides(quantity, budget))

    with np.errstate(over="ignore"):
        growth = quantity.derived(
            np.exp(quantity.values - quantity.top),
            *np.exp([quantity.low - quantity.top, quantity.high - quantity.top]),
        )
    lower = _logarithm(upper_mean(growth.mirror, budget).negated(), quantity, quantity.low)
    upper = _logarithm(upper_mean(growth, budget), quantity, quantity.high)
    return Bounds(estimate.value, lower, upper)


def _logarithm(side: Side, quantity: Quantity, edge: float) -> Side:
    if math.isnan(side.mcse):
        return side._replace(value=edge)
    if side.value <= 0:
        return side.refused(edge, "its exponential is too small to represent")
    return side._replace(value=quantity.top + math.log(side.value), mcse=side.mcse / side.value)


def _log_moment(quantity: Quantity, power: float) -> Side:
    """``log E exp(power g) / power``, unchecked."""
    count = quantity.values.size
    weights = tilt_by(quantity.values, power).weights.reshape(quantity.draws.shape)
    value = float(logsumexp(power * quantity.values) - math.log(count)) / power
    return Side(value, standard_error(count * weights) / power)


def _renyi_sides(quantity: Quantity, budgets: RenyiBudgets) -> tuple[Side, Side]:
    lowers, uppers = [], []
    for order, (forward, reverse) in budgets.items():
        conjugate = order / (order - 1)
        # A missed tail would only raise this side, so it needs no test of the weights.
        lower = _log_moment(quantity, 1 / conjugate)
        lower = lower._replace(value=max(lower.value - reverse, quantity.low))
        lowers.append(
            lower if has_enough_draws(quantity) else lower.refused(quantity.low, FEW_DRAWS)
        )
        tilt = tilt_by(quantity.values, conjugate)
        upper = check_weights(quantity, tilt)
        if upper.reliable:
            moment = _log_moment(quantity, conjugate)
            value = min(moment.value + forward / conjugate, quantity.high)
            upper = upper._replace(value=value, mcse=moment.mcse)
        uppers.append(upper)
    return max(lowers, key=lambda side: side.value), min(uppers, key=lambda side: side.value)
