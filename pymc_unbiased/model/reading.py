"""From a user's model and names to a compiled model, which is kept for the next call."""

import difflib
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pymc.model.core import BaseModel
from pytensor.graph import Variable, graph_inputs

from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.core.guide import Choice
from pymc_unbiased.model import graphs
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.probit import is_uniform
from pymc_unbiased.model.starts import Starts

RESERVED_NAMES = ("chain", "draw", "replicate")


class Reading(NamedTuple):
    problem: CompiledModel
    starts: Starts
    choice: Choice | None = None


_LATEST: weakref.WeakKeyDictionary[Any, tuple[Any, Reading]] = weakref.WeakKeyDictionary()
_CONDITIONALS: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def find_model(model: Any) -> Any:
    """Return `model`, or the model on the context stack."""
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if model is None:
        raise ModelError("There is no model. Pass one, or call this inside `with pm.Model():`.")
    if not isinstance(model, BaseModel):
        raise ModelError(
            f"`model` must be a pm.Model, not {type(model).__name__}. "
            "For Bambi, call `build()` and pass `backend.model`."
        )
    if not model.free_RVs:
        raise ModelError("The model has no free variables. Add one without `observed=`.")
    return model


def read_model(
    model: Any,
    var_names: str | Iterable[str] | None = None,
    quantities: Mapping[str, Variable] | None = None,
    *,
    choice: Choice | None = None,
) -> Reading:
    """Prepare to estimate `var_names` and `quantities`, reusing the last reading if it fits."""
    estimated = _select(model, var_names) | _check_quantities(model, quantities)
    if not estimated:
        raise InvalidInputError("There is nothing to estimate: give `var_names` or `quantities`.")
    drawn = {rv.name: rv for rv in model.free_RVs if rv.name not in estimated}
    held, contents = _contents(model, estimated.values())
    options: dict[str, Any] = {
        "gradient": choice is None,
        "prior_draws": bool(choice and choice.draws_from_prior),
        "probit": bool(choice and not choice.from_prior),
    }
    key = (tuple(estimated), options, contents)
    if model not in _LATEST or _LATEST[model][0][0] != key:
        starts = Starts(model)
        expressions = _in_values(model, estimated), _in_values(model, drawn)
        problem = CompiledModel(model, starts.default, *expressions, **options)
        unguided = choice is None and not problem.follows_gradient
        if unguided and any(is_uniform(model, value) for value in model.value_vars):
            problem = CompiledModel(
                model, starts.default, *expressions, gradient=False, probit=True
            )
        _LATEST[model] = (key, held), Reading(problem, starts)
    return _LATEST[model][1]._replace(choice=choice)


def read_conditional(model: Any, moved: Sequence[Variable], **options: Any) -> CompiledModel:
    """Prepare to move some value variables given the rest, reusing the last reading if it fits."""
    held, contents = _contents(model, ())
    readings = _CONDITIONALS.setdefault(model, {})
    key = (tuple(value.name for value in moved), *options.items())
    if key not in readings or readings[key][0] != contents:
        start = graphs.initial_point(model)
        readings[key] = contents, held, CompiledModel(model, start, moved=moved, **options)
    return readings[key][2]


def require_gradient(problem: CompiledModel, method: str, *, exact: bool) -> None:
    """Refuse a model without a gradient. Unless `exact`, a few finite differences may fill in."""
    if problem.bracketed:
        raise ModelError(
            f"{method} needs a gradient, and a bracketed likelihood has none. Use pmu.ExactMH."
        )
    lacking = problem.target.differenced
    if not problem.follows_gradient or (exact and len(lacking)):
        raise ModelError(
            f"{method} needs a gradient, and the log density has none in "
            f"{problem.layout.label(int(lacking[0]))}. Give the Op that uses it a gradient, or "
            "sample that variable with pmu.PCN."
        )


def _contents(model: Any, expressions: Iterable[Variable]) -> tuple[list[Any], tuple[Any, ...]]:
    """Return objects to hold, which keeps their ids their own, and a key to them and the data."""
    everything = [*model.named_vars.values(), *model.rvs_to_values.values(), *expressions]
    held = [*everything, *model.rvs_to_transforms.values(), *model.rvs_to_initial_values.values()]
    return held, ([id(x) for x in held], graphs.data_digest(everything))


def _select(model: Any, var_names: str | Iterable[str] | None) -> dict[str, Variable]:
    known = {variable.name: variable for variable in model.free_RVs + model.deterministics}
    if var_names is None:
        return known
    is_list = isinstance(var_names, Iterable) and not isinstance(var_names, str | Variable)
    names = [getattr(name, "name", name) for name in (var_names if is_list else [var_names])]
    for name in names:
        if name not in known:
            closest = difflib.get_close_matches(str(name), known, n=8, cutoff=0)
            raise InvalidInputError(
                f"{name!r} in `var_names` is not a free variable or a Deterministic of the model. "
                f"The closest are {', '.join(map(repr, closest))}."
            )
    return {str(name): known[name] for name in names}


def _check_quantities(model: Any, quantities: Mapping[str, Variable] | None) -> dict[str, Variable]:
    example = "as in `quantities={'p': tau > 1}`"
    if not isinstance(quantities, Mapping | None):
        raise InvalidInputError(f"`quantities` must map names to expressions, {example}.")
    for name, expression in (quantities or {}).items():
        if not isinstance(name, str) or not name or "/" in name:
            raise InvalidInputError(f"The name {name!r} in `quantities` must be text without '/'.")
        if model.named_vars.get(name, expression) is not expression or name in model.coords:
            raise InvalidInputError(f"The model already uses the name {name!r}. Choose another.")
        if not isinstance(expression, Variable):
            raise InvalidInputError(
                f"The quantity {name!r} must be a PyTensor expression of the model's variables, "
                f"{example}, not {type(expression).__name__}. For equality, use `pm.math.eq`."
            )
    return dict(quantities or {})


def _in_values(model: Any, named: Mapping[str, Variable]) -> dict[str, Variable]:
    """Rewrite expressions of random variables as functions of the value variables."""
    expressions = dict(zip(named, model.replace_rvs_by_values(list(named.values())), strict=True))
    for name, expression in expressions.items():
        if name in RESERVED_NAMES:
            raise InvalidInputError(f"The result has a dimension {name!r}. Rename that variable.")
        if graphs.is_random(expression):
            raise ModelError(
                f"{name!r} is random even when the free variables are given: it uses a random "
                "draw, a minibatch or another model's variable. Leave it out, or use its "
                "conditional mean."
            )
        loose = [
            x
            for x in graph_inputs([expression])
            if not (hasattr(x, "data") or hasattr(x, "get_value") or x in model.value_vars)
        ]
        if loose:
            raise ModelError(f"{name!r} uses {loose[0]}, which is not a variable of the model.")
        if str(getattr(expression, "dtype", "complex")).startswith("complex"):
            raise ModelError(f"{name!r} is not a real array. Estimate its parts separately.")
    return expressions


def data_groups(model: Any) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    """Return the model's coords, and the groups in which `pm.sample` stores its data."""
    coords, dims = coords_and_dims_for_inferencedata(model)
    groups = {}
    for group, found in (("observed_data", find_observations), ("constant_data", find_constants)):
        if arrays := found(model):
            shaped = {name: x for name, x in arrays.items() if np.ndim(x)}
            data = dict_to_dataset(shaped, coords=coords, dims=dims, sample_dims=[])
            groups[group] = data.assign({k: x for k, x in arrays.items() if k not in shaped})
            groups[group].attrs = {}
    return coords, groups
