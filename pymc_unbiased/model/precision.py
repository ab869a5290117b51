"""Keep chains out of the far tails in which a density is only rounding error.

Gamma, beta, Student's t and their relatives subtract log-gamma functions. With a vast shape, what
is left can be any number, and a chain that once jumps to a high one stays for ever.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors, graph_replace

from pymc_unbiased.compiler import graphs

# The log-gamma function of this is rounded by about 0.05.
LARGEST_SHAPE = 1e13


def within_precision(
    terms: Sequence[Variable], inputs: Sequence[Variable], limit: float = LARGEST_SHAPE
) -> list[Variable]:
    """Make each log-gamma function of the `inputs` NaN beyond `limit`."""
    guarded = {
        x: x + pt.switch(x.owner.inputs[0] > limit, np.nan, 0).astype(x.dtype)
        for x in ancestors(terms)
        if x.owner
        and isinstance(getattr(x.owner.op, "scalar_op", None), ps.GammaLn)
        and graphs.depends_on(x, inputs)
    }
    return list(graph_replace(list(terms), guarded) if guarded else terms)


def near_the_limit(terms: Mapping[str, Variable], points: Sequence[graphs.Probe]) -> str | None:
    """Name a term that has a shape near the limit at one of the points, whose terms are finite."""
    inputs = list(points[0])
    for name, term in terms.items():
        (strict,) = within_precision([term], inputs, LARGEST_SHAPE / 100)
        if strict is not term and not graphs.calls_python([term]):
            evaluate = graphs.interpret(inputs, [strict])
            if not all(np.isfinite(evaluate(*at.values())[0]).all() for at in points):
                return name
    return None
