"""Where a quantity can jump or kink, and so hide a rare value behind one that seems constant."""

from collections.abc import Collection, Mapping

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import SymbolicOp
from pytensor.graph import Variable, ancestors, graph_replace
from pytensor.graph.op import HasInnerGraph

from pymc_unbiased.compiler import graphs

KINKS = (
    *(ps.Maximum, ps.Minimum, ps.Clip, ps.Abs, ps.Sign, ps.Mod, ps.ArcTan2),
    *(ps.Floor, ps.Ceil, ps.Trunc, ps.IntDiv, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero),
)
EVENT_TRIALS = 32


def branches(output: Variable, inputs: Collection[Variable]) -> list[Variable]:
    """Return the variables on the way to `output` that can jump or kink as `inputs` move."""
    return [x for x in ancestors([output]) if x.owner and _is_branch(x, inputs)]


def _is_branch(variable: Variable, inputs: Collection[Variable]) -> bool:
    op, sources = variable.owner.op, variable.owner.inputs
    if any(_is_discrete(x) and graphs.can_jump(x, list(inputs)) for x in (variable, *sources)):
        return True
    kinks = isinstance(getattr(op, "scalar_op", None), KINKS)
    # PyTensor's own functions, such as softmax, branch only to avoid overflow.
    if isinstance(op, HasInnerGraph) and not isinstance(op, SymbolicOp):
        reals = [x for x in op.inner_inputs if not _is_discrete(x)]
        kinks = any(branches(x, reals) for x in op.inner_outputs)
    return kinks and graphs.depends_on(variable, inputs)


def _is_discrete(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", "f")[0] in "biu"


def branch_jumps(output: Variable, at: Mapping[Variable, np.ndarray]) -> np.ndarray:
    """Return how far the branches can move each element: 0 if not at all, and NaN if unknown."""
    found, rng = branches(output, at), np.random.default_rng(0)
    if not found:
        return np.zeros(())
    disturbed = {x: (x + rng.uniform(1, 2)).astype(x.dtype) for x in found if not _is_discrete(x)}
    events = {x: x.type() for x in found if x.dtype == "bool" and x is not output}
    perturbed = output + 1 if output in found else graph_replace(output, disturbed, strict=False)
    plain, perturbed, *outcomes = graphs.evaluate([output, perturbed, *events], at)
    jumps = np.zeros(np.shape(plain))
    # A function of events alone, such as a switch between two numbers, has few values to try.
    by_events = graph_replace(output, events, strict=False)
    if not graphs.depends_on(by_events, at):
        function = graphs.interpret(list(events.values()), [by_events])
        for chance in np.linspace(0, 1, EVENT_TRIALS):
            (value,) = function(*(rng.random(np.shape(x)) < chance for x in outcomes))
            jumps = np.maximum(jumps, abs(value - plain))
    is_unmoved = np.isclose(plain, perturbed, rtol=1e-9, atol=0)
    return np.where((jumps > 0) & (jumps < np.inf), jumps, np.where(is_unmoved, 0.0, np.nan))
