"""Checks of users' arguments."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from pymc_unbiased.core.errors import InvalidInputError


def as_reals(value: Any) -> np.ndarray | None:
    """Return `value` as an array of real numbers, with NaN where it is masked; otherwise None."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and all(hasattr(each, "__float__") for each in array.flat):
            array = array.astype(float)
    except (TypeError, ValueError):
        return None
    if array.dtype.kind not in "biuf":
        return None
    return np.where(value.mask, np.nan, array) if np.ma.isMaskedArray(value) else array


def real_array(name: str, value: Any, *, finite: bool = True) -> np.ndarray:
    """Return `value` as a new array of floats with no NaN and, if `finite`, no infinity."""
    array = as_reals(value)
    if array is None:
        raise InvalidInputError(f"`{name}` must be made of real numbers, not {value!r:.80}.")
    if finite and not np.isfinite(array).all():
        raise InvalidInputError(f"`{name}` must be finite, but holds NaN or infinity.")
    if np.isnan(array).any():
        raise InvalidInputError(f"`{name}` must be made of real numbers, but holds NaN.")
    return array.astype(float)


def _is_finite_number(value: Any) -> bool:
    """Arrays with no dimension count, since NumPy and xarray return numbers so."""
    if getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def finite_number(name: str, value: float) -> float:
    """Return `value` as a finite float."""
    if not _is_finite_number(value):
        raise InvalidInputError(f"`{name}` must be one finite number, not {value!r:.80}.")
    return float(value)


def whole_number(name: str, value: float, minimum: int = 0, maximum: float = math.inf) -> int:
    """Return `value` as an int. Floats such as ``1e6`` count as whole numbers."""
    if not (_is_finite_number(value) and value == int(value) and minimum <= value <= maximum):
        limit = f"from {minimum} to {maximum:,}" if maximum < math.inf else f"of {minimum} or more"
        raise InvalidInputError(f"`{name}` must be a whole number {limit}, not {value!r}.")
    return int(value)


def positive_number(name: str, value: float, maximum: float = math.inf) -> float:
    """Return `value` as a finite float above zero."""
    if not (_is_finite_number(value) and 0 < value <= maximum):
        limit = f" and at most {maximum:g}" if maximum < math.inf else ""
        raise InvalidInputError(f"`{name}` must be a finite number above 0{limit}, not {value!r}.")
    return float(value)


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    """Return `value` if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InvalidInputError(f"`{name}` must be one of {listed}, not {value!r}.")
    return value


def non_negative_number(name: str, value: float) -> float:
    """Return `value` as a finite float of zero or more."""
    if not (_is_finite_number(value) and value >= 0):
        raise InvalidInputError(f"`{name}` must be a finite number of 0 or more, not {value!r}.")
    return float(value)
