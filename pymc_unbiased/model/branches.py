"""Where a quantity can jump or kink, and so hide a rare value behind one that seems constant."""

from collections.abc import Collection, Mapping

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import SymbolicOp
from pytensor.graph import Variable, ancestors, graph_replace
from pytensor.graph.op import HasInnerGraph

from pymc_unbiased.model import graphs

KINKS = (
    *(ps.Maximum, ps.Minimum, ps.Clip, ps.Abs, ps.Sign, ps.Mod, ps.ArcTan2),
    *(ps.Floor, ps.Ceil, ps.Trunc, ps.IntDiv, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero),
)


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


def follows_a_branch(output: Variable, at: Mapping[Variable, np.ndarray]) -> np.ndarray | bool:
    """Return which flat elements change when every branch's value is disturbed."""
    found = branches(output, at)
    if not found or output in found:
        return bool(found)
    rng = np.random.default_rng(0)
    disturbed = {x: (x + rng.uniform(0.5, 1)).astype(x.dtype) for x in found if not _is_discrete(x)}
    plain, changed = graphs.evaluate([output, graph_replace(output, disturbed, strict=False)], at)
    return ~np.isclose(plain, changed, rtol=1e-9, atol=0).ravel()
