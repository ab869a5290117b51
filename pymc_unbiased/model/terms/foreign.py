"""A user's own Op, such as one from `pytensor.wrap_py`, treated as a solver."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.gradient import NullType
from pytensor.graph import Apply
from pytensor.tensor import TensorType

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.terms.function import Place, checked_result, unpack


class ForeignTerm:
    """Stands where a `SolverTerm` would, and runs the Op's `perform`."""

    has_other_steps = False  # It is never given another step's solves.
    vjp = None

    def __init__(self, node: Apply) -> None:
        self.node = node.op.make_node(*(x.type() for x in node.inputs))

    def perform(self, arguments: Sequence[Any]) -> list[Any]:
        storage: list[list[Any]] = [[None] for _ in self.node.outputs]
        self.node.op.perform(self.node, [np.asarray(x) for x in arguments], storage)
        return [value for (value,) in storage]

    def solve(self, record: np.ndarray, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        for place, value in zip(outputs, self.perform(unpack(record, inputs)), strict=True):
            try:
                record[place.span] = checked_result(value, place.shape).ravel()
            except ValueError as fault:
                remedy = "It must return real arrays whose shapes never change."
                raise ModelError(f"{self.node.op} {fault}. {remedy}") from None


def is_black_box(node: Apply, gradient_wanted: bool) -> bool:
    """Return whether this is a user's own Op on real arrays, with no gradient to be used."""
    variables = [*node.inputs, *node.outputs]
    if not graphs.is_python(node.op) or not all(
        isinstance(x.type, TensorType) and np.dtype(x.dtype).kind in "biuf" for x in variables
    ):
        return False
    if not gradient_wanted:
        return True
    try:
        gradients = node.op.pullback(node.inputs, node.outputs, [x.type() for x in node.outputs])
    except NotImplementedError:
        return True
    return all(isinstance(grad.type, NullType) for grad in gradients)
