"""The Op that stands for a user's function in a PyMC model, wherever PyMC evaluates it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Variable

from pymc_unbiased.compiler.callback import Callback, CallingOp
from pymc_unbiased.model.terms.adjoint import Adjoint, ask
from pymc_unbiased.model.terms.function import Place, Shape, UserFunction, places, unpack

# A vector, and where the arguments and the results lie in it.
type Record = tuple[np.ndarray, Sequence[Place], slice]


class Term(Callback):
    """A function as PyMC calls it: on a vector of the inputs' and outputs' shapes, then inputs.

    A step that has evaluated the term leaves its `record`, so that PyMC need not solve again.
    """

    vjp: Callable[..., Any] | None = None
    coarse: "Term | None" = None

    def __init__(
        self, user: UserFunction, inputs: Sequence[Variable], output_ndims: Sequence[int]
    ) -> None:
        self.user = user
        self.dtypes = [np.dtype(x.dtype) for x in inputs]
        self.ndims = [x.ndim for x in inputs] + list(output_ndims)
        self.record: Record | None = None
        self.has_other_steps = False
        self._header_size = sum(self.ndims)
        self._layouts: dict[bytes, tuple[list[Place], list[Place]]] = {}

    def __call__(self, buffer: np.ndarray) -> None:
        self.evaluate(buffer, *self._places(buffer))

    def results_in(self, buffer: np.ndarray) -> np.ndarray:
        return buffer[self._places(buffer)[1][0].span.start :]

    def _places(self, buffer: np.ndarray) -> tuple[list[Place], list[Place]]:
        header = buffer[: self._header_size]
        if (key := header.tobytes()) not in self._layouts:
            shapes = self.shapes(header)
            dtypes = self.dtypes + [float] * (len(shapes) - len(self.dtypes))
            layout = places(shapes, dtypes, len(header))
            self._layouts[key] = layout[: len(self.dtypes)], layout[len(self.dtypes) :]
        return self._layouts[key]

    def shapes(self, header: np.ndarray) -> list[Shape]:
        """Return the shape of each input, then of each output."""
        parts = np.split(header.astype(int), np.cumsum(self.ndims)[:-1])
        return [tuple(part.tolist()) for part in parts]

    def evaluate(self, buffer: np.ndarray, inputs: list[Place], outputs: list[Place]) -> None:
        raise NotImplementedError

    def set_record(self, record: Record | None, has_other_steps: bool) -> None:
        """Keep a step's latest solve, and whether other steps will evaluate the model next."""
        self.record, self.has_other_steps = record, has_other_steps

    def recorded_arguments(self) -> list[Any] | None:
        return None if self.record is None else unpack(*self.record[:2])

    def apply(self, inputs: Sequence[Variable], shapes: Sequence[Sequence[Any]]) -> list[Variable]:
        """Return the outputs as tensors of the given shapes, which may be symbolic."""
        lengths = [length for shape in (*(x.shape for x in inputs), *shapes) for length in shape]
        header = pt.stack(lengths).astype("float64") if lengths else pt.zeros(0, "float64")
        stops = [pt.constant(0, dtype="int64")]
        for shape in shapes:
            stops.append(stops[-1] + pt.mul(1, *shape))
        values = pt.concatenate([header, *(x.astype("float64").ravel() for x in inputs)])
        # These change the states that a checkpoint saves, so they must show in the digest.
        mark = [] if self.vjp is None else [pt.constant(True)]
        mark += [] if self.coarse is None else [pt.constant(2 + (self.coarse.vjp is not None))]
        flat = TermOp(self)(values, stops[-1], header, *inputs, *mark)
        return [
            flat[start:stop].reshape(tuple(shape)) if len(shape) else flat[start]
            for start, stop, shape in zip(stops, stops[1:], shapes, strict=False)
        ]

    @functools.cached_property
    def adjoint(self) -> Adjoint:
        """Its slot is in PyMC's machine code, so a new one would mean compiling again."""
        return Adjoint(self)

    def gradient(self, op: CallingOp, number: int, variable: Variable) -> Variable:
        remedy = (
            f"The pmu.Solver {self.user.name!r} has no gradient. Sample with "
            "`pm.sample(step=pmu.PCN())`, or give the Solver its gradient as `vjp`."
        )
        return grad_not_implemented(op, number, variable, remedy)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"record": None, "has_other_steps": False}


class TermOp(CallingOp):
    """A term's outputs, end to end. The inputs after the request and the size are for `Records`."""

    def __init__(self, term: Term) -> None:
        self.term = term

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [pt.dvector()])

    def implementation(self) -> tuple[Callable[..., np.ndarray], str]:
        slot = self.term.slot

        def run(request: np.ndarray, size: np.ndarray, *others: np.ndarray) -> np.ndarray:
            return ask(slot, request, size.item())

        return run, str(slot)

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[Variable]]:
        return [(node.inputs[1],)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        # A gradient passes through the request. A refusal names the input that it concerns.
        return [[x > 2 if self.term.vjp is None else x == 0] for x in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        if self.term.vjp is not None:
            request = inputs[0]
            solved = pt.concatenate([request, outputs[0]])
            weights = pt.concatenate([pt.zeros_like(request), cotangents[0]])
            gradient = self.term.adjoint.apply(solved, weights, in_routine=False)
            return [gradient[: request.shape[0]], *(DisconnectedType()() for _ in inputs[1:])]
        return [
            self.term.gradient(self, number, x) if number > 2 else DisconnectedType()()
            for number, x in enumerate(inputs)
        ]

    def __str__(self) -> str:
        return f"Python{{{self.term.user.name}}}"
