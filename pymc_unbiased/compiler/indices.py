"""Guards on a graph's indices, which PyTensor's Numba code would follow outside their arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, FunctionGraph, Op, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.scan.op import Scan
from pytensor.tensor import subtensor
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Shape, Shape_i

from pymc_unbiased.core.errors import ModelError

_SOURCE = Path(__file__).read_text()

# What each input of an inner graph is made from, in the graphs around it.
type Scope = Mapping[Variable, Sequence[Variable]]


class OutsideError(ModelError):
    """An index lies outside its array."""


class Guard(Op):
    """Takes an index and its axis's length. One outside raises, or becomes 0 if `lenient`."""

    __props__ = ("array", "index", "varies", "lenient")

    def __init__(self, array: str, index: str, varies: bool, lenient: bool) -> None:
        self.array, self.index, self.varies, self.lenient = array, index, varies, lenient

    def make_node(self, index: Variable, length: Variable) -> Apply:
        return Apply(self, [index, length], [index.type()])

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[:1]

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False  # Folding would turn the exception into a log message.

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        index, length = inputs[0], int(inputs[1])
        outside = (index < -length) | (index >= length)
        if outside.any() and not (self.lenient and length):
            raise OutsideError(self.message if self.varies else self._describe(index, length))
        outputs[0][0] = np.where(outside, 0, index)

    @property
    def message(self) -> str:
        return (
            f"At a point that the prior allows, {self.index} falls outside {self.array}. Indices "
            "start at 0. Lengthen the array, or bound the prior, as with pm.Truncated."
        )

    def _describe(self, index: np.ndarray, length: int) -> str:
        low, high = int(index.min()), int(index.max())
        remedy = f"Keep it from 0 to {length - 1}, or lengthen the array."
        if low >= 1 and high == length:
            remedy = "If these are 1-based codes, subtract 1: indices start at 0."
        return (
            f"The value {high if high >= length else low} of {self.index} lies outside "
            f"{self.array}, whose axis has length {length}. {remedy}"
        )


@register_funcify_and_cache_key(Guard)
def _to_numba(op: Guard, **_: Any) -> tuple[Callable[..., np.ndarray], str]:
    lenient, message = op.lenient, op.message

    @numba_njit
    def guard(index: np.ndarray, length: np.ndarray) -> np.ndarray:
        limit, inside = length.item(), np.empty(index.shape, index.dtype)
        for place in np.ndindex(index.shape):
            inside[place] = index[place]
            if not -limit <= index[place] < limit:
                if not (lenient and limit):
                    raise OutsideError(message)
                inside[place] = 0
        return inside

    return guard, sha256(f"{lenient}{message}{_SOURCE}".encode()).hexdigest()


def _unchecked_inputs(node: Apply) -> Iterator[tuple[int, int]]:
    """Yield each index's place in the node's inputs and its axis, unless it is plainly safe."""
    op, axis = node.op, 0
    if isinstance(op, Blockwise):
        op, axis = op.core_op, op.batch_ndim(node)
    for entry in op.idx_list if isinstance(op, subtensor.BaseSubtensor) else ():
        if isinstance(entry, int):
            position = len(node.inputs) - op.n_index_vars + entry
            index = node.inputs[position]
            if index.dtype == "bool":
                axis += index.ndim - 1
            elif not _is_safe(index, node.inputs[0].type.shape[axis]):
                yield position, axis
        axis += 1


def _is_safe(index: Variable, length: int | None) -> bool:
    if isinstance(index, Constant):
        # Numba checks a lone number itself, and a guard on x[-1] would keep all of a scan's steps.
        length = int(not index.ndim) if length is None else length
        return bool(np.all((index.data >= -length) & (index.data < length)))
    if index.owner and isinstance(index.owner.op, ScalarFromTensor):
        index = index.owner.inputs[0]
    return bool(index.owner and isinstance(index.owner.op, Guard))


