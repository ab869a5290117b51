"""Keep chains out of the far tails in which a density is only rounding error.

Gamma, beta, Student's t and their relatives subtract log-gamma functions. With a vast shape, what
is left can be any number, and a chain that once jumps to a high one stays for ever.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors, graph_replace

from pymc_unbiased.compiler import graphs

# The log-gamma function of this is rounded by about 0.05.
LARGEST_SHAPE = 1e13


def _log_gammas(terms: Sequence[Variable], inputs: Iterable[Variable]) -> list[Variable]:
    return [
        x
        for x in ancestors(terms)
        if x.owner
        and isinstance(getattr(x.owner.op, "scalar_op", None), ps.GammaLn)
        and graphs.depends_on(x, inputs)
    ]


def within_precision(
    terms: Sequence[Variable], inputs: Iterable[Variable], limit: float = LARGEST_SHAPE
) -> list[Variable]:
    """Make each log-gamma function of the `inputs` NaN beyond `limit`."""
    guarded = {
        x: x + pt.switch(x.owner.inputs[0] > limit, np.nan, 0).astype(x.dtype)
        for x in _log_gammas(terms, inputs)
    }
    return list(graph_replace(list(terms), guarded) if guarded else terms)


def near_the_limit(
    term: Variable, inputs: Mapping[Variable, Variable], points: Sequence[graphs.Probe]
) -> bool:
    """Return whether a term, which is finite at the points, has a shape near the limit at one."""
    if not _log_gammas([term], inputs) or graphs.calls_python([term]):
        return False
    sources = list(inputs.values())
    strict = within_precision(graphs.freeze([term], inputs), sources, LARGEST_SHAPE / 100)
    evaluate = graphs.interpret(sources, strict)
    return not all(np.isfinite(evaluate(*at.values())[0]).all() for at in points)
