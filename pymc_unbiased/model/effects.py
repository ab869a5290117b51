"""Find a model's random effects, whose spread follows other variables."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.transforms import LogTransform, ZeroSumTransform
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Variable, ancestors, graph_inputs
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.recentring import Frame

# Each family's transform, and where its location and scale stand among its parameters.
FAMILIES = (
    (pm.Normal, type(None), 0, 1),
    (pm.Laplace, type(None), 0, 1),
    (pm.StudentT, type(None), 1, 2),
    (pm.LogNormal, LogTransform, 0, 1),
    (pm.ZeroSumNormal, ZeroSumTransform, None, 0),
)
REARRANGEMENTS = Subtensor | AdvancedSubtensor | DimShuffle
# Any effect left out keeps its funnel, but compiling costs ever more for each further variable.
MOST_VARIABLES = 500
# A scale must span this many roundings of its location, or the density loses its meaning.
FEWEST_ROUNDINGS = 16
LARGEST_HUB, MOST_HUBS = 16, 40  # coordinates, in one variable and in all


def find_effects(
    model: Any, inputs: Mapping[Variable, Variable], at: Mapping[Variable, Any]
) -> dict[Variable, Frame]:
    """Return the frames of effects by input, largest first. None depends on an effect."""
    families = {rv: family for rv in model.free_RVs if (family := _family(model, rv))}
    users = _users(model)
    found = {rv: _frame(model, rv, family, users) for rv, family in families.items()}
    found = {rv: frame for rv, frame in found.items() if _parents(model, frame.scale, frame.factor)}
    intercepts = Counter(x for frame in found.values() for x in _parents(model, frame.offset))
    own = {rv: inputs[model.rvs_to_values[rv]] for rv in found}
    integers = {inputs[value] for value in model.discrete_value_vars}
    frames: dict[Variable, Frame] = {}
    read: set[Variable] = set()
    for rv in sorted(found, key=lambda rv: -at[own[rv]].size):
        x, frame = own[rv], found[rv]
        if x in read or not at[x].size or len(frames) == MOST_VARIABLES:
            continue
        # An intercept that several effects share cannot be taken up by each of them.
        if any(each in found or intercepts[each] > 1 for each in _parents(model, frame.offset)):
            frame = frame._replace(offset=pt.zeros(()))
        if graphs.calls_python(frame):
            continue
        frame = _frozen(model, frame, inputs, at)
        location = frame.location.astype(rv.dtype)
        least = FEWEST_ROUNDINGS * np.finfo(rv.dtype).eps * abs(location)
        frame = frame._replace(location=location, least_scale=least)
        # Only now are a transform's bounds in view, which may read an effect too.
        sources = set(graph_inputs(frame))
        fits = all(_fits(part.type.shape, x.type.shape) for part in frame)
        if fits and sources.isdisjoint([x, *frames, *integers]):
            frames[x], read = frame, read | sources
    return frames


def find_hubs(model: Any, sizes: Mapping[Variable, int], recentred: set[str]) -> list[str]:
    """Name the few small value variables on which the spread of all the others may depend."""
    large = [x for x in sizes if sizes[x] > LARGEST_HUB or x.name in recentred]
    # A soft constraint on a sum comes after the factor, which cannot part it from an intercept.
    may_sum = model.potentials or any(isinstance(x.owner.op, pm.ICAR) for x in model.free_RVs)
    locations = set() if may_sum else _locations(model, {model.values_to_rvs[x] for x in large})
    small = [x for x in sizes if x not in large and model.values_to_rvs[x] not in locations]
    small.sort(key=sizes.__getitem__)
    totals = accumulate(sizes[x] for x in small)
    return [x.name for x, total in zip(small, totals, strict=True) if total <= MOST_HUBS]


def _locations(model: Any, effects: set[Variable]) -> set[Variable]:
    """Return the variables that only shift some of the `effects`, as an intercept does."""
    users, nodes = _users(model), list(toposort([*model.basic_RVs, *model.potentials]))
    stated, random, varied = set(model.basic_RVs), set(model.free_RVs), set(effects)
    for node in nodes:
        for reached in (random, varied):
            reached.update(() if reached.isdisjoint(node.inputs) else set(node.outputs) - stated)
    shifts: set[Variable] = set()

    def is_shift(node: Apply, x: Variable) -> bool:
        result, others = node.outputs[-1], [each for each in node.inputs if each is not x]
        operation = getattr(node.op, "scalar_op", getattr(node.op, "core_op", node.op))
        if result in effects:
            place = (_family(model, result) or (None,))[0]
            return place is not None and node.op.dist_params(node)[place] is x
        if isinstance(operation, ps.Add | ps.Sub):
            return result in shifts or not varied.isdisjoint(others)
        is_linear = isinstance(operation, ps.Mul | Dot | ViewOp | REARRANGEMENTS)
        is_once = len(others) == len(node.inputs) - 1
        return is_linear and is_once and random.isdisjoint(others) and result in shifts

    for x in (node.outputs[-1] for node in reversed(nodes)):
        if users[x] and all(is_shift(node, x) for node in users[x]):
            shifts.add(x)
    return {x for x in model.free_RVs if x in shifts and model.rvs_to_transforms[x] is None}


def _frozen(
    model: Any, frame: Frame, inputs: Mapping[Variable, Variable], at: Mapping[Variable, Any]
) -> Frame:
    """Return the frame in terms of `inputs`, with every shape known."""
    frozen = graphs.freeze(model.replace_rvs_by_values(list(frame)), inputs)
    parts = dict(zip(frame._fields, frozen, strict=True))
    shapes = graphs.shapes_at(parts, at)
    return Frame(
        *(pt.specify_shape(x, shapes[name]).astype("float64") for name, x in parts.items())
    )


def _fits(shape: Sequence[int], target: Sequence[int]) -> bool:
    """Return whether `shape` broadcasts to `target`, as a factor that is data may not."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(length in (1, wanted) for length, wanted in pairs)


