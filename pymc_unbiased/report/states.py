"""Match the arguments of a finite chain by their labels, where they have any."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_unbiased.core.errors import InvalidInputError


def _as_pandas(value: Any) -> Any:
    return value.to_pandas() if isinstance(value, xr.DataArray) and value.ndim in (1, 2) else value


def _counts_from_zero(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


class States:
    """The labels of a matrix's rows. A bare matrix numbers its states from zero."""

    def __init__(self, matrix: Any) -> None:
        matrix = _as_pandas(matrix)
        self.labels = matrix.index if isinstance(matrix, pd.Series | pd.DataFrame) else None

    def ordered(self, name: str, value: Any) -> Any:
        """Put each labelled axis of `value` in the order of the states."""
        value = _as_pandas(value)
        if isinstance(value, pd.Series | pd.DataFrame):
            return value.to_numpy()[np.ix_(*(self._positions(name, axis) for axis in value.axes))]
        return value

    def _positions(self, name: str, axis: pd.Index) -> np.ndarray:
        states = pd.RangeIndex(len(axis)) if self.labels is None else self.labels
        if axis.is_unique and len(axis) == len(states) and axis.isin(states).all():
            return axis.get_indexer(states)
        if axis.equals(states) or _counts_from_zero(axis) or _counts_from_zero(states):
            return np.arange(len(axis))
        raise InvalidInputError(
            f"`{name}` has the labels {list(axis)!r:.80}, but the states are {list(states)!r:.80}. "
            "Make them agree, or pass a plain array to match by position."
        )

    def start(self, start: Any) -> Any:
        """A state's label becomes its index, and a distribution is put in order."""
        if self.labels is None or not pd.api.types.is_hashable(start):
            return self.ordered("start", start)
        if start in self.labels:
            return self.labels.get_loc(start)
        if not isinstance(start, str | tuple) and pd.api.types.is_numeric_dtype(self.labels):
            raise InvalidInputError(f"`start` is {start!r}, which labels no state.")
        return start

    def labelled(self, values: np.ndarray) -> Any:
        """Give a vector or a matrix the states' labels, if they have any."""
        if self.labels is None:
            return values
        if values.ndim == 1:
            return pd.Series(values, self.labels)
        return pd.DataFrame(values, self.labels, self.labels)
