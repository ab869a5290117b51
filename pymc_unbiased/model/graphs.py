"""Questions about PyTensor graphs, and small operations on them."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pytensor.compile import SharedVariable
from pytensor.graph import (
    Op,
    Variable,
    ancestors,
    graph_replace,
    rewrite_graph,
)
from pytensor.graph.op import HasInnerGraph
from pytensor.link.numba.dispatch import basic as numba_dispatch
from pytensor.tensor.random.type import RandomType


def tensor(variable: Variable) -> Variable:
    """Return a plain tensor, dropping the names of a `pymc.dims` variable."""
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def is_random(variable: Variable) -> bool:
    return any(isinstance(source.type, RandomType) for source in ancestors([variable]))


def depends_on(variable: Variable, sources: Iterable[Variable]) -> bool:
    return not set(sources).isdisjoint(ancestors([variable]))


def freeze(outputs: Sequence[Variable], inputs: Mapping[Variable, Variable]) -> list[Variable]:
    """Put float64 `inputs` in place of value variables, and today's data in place of `pm.Data`."""
    replacements = {
        value: value.type.filter_variable(source.astype(value.dtype))
        for value, source in inputs.items()
    }
    for shared in _shared_data(outputs):
        replacements[shared] = shared.type.make_constant(shared.get_value())
    frozen = graph_replace([tensor(output) for output in outputs], replacements, strict=False)
    if any(type(source.type).__name__ == "XTensorType" for source in ancestors(frozen)):
        frozen = rewrite_graph(frozen, include=("lower_xtensor",), clone=True)
    return list(frozen)


def _shared_data(outputs: Sequence[Variable]) -> Iterator[Variable]:
    for source in ancestors(outputs):
        if isinstance(source, SharedVariable) and not isinstance(source.type, RandomType):
            yield source


def data_digest(outputs: Sequence[Variable]) -> str:
    """Hash the values of the shared data that `outputs` read."""
    values = [shared.get_value(borrow=True) for shared in _shared_data(outputs)]
    digest = hashlib.sha256()
    for value in values:
        is_sparse = hasattr(value, "tocoo")
        for part in (value.data, value.indices, value.indptr) if is_sparse else (value,):
            if isinstance(part, np.ndarray | np.generic):
                digest.update(repr(part.shape).encode() + part.tobytes())
    return digest.hexdigest()


@contextlib.contextmanager
def interpreted() -> Iterator[None]:
    """Build and run graphs in plain Python, where even inner graphs need no C compiler."""
    with pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
        yield


def interpret(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Callable[..., list[np.ndarray]]:
    """Return a function for a few evaluations, which is not compiled to machine code."""
    mode = pytensor.compile.get_mode("FAST_COMPILE").including(
        "local_check_parameter_to_ninf_switch", "ShapeOpt"
    )
    with interpreted():
        function = pytensor.function(
            list(inputs), list(outputs), mode=mode, on_unused_input="ignore"
        )
    return np.errstate(all="ignore")(function)


def evaluate(outputs: Sequence[Variable], at: Mapping[Variable, np.ndarray]) -> list[np.ndarray]:
    """Evaluate once, without compiling to machine code."""
    with interpreted():
        return list(interpret(list(at), outputs)(*at.values()))


def shapes_at(
    named: Mapping[str, Variable], at: Mapping[Variable, np.ndarray]
) -> dict[str, tuple[int, ...]]:
    """Return each variable's shape, evaluating only those that its type leaves open."""
    shapes = {name: x.type.shape for name, x in named.items()}
    if unknown := [name for name, shape in shapes.items() if None in shape]:
        found = evaluate([named[name].shape for name in unknown], at)
        shapes.update(zip(unknown, (tuple(map(int, shape)) for shape in found), strict=True))
    return shapes


def initial_point(model: Any) -> dict[str, np.ndarray]:
    """Return the model's initial point, without compiling to machine code."""
    with interpreted():
        return make_initial_point_fn(model=model)(0)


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
    shapes = [x for x in steps if x.owner and type(x.owner.op).__name__.startswith("Shape")]
    return not set(inputs).isdisjoint(ancestors(steps, blockers=shapes))


def indexes_by(output: Variable, sources: Sequence[Variable]) -> bool:
    """Return whether an array is indexed by any of `sources` on the way to `output`."""
    nodes = [x.owner for x in ancestors([output]) if x.owner]
    indices = [
        x for node in nodes if "Subtensor" in type(node.op).__name__ for x in node.inputs[1:]
    ]
    return any(can_jump(index, sources) for index in indices)
