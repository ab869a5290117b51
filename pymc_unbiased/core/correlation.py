"""A correlation matrix F @ F.T, held as the lower-triangular inverse of F.

Each row of the inverse is stored from its first nonzero entry to the diagonal. Independent
coordinates and random walks therefore cost time linear in their number, and dense blocks no more
than their square.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pymc_unbiased.core.jit.functions import entry, inner
from pymc_unbiased.core.jit.lazy import lazy


class Correlation(NamedTuple):
    """Row i is ``links[rows[i]:rows[i + 1]]``. With no rows at all, it is the identity."""

    rows: np.ndarray
    links: np.ndarray

    @classmethod
    def join(cls, blocks: Sequence[tuple[np.ndarray, np.ndarray]]) -> Self:
        """Put blocks on the diagonal, each given as its rows' lengths and their entries."""
        lengths = np.concatenate([[0], *(lengths for lengths, _ in blocks)])
        if lengths.max() <= 1:
            return cls(*INDEPENDENT)
        return cls(lengths.cumsum(), np.concatenate([links for _, links in blocks]))

    def alone(self, size: int) -> np.ndarray:
        """Return whether each coordinate is independent of all the others."""
        if not len(self.rows):
            return np.ones(size, bool)
        first = np.arange(1, size + 1) - np.diff(self.rows)
        begins = np.minimum.accumulate(first[::-1])[::-1] == np.arange(size)
        return begins & np.append(begins[1:], True)

    def embedded(self, places: np.ndarray, size: int) -> Self:
        """Move its coordinates to `places`, keeping blocks whole, among independent ones."""
        if not len(self.rows):
            return self
        lengths, kept = np.ones(size, np.int64), np.zeros(size, bool)
        lengths[places], kept[places] = np.diff(self.rows), True
        links = np.ones(lengths.sum())
        links[np.repeat(kept, lengths)] = self.links
        return self.join([(lengths, links)])

    def apply(
        self, vectors: np.ndarray, *, inverse: bool = False, transposed: bool = False
    ) -> np.ndarray:
        """Multiply each vector, along the last axis, by F or its inverse or their transposes."""
        if not len(self.rows):
            return vectors
        result = np.array(vectors, float, order="C")
        flat = result.reshape(-1, result.shape[-1])
        _apply(*(np.require(x, requirements=["C", "W"]) for x in self), flat, inverse, transposed)
        return result


INDEPENDENT = Correlation(np.empty(0, np.int64), np.empty(0))


@inner
def _row_sum(row: np.ndarray, vector: np.ndarray, last: int) -> float:
    before, total = vector[last + 1 - len(row) : last], 0.0
    for index in range(len(before)):
        total += row[index] * before[index]
    return total


@lazy
def correlate(rows: np.ndarray, links: np.ndarray, vector: np.ndarray) -> None:
    for index in range(len(rows) - 1):
        row = links[rows[index] : rows[index + 1]]
        vector[index] = (vector[index] - _row_sum(row, vector, index)) / row[-1]


@lazy
def decorrelate(rows: np.ndarray, links: np.ndarray, vector: np.ndarray) -> None:
    for index in range(len(rows) - 2, -1, -1):
        row = links[rows[index] : rows[index + 1]]
        vector[index] = vector[index] * row[-1] + _row_sum(row, vector, index)


@entry
def _apply(
    rows: np.ndarray, links: np.ndarray, vectors: np.ndarray, inverse: bool, transposed: bool
) -> None:
    size = len(rows) - 1
    for number in range(len(vectors)):
        vector = vectors[number]
        if not transposed:
            if inverse:
                decorrelate(rows, links, vector)
            else:
                correlate(rows, links, vector)
            continue
        for turn in range(size):
            last = turn if inverse else size - 1 - turn
            row = links[rows[last] : rows[last + 1]]
            share = vector[last] if inverse else -vector[last] / row[-1]
            vector[last] = share * row[-1] if inverse else -share
            before = vector[last + 1 - len(row) : last]
            for index in range(len(before)):
                before[index] += share * row[index]
