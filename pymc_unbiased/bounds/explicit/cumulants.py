"""The bound of `gibbs`, from a cumulant generating function."""

import math
from collections.abc import Callable

import numpy as np

from pymc_unbiased.bounds.explicit.concentration import Interval
from pymc_unbiased.bounds.gibbs import EPSILON
from pymc_unbiased.core.errors import InvalidInputError

type Cgf = Callable[[float], float]

_SMALLEST, _LARGEST = 2.0**-100, 2.0**100


def cumulant_interval(name: str, cgf: Cgf, kl: float) -> Interval:
    """Check a user's ``c -> log E exp(c f)``, and bound the mean on both sides."""
    if not callable(cgf):
        raise InvalidInputError(
            f"`{name}` must be a function c -> log E exp(c f), not {cgf!r:.60}."
        )
    offset = _evaluate(cgf, 0.0)
    if not abs(offset) < 1e-9:
        if not math.isnan(offset):  # Many formulas are 0/0 there.
            raise InvalidInputError(f"`{name}` is not 0 at 0, so it is not c -> log E exp(c f).")
        offset = 0.0
    if -math.inf in (_evaluate(cgf, _SMALLEST), _evaluate(cgf, -_SMALLEST)):
        raise InvalidInputError(
            f"`{name}` loses all its digits to rounding near c = 0. Write it with `np.expm1`, "
            "`np.log1p` or `scipy.special.exprel`."
        )
    lower = 0.0 - cumulant_bound(lambda c: cgf(-c) - offset, kl)
    return Interval(lower, cumulant_bound(lambda c: cgf(c) - offset, kl))


def _evaluate(cgf: Cgf, c: float) -> float:
    """NaN wherever the formula fails."""
    try:
        with np.errstate(all="ignore"):
            value = cgf(c)
    except (ArithmeticError, ValueError):
        return math.nan
    return math.nan if np.iscomplexobj(value) else float(value)


def cumulant_bound(cgf: Cgf, kl: float) -> float:
    """Return the infimum over c > 0 of ``(cgf(c) + kl) / c``.

    `cgf` is convex and zero at zero. Its domain ends where it stops being finite or convex, so a
    formula may be given without its range. Every c gives a valid bound, so the search can only
    err on the wide side.
    """
    # Without this allowance, rounding in `cgf` would be rewarded as c goes to zero.
    budget = kl + 8 * EPSILON

    def bound(c: float, known: float, known_value: float) -> tuple[float, float]:
        value, least = _evaluate(cgf, c), known_value * c / known
        if not least - 1e-9 * (1 + abs(least)) <= value < math.inf:
            return math.inf, math.inf
        return (value + budget) / c, value

    low, low_cgf = _SMALLEST / 2, 0.0
    middle = 2 * low
    best, middle_cgf = bound(middle, low, low_cgf)
    while middle < _LARGEST:
        candidate, value = bound(2 * middle, middle, middle_cgf)
        if not candidate < best:
            break
        low, low_cgf, middle, middle_cgf, best = middle, middle_cgf, 2 * middle, value, candidate

    # SciPy's minimisers cannot work beside the infinite values that end the domain.
    left, right = low, 2 * middle
    for _ in range(70):
        near, far = left + (right - left) / 3, right - (right - left) / 3
        at_near, at_far = bound(near, low, low_cgf)[0], bound(far, low, low_cgf)[0]
        left, right = (left, far) if at_near <= at_far else (near, right)
        best = min(best, at_near, at_far)
    return best
