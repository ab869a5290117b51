"""Draws from the prior of the moved variables, given the rest, for kernels to propose."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Variable, graph_replace

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.fresh_draws import SeededDraws

# These only cut the support, and turn a draw outside it into NaN, which is then rejected.
CUTTING_TRANSFORMS = ("log", "logodds", "interval", "ordered", "log_exp_m1")


def draw_from_prior(
    model: Any, moved: Sequence[Variable], inputs: Mapping[Variable, Variable], seed: Variable
) -> Variable:
    """Return the flat values of `moved`, drawn afresh, as a function of `seed` and `inputs`."""
    own = [model.values_to_rvs[value] for value in moved]
    others = [rv for rv in model.free_RVs + model.observed_RVs if rv not in own]
    given = dict(zip(others, model.replace_rvs_by_values(others), strict=True))
    values = graph_replace([_on_value_scale(model, rv) for rv in own], given, strict=False)
    for rv, value in zip(own, values, strict=True):
        if graphs.depends_on(value, moved):
            raise _refusal(rv, "depends on a variable whose bounds this step moves")
    point, sizes = pt.dvector("point"), [math.prod(x.type.shape) for x in inputs.values()]
    offsets = dict(zip(inputs.values(), itertools.accumulate(sizes, initial=0), strict=False))
    parts = dict(zip(inputs, graphs.unravel(offsets, point).values(), strict=True))
    flat = [x.astype("float64").ravel() for x in graphs.freeze(values, parts)]
    term = SeededDraws("draw from the prior", seed, [point], [pt.concatenate(flat)])
    whole = pt.concatenate([x.ravel() for x in inputs.values()])
    size = sum(math.prod(inputs[value].type.shape) for value in moved)
    return term.apply([seed, whole], [(size,)])[0]


def _on_value_scale(model: Any, rv: Variable) -> Variable:
    """Refuse a variable whose forward draws would not follow its term of the log density."""
    op, transform = rv.owner.op, model.rvs_to_transforms[rv]
    if getattr(op, "name", None) in ("flat", "half_flat"):
        raise _refusal(rv, "is improper")
    if isinstance(op, PartialObservedRV):
        raise _refusal(rv, "is partly observed")
    if transform is None:
        return rv
    usual = type(_default_transform(op, rv))
    parts = getattr(transform, "transform_list", [transform])
    if not all(type(x) is usual or x.name in CUTTING_TRANSFORMS for x in parts):
        raise _refusal(rv, f"has the transform {transform.name!r}, which its draws ignore")
    return transform.forward(rv, *rv.owner.inputs)


def _refusal(rv: Variable, why: str) -> ModelError:
    return ModelError(
        f'`proposal="prior"` cannot draw from the prior of {rv.name!r}, which {why}. Use the '
        'default, `proposal="fitted"`.'
    )
