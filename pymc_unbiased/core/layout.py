"""How named arrays lie end to end in one flat vector."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Field(NamedTuple):
    """One named array. `dims` is empty, or holds a name or None for each axis."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float64"
    dims: tuple[str | None, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> list[str]:
        """What its axes are called in a result."""
        given = self.dims or (None,) * len(self.shape)
        return [dim or f"{self.name}_dim_{axis}" for axis, dim in enumerate(given)]


class Layout:
    """An ordered set of fields, and their places in a flat float64 vector."""

    def __init__(self, fields: Iterable[Field]) -> None:
        self.fields = {field.name: field for field in fields}
        self.slices: dict[str, slice] = {}
        self.size = 0
        for field in self:
            self.slices[field.name] = slice(self.size, self.size + field.size)
            self.size += field.size

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields.values())

    def indices(self, names: Iterable[str]) -> np.ndarray:
        """Return the flat positions of the named fields, in the order given."""
        parts = [np.arange(self.slices[name].start, self.slices[name].stop) for name in names]
        return np.concatenate([np.empty(0, np.int64), *parts])

    def flatten(self, values: Mapping[str, ArrayLike]) -> np.ndarray:
        flat = np.empty(self.size)
        for name, place in self.slices.items():
            flat[place] = np.ravel(values[name])
        return flat

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Cut the last axis of `flat` into the fields' shapes, keeping its dtype."""
        return {
            field.name: flat[..., self.slices[field.name]].reshape(flat.shape[:-1] + field.shape)
            for field in self
        }

    def label(self, position: int) -> str:
        """Name the element at a flat position, such as ``theta[2]``, for a message."""
        field = next(field for field in self if position < self.slices[field.name].stop)
        index = np.unravel_index(position - self.slices[field.name].start, field.shape)
        return field.name + (f"[{', '.join(map(str, index))}]" if index else "")
