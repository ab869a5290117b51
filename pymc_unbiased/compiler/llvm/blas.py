"""Calls from fused code to SciPy's BLAS and LAPACK, which see matrices column by column."""

import math

import numpy as np
from llvmlite import binding
from numba.extending import get_cython_function_address

from pymc_unbiased.compiler.llvm.arrays import LANES, Call, View, allocate, apply, constant, copy
from pymc_unbiased.compiler.llvm.expressions import UnsupportedError, cast

_PREFIX = "pymc_unbiased_"
_ROUTINES = dict.fromkeys(["dgemm", "dgemv", "dtrsm", "dtrsv"], "blas")
_ROUTINES |= dict.fromkeys(["dpotrf", "dpotri"], "lapack")
_OPPOSITE = {"N": "T", "T": "N"}

# Cached code finds the routines by name, since their addresses differ between processes.
for _name, _library in _ROUTINES.items():
    _address = get_cython_function_address(f"scipy.linalg.cython_{_library}", _name)
    binding.add_symbol(_PREFIX + _name, _address)


def product(a: View, b: View) -> View:
    (rows, depth), columns = a.shape, b.shape[1]
    if rows == 1 < columns:
        return product(b.transpose(), a.transpose()).transpose()
    result = allocate((rows, columns), "float64", c_order=True)
    a, flag, stride = _transposed(a)
    if columns == 1:
        seen = (depth, rows) if flag == "N" else (rows, depth)
        operands = (1.0, a, stride, _writable(b), 1, 0.0, result, 1)
        _call("dgemv", [result], _OPPOSITE[flag], *seen, *operands)
    else:
        b, b_flag, b_stride = _transposed(b)
        operands = (1.0, b, b_stride, a, stride, 0.0, result, columns)
        _call("dgemm", [result], b_flag, flag, columns, rows, depth, *operands)
    return result


def solve_triangular(a: View, b: View, lower: bool, unit_diagonal: bool) -> View:
    (a, flag, stride), x = _transposed(a), _writable(b)
    triangle, diagonal = "L" if lower == (flag == "T") else "U", "U" if unit_diagonal else "N"
    rows, columns = x.shape
    if columns == 1:
        _call("dtrsv", [x], triangle, _OPPOSITE[flag], diagonal, rows, a, stride, x, 1)
    else:
        operands = (1.0, a, stride, x, columns)
        _call("dtrsm", [x], "R", triangle, flag, diagonal, columns, rows, *operands)
    return x


def cholesky(a: View) -> tuple[View, View]:
    """The lower factor, with the upper triangle left as it was, and zero if all went well."""
    factor, failure, size = _writable(a), copy(constant(np.array(0))), a.shape[0]
    _call("dpotrf", [factor, failure], "U", size, factor, size, failure)
    return factor, failure


def cholesky_inverse(factor: View) -> tuple[View, View]:
    """The lower triangle of the inverse, from the lower factor, and zero if all went well."""
    inverse, failure, size = _writable(factor), copy(constant(np.array(0))), factor.shape[0]
    _call("dpotri", [inverse, failure], "U", size, inverse, size, failure)
    return inverse, failure


def _writable(x: View) -> View:
    if len(x.shape) != 2:
        raise UnsupportedError
    return copy(apply(lambda cell: cast(cell, "float64"), "float64", x), c_order=True)


def _transposed(x: View) -> tuple[View, str, int]:
    """The memory, flag and leading dimension under which BLAS sees the transpose of `x`."""
    if len(x.shape) == 2 and x.dtype == "float64":
        for flag, along in (("N", 1), ("T", 0)):
            if x.strides[along] == 1 and x.strides[1 - along] >= x.shape[along]:
                return x, flag, x.strides[1 - along]
    return _writable(x), "N", x.shape[1]


def _call(name: str, changed: list[View], *arguments: View | str | float) -> None:
    # Fortran takes everything by address. A little-endian int64 serves any narrower integer.
    views = [
        x if isinstance(x, View) else copy(constant(np.array(ord(x) if isinstance(x, str) else x)))
        for x in arguments
    ]
    needs = frozenset(task for view in views for task in view.memory.writers)
    largest = max((view.shape for view in views), key=math.prod)
    # A routine on two matrices passes over the larger once for each vector's worth of the other.
    passes = 1 if name.endswith("v") else 1 + min(largest, default=0) // LANES
    task = Call(_PREFIX + name, views, math.prod(largest) * passes, needs=needs)
    for view in changed:
        view.memory.writers.append(task)
