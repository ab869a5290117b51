"""Read and check a transition matrix or a generator."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_unbiased.core.checks import real_array
from pymc_unbiased.core.errors import InvalidInputError

# Wide enough for single precision, and for probabilities printed to seven digits.
ROW_SUM_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Chain:
    """A finite chain, held as its positive probabilities or rates.

    A generator's diagonal is not stored. Nothing ever computes ``1 - P[x, x]``, so the rare
    jumps of a badly scaled chain keep all their digits.
    """

    moves: sparse.csr_array
    continuous: bool

    @property
    def size(self) -> int:
        return self.moves.shape[0]

    @cached_property
    def source(self) -> np.ndarray:
        """The state that each stored move leaves."""
        return np.repeat(np.arange(self.size), np.diff(self.moves.indptr))

    @property
    def target(self) -> np.ndarray:
        return self.moves.indices

    @cached_property
    def jumps(self) -> sparse.csr_array:
        """The moves that change the state."""
        jumps = self.with_values(self.moves.data * (self.source != self.target))
        jumps.eliminate_zeros()
        return jumps

    @cached_property
    def leaving(self) -> np.ndarray:
        return self.jumps.sum(axis=1)

    @cached_property
    def log_staying(self) -> np.ndarray:
        """Log probability of not leaving, per unit of time."""
        if self.continuous:
            return -self.leaving
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(
                self.leaving < 0.5, np.log1p(-self.leaving), np.log(self.moves.diagonal())
            )

    def with_values(self, values: np.ndarray) -> sparse.csr_array:
        """Return a matrix with one of `values` for each stored move."""
        return sparse.csr_array(
            (values, self.target, self.moves.indptr), self.moves.shape, copy=True
        )

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.source, values, self.size)

    def log_row_sums(self, logs: np.ndarray) -> np.ndarray:
        """`row_sums` in logarithms. Every state must have a move."""
        largest = np.maximum.reduceat(logs, self.moves.indptr[:-1])
        return largest + np.log(self.row_sums(np.exp(logs - largest[self.source])))

    def change(self, function: np.ndarray) -> np.ndarray:
        """The change in a function of the state across each move."""
        return function[self.target] - function[self.source]

    def matrix(self) -> sparse.csr_array:
        """The transition matrix, or the generator."""
        return self.moves - sparse.diags_array(self.leaving) if self.continuous else self.moves

    def classes(self) -> np.ndarray:
        """Label the sets of states that can all reach one another."""
        return connected_components(self.moves, connection="strong")[1]


def read_chain(name: str, matrix: Any, continuous: bool) -> Chain:
    """Check a dense or sparse matrix whose rows are the states that are left."""
    if not sparse.issparse(matrix):
        matrix = real_array(name, matrix)
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise InvalidInputError(f"`{name}` must be a square matrix, but has shape {matrix.shape}.")
    moves = sparse.csr_array(matrix, copy=True)
    moves.data = real_array(name, moves.data)
    moves.sum_duplicates()
    given = Chain(moves, continuous)
    diagonal = given.source == given.target
    # A diagonal filled in as one minus the rest can come out just below zero.
    rounded = diagonal & (continuous | (moves.data > -1e-12))
    negative = np.flatnonzero((moves.data < 0) & ~rounded)
    if negative.size:
        first = negative[0]
        remedy = (
            "Only the diagonal of a generator may be negative."
            if continuous
            else "If it is a generator, pass continuous_time=True."
        )
        raise InvalidInputError(
            f"`{name}` has a negative {'rate' if continuous else 'probability'}, "
            f"{moves.data[first]:g}, at [{given.source[first]}, {given.target[first]}]. {remedy}"
        )
    sums = _checked_row_sums(name, given)
    kept = moves.data * ~diagonal if continuous else moves.data.clip(0) / sums[given.source]
    moves = given.with_values(kept)
    moves.eliminate_zeros()
    return Chain(moves, continuous)


def _checked_row_sums(name: str, given: Chain) -> np.ndarray:
    sums = given.moves.sum(axis=1)
    wanted, scale = (0, given.leaving) if given.continuous else (1, 1)
    allowed = ROW_SUM_TOLERANCE * scale
    wrong = np.flatnonzero(np.abs(sums - wanted) > allowed)
    if not wrong.size:
        return sums
    if np.all(np.abs(given.moves.sum(axis=0) - wanted) <= allowed):
        remedy = "Its columns do: transpose it."
    elif given.continuous:
        remedy = "Put minus the total rate of leaving on the diagonal."
    else:
        remedy = "Divide each row by its sum."
    raise InvalidInputError(
        f"Each row of `{name}` must sum to {'zero' if given.continuous else 'one'}, but row "
        f"{wrong[0]} sums to {sums[wrong[0]]:.9g}. {remedy}"
    )


def read_irreducible(name: str, matrix: Any, continuous: bool) -> Chain:
    """`read_chain`, for a chain in which every state can reach every other."""
    chain = read_chain(name, matrix, continuous)
    classes = chain.classes()
    if classes.any():
        raise InvalidInputError(
            f"`{name}` is reducible: states 0 and {np.argmax(classes != classes[0])} cannot each "
            "reach the other. Restrict it to one closed class of states."
        )
    return chain


def read_state_values(name: str, values: ArrayLike, size: int) -> np.ndarray:
    """Check an array that holds one number for each state."""
    array = real_array(name, values)
    if array.shape != (size,):
        raise InvalidInputError(
            f"`{name}` must have one value for each state, shape ({size},), but has shape "
            f"{array.shape}."
        )
    return array


def read_law(name: str, values: ArrayLike, size: int) -> np.ndarray:
    """Check an array that holds one probability for each state."""
    law = read_state_values(name, values, size)
    if law.min() < 0 or abs(law.sum() - 1) > ROW_SUM_TOLERANCE:
        raise InvalidInputError(
            f"`{name}` must hold probabilities that sum to one, but the smallest is "
            f"{law.min():g} and the sum is {law.sum():.9g}."
        )
    return law / law.sum()
