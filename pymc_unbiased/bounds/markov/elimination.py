"""Gaussian elimination for a chain that is killed, or branches, at a rate set by its state.

It solves ``(diag(leaving + net_loss) - jumps) y = b``. A general sparse LU fails here twice. It
finds pivots by subtraction, which erases the rare jumps that decide a metastable chain; here
each pivot is a sum, as in the Grassmann-Taksar-Heyman algorithm. And it overflows, because the
solution for a long queue spans thousands of decades; here every number has an exponent of its own.

Such a *wide* number is packed in a complex: ``real * BASE**imag``, never negative.

Grassmann, Taksar and Heyman (1985), "Regenerative analysis and steady state distributions for
Markov chains".
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spilu

from pymc_unbiased.bounds.markov.chain import Chain

MAX_FILL = 20_000_000
MAX_OPERATIONS = 5e9
BASE = 2.0**300
ROOT_BASE = 2.0**150
ZERO = complex(0.0, -1e300)


def _widen(logs: np.ndarray) -> np.ndarray:
    finite = np.isfinite(logs)
    logs = np.where(finite, logs, 0.0)
    exponent = np.rint(logs / math.log(BASE))
    rest = np.clip(logs - exponent * math.log(BASE), -math.log(BASE), math.log(BASE))
    return np.where(finite, np.exp(rest) + 1j * exponent, ZERO)


def log_of(values: np.ndarray) -> np.ndarray:
    """The logarithm, with minus infinity for whatever is not positive."""
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(values, 0.0))


@njit(cache=True)
def _normalise(a: complex) -> complex:
    if a.real == 0:
        return ZERO
    while a.real > ROOT_BASE:
        a = complex(a.real / BASE, a.imag + 1)
    while a.real < 1 / ROOT_BASE:
        a = complex(a.real * BASE, a.imag - 1)
    return a


@njit(cache=True)
def _aligned(a: complex, exponent: float) -> float:
    """The mantissa of `a` at an exponent no smaller than its own."""
    gap = exponent - a.imag
    return a.real if gap == 0 else a.real / BASE if gap == 1 else a.real / BASE**2 * (gap == 2)


@njit(cache=True)
def _add(a: complex, b: complex) -> complex:
    if a.imag == b.imag:
        return complex(a.real + b.real, a.imag)
    exponent = max(a.imag, b.imag)
    return complex(_aligned(a, exponent) + _aligned(b, exponent), exponent)


@njit(cache=True)
def _excess(a: complex, b: complex) -> complex:
    exponent = max(a.imag, b.imag)
    return _normalise(complex(max(_aligned(a, exponent) - _aligned(b, exponent), 0.0), exponent))


@njit(cache=True)
def _times(a: complex, b: complex) -> complex:
    return complex(a.real * b.real, a.imag + b.imag)


@njit(cache=True)
def _over(a: complex, b: complex) -> complex:
    return _normalise(complex(a.real / b.real, a.imag - b.imag))


@njit(cache=True)
def _fill(starts: np.ndarray, neighbours: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """List for each state the earlier ones whose removal touches it, or stop past `limit`."""
    size = starts.size - 1
    parent = np.empty(size, np.int64)
    seen = np.empty(size, np.int64)
    ends = np.empty(size, np.int64)
    found = []
    for k in range(size):
        parent[k] = seen[k] = k
        for m in neighbours[starts[k] : starts[k + 1]]:
            while m < k and seen[m] != k:
                seen[m] = k
                found.append(np.int32(m))
                if parent[m] == m:
                    parent[m] = k
                m = parent[m]
        ends[k] = len(found)
        if len(found) > limit:
            break
    return ends, np.array(found)


@njit(cache=True)
def _factor(
    pattern: tuple[np.ndarray, ...],
    out: np.ndarray,
    into: np.ndarray,
    loss: np.ndarray,
    gain: np.ndarray,
    pivot: np.ndarray,
) -> int:
    """Factor in place. Return the first state whose pivot is not positive, or -1."""
    starts, later, row_starts, earlier, position = pattern
    new_out, new_into = np.empty_like(pivot), np.empty_like(pivot)
    for k in range(pivot.size):
        for p in range(starts[k], starts[k + 1]):
            new_out[later[p]], new_into[later[p]] = out[p], into[p]
        returning = ZERO
        for r in range(row_starts[k], row_starts[k + 1]):
            m, p = earlier[r], position[r]
            entering, exiting = _over(into[p], pivot[m]), _over(out[p], pivot[m])
            returning = _add(returning, _times(entering, out[p]))
            loss[k] = _add(loss[k], _times(entering, loss[m]))
            gain[k] = _add(gain[k], _times(entering, gain[m]))
            for t in range(p + 1, starts[m + 1]):
                j = later[t]
                new_out[j] = _add(new_out[j], _times(entering, out[t]))
                new_into[j] = _add(new_into[j], _times(exiting, into[t]))
        loss[k], gain[k] = _normalise(loss[k]), _normalise(gain[k])
        total = loss[k]
        for p in range(starts[k], starts[k + 1]):
            out[p], into[p] = _normalise(new_out[later[p]]), _normalise(new_into[later[p]])
            total = _add(total, out[p])
        # The two forms are equal; the one that subtracts less loses fewer digits.
        if _excess(gain[k], returning).real == 0:
            pivot[k] = _excess(total, gain[k])
        else:
            pivot[k] = _excess(pivot[k], returning)
        if pivot[k].real == 0:
            return k
    return -1


@njit(cache=True)
def _substitute(
    starts: np.ndarray,
    later: np.ndarray,
    out: np.ndarray,
    into: np.ndarray,
    pivot: np.ndarray,
    y: np.ndarray,
) -> None:
    for k in range(y.size):
        y[k] = _normalise(y[k])
        if y[k].real > 0:
            share = _over(y[k], pivot[k])
            for p in range(starts[k], starts[k + 1]):
                y[later[p]] = _add(y[later[p]], _times(into[p], share))
    for k in range(y.size - 1, -1, -1):
        total = y[k]
        for p in range(starts[k], starts[k + 1]):
            total = _add(total, _times(out[p], y[later[p]]))
        y[k] = _over(total, pivot[k])


@dataclass(frozen=True)
class Factors:
    """A factored matrix. If the chain grows without limit, `failed_at` is a state that shows it."""

    plan: "Elimination"
    out: np.ndarray
    into: np.ndarray
    pivot: np.ndarray
    failed_at: int | None

    def solve(self, log_source: np.ndarray, transpose: bool = False) -> np.ndarray:
        """Return the logarithm of the solution, given that of the right-hand side."""
        return self._solve(_widen(log_source[self.plan.order]), transpose)

    def green(self, state: int, transpose: bool = False) -> np.ndarray:
        """The logarithm of one column, or row, of the inverse, as a multiple of its diagonal."""
        logs = self._solve(np.where(self.plan.order == state, 1 + 0j, ZERO), transpose)
        return logs - logs[state]

    def _solve(self, y: np.ndarray, transpose: bool) -> np.ndarray:
        out, into = (self.into, self.out) if transpose else (self.out, self.into)
        starts, later = self.plan.pattern[:2]
        _substitute(starts, later, out, into, self.pivot, y)
        logs = np.empty(y.size)
        logs[self.plan.order] = log_of(y.real) + y.imag * math.log(BASE)
        return logs


@dataclass(frozen=True)
class Elimination:
    """An order in which to remove a chain's states, and the transitions that this creates."""

    order: np.ndarray
    pattern: tuple[np.ndarray, ...]
    out: np.ndarray
    into: np.ndarray

    def factor(
        self, log_loss: np.ndarray, log_gain: np.ndarray, log_diagonal: np.ndarray
    ) -> Factors:
        """Factor ``diag(diagonal) - jumps``, where ``diagonal = leaving + loss - gain``."""
        loss, gain, pivot = (_widen(a[self.order]) for a in (log_loss, log_gain, log_diagonal))
        out, into = self.out.copy(), self.into.copy()
        failed = _factor(self.pattern, out, into, loss, gain, pivot)
        return Factors(self, out, into, pivot, int(self.order[failed]) if failed >= 0 else None)


