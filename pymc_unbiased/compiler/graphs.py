"""Questions about PyTensor graphs, and small operations on them."""

import contextlib
import hashlib
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression, make_initial_point_fn
from pytensor.compile import SharedVariable
from pytensor.graph import (
    Apply,
    FunctionGraph,
    Op,
    Variable,
    ancestors,
    clone_replace,
    rewrite_graph,
)
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.traversal import toposort
from pytensor.link.numba.dispatch import basic as numba_dispatch
from pytensor.tensor.random.type import RandomType

from pymc_unbiased.compiler import indices
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.jit.collector import collector_paused

# A value for each input of a graph.
type Probe = Mapping[Variable, np.ndarray]

# PyTensor's flags are global, and it and PyMC change them for a while as they build graphs.
# Threads that did so together would put back each other's changes.
_FLAGS = threading.RLock()


def tensor(variable: Variable) -> Variable:
    """Return a plain tensor, dropping the names of a `pymc.dims` variable."""
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def is_random(variable: Variable) -> bool:
    return any(isinstance(source.type, RandomType) for source in ancestors([variable]))


def is_draw(variable: Variable) -> bool:
    """Return whether the variable's own operation draws at random."""
    sources = variable.owner.inputs if variable.owner else ()
    return any(isinstance(source.type, RandomType) for source in sources)


def depends_on(variable: Variable, sources: Iterable[Variable]) -> bool:
    return not set(sources).isdisjoint(ancestors([variable]))


def freeze(outputs: Sequence[Variable], inputs: Mapping[Variable, Variable]) -> list[Variable]:
    """Put float64 `inputs` in place of value variables, and today's data in place of `pm.Data`."""
    replacements = {
        value: value.type.filter_variable(source.astype(value.dtype))
        for value, source in inputs.items()
    }
    for shared in _shared_data(outputs):
        replacements[shared] = shared.type.make_constant(shared.get_value(), shared.name)
    frozen = [tensor(output) for output in outputs]
    # `graph_replace` would take the time of the graph's size for each replacement.
    for node in toposort(frozen, blockers=replacements):
        if any(x in replacements for x in node.inputs):
            new = node.clone()
            new.inputs = [replacements.get(x, x) for x in node.inputs]
            replacements.update(zip(node.outputs, new.outputs, strict=True))
    frozen = [replacements.get(x, x) for x in frozen]
    if any(type(source.type).__name__ == "XTensorType" for source in ancestors(frozen)):
        frozen = rewrite_graph(frozen, include=("lower_xtensor",), clone=True)
    return list(frozen)


def _shared_data(outputs: Sequence[Variable]) -> Iterator[Variable]:
    for source in ancestors(outputs):
        if isinstance(source, SharedVariable) and not isinstance(source.type, RandomType):
            yield source


def unravel(offsets: Mapping[Variable, int], flat: Any) -> dict[Variable, Any]:
    """Cut each variable's part, in its shape, from a flat array or tensor."""
    return {
        x: flat[start : start + math.prod(x.type.shape)].reshape(x.type.shape)
        for x, start in offsets.items()
    }


def data_digest(outputs: Sequence[Variable]) -> str:
    """Hash the values of the shared data that `outputs` read."""
    digest = hashlib.sha256()
    for shared in _shared_data(outputs):
        value = shared.get_value(borrow=True)
        is_sparse = hasattr(value, "tocoo")
        for part in (value.data, value.indices, value.indptr) if is_sparse else (value,):
            if isinstance(part, np.ndarray | np.generic):
                digest.update(repr(part.shape).encode() + part.tobytes())
    return digest.hexdigest()


@contextlib.contextmanager
def flags(**changes: Any) -> Iterator[None]:
    """Work on graphs in one thread at a time, with any changes to PyTensor's flags."""
    changed = pytensor.config.change_flags(**changes)
    with _FLAGS, changed, np.errstate(all="ignore"), collector_paused():
        yield


def interpreted() -> contextlib.AbstractContextManager[None]:
    """Build and run graphs in plain Python, where even inner graphs need no C compiler."""
    return flags(cxx="")


