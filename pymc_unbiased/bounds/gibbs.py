"""The Gibbs bound: the largest mean within a Kullback-Leibler budget, and a cap on dQ/dP.

Every function gives the upper side. Negate the quantity for the lower one.

Dupuis, Katsoulakis, Pantazis and Plecháč (2016), "Path-space information bounds for uncertainty
quantification and sensitivity analysis of stochastic dynamics".
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

EPSILON = float(np.finfo(float).eps)
# Its exponential is still a float.
LARGEST_EXPONENT = 700.0
_LARGEST_LOG_CAP = 200.0


class Budget(NamedTuple):
    """The distributions Q with KL(Q ‖ P) ≤ `kl` and dQ/dP ≤ `max_ratio`."""

    kl: float
    stated_ratio: float | None = None

    @property
    def max_ratio(self) -> float:
        """The default lowers a normal's shift by under 0.03%."""
        return self.stated_ratio or 20 * math.exp(min(2 * self.kl, _LARGEST_LOG_CAP))

    @property
    def closed_form_ratio(self) -> float:
        """Events and quantiles need no cap, so they take only one that the user states."""
        return self.stated_ratio or math.inf


class Tilt(NamedTuple):
    """The baseline reweighted by ``exp(slope * (values - neutral))``, up to a cap.

    The slope is infinite when the budget is more than can be spent. Then every value above
    `neutral` is at the cap, and none below it has any weight.
    """

    mean: float
    slope: float
    weights: np.ndarray
    neutral: float = math.nan


def worst_tilt(
    values: np.ndarray,
    kl: float,
    probabilities: np.ndarray | None = None,
    max_ratio: float = math.inf,
) -> Tilt:
    """Maximise the mean of `values` within `kl` nats of `probabilities` (by default, equal)."""
    if probabilities is None:
        return _solve(values, kl, np.full(values.size, 1 / values.size), max_ratio)
    possible = probabilities > 0
    tilt = _solve(values[possible], kl, probabilities[possible] / probabilities.sum(), max_ratio)
    weights = np.zeros(values.size)
    weights[possible] = tilt.weights
    return tilt._replace(weights=weights)


def _solve(values: np.ndarray, kl: float, baseline: np.ndarray, cap: float) -> Tilt:
    top = values.max()
    spread = top - values.min()
    if kl == 0 or spread == 0:
        return Tilt(float(top + baseline @ (values - top)), 0.0, baseline)
    head, pivot = _head(values, baseline, cap)
    # The mass that is left to share, as each further value of the head reaches the cap.
    room = 1 - np.append(0, np.cumsum(cap * baseline[head]))
    at_pivot = baseline * (values == pivot)
    share, log_cap = at_pivot.sum(), math.log(cap) if head.size else 0.0
    if kl >= (1 - room[-1]) * log_cap + rel_entr(room[-1], share):
        weights = at_pivot * (room[-1] / share)
        weights[head] = cap * baseline[head]
        return Tilt(float(pivot + weights @ (values - pivot)), math.inf, weights, pivot)

    gaps = (values - pivot) / spread
    body, above = np.minimum(gaps, 0), gaps[head]
    rest = baseline.copy()
    rest[head] = 0
    slope = math.sqrt(2 * kl / (baseline @ (gaps - baseline @ gaps) ** 2))
    low, high = 0.0, math.inf
    # Newton's method on the root of the divergence, which is linear in the slope for a normal.
    for _ in range(500):
        free = np.exp(slope * body)
        free *= rest
        raised = baseline[head] * np.exp(np.minimum(slope * above, LARGEST_EXPONENT))
        totals = np.cumsum(np.append(free.sum(), raised[::-1]))[::-1]
        capped = int(np.argmax(room / totals))
        free[head[capped:]] = raised[capped:]
        left, scale = room[capped], room[capped] / totals[capped]
        free *= scale
        moments = free * gaps
        first = float(moments.sum())
        spent = slope * first + left * math.log(scale) + (1 - left) * log_cap
        if abs(spent - kl) <= 1e-11 * kl + 1e-13 * (1 + slope * abs(first)) or slope > 1e300:
            break
        low, high = (slope, high) if spent < kl else (low, slope)
        rate = slope * (float(moments @ gaps) - first * first / left)
        step = 2 * (math.sqrt(spent * kl) - spent) / rate if min(rate, spent) > 1e-200 else math.inf
        if low < slope + step < min(high, 100 * slope):
            slope += step
        elif high == math.inf:
            slope *= 100
        else:
            slope = math.sqrt(low) * math.sqrt(high) if low else high / 10
    free[head[:capped]] = cap * baseline[head[:capped]]
    neutral = float(pivot - spread * math.log(scale) / slope)
    return Tilt(float(pivot + spread * (free @ gaps)), slope / float(spread), free, neutral)


def _head(values: np.ndarray, baseline: np.ndarray, cap: float) -> tuple[np.ndarray, float]:
    """The places of the values that can reach the cap, from the largest down, and the next one."""
    count = int(min(1 / cap / baseline.min() + 2, values.size))
    order = np.argpartition(values, -count)[-count:]
    order = order[np.argsort(-values[order])]
    pivot = values[order[np.searchsorted(np.cumsum(baseline[order[:-1]]), 1 / cap)]]
    return order[values[order] > pivot], float(pivot)


def influence(tilt: Tilt, values: np.ndarray, max_ratio: float) -> np.ndarray:
    """What more of the baseline's mass on each of `values` adds to the bound, up to a constant."""
    if tilt.slope == 0:
        return values
    # Past the knee the ratio is at its cap, so the gain grows linearly.
    cap = min(max_ratio, math.exp(_LARGEST_LOG_CAP + 3))
    knee, above = math.log(cap) / tilt.slope, values - tilt.neutral
    beyond = cap * np.maximum(above - knee, 0)
    if tilt.slope == math.inf:
        return beyond
    return np.expm1(tilt.slope * np.minimum(above, knee)) / tilt.slope + beyond


def tilt_by(values: np.ndarray, slope: float) -> Tilt:
    """Reweight equally likely `values` by ``exp(slope * values)``, for a positive slope."""
    weights = np.exp(slope * (values - values.max()))
    weights /= weights.sum()
    return Tilt(float(weights @ values), slope, weights)


def divergence(weights: np.ndarray) -> float:
    """Kullback-Leibler divergence of normalised `weights` from equal ones."""
    return max(float(rel_entr(weights, 1 / weights.size).sum()), 0.0)
