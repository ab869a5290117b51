"""Checks of users' scalar arguments."""

import math
from collections.abc import Collection
from numbers import Real

from pymc_unbiased.core.errors import InvalidInputError


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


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