def _family(model: Any, rv: Variable) -> tuple[int | None, int] | None:
    for family, transform, location, scale in FAMILIES:
        if (
            isinstance(rv.owner.op, family.rv_type)
            and type(model.rvs_to_transforms[rv]) is transform
        ):
            return location, scale
    return None


def _parents(model: Any, *variables: Variable) -> set[Variable]:
    """Return the free variables that these are functions of."""
    return set(ancestors(variables, blockers=model.basic_RVs)) & set(model.free_RVs)


def _follows_integer(model: Any, variable: Variable) -> bool:
    return any(not parent.dtype.startswith("float") for parent in _parents(model, variable))


def _users(model: Any) -> Mapping[Variable, set[Apply]]:
    """Return the operations that read each variable's values on the way to the log density."""
    users = defaultdict(set)
    for variable in ancestors([*model.basic_RVs, *model.potentials]):
        if variable.owner and not isinstance(variable.owner.op, Shape | Shape_i):
            for source in variable.owner.inputs:
                users[source].add(variable.owner)
    return users


def _frame(
    model: Any, rv: Variable, family: tuple[int | None, int], users: Mapping[Variable, set[Apply]]
) -> Frame:
    """Follow a variable through the sums, products and linear maps that are its only use.

    Once its elements have been rearranged, only scalars can still be matched with them. Once they
    have been weighted too, what is added later is no longer an offset of each. What follows an
    integer is passed over, since a move of that integer must leave the effect where it is.
    """
    parameters, transform = rv.owner.op.dist_params(rv.owner), model.rvs_to_transforms[rv]
    factor, offset, seen = pt.ones(()), pt.zeros(()), rv
    aligned = unweighted = transform is None
    while len(users[seen]) == 1 and not isinstance(transform, LogTransform):
        (node,) = users[seen]
        others, result = [x for x in node.inputs if x is not seen], node.outputs[0]
        if len(others) != len(node.inputs) - 1 or not isinstance(result.type, pt.TensorType):
            break
        operation = getattr(node.op, "scalar_op", node.op)
        if isinstance(operation, ps.TrueDiv) and node.inputs[0] is seen:
            operation, others = ps.mul, [1 / others[0]]
        aligned &= result.type.broadcastable == rv.type.broadcastable
        if isinstance(operation, ps.Add | ps.Mul):
            matched = [
                x if aligned else x.squeeze()
                for x in others
                if (aligned or all(x.broadcastable)) and not _follows_integer(model, x)
            ]
            if isinstance(operation, ps.Mul):
                factor, offset = pt.mul(factor, 1, *matched), pt.mul(offset, 1, *matched)
                unweighted &= len(matched) == len(others)
            elif unweighted:
                offset = pt.add(offset, 0, *matched)
        elif isinstance(operation, REARRANGEMENTS) and node.inputs[0] is seen:
            aligned = False
        elif isinstance(getattr(operation, "core_op", operation), Dot | CumOp):
            aligned = unweighted = False
        elif not isinstance(operation, ViewOp):
            break
        seen = result
    # A later switch may hide an infinity from the density, as it would not from the recentring.
    factor, offset = (pt.switch(pt.lt(abs(x), np.inf), x, 0.0) for x in (factor, offset))
    location = pt.zeros(()) if family[0] is None else parameters[family[0]]
    return Frame(location, parameters[family[1]], factor, offset, least_scale=pt.zeros(()))
