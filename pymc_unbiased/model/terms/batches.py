"""Solvers that take many points in one call, along a leading axis."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


class Batched:
    """A batched function, as one of a single point."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__self__ = getattr(function, "__self__", function)

    def __call__(self, *values: Any) -> Any:
        return split(self.function(*(_with_axis(x) for x in values)), 1)[0]


class BatchError(Exception):
    """A batched function's result has no leading axis of points."""


def split(result: Any, count: int) -> list[Any]:
    """Return each point's share of an array, or of a dict or tuple of arrays."""
    if isinstance(result, Mapping):
        shares = zip(*(split(x, count) for x in result.values()), strict=True)
        return [dict(zip(result, share, strict=True)) for share in shares]
    if isinstance(result, tuple):
        return list(zip(*(split(x, count) for x in result), strict=True))
    if result is None:  # the gradient in an input that has none
        return [None] * count
    if np.shape(result)[:1] != (count,):
        raise BatchError(
            f"returned the shape {np.shape(result)} for a batch of {count}. With `batched=True`, "
            "every input and every result has a leading axis of points"
        )
    return list(np.asarray(result))


def _with_axis(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_axis(x) for key, x in value.items()}
    return np.asarray(value)[None]
