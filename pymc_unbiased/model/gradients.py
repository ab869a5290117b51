"""Gradients of a log density, taken after rewrites that keep them finite far out in the tails."""

from collections.abc import Sequence
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, clone_replace, rewrite_graph
from pytensor.graph.null_type import NullType
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter


def differentiate(
    terms: Sequence[Variable], inputs: Sequence[Variable], carried: Sequence[Variable] = ()
) -> tuple[list[Variable], dict[Variable, Variable]]:
    """Return the terms in a stable form, and their sum's gradient in the inputs that have one.

    `carried` outputs follow the terms through the same rewrites, so that they share their work.
    """
    # The rewrites work in place, and parts of the graph belong to others too.
    stable = rewrite_pregrad(clone_replace([*terms, *carried]))
    stable = list(rewrite_graph(stable, include=(), custom_rewrite=dfs_rewriter(_log_complement)))
    total = pt.add(*stable[: len(terms)])

    def gradient(wanted: Sequence[Variable]) -> dict[Variable, Variable]:
        try:
            found = pt.grad(total, [*wanted], disconnected_inputs="ignore", null_gradients="return")
        except (NotImplementedError, NullTypeGradError):
            return {}
        return dict(zip(wanted, found, strict=True))

    found = gradient(inputs) or {k: v for x in inputs for k, v in gradient([x]).items()}
    return stable, {k: v for k, v in found.items() if not isinstance(v.type, NullType)}


@node_rewriter([pt.log1p])
def _log_complement(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Take log(1 - p) and log(1 - p**a) from the log-odds of p, as p rounds to 1 beyond 37."""
    match _call(node.inputs[0]):
        case ps.Neg(), share:
            pass
        case ps.Mul(), Constant(data=factor), share if (factor == -1).all():
            pass
        case _:
            return None
    match _call(share):
        case ps.Sigmoid(), odds:
            stable = -pt.softplus(odds)
        case ps.Pow(), base, power if isinstance(_call(base)[0], ps.Sigmoid):
            stable = pt.log1mexp(-power * pt.softplus(-base.owner.inputs[0]))
        case _:
            return None
    return [stable] if node.outputs[0].type.in_same_class(stable.type) else None


def _call(variable: Variable) -> tuple[Any, ...]:
    """Return the elementwise operation that made a variable, or None, and then its inputs."""
    node = variable.owner
    return (getattr(node.op, "scalar_op", None), *node.inputs) if node else (None,)
