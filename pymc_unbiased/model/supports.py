"""Free variables whose log density, read as a density on the line, is not their law."""

from collections.abc import Collection, Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import _HurdleRV
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import CircularTransform
from pytensor.graph import Variable, ancestors, graph_replace, rewrite_graph
from pytensor.graph.traversal import walk
from pytensor.scalar import Second
from pytensor.tensor.shape import Shape, Shape_i

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.errors import ModelError

ATOMIC = CensoredRV | DiracDeltaRV | _HurdleRV


def refuse_false_densities(rvs: Sequence[Variable], all_rvs: Collection[Variable]) -> None:
    """Refuse a continuous variable with a point mass, on which no chain would ever land."""
    for rv in rvs:
        _refuse_hidden_prior(rv, all_rvs)
        parts = ancestors([rv], blockers=[other for other in all_rvs if other is not rv])
        own = [x for x in parts if x.owner and (x is rv or x not in all_rvs)]
        if rv.dtype.startswith("float") and any(isinstance(x.owner.op, ATOMIC) for x in own):
            raise ModelError(
                f"The free variable {rv.name!r} is continuous but has a point mass, as censored "
                "and hurdle variables do, and chains would miss that mass. Sample the uncensored "
                "variable, or a Bernoulli indicator, and make this one a Deterministic. If it "
                "holds missing data, leave those rows out."
            )


def _refuse_hidden_prior(rv: Variable, all_rvs: Collection[Variable]) -> None:
    """Refuse a variable that has a law to draw from, but a log density that is flat everywhere."""
    op = rv.owner.op
    is_from_library = type(op).__module__.partition(".")[0] in ("pymc", "pytensor")
    if is_from_library and not isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        return
    # Variables that are drawn together, as after marginalising, share one joint density.
    is_alone = sum(x in all_rvs for x in rv.owner.outputs) == 1
    if is_alone and _is_flat(rv) and _has_draws(rv, all_rvs):
        raise ModelError(
            f"The prior of {rv.name!r} is not in its `logp`, which ignores its value, so chains "
            "would take it for flat. If it has a step method of its own, as BART has, use "
            "`pm.sample` and give our steps only the other variables. Otherwise give it a `logp`, "
            "or declare it as `pm.Flat` or `pm.Uniform` if that is what you mean."
        )


def _is_flat(rv: Variable) -> bool:
    """Return whether the log density reads no more than the shape of the value."""
    value = rv.type()
    try:
        term = _logprob(rv.owner.op, (value,), *rv.owner.inputs)
    except NotImplementedError:  # PyMC derives the density from the graph that draws it.
        return False
    with graphs.interpreted():
        term = rewrite_graph(graphs.tensor(term), clone=True)
    return value not in walk([term], _read_inputs)


def _read_inputs(x: Variable) -> list[Variable]:
    if x.owner is None or isinstance(x.owner.op, Shape | Shape_i):
        return []
    # `zeros_like` and the like take only a shape from their first input.
    fills = isinstance(getattr(x.owner.op, "scalar_op", None), Second)
    return x.owner.inputs[1:] if fills else x.owner.inputs


def _has_draws(rv: Variable, all_rvs: Collection[Variable]) -> bool:
    """Return whether it can be drawn, which an improper variable cannot, whatever its parents."""
    parents = [x for x in all_rvs if x is not rv and isinstance(x.type, pt.TensorType)]
    drawn = graph_replace(rv, {x: pt.ones(x.shape, x.dtype) for x in parents}, strict=False)
    try:
        graphs.evaluate([graphs.tensor(drawn)], {})
    except Exception as error:  # A sampler that only rejects these parameters still exists.
        return not isinstance(error, NotImplementedError)
    return True


def angle_names(model: Any, values: Sequence[Variable]) -> list[str]:
    """Name the values that live on a circle, around which PyMC repeats their density."""
    transforms = (model.rvs_to_transforms[model.values_to_rvs[value]] for value in values)
    pairs = zip(values, transforms, strict=True)
    return [value.name for value, transform in pairs if isinstance(transform, CircularTransform)]