def _inner_scope(node: Apply, inputs: Sequence[Variable], scope: Scope) -> Scope:
    op, outer = node.op, node.inputs
    if isinstance(op, Scan):
        inner = [*op.inner_seqs(inputs), *op.inner_non_seqs(inputs)]
        given = zip(inner, [*op.outer_seqs(outer), *op.outer_non_seqs(outer)], strict=True)
    else:
        given = zip(inputs, outer, strict=True)
    made = dict.fromkeys(inputs, outer) | {x: [source] for x, source in given}
    return {x: _sources(sources, scope) for x, sources in made.items()}


def value_ancestors(
    variables: Sequence[Variable], blockers: Sequence[Variable] = ()
) -> Iterator[Variable]:
    """Yield the ancestors whose values, and not only their shapes, make `variables`."""
    nodes = (x for x in ancestors(variables) if x.owner)
    shapes = [x for x in nodes if isinstance(x.owner.op, Shape | Shape_i)]
    return ancestors(variables, blockers=[*blockers, *shapes])


def _sources(variables: Sequence[Variable], scope: Scope) -> list[Variable]:
    """Return the outermost inputs whose values make `variables`."""
    return [y for x in value_ancestors(variables) if x.owner is None for y in scope.get(x, [x])]


def _varying(variable: Variable, scope: Scope) -> list[Variable]:
    sources = _sources([variable], scope)
    return [x for x in sources if x in scope or not isinstance(x, Constant | SharedVariable)]


def _label(variable: Variable, sources: Sequence[Variable], what: str) -> str:
    if variable.name:
        return f"the {what} {variable.name!r}"
    names = list(dict.fromkeys(repr(x.name) for x in sources if x.name))
    return f"an {what}" + f" made from {', '.join(names[:3])}" * bool(names)


def _unchecked(outputs: Sequence[Variable], scope: Scope) -> Iterator[tuple[Variable, Scope]]:
    for node in toposort(outputs):
        yield from ((node.inputs[position], scope) for position, _ in _unchecked_inputs(node))
        if isinstance(op := node.op, Scan | OpFromGraph):
            yield from _unchecked(op.inner_outputs, _inner_scope(node, op.inner_inputs, scope))


def has_unchecked(outputs: Sequence[Variable]) -> bool:
    """Return whether some index is neither guarded nor known to be in range."""
    return any(_unchecked(outputs, {}))


def indexers(outputs: Sequence[Variable]) -> set[Variable]:
    """Return the inputs from which an index is computed on the way to `outputs`."""
    return {x for index, scope in _unchecked(outputs, {}) for x in _varying(index, scope)}


def guard(
    graph: FunctionGraph, *, lenient: bool, fixed: bool = True, scope: Scope | None = None
) -> bool:
    """Guard indices in place, and return whether there were any.

    `lenient` applies to those that vary with the inputs. The rest are guarded only if `fixed`.
    """
    scope, changed = scope or {}, False
    for node in graph.toposort():
        for position, axis in list(_unchecked_inputs(node)):
            array, index = node.inputs[0], node.inputs[position]
            if (varying := _varying(index, scope)) or fixed:
                op = Guard(
                    _label(array, _sources([array], scope), "array"),
                    _label(index, varying or _sources([index], scope), "index"),
                    bool(varying),
                    lenient and bool(varying),
                )
                new = op(pt.as_tensor(index), array.shape[axis])
                new = new if isinstance(index.type, pt.TensorType) else pt.scalar_from_tensor(new)
                graph.change_node_input(node, position, new)
                changed = True
        if isinstance(node.op, Scan | OpFromGraph) and has_unchecked(node.op.inner_outputs):
            inner = node.op.fgraph.unfreeze()
            within = _inner_scope(node, inner.inputs, scope)
            if guard(inner, lenient=lenient, fixed=fixed, scope=within):
                outputs = [x.type() for x in node.outputs]
                Apply(node.op.clone_with_inner_graph(inner), node.inputs, outputs)
                graph.replace_all(list(zip(node.outputs, outputs, strict=True)))
                changed = True
    return changed
