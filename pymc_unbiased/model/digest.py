"""Digests of a model as its user wrote it, before PyMC or this package rewrite anything."""

import hashlib
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Op, Variable, ancestors
from pytensor.graph.op import HasInnerGraph
from pytensor.scalar import Cast
from pytensor.tensor.random.type import RandomType

from pymc_unbiased.compiler import graphs
from pymc_unbiased.model.normal_scores import NormalScores
from pymc_unbiased.model.terms.term import TermOp


class Digester:
    """Hashes operations, constants and data. `is_opaque` once it meets code that it cannot read."""

    def __init__(self, model: Any) -> None:
        self.is_opaque, self._model = False, model
        self._known = {x: f"variable {x.name}" for x in (*model.basic_RVs, *model.value_vars)}

    def of_model(self) -> str:
        """Hash every distribution, observation, transform and potential."""
        model = self._model
        terms = {x.name: x for x in model.potentials}
        for rv in model.basic_RVs:
            value, transform = model.rvs_to_values[rv], model.rvs_to_transforms.get(rv)
            parts = terms[rv.name] = [rv.owner.op, rv.owner.inputs, rv.index, value]
            if transform is not None and not isinstance(transform, NormalScores):
                parts.append(transform.backward(value, *rv.owner.inputs))
            # The density of a CustomDist, even within a mixture, is not in its graph.
            own = ancestors(rv.owner.inputs, blockers=model.basic_RVs)
            draws = [rv, *(x for x in own if x not in self._known and graphs.is_draw(x))]
            if not all(_is_from_library(x.owner.op) for x in draws):
                parts.append(model.logp(vars=[rv], sum=False))
        return self.of(terms)

    def of(self, thing: Any) -> str:
        return hashlib.sha256(self._describe(thing)).hexdigest()

    def _describe(self, thing: Any) -> bytes:
        if isinstance(thing, Variable):
            return self._variable(thing).encode()
        if isinstance(thing, np.ndarray | np.generic) and thing.dtype.kind in "biuf":
            # Releases of PyTensor differ in the types that they give to numbers.
            return f"{thing.dtype == bool}{thing.shape}".encode() + thing.astype("<f8").tobytes()
        if isinstance(thing, Mapping):
            thing = sorted(thing.items(), key=lambda item: str(item[0]))
        elif isinstance(thing, set | frozenset):
            thing = sorted(thing, key=str)
        elif hasattr(thing, "tocoo"):
            thing = [thing.format, thing.shape, thing.data, thing.indices, thing.indptr]
        elif isinstance(thing, Op):
            thing = self._operation(thing)
        if isinstance(thing, list | tuple):
            return f"({','.join(map(self.of, thing))})".encode()
        return re.sub(" at 0x[0-9a-fA-F]+", "", repr(thing)).encode()

    def _variable(self, variable: Variable) -> str:
        # A loop in a model can make a graph too deep for recursion.
        pending = [variable]
        while pending:
            if (x := pending.pop()) in self._known:
                continue
            if x.owner is None:
                self._known[x] = self.of(_value(x))
                continue
            inputs = x.owner.inputs[3:] if isinstance(x.owner.op, TermOp) else x.owner.inputs
            if unknown := [each for each in inputs if each not in self._known]:
                pending += [x, *unknown]
            elif not isinstance(getattr(x.owner.op, "scalar_op", x.owner.op), Cast):
                node = self.of([x.owner.op, inputs])
                for number, output in enumerate(x.owner.outputs):
                    self._known.setdefault(output, f"{node} {number}")
            else:
                keeps_value = inputs[0].dtype != "bool" and np.can_cast(inputs[0].dtype, x.dtype)
                self._known[x] = (
                    self._known[inputs[0]] if keeps_value else self.of([x.dtype, inputs])
                )
        return self._known[variable]

    def _operation(self, op: Op) -> list[Any]:
        if isinstance(op, TermOp) or graphs.is_python(op):
            self.is_opaque = True
            return ["Python"]
        self.is_opaque |= not _is_from_library(op)
        # Options that are off are left out, since later releases of PyTensor add some.
        options = {
            name: getattr(op, name, None) for name in (*getattr(op, "__props__", ()), "info")
        }
        options = {name: x for name, x in options.items() if x is not None and x is not False}
        if isinstance(op, HasInnerGraph):
            outer = self._known
            self._known = {x: f"input {number}" for number, x in enumerate(op.inner_inputs)}
            options["graph"] = self.of(list(op.inner_outputs))
            self._known = outer
        return [type(op).__name__, options]


def _value(source: Variable) -> Any:
    if isinstance(source.type, RandomType):
        return "generator"
    if isinstance(source, SharedVariable):
        return source.get_value(borrow=True)
    return source.data if isinstance(source, Constant) else source.name


def _is_from_library(op: Op) -> bool:
    """Return whether PyMC or PyTensor defines this class, and did not make it for a user."""
    kind = type(getattr(op, "core_op", op))
    is_defined = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return is_defined and kind.__module__.partition(".")[0] in ("pymc", "pytensor")
