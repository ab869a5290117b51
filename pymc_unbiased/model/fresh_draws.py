"""Random draws within a compiled routine, as functions of a seed that it reads from the state."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.pytensorf import find_rng_nodes
from pytensor import shared
from pytensor.compile import Mode
from pytensor.graph import Apply, Constant, Variable, clone_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.terms.function import Place, UserFunction, unpack
from pymc_unbiased.model.terms.term import Term

# One call of NumPy needs no compiling, and is quicker without Numba's handling of its generator.
UNCOMPILED = Mode("py", "fast_compile").including("random_make_inplace")


class SeededDraws(Term):
    """The random `outputs`, given a seed and `inputs`. The `name` picks the stream of a seed."""

    def __init__(
        self, name: str, seed: Variable, inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        user = UserFunction(name, type(self), [seed, *inputs])
        super().__init__(user, [seed, *inputs], [x.ndim for x in outputs])
        own = {x: shared(np.random.default_rng()) for x in find_rng_nodes(outputs)}
        self._graph = list(inputs), clone_replace(list(outputs), own)

    @functools.cached_property
    def compiled(self) -> tuple[Any, list[Any]]:
        inputs, outputs = self._graph
        is_simple = all(isinstance(node.op, RandomVariable) for node in toposort(outputs))
        mode = UNCOMPILED if is_simple else None
        function = pm.compile(inputs, outputs, 0, mode, on_unused_input="ignore", trust_input=True)
        return function, find_rng_nodes(outputs)

    def evaluate(self, buffer: np.ndarray, inputs: list[Place], outputs: list[Place]) -> None:
        function, generators = self.compiled
        seed = self.user.name.encode() + buffer[inputs[0].span].tobytes()
        for generator in generators:
            seed = hashlib.sha256(seed).digest()
            words = {"state": int.from_bytes(seed[:16]), "inc": int.from_bytes(seed[16:]) | 1}
            state = {"bit_generator": "PCG64", "state": words, "has_uint32": 0, "uinteger": 0}
            generator.get_value(borrow=True).bit_generator.state = state
        try:
            drawn = function(*map(np.asarray, unpack(buffer, inputs[1:])))
            for place, values in zip(outputs, drawn, strict=True):
                buffer[place.span] = values.reshape(place.shape).ravel()
        except (ValueError, NotImplementedError) as error:
            raise ModelError(
                f"The {self.user.name} failed: {str(error).partition(chr(10))[0]}. It needs a "
                "sampler, a fixed shape, and parameters that are valid throughout the posterior."
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k != "compiled"}


def copied(outputs: Sequence[Variable], blockers: Sequence[Variable]) -> list[Variable]:
    """Return the same functions of `blockers`, with every other draw made afresh."""
    copies: dict[Variable, Variable] = {}
    for node in toposort(outputs, blockers):
        inputs = [
            shared(np.random.default_rng()) if isinstance(x.type, RandomType) else copies.get(x, x)
            for x in node.inputs
        ]
        for old, new in zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True):
            copies[old], new.name = new, None
    return [copies[x] for x in outputs]


def seeded(named: Mapping[str, Variable], seed: Variable, at: graphs.Probe) -> dict[str, Variable]:
    """Replace each random draw by a function of `seed`, and leave the rest to be compiled."""
    copies: dict[Variable, Variable] = {}
    count = 0
    for name, output in named.items():
        for node in toposort([output], list(copies)):
            inputs = [copies.get(x, x) for x in node.inputs]
            if graphs.is_draw(node.outputs[0]):
                count += 1
                copies |= _as_term(f"random draw {count}, in {name!r},", node, inputs, seed, at)
            elif inputs != node.inputs:
                copies |= zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True)
    return {name: copies.get(x, x) for name, x in named.items()}


def _as_term(
    name: str, node: Apply, inputs: Sequence[Variable], seed: Variable, at: graphs.Probe
) -> dict[Variable, Variable]:
    arguments: dict[Variable, Variable] = {}
    inner = []
    for x in inputs:
        if isinstance(x.type, RandomType):
            inner.append(shared(np.random.default_rng()))
        elif isinstance(x.type, TensorType) and not isinstance(x, Constant):
            inner.append(arguments.setdefault(x, x.type()))
        else:
            inner.append(x)
    pairs = zip(node.outputs, node.clone_with_new_inputs(inner).outputs, strict=True)
    drawn = {old: new for old, new in pairs if isinstance(old.type, TensorType)}
    shapes = graphs.shapes_at({str(number): x for number, x in enumerate(drawn)}, at)
    term = SeededDraws(name, seed, list(arguments.values()), list(drawn.values()))
    results = term.apply([seed, *arguments], list(shapes.values()))
    return {
        old: old.type.filter_variable(new.astype(old.dtype))
        for old, new in zip(drawn, results, strict=True)
    }