@node_rewriter([pt.add, pt.mul])
def _fewer_operands(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Split a long sum or product, as the interpreter takes under 32 operands at once."""
    parts = node.inputs
    while len(parts) > 31:
        parts = [node.op(*some) for some in itertools.batched(parts, 31)]
    return None if parts is node.inputs else [node.op(*parts)]


def interpret(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    *,
    lenient: bool = True,
    stable: bool = False,
) -> Callable[..., list[np.ndarray]]:
    """Return a function for a few evaluations, which is not compiled to machine code.

    It is `stable` if rewritten against overflow as compiled code is. For `lenient`, see `guard`.
    """
    mode = pytensor.compile.get_mode("FAST_COMPILE").including("ShapeOpt")
    if stable:
        mode = pytensor.compile.Mode("py", "fast_run").excluding("fusion", "inplace", "BlasOpt")
    mode = mode.including("local_check_parameter_to_ninf_switch")
    mode = mode.register((dfs_rewriter(_fewer_operands), 100))
    with interpreted():
        if indices.has_unchecked(outputs):
            # An input may itself be computed, as a random variable is, and must not be copied.
            roots = {x: x.type(x.name) for x in inputs if x.owner}
            outputs = clone_replace(list(outputs), roots)
            inputs = [roots.get(x, x) for x in inputs]
            graph = FunctionGraph(outputs=list(outputs), copy_inputs=False, copy_orphans=False)
            indices.guard(graph, lenient=lenient)
            outputs = graph.outputs
        function = pytensor.function(
            list(inputs), list(outputs), mode=mode, on_unused_input="ignore"
        )

    def run(*values: np.ndarray) -> list[np.ndarray]:
        try:
            with interpreted():
                return list(function(*values))
        except indices.OutsideError as error:  # PyTensor has appended a dump of the node.
            raise indices.OutsideError(str(error).partition("\n")[0]) from None

    return run


def evaluate(outputs: Sequence[Variable], at: Probe) -> list[np.ndarray]:
    """Evaluate once, without compiling to machine code."""
    return interpret(list(at), outputs)(*at.values())


def check_indices(named: Iterable[tuple[str, Variable]], at: Probe) -> None:
    """Refuse an index that is out of range whatever the point."""

    def fault(outputs: list[Variable]) -> Exception | None:
        try:
            evaluate(outputs, at)
        except Exception as error:  # Other errors may not recur away from this point.
            return error
        return None

    unchecked = {x: name for name, x in named if indices.has_unchecked([x])}
    if unchecked and fault(list(unchecked)):
        for output, name in unchecked.items():
            if isinstance(error := fault([output]), indices.OutsideError):
                raise ModelError(f"{name!r} has an index out of range. {error}")


def shapes_at(named: Mapping[str, Variable], at: Probe) -> dict[str, tuple[int, ...]]:
    """Return each variable's shape, evaluating only those that its type leaves open."""
    shapes = {name: x.type.shape for name, x in named.items()}
    if unknown := [name for name, shape in shapes.items() if None in shape]:
        found = evaluate([named[name].shape for name in unknown], at)
        shapes.update(zip(unknown, (tuple(map(int, shape)) for shape in found), strict=True))
    return shapes


def initial_point(model: Any) -> dict[str, np.ndarray]:
    """Return the model's initial point, without compiling to machine code."""
    with interpreted():
        try:
            return make_initial_point_fn(model=model)(0)
        except IndexError:
            starts = make_initial_point_expression(
                free_rvs=model.free_RVs,
                rvs_to_transforms=model.rvs_to_transforms,
                initval_strategies=model.rvs_to_initial_values,
            )
            names = [rv.name for rv in model.free_RVs]
            check_indices(zip(names, freeze(starts, {}), strict=True), {})
            raise


def _operations(outputs: Sequence[Variable]) -> Iterator[Op]:
    for variable in ancestors(outputs):
        if variable.owner is not None:
            yield variable.owner.op
            if isinstance(variable.owner.op, HasInnerGraph):
                yield from _operations(variable.owner.op.inner_outputs)


def is_python(op: Op) -> bool:
    """Return whether this is a user's own Op, or one that calls a user's function."""
    dispatch = numba_dispatch.numba_funcify.dispatch
    return dispatch(type(op)) is dispatch(object) and (
        isinstance(op, pytensor.compile.ops.FromFunctionOp)
        or type(op).__module__.partition(".")[0] not in ("pytensor", "pymc")
    )


def calls_python(outputs: Sequence[Variable]) -> bool:
    """Return whether Python code, which Numba cannot compile, takes part."""
    return any(map(is_python, _operations(outputs)))


def can_jump(output: Variable, inputs: Sequence[Variable]) -> bool:
    """Return whether an integer or a comparison lies between the inputs and the output."""
    steps = [x for x in ancestors([output]) if getattr(x.type, "dtype", "f")[0] in "biu"]
    return not set(inputs).isdisjoint(indices.value_ancestors(steps))
