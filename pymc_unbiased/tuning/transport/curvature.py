"""Measure a sparse precision matrix by differences of the gradient.

Each coordinate is moved once, which finds the pattern. After that, coordinates of one colour move
together (Coleman and Moré 1984, "Estimation of sparse Hessian matrices and graph coloring").
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

# From rows of positions to rows of the gradient and then the log density, or NaN if it has none.
type Density = Callable[[np.ndarray], np.ndarray]

NUDGE, CHUNK = 1e-4, 64
# A matrix with more entries than these, in all and for each coordinate, is not sparse. Partial
# correlations count if they pass the first of these floors that makes it so.
MOST_ENTRIES, MOST_NEIGHBOURS, FLOORS = 6000, 24, (1e-6, 0.01)
FEWEST_SUMMED = 32


class Pattern(NamedTuple):
    """Where the precision of `places` has entries, each of which is read in its column.

    A soft constraint on a variable's sum, as in an intrinsic field, adds the same to every entry
    of its block. That part is kept apart, in `sums`, as the places and the amount.
    """

    places: np.ndarray
    widths: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    colours: np.ndarray
    sums: list[tuple[np.ndarray, float]]

    def precision(self, density: Density, at: np.ndarray) -> sparse.csc_array:
        moves = np.zeros((self.colours.max() + 1, len(self.places)))
        moves[self.colours, np.arange(len(self.places))] = nudges = NUDGE * self.widths
        falls = _falls(density, at, self.places, moves, self.sums)
        values = falls[self.colours[self.columns], self.rows] / nudges[self.columns]
        off = self.rows != self.columns
        pairs = np.append(self.rows, self.columns[off]), np.append(self.columns, self.rows[off])
        return sparse.csc_array((np.append(values, values[off]), pairs))


def find_pattern(
    density: Density, at: np.ndarray, variables: Sequence[np.ndarray], widths: np.ndarray
) -> Pattern | None:
    """Return the pattern among `variables`, if sparse. `widths` are conditional on all others."""
    places = np.concatenate(variables)
    size, widths = len(places), widths[places]
    nudges, sums = NUDGE * widths, []
    for own in np.split(np.arange(size), np.cumsum([len(x) for x in variables])[:-1]):
        if len(own) >= FEWEST_SUMMED:
            column = _falls(density, at, places, np.eye(1, size, own[0]) * nudges, [])[0, own]
            low, high = np.quantile(column / nudges[own[0]], [0.25, 0.75])
            if high - low < 1e-3 * low:
                sums.append((own, (low + high) / 2))
    found, chunks, floors = np.empty((3, 0)), -(-size // CHUNK), list(FLOORS)
    for first in range(chunks):
        moved = np.arange(first, size, chunks)
        moves = np.zeros((len(moved), size))
        moves[np.arange(len(moved)), moved] = nudges[moved]
        falls = abs(_falls(density, at, places, moves, sums)) * (widths / NUDGE)
        columns, rows = np.nonzero(falls > floors[0])
        found = np.hstack([found, [falls[columns, rows], rows, moved[columns]]])
        while found.shape[1] > MOST_ENTRIES + MOST_NEIGHBOURS * CHUNK * (first + 1):
            if not (floors := floors[1:]):
                return None
            found = found[:, found[0] > floors[0]]
    graph = sparse.csr_array((found[0], tuple(found[1:].astype(int))), (size, size))
    graph = (graph + graph.T + sparse.eye_array(size)).astype(bool)
    # An entry is read in the column of the coordinate that has more neighbours.
    order = np.argsort(-np.diff(graph.indptr), kind="stable")
    graph = graph[order][:, order]
    rows, columns = sparse.tril(graph).nonzero()
    colours = _colours(graph)[np.argsort(order)]
    return Pattern(places, widths, order[rows], order[columns], colours, sums)


def _colours(graph: sparse.csr_array) -> np.ndarray:
    """Colour so that in each row, no other entry shares the colour of one up to the diagonal."""
    clashes = graph @ sparse.tril(graph, format="csr")
    colours = np.zeros(graph.shape[0], int)
    for node, earlier in enumerate(np.split(clashes.indices, clashes.indptr[1:-1])):
        taken = set(colours[earlier[earlier < node]].tolist())
        colours[node] = min(set(range(len(taken) + 1)) - taken)
    return colours


def _falls(
    density: Density,
    at: np.ndarray,
    places: np.ndarray,
    moves: np.ndarray,
    sums: list[tuple[np.ndarray, float]],
) -> np.ndarray:
    """Return how far each move lowers the gradient, apart from the constraints on sums."""
    moved = np.tile(at, (len(moves) + 1, 1))
    moved[1:, places] += moves
    grads = density(moved)[:, places]
    falls = grads[0] - grads[1:]
    for own, amount in sums:
        falls[:, own] -= amount * moves[:, own].sum(axis=1, keepdims=True)
    return falls
