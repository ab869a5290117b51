"""The values that an expression can take, by interval arithmetic on its graph.

An interval may be wider than the truth, never narrower: an unknown operation is unbounded.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from scipy import special

# Each end is one number for all the elements, or an array that broadcasts to their shape.
type Interval = tuple[Any, Any]

_ANY, _POSITIVE, _UNIT = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)

# Operations go by the names of their classes, which `pymc.dims` and PyTensor share.
_MONOTONE: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Maximum": np.maximum,
    "Minimum": np.minimum, "Neg": np.negative, "Exp": np.exp, "Expm1": np.expm1,
    "Tanh": np.tanh, "ArcTan": np.arctan, "Floor": np.floor, "Ceil": np.ceil, "Erf": special.erf,
    "Erfc": special.erfc, "Sigmoid": special.expit, "Softplus": special.softplus,
    "Log": lambda x: np.log(np.maximum(x, 0)), "Log1p": lambda x: np.log1p(np.maximum(x, -1)),
    "Sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
}  # fmt: skip
_FIXED = {
    "Softmax": _UNIT, "Sin": (-1.0, 1.0), "Cos": (-1.0, 1.0), "Shape": _POSITIVE,
    "BernoulliRV": _UNIT, "GeometricRV": (1.0, np.inf), "PoissonRV": _POSITIVE,
    "NegBinomialRV": _POSITIVE, "HyperGeometricRV": _POSITIVE, "DiscreteWeibullRV": _POSITIVE,
    "MultinomialRV": _POSITIVE, "DirichletMultinomialRV": _POSITIVE,
}  # fmt: skip
# These only pick or move the elements of these inputs.
_SELECTIONS = {
    **dict.fromkeys(
        ["Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Reshape", "SpecifyShape", "Alloc",
         "Max", "Min", "ExtractDiag", "Transpose", "Index", "XTensorFromTensor",
         "TensorFromXTensor"],
        slice(1),
    ),
    "MakeVector": slice(None), "Join": slice(None), "MixtureRV": slice(2, None),
    "DiscreteUniformRV": slice(2, None), "DiracDeltaRV": slice(-1, None),
}  # fmt: skip
_TRANSFORMS = {
    "log": _POSITIVE, "log_exp_m1": _POSITIVE, "logodds": _UNIT, "simplex": _UNIT,
    "circular": (-np.pi, np.pi), "cholesky_corr": (-1.0, 1.0),
}  # fmt: skip


def ranges(model: Any, expressions: Sequence[Variable]) -> list[Interval]:
    """An interval that holds every value of each of `expressions`."""

    @functools.cache
    def interval(x: Variable) -> Interval:
        if x.owner is None:
            return _of_data(x)
        found = _of_operation(x, [interval(each) for each in x.owner.inputs])
        transforms = [model.rvs_to_transforms.get(x)]
        # A mixture's default may come with a warning, and its components tell as much.
        if "Mixture" not in type(x.owner.op).__name__ and hasattr(x.type, "dtype"):
            transforms.append(_default_transform(x.owner.op, x))
        for low, high in (_of_transform(each, x, interval) for each in transforms if each):
            found = np.maximum(found[0], low), np.minimum(found[1], high)
        return np.fmax(found[0], -np.inf), np.fmin(found[1], np.inf)

    with np.errstate(all="ignore"):
        for node in toposort(expressions):  # In order, so that the recursion stays shallow.
            interval(node.outputs[0])
        return [interval(x) for x in expressions]


def _of_data(x: Variable) -> Interval:
    value = np.asarray(x.get_value() if hasattr(x, "get_value") else getattr(x, "data", None))
    if value.dtype.kind not in "biuf" or not value.size:
        return _ANY
    # Named dimensions broadcast by name, which arrays do not.
    return _hull([(value, value)]) if hasattr(x.type, "dims") else (1.0 * value, 1.0 * value)


def _of_transform(
    transform: Any, rv: Variable, interval: Callable[[Variable], Interval]
) -> Interval:
    name = getattr(transform, "name", "")
    if name == "chain":
        return _of_transform(transform.transform_list[0], rv, interval)
    if name == "interval":
        named = not hasattr(transform, "args_fn")
        ends = (transform.lower, transform.upper) if named else transform.args_fn(*rv.owner.inputs)
        low, high = (
            _ANY if end is None else interval(end if named else pt.as_tensor(end)) for end in ends
        )
        return low[0], high[1]
    return _POSITIVE if getattr(transform, "positive", False) else _TRANSFORMS.get(name, _ANY)


def _of_operation(x: Variable, inputs: list[Interval]) -> Interval:
    op = getattr(x.owner.op, "core_op", x.owner.op)
    is_elementwise = type(op).__name__.endswith("Elemwise")
    name = type(op.scalar_op if is_elementwise else op).__name__
    if getattr(x.type, "dtype", None) == "bool":
        return _UNIT
    if name in _MONOTONE and len(inputs) == 1 and name not in ("Add", "Mul"):
        return _corners(_MONOTONE[name], *inputs)
    if name in _MONOTONE:
        return functools.reduce(functools.partial(_corners, _MONOTONE[name]), inputs)
    if name in _SELECTIONS:
        return _hull(inputs[_SELECTIONS[name]])
    match name, inputs:
        case (("Identity" | "ViewOp" | "Replicate"), [same]) | ("Second", [_, same]):
            return same
        case "Cast", [(low, high)]:
            return (low, high) if x.dtype == "float64" else (np.floor(low), np.ceil(high))
        case "DimShuffle", [ends]:
            order = [*op.shuffle, *op.drop]
            moved = (np.array(end, ndmin=len(order)).transpose(order) for end in ends)
            low, high = (end.reshape(end.shape[: len(op.shuffle)]) for end in moved)
            return np.expand_dims(low, tuple(op.augment)), np.expand_dims(high, tuple(op.augment))
        case "Abs", [base]:
            return _absolute(base)
        case "Sqr", [base]:
            return _corners(np.square, _absolute(base))
        case "Pow", [base, power]:
            is_even = np.all((power[0] == power[1]) & (power[0] % 2 == 0))
            is_monotone = is_even or np.all(base[0] >= 0)
            return _corners(np.power, _absolute(base), power) if is_monotone else _ANY
        case "Reciprocal", [divisor]:
            return _reciprocal(divisor)
        case "TrueDiv", [dividend, divisor]:
            return _corners(np.multiply, dividend, _reciprocal(divisor))
        case "Clip", _:
            return _corners(np.clip, *inputs)
        case "Switch", [_, first, second]:
            return np.minimum(first[0], second[0]), np.maximum(first[1], second[1])
        case (("Sum" | "Prod" | "CumOp" | "Dot"), _):
            return _POSITIVE if _hull(inputs)[0] >= 0 else _ANY
        case (("BinomialRV" | "BetaBinomialRV"), [_, _, trials, *_]):
            return 0.0, trials[1]
        case "CategoricalRV", _:
            return 0.0, (x.owner.inputs[-1].type.shape[-1] or np.inf) - 1
        case (("TruncatedRV" | "CensoredRV"), [*_, lower, upper]):
            return lower[0], upper[1]
    return _FIXED.get(name, _ANY)


def _corners(function: Callable[..., Any], *inputs: Interval) -> Interval:
    """The range of a function that is monotone in each input. The other corners cover a NaN."""
    values = [function(*corner) for corner in itertools.product(*inputs)]
    return functools.reduce(np.fmin, values), functools.reduce(np.fmax, values)


def _hull(inputs: Sequence[Interval]) -> Interval:
    return min(np.min(low) for low, _ in inputs), max(np.max(high) for _, high in inputs)


def _absolute(ends: Interval) -> Interval:
    return np.maximum(np.maximum(ends[0], -ends[1]), 0), np.maximum(-ends[0], ends[1])


def _reciprocal(ends: Interval) -> Interval:
    least, most = _absolute(ends)
    low = np.where(ends[0] >= 0, 1 / most, np.where(ends[1] < 0, -1 / least, -np.inf))
    return low, np.where(ends[1] <= 0, -1 / most, np.where(ends[0] > 0, 1 / least, np.inf))
