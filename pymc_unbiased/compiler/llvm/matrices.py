"""Matrix products, factorisations and solves: written out if small, or else passed to BLAS.

Small ones take leading batch axes. As in PyTensor, a failed factorisation or solve is all NaN.
"""

from collections.abc import Callable
from functools import reduce
from math import nan, prod
from operator import and_

import numpy as np

from pymc_unbiased.compiler.llvm import blas
from pymc_unbiased.compiler.llvm.arrays import (
    LANES,
    Reduction,
    View,
    allocate,
    apply,
    constant,
    reduce_axes,
    summation,
)
from pymc_unbiased.compiler.llvm.expressions import (
    Expression,
    UnsupportedError,
    cast,
    equal,
    intrinsic,
    number,
    where,
)

# Beyond these counts of multiplications BLAS is faster.
_MAX_MATRIX_PRODUCT = 12**3
_MAX_VECTOR_PRODUCT = 2**17


def product(a: View, b: View) -> View:
    sizes = (*a.shape[-2:], b.shape[-1])
    limit = {3: _MAX_MATRIX_PRODUCT, 2: _MAX_VECTOR_PRODUCT}.get(sum(n >= LANES for n in sizes))
    if a.shape[-1] != b.shape[-2]:
        raise UnsupportedError
    if limit and prod(sizes) > limit:
        return blas.product(a, b)
    *batch, rows, columns = range(len(a.shape))
    terms = apply(
        lambda p, q: cast(p, "float64") * cast(q, "float64"),
        "float64",
        a.shuffle([*batch, rows, columns, "x"]),
        b.shuffle([*batch, "x", rows, columns]),
    )
    return reduce_axes(terms, [columns], summation("float64"))


def cholesky(a: View) -> View:
    """The lower factor, from the lower triangle."""

    def factorise(a: np.ndarray) -> np.ndarray:
        factor = np.full(a.shape, number(0, "float64"))
        for i, j in zip(*np.tril_indices(len(a)), strict=True):
            rest = reduce(Expression.__sub__, factor[i, :j] * factor[j, :j], a[i, j])
            factor[i, j] = intrinsic("sqrt", rest) if i == j else rest * (1 / factor[j, j])
        return _nan_unless([pivot > 0 for pivot in factor.diagonal()], factor)

    if _size(a) >= LANES:
        factor, failure = blas.cholesky(a)
        return apply(
            lambda x, below, code: where(equal(code, 0), where(below, x, 0), nan),
            "float64",
            factor,
            constant(np.tri(_size(a), dtype=bool)),
            failure,
        )
    return _on_cores(factorise, (a, 2))


def solve_factored(factor: View, b: View) -> View:
    """Solve with the matrix whose lower Cholesky factor is given."""
    size = _size(factor)
    if size >= LANES and b.is_constant and np.array_equal(b.value(), np.eye(size)):
        inverse, failure = blas.cholesky_inverse(factor)
        return apply(
            lambda x, mirrored, below, code: where(equal(code, 0), where(below, x, mirrored), nan),
            "float64",
            inverse,
            inverse.transpose(),
            constant(np.tri(size, dtype=bool)),
            failure,
        )
    halfway = solve_triangular(factor, b, lower=True)
    return solve_triangular(factor.transpose(), halfway, lower=False)


def solve_triangular(a: View, b: View, lower: bool, unit_diagonal: bool = False) -> View:
    def substitute(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        order = slice(None, None, 1 if lower else -1)
        a, x = a[order, order], b[order].copy()
        for i in range(len(x)):
            rest = reduce(Expression.__sub__, a[i, :i] * x[:i], x[i])
            x[i] = rest if unit_diagonal else rest * (1 / a[i, i])
        if unit_diagonal:
            return x[order]
        return _nan_unless([~equal(pivot, 0) for pivot in a.diagonal()], x[order])

    if _size(a) != b.shape[-2]:
        raise UnsupportedError
    if _size(a) >= LANES:
        x = blas.solve_triangular(a, b, lower, unit_diagonal)
        sound = reduce_axes(a.diagonal(), [0], Reduction(and_, number(True, "bool")))
        return x if unit_diagonal else apply(lambda ok, x: where(ok, x, nan), "float64", sound, x)
    # Each column of `b` is one more member of the batch.
    *batch, rows, columns = range(len(a.shape))
    a = a.shuffle([*batch, "x", rows, columns])
    return _on_cores(substitute, (a, 2), (b.transpose(), 1)).transpose()


def _size(a: View) -> int:
    if a.shape[-1] != a.shape[-2]:
        raise UnsupportedError
    return a.shape[-1]


def _nan_unless(conditions: list[Expression], values: np.ndarray) -> np.ndarray:
    sound = reduce(and_, conditions)
    return np.reshape([where(sound, value, nan) for value in values.flat], values.shape)


def _on_cores(function: Callable[..., np.ndarray], *inputs: tuple[View, int]) -> View:
    """Apply a function of small arrays of expressions, whose result is shaped as the last."""
    cores = [x.shape[-ndim:] for x, ndim in inputs]
    batch = np.broadcast_shapes(*(x.shape[:-ndim] for x, ndim in inputs))
    members = [
        np.reshape(
            [cast(cell, "float64") for cell in x.broadcast(batch + core).cells()], (-1, *core)
        )
        for (x, _), core in zip(inputs, cores, strict=True)
    ]
    cells = [cell for member in zip(*members, strict=True) for cell in function(*member).flat]
    return allocate(batch + cores[-1], "float64").assign(cells)
