"""PyTensor's array operations, as functions of views.

Anything unknown or invalid raises `UnsupportedError`, and PyTensor then runs it or reports it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import basic, math, subtensor
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.shape import Reshape, Shape_i, SpecifyShape
from pytensor.tensor.shape import Shape as ShapeOp
from pytensor.tensor.type import DenseTensorType
from pytensor.tensor.type_other import NoneTypeT

from pymc_unbiased.compiler.llvm import arrays, matrices, recurrences, scalars
from pymc_unbiased.compiler.llvm.arrays import Reduction, View, constant
from pymc_unbiased.compiler.llvm.expressions import (
    Expression,
    Shape,
    UnsupportedError,
    number,
    wide,
)

# These take the batch axes of a `Blockwise`.
_BATCHED = (math.Dot, Cholesky, SolveTriangular, CholeskySolve, Solve)
# Sums by group go to several tables in turn, so that none waits for the addition before it.
_TABLES = 4

_OPERATIONS: dict[type, Callable[..., View | list[View]]] = {}


@dataclass
class Translator:
    """`inner_graph` gives the inner graph of an operation, stabilised as the outer one was."""

    inner_graph: Callable[[Any], Any]

    def node(self, node: Apply, inputs: list[View]) -> list[View]:
        try:
            results = self._node(node, inputs)
        except Exception as error:  # Such as a bad index, or a constant that fails to fold.
            raise UnsupportedError from error
        for variable, view in zip(node.outputs, results, strict=True):
            lengths = zip(getattr(variable.type, "shape", ()), view.shape, strict=True)
            _require(variable.dtype == view.dtype and all(n in (None, m) for n, m in lengths))
        return results

    def graph(self, outputs: list[Variable], known: dict[Variable, View]) -> list[View]:
        def view(variable: Variable) -> View:
            return known[variable] if variable in known else view_of_constant(variable)

        for node in toposort(outputs, blockers=list(known)):
            results = self.node(node, [view(variable) for variable in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
        return [view(variable) for variable in outputs]

    def _node(self, node: Apply, inputs: list[View]) -> list[View]:
        op = node.op
        if isinstance(op, Blockwise):
            batch = op.batch_ndim(node)
            _require(not batch or isinstance(op.core_op, _BATCHED))
            target = np.broadcast_shapes(*(x.shape[:batch] for x in inputs))
            for variable, x in zip(node.inputs, inputs, strict=True):
                _broadcast(variable, x, target + x.shape[batch:])
            return self._node(op._create_dummy_core_node(node.inputs), inputs)
        if isinstance(op, Scan | OpFromGraph):
            inner = self.inner_graph(op)

            def body(views: list[View]) -> list[View]:
                return self.graph(inner.outputs, dict(zip(inner.inputs, views, strict=True)))

            return recurrences.scan(op, inputs, body) if isinstance(op, Scan) else body(inputs)
        if isinstance(op, _FOLDED) and all(x.is_constant for x in inputs):
            return _fold(node, inputs)
        # A subclass may compute something else, but those of these two only fix a parameter.
        kind = next((k for k in (CAReduce, CheckAndRaise) if isinstance(op, k)), type(op))
        if kind not in _OPERATIONS:
            raise UnsupportedError
        results = _OPERATIONS[kind](node, *inputs)
        return results if isinstance(results, list) else [results]


def is_dense(variable: Variable) -> bool:
    return isinstance(variable.type, DenseTensorType)


def view_of_constant(variable: Variable) -> View:
    if isinstance(variable.type, NoneTypeT):  # An axis that `SpecifyShape` leaves free.
        return constant(np.array(-1))
    is_number = is_dense(variable) or isinstance(variable.type, ps.ScalarType)
    if not (isinstance(variable, Constant) and is_number):
        raise UnsupportedError
    return constant(variable.data)


# What sizes and indices are computed with. They become constants once shapes are known.
_FOLDED = (Elemwise, CAReduce, ps.ScalarOp, basic.MakeVector, basic.Join, basic.ARange, basic.Eye)


def _fold(node: Apply, inputs: list[View]) -> list[View]:
    pairs = zip(node.inputs, inputs, strict=True)
    storage = {v: [x.value() if is_dense(v) else x.value()[()]] for v, x in pairs}
    storage |= {v: [None] for v in node.outputs}
    computed = {v: [v in node.inputs] for v in storage}
    with np.errstate(all="ignore"):
        node.op.make_thunk(node, storage, computed, [], impl="py")()
    return [constant(np.asarray(storage[v][0], v.type.dtype)) for v in node.outputs]


def _translates[F: Callable[..., View | list[View]]](*kinds: type) -> Callable[[F], F]:
    def register(function: F) -> F:
        _OPERATIONS.update(dict.fromkeys(kinds, function))
        return function

    return register


def _require(condition: Any) -> None:
    if not condition:
        raise UnsupportedError


def _broadcast(variable: Variable, x: View, target: Shape) -> View:
    """PyTensor broadcasts only the axes whose type says that they have length one."""
    axes = zip(variable.type.broadcastable[::-1], x.shape[::-1], target[::-1], strict=False)
    _require(all(may_stretch or n == m for may_stretch, n, m in axes))
    return x.broadcast(target)


def _integers(views: tuple[View, ...]) -> Shape:
    return tuple(int(x.value()) for x in views)


def _indices(node: Apply, views: tuple[View, ...]) -> tuple[Any, ...]:
    values = [x.value() if x.shape else x.value().item() for x in views]
    return subtensor.unflatten_index_variables(values, node.op.idx_list)


@_translates(Elemwise)
def _elementwise(node: Apply, *inputs: View) -> View:
    dtype, target = node.outputs[0].dtype, np.broadcast_shapes(*(x.shape for x in inputs))
    stretched = [_broadcast(v, x, target) for v, x in zip(node.inputs, inputs, strict=True)]
    return arrays.apply(partial(scalars.translate, node.op.scalar_op, dtype), dtype, *stretched)


@_translates(CAReduce)
def _reduce(node: Apply, x: View) -> View:
    kind, dtype = type(node.op.scalar_op), node.outputs[0].dtype
    identities = {ps.Add: 0, ps.Mul: 1} if dtype != "bool" else {ps.AND: 1, ps.OR: 0}
    if wide(dtype) == "float64":
        identities |= {ps.Maximum: -inf, ps.Minimum: inf}
    _require(kind in identities)
    identity = number(identities[kind], dtype if dtype == "bool" else wide(dtype))
    axes = range(len(x.shape)) if node.op.axis is None else node.op.axis
    total = arrays.reduce_axes(x, axes, Reduction(scalars.ASSOCIATIVE[kind], identity))
    return total if total.dtype == dtype else arrays.apply(lambda cell: cell, dtype, total)


@_translates(math.Dot, BatchedDot)
def _dot(node: Apply, a: View, b: View) -> View:
    _require(type(node.op) is math.Dot or a.shape[0] == b.shape[0])
    return matrices.product(a, b)


@_translates(Cholesky)
def _cholesky(node: Apply, a: View) -> View:
    if node.op.lower:
        return matrices.cholesky(a)
    return matrices.cholesky(a.transpose()).transpose()


@_translates(SolveTriangular, CholeskySolve, Solve)
def _solve(node: Apply, a: View, b: View) -> View:
    op, axes = node.op, range(len(b.shape))
    x = b.shuffle([*axes, "x"]) if op.b_ndim == 1 else b
    if isinstance(op, SolveTriangular):
        return matrices.solve_triangular(a, x, op.lower, op.unit_diagonal).shuffle(axes)
    factor = a if op.lower else a.transpose()
    if isinstance(op, Solve):
        _require(op.assume_a == "pos")
        factor = matrices.cholesky(factor)
    return matrices.solve_factored(factor, x).shuffle(axes)


@_translates(CumOp)
def _cumulate(node: Apply, x: View) -> View:
    _require(x.dtype == node.outputs[0].dtype == "float64")
    order = [node.op.axis, *(axis for axis in range(len(x.shape)) if axis != node.op.axis)]
    x, adds = x.shuffle(order), node.op.mode == "add"
    start = constant(np.array(0.0 if adds else 1.0)).broadcast(x.shape[1:])
    totals = recurrences.accumulate(x, Expression.__add__ if adds else Expression.__mul__, start)
    return totals.shuffle(np.argsort(order).tolist())


@_translates(ViewOp, DeepCopyOp)
def _identity(node: Apply, x: View) -> View:
    return x


@_translates(basic.ScalarFromTensor, basic.TensorFromScalar)
def _index_identity(node: Apply, x: View) -> View:
    return x if recurrences.is_tabulated(x) else constant(x.value())


@_translates(CheckAndRaise)
def _check(node: Apply, x: View, *conditions: View) -> View:
    _require(all(condition.value() for condition in conditions))
    return x


@_translates(ShapeOp)
def _shape(node: Apply, x: View) -> View:
    return constant(np.array(x.shape))


@_translates(Shape_i)
def _length(node: Apply, x: View) -> View:
    return constant(np.array(x.shape[node.op.i]))


@_translates(SpecifyShape)
def _specify_shape(node: Apply, x: View, *lengths: View) -> View:
    _require(all(m in (-1, n) for n, m in zip(x.shape, _integers(lengths), strict=True)))
    return x


@_translates(DimShuffle)
def _shuffle(node: Apply, x: View) -> View:
    _require(all(x.shape[axis] == 1 for axis in node.op.drop))
    return x.shuffle(node.op.new_order)


@_translates(Reshape)
def _reshape(node: Apply, x: View, target: View) -> View:
    if x.is_constant:
        return constant(x.value().reshape(target.value()))
    return arrays.reshape(x, np.empty(x.shape, bool).reshape(target.value()).shape)


@_translates(basic.Alloc)
def _fill(node: Apply, x: View, *lengths: View) -> View:
    return _broadcast(node.inputs[0], x, _integers(lengths))


@_translates(basic.AllocEmpty)
def _empty(node: Apply, *lengths: View) -> View:
    return arrays.zeros(_integers(lengths), node.outputs[0].dtype)


@_translates(basic.MakeVector)
def _vector(node: Apply, *elements: View) -> View:
    return arrays.join([x.shuffle("x") for x in elements], 0, node.outputs[0].dtype)


@_translates(basic.Join)
def _join(node: Apply, *pieces: View) -> View:
    return arrays.join(pieces, node.op.axis, node.outputs[0].dtype)


@_translates(basic.Split)
def _split(node: Apply, x: View, sizes: View) -> list[View]:
    lengths, before = sizes.value().tolist(), [slice(None)] * node.op.axis
    _require(sum(lengths) == x.shape[node.op.axis] and len(lengths) == len(node.outputs))
    _require(min(lengths) > 0)
    ends = np.cumsum(lengths).tolist()
    return [x[[*before, slice(end - n, end)]] for n, end in zip(lengths, ends, strict=True)]


@_translates(basic.ExtractDiag)
def _diagonal(node: Apply, x: View) -> View:
    pair, above = (node.op.axis1, node.op.axis2), node.op.offset
    others = [axis for axis in range(len(x.shape)) if axis not in pair]
    corner = [slice(max(-above, 0), None), slice(max(above, 0), None)]
    return x.shuffle([*others, *pair])[[slice(None)] * len(others) + corner].diagonal()


@_translates(subtensor.Subtensor)
def _slice(node: Apply, x: View, *indices: View) -> View:
    fixed = list(indices)
    for axis, entry in enumerate(node.op.idx_list):
        if isinstance(entry, int) and recurrences.is_tabulated(indices[entry]):
            x, fixed[entry] = recurrences.move_to(x, axis, indices[entry]), constant(np.array(0))
    return x[_indices(node, tuple(fixed))]


@_translates(subtensor.IncSubtensor)
def _update_slice(node: Apply, x: View, y: View, *indices: View) -> View:
    chosen, result = _indices(node, indices), arrays.copy(x)
    y = _broadcast(node.inputs[1], y, x[chosen].shape)
    if not node.op.set_instead_of_inc:
        y = arrays.apply(partial(scalars.translate, ps.add, x.dtype), x.dtype, x[chosen], y)
    result[chosen].assign(y.cells())
    return result


@_translates(subtensor.AdvancedSubtensor)
def _gather(node: Apply, x: View, *indices: View) -> View:
    if x.is_constant:
        return constant(x.value()[_indices(node, indices)])
    addresses = np.asarray(x.addresses()[_indices(node, indices)])
    cells = [arrays.read(place) for place in arrays.indexed_places(x.memory, addresses)]
    return arrays.allocate(addresses.shape, x.dtype).assign(cells)


@_translates(subtensor.AdvancedIncSubtensor)
def _scatter(node: Apply, x: View, y: View, *indices: View) -> View:
    result, overwrites = arrays.copy(x), node.op.set_instead_of_inc
    addresses = np.asarray(result.addresses()[_indices(node, indices)])
    _require(x.dtype == "float64")
    if overwrites or node.op.ignore_duplicates:
        _require(np.unique(addresses).size == addresses.size)
    cells = _broadcast(node.inputs[1], y, addresses.shape).cells()
    size, total = result.memory.size, arrays.summation("float64")
    if spreads := addresses.size >= 2 * _TABLES * size:
        tables = arrays.copy(arrays.zeros((_TABLES, size), "float64"), c_order=True)
        addresses = addresses + size * (sum(np.indices(addresses.shape, sparse=True)) % _TABLES)
    target = tables.memory if spreads else result.memory
    for place, cell in zip(arrays.indexed_places(target, addresses), cells, strict=True):
        arrays.write(place, cell, None if overwrites else total)
    if not spreads:
        return result
    sums = replace(result, memory=arrays.reduce_axes(tables, [0], total).memory)
    return arrays.apply(Expression.__add__, "float64", x, sums)
