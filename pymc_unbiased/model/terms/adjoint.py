"""A solver's `vjp` as a node of a graph: in PyMC's own graphs, and in those that keep records."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable

from pymc_unbiased.compiler.callback import Callback, CallingOp, Settings, call_python, compiled


@compiled
def ask(slot: int, request: np.ndarray, size: int) -> np.ndarray:
    """Return the `size` numbers that a callback writes after the request."""
    buffer = np.empty(len(request) + size)
    for index in range(len(request)):
        buffer[index] = request[index]
    call_python(slot, buffer)
    return buffer[len(request) :]


class Adjoint(Callback):
    """Has `source` pull back weights, on three vectors that are each laid out as its own buffer.

    They hold a solve, the weights in the outputs' places, and the gradient in the inputs'.
    """

    def __init__(self, source: Any) -> None:
        self.source = source

    def __call__(self, buffer: np.ndarray) -> None:
        self.source.pull_back(*buffer.reshape(3, -1))

    def results_in(self, buffer: np.ndarray) -> np.ndarray:
        return buffer.reshape(3, -1)[2]

    @property
    def settings(self) -> np.ndarray:
        return np.array([self.slot])

    def apply(self, solved: Variable, weights: Variable, *, in_routine: bool) -> Variable:
        if in_routine:
            return RoutineAdjointOp()(solved, weights, Settings(self)())
        return AdjointOp(self)(solved, weights)


class RoutineAdjointOp(CallingOp):
    """It takes the slot from `Settings`, so that models with other solvers share its code."""

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [pt.dvector(shape=inputs[0].type.shape)])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0]]

    def implementation(self) -> tuple[Callable[..., np.ndarray], str]:
        def run(solved: np.ndarray, weights: np.ndarray, settings: np.ndarray) -> np.ndarray:
            return _pull_back(settings[0], solved, weights)

        return run, ""


class AdjointOp(RoutineAdjointOp):
    """It holds its slot, since PyMC's compiled functions have no `Settings`."""

    def __init__(self, adjoint: Adjoint) -> None:
        self.adjoint = adjoint

    def implementation(self) -> tuple[Callable[..., np.ndarray], str]:
        slot = self.adjoint.slot

        def run(solved: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return _pull_back(slot, solved, weights)

        return run, str(slot)


@compiled
def _pull_back(slot: int, solved: np.ndarray, weights: np.ndarray) -> np.ndarray:
    size = len(solved)
    request = np.empty(2 * size)
    for index in range(size):
        request[index], request[size + index] = solved[index], weights[index]
    return ask(slot, request, size)
