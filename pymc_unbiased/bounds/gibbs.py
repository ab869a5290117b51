"""The Gibbs bound: the largest mean within a Kullback-Leibler budget.

Every function gives the upper side. Negate the quantity for the lower one.

Dupuis, Katsoulakis, Pantazis and Plecháč (2016), "Path-space information bounds for uncertainty
quantification and sensitivity analysis of stochastic dynamics".
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import xlogy

EPSILON = float(np.finfo(float).eps)
# Its exponential is still a float.
LARGEST_EXPONENT = 700.0


class Tilt(NamedTuple):
    """The baseline reweighted by ``exp(slope * values)``.

    The slope is infinite when the budget allows all the mass on the largest value.
    """

    mean: float
    slope: float
    weights: np.ndarray


def worst_tilt(values: np.ndarray, kl: float, probabilities: np.ndarray | None = None) -> Tilt:
    """Maximise the mean of `values` within `kl` nats of `probabilities` (by default, equal)."""
    if probabilities is None:
        return _solve(values, kl, np.full(values.size, 1 / values.size))
    possible = probabilities > 0
    mean, slope, kept = _solve(values[possible], kl, probabilities[possible] / probabilities.sum())
    weights = np.zeros(values.size)
    weights[possible] = kept
    return Tilt(mean, slope, weights)


def _solve(values: np.ndarray, kl: float, baseline: np.ndarray) -> Tilt:
    top = values.max()
    spread = top - values.min()
    if kl == 0 or spread == 0:
        return Tilt(float(top + baseline @ (values - top)), 0.0, baseline)
    gaps = (values - top) / spread
    at_top = baseline * (gaps == 0)
    if kl >= -math.log(at_top.sum()):
        return Tilt(float(top), math.inf, at_top / at_top.sum())

    squares = gaps * gaps
    slope = math.sqrt(2 * kl / (baseline @ (gaps - baseline @ gaps) ** 2))
    low, high = 0.0, math.inf
    # Newton's method on the root of the divergence, which is linear in the slope for a normal.
    for _ in range(500):
        weights = np.exp(slope * gaps)
        weights *= baseline
        total = weights.sum()
        mean = float(weights @ gaps / total)
        spent = slope * mean - math.log(total)
        if abs(spent - kl) <= 1e-11 * kl + 16 * EPSILON * (1 - slope * mean) or slope > 1e300:
            break
        low, high = (slope, high) if spent < kl else (low, slope)
        rate = slope * (float(weights @ squares / total) - mean * mean)
        step = 2 * (math.sqrt(spent * kl) - spent) / rate if min(rate, spent) > 1e-200 else math.inf
        if low < slope + step < min(high, 100 * slope):
            slope += step
        elif high == math.inf:
            slope *= 100
        else:
            slope = math.sqrt(low) * math.sqrt(high) if low else high / 10
    return Tilt(float(top + spread * mean), slope / float(spread), weights / total)


def tilt_to_mean(values: np.ndarray, mean: float) -> Tilt:
    """The cheapest reweighting of equally likely `values` that raises their mean to `mean`."""
    top = values.max()
    gaps = values - top
    if mean >= top:
        return Tilt(float(top), math.inf, (gaps == 0) / np.sum(gaps == 0))

    def shortfall(slope: float) -> float:
        return mean - top - np.average(gaps, weights=np.exp(slope * gaps))

    if shortfall(0) <= 0:
        return worst_tilt(values, 0)
    high = -1 / gaps.min()
    while shortfall(high) > 0:
        if high > 1e300:
            return tilt_by(values, high)
        high *= 4
    return tilt_by(values, brentq(shortfall, 0, high, xtol=1e-14 * high))


def tilt_by(values: np.ndarray, slope: float) -> Tilt:
    """Reweight equally likely `values` by ``exp(slope * values)``, for a positive slope."""
    weights = np.exp(slope * (values - values.max()))
    weights /= weights.sum()
    return Tilt(float(weights @ values), slope, weights)


def divergence(weights: np.ndarray) -> float:
    """Kullback-Leibler divergence of normalised `weights` from equal ones."""
    return max(float(xlogy(weights, weights.size * weights).sum()), 0.0)