def _links(chain: Chain) -> sparse.csr_array:
    links = chain.jumps.astype(bool)
    return (links + links.T).tocsr()


def _plan(chain: Chain, order: np.ndarray, max_operations: float) -> Elimination | None:
    links = _links(chain)[order][:, order]
    # Fill f takes at least f²/n operations, so a hopeless order is dropped early.
    limit = int(min(MAX_FILL, math.sqrt(max_operations * chain.size)))
    ends, earlier = _fill(links.indptr.astype(np.int64), links.indices.astype(np.int64), limit)
    if earlier.size > limit or np.sum(np.bincount(earlier) ** 2.0) / 2 > max_operations:
        return None
    row_starts = np.append(0, ends)
    by_column = sparse.csr_array(
        (np.arange(earlier.size), earlier, row_starts), links.shape
    ).tocsc()
    position = np.empty_like(earlier)
    position[by_column.data] = np.arange(earlier.size)
    column = np.repeat(np.arange(chain.size), np.diff(by_column.indptr))
    later = by_column.indices.astype(np.uint32)
    jumps = chain.jumps[order][:, order].sorted_indices()
    pattern = (by_column.indptr, later, row_starts, earlier, position)
    return Elimination(
        order,
        tuple(part.astype(np.int32) for part in pattern),
        out=_widen(log_of(jumps[column, later])),
        into=_widen(log_of(jumps[later, column])),
    )


def cheap_elimination(chain: Chain) -> Elimination | None:
    """Plan for a small or narrow chain; None for any other."""
    order = reverse_cuthill_mckee(_links(chain), symmetric_mode=True)
    return _plan(chain, order, max(3e6, 30.0 * chain.moves.nnz))


def _has_no_narrow_cut(links: sparse.csr_array) -> bool:
    """Spot a large, well-connected graph, on which the search for an order would take minutes."""
    ordinary = np.flatnonzero(np.diff(links.indptr) < 1000)  # Hubs are cheap to remove last.
    if ordinary.size < 10_000:
        return False
    links = links[ordinary][:, ordinary]
    rank = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
    rows, columns = links.nonzero()
    # A tree is wide too, but it has few links.
    return links.nnz > 3 * ordinary.size and np.median(np.abs(rank[rows] - rank[columns])) > 3000


def best_elimination(chain: Chain) -> Elimination | None:
    """Plan by minimum degree; None if that is past the limits on size."""
    links = _links(chain).astype(float)
    if _has_no_narrow_cut(links):
        return None
    dominant = (sparse.diags_array(2 * links.sum(axis=1)) - links).tocsc()
    dominant.indices, dominant.indptr = sparse.safely_cast_index_arrays(dominant)
    # SciPy offers the ordering only with a factorisation, so ask for one that drops everything.
    rank = spilu(
        dominant,
        drop_tol=1.0,
        fill_factor=1,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    ).perm_c
    return _plan(chain, np.argsort(rank), MAX_OPERATIONS)
