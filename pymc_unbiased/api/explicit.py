"""The functions of `pymc_unbiased.explicit`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pymc_unbiased.bounds.arguments import check_one_kind_of_budget, renyi_budgets, support_edges
from pymc_unbiased.bounds.events import probability_bound, renyi_probability_bound
from pymc_unbiased.bounds.explicit.concentration import Interval, bennett_shift, bernstein_shift
from pymc_unbiased.bounds.explicit.cumulants import cumulant_interval
from pymc_unbiased.core.checks import finite_number, non_negative_number, real_array
from pymc_unbiased.core.errors import InvalidInputError


def hoeffding(kl: float, *, mean: float, support: Sequence[float | None]) -> Interval:
    """Bound the mean of a bounded quantity, by Hoeffding's lemma or Pinsker's inequality.

    Examples
    --------
    >>> round(hoeffding(0.1, mean=0.2, support=(0, 1))[1], 4)
    0.4236
    """
    budget = non_negative_number("kl", kl)
    return _within(mean, support, lambda _, width: bernstein_shift(width**2 / 4, 0, budget))


def sub_gaussian(kl: float, *, mean: float, scale: float) -> Interval:
    """Bound the mean when log E exp(c (f - mean)) ≤ scale² c² / 2. It is sharp for a normal.

    Examples
    --------
    >>> sub_gaussian(0.125, mean=0, scale=2)
    Interval(lower=-1.0, upper=1.0)
    """
    scale, budget = non_negative_number("scale", scale), non_negative_number("kl", kl)
    return _within(mean, None, lambda *_: scale * bernstein_shift(1, 0, budget))


def bernstein(kl: float, *, mean: float, sd: float, support: Sequence[float | None]) -> Interval:
    """Bound the mean from an upper bound on the sd. Each side needs that edge of the support.

    Examples
    --------
    >>> round(bernstein(0.1, mean=0.2, sd=0.4, support=(0, 1))[1], 4)
    0.4056
    """
    budget, variance = non_negative_number("kl", kl), non_negative_number("sd", sd) ** 2
    return _within(mean, support, lambda room, _: bernstein_shift(variance, room / 3, budget))


def bennett(kl: float, *, mean: float, sd: float, support: Sequence[float | None]) -> Interval:
    """As `bernstein`, from the same constants, and never wider.

    Examples
    --------
    >>> round(bennett(0.1, mean=0.2, sd=0.4, support=(0, 1))[1], 4)
    0.4039
    """
    budget, variance = non_negative_number("kl", kl), non_negative_number("sd", sd) ** 2
    return _within(mean, support, lambda room, _: bennett_shift(variance, room, budget))


def from_cgf(kl: float, cgf: Callable[[float], float]) -> Interval:
    """Bound the mean from ``cgf(c) = log E exp(c f)``, or from a convex upper bound on it.

    With the exact function the bound is sharp. `cgf` is called with either sign of c. Outside its
    domain it may return infinity or NaN, or raise an arithmetic error. If it is the function of
    the centred quantity, the answer bounds the change in the mean.

    Examples
    --------
    >>> import math
    >>> [round(side, 4) for side in from_cgf(0.1, lambda c: -math.log(1 - c))]
    [0.6168, 1.5162]
    """
    return cumulant_interval("cgf", cgf, non_negative_number("kl", kl))


def event(
    kl: float | None = None, *, probability: float, renyi: Mapping[float, Any] | None = None
) -> Interval:
    """Bound the probability of an event: sharply under `kl`, or under `renyi` budgets.

    `renyi` is as in `misspecification_bounds`, and is far tighter for a rare event.

    Examples
    --------
    >>> round(event(0.1, probability=1e-6)[1], 4)
    0.0119
    >>> round(event(renyi={2: 0.1}, probability=1e-6)[1], 4)
    0.0003
    """
    probability = non_negative_number("probability", probability)
    if probability > 1:
        raise InvalidInputError(f"`probability` must be at most 1, not {probability}.")
    check_one_kind_of_budget(kl, renyi)
    lower, upper = (
        probability_bound(probability, non_negative_number("kl", kl), sign)[0]
        if kl is not None
        else renyi_probability_bound(probability, renyi_budgets(renyi), sign)[0]
        for sign in (-1, 1)
    )
    return Interval(lower, upper)


def small_kl_approximation(kl: float, *, mean: float, sd: float, skewness: float = 0) -> Interval:
    """Approximate the sharp range of the mean, to order `kl`. **This is not a bound.**

    It can be too narrow, and is finite even where a heavy tail makes the true range infinite.

    Examples
    --------
    >>> [round(side, 2) for side in small_kl_approximation(0.1, mean=1, sd=1, skewness=2)]
    [0.62, 1.51]
    """
    budget, mean = non_negative_number("kl", kl), finite_number("mean", mean)
    sd, skewness = non_negative_number("sd", sd), finite_number("skewness", skewness)
    down, up = (max(bernstein_shift(1, sign * skewness / 3, budget), 0) for sign in (-1, 1))
    return Interval(mean - sd * down, mean + sd * up)


def _within(mean: float, support: Any, shift: Callable[[float, float], float]) -> Interval:
    """Apply ``shift(distance to that edge, width of the support)`` each way, up to the edge."""
    mean = finite_number("mean", mean)
    edges = real_array("support", support_edges(support), finite=False)
    if edges.shape != (2,) or not edges[0] <= mean <= edges[1]:
        raise InvalidInputError(f"`support` must be two numbers around {mean}, not {support!r}.")
    low, high = edges.tolist()
    down, up = shift(mean - low, high - low), shift(high - mean, high - low)
    return Interval(max(mean - down, low), min(mean + up, high))
