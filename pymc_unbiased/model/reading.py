"""From a user's model and names to a compiled model, which is kept for the next call."""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.model.core import BaseModel
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.bambi import always_drawn, as_reported
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.labels import check_labels, model_data, storable_labels
from pymc_unbiased.model.normal_scores import NORMAL_SCORES, uniform_names
from pymc_unbiased.model.quantities import read_quantities
from pymc_unbiased.model.starts import Starts


class PreparedModel(NamedTuple):
    """A compiled model, with its starting points, its quantities and the user's choice of step."""

    problem: CompiledModel
    starts: Starts
    estimated: dict[str, Variable]
    choice: Choice | None = None


_LATEST: weakref.WeakKeyDictionary[Any, tuple[Any, PreparedModel]] = weakref.WeakKeyDictionary()
_CONDITIONALS: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def find_model(model: Any) -> Any:
    """Return `model`, or the model on the context stack."""
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if model is None:
        raise ModelError("There is no model. Pass one, or call this inside `with pm.Model():`.")
    if not isinstance(model, BaseModel):
        remedy = "Pass the model itself, or call this inside `with model:`."
        if isinstance(model, int):
            remedy = "Give numbers by keyword, as in `draws=1000`."
        elif hasattr(model, "backend"):
            remedy = "A Bambi model goes to `pmu.estimate` or `pmu.estimate_multilevel`."
        raise ModelError(f"`model` must be a pm.Model, not {type(model).__name__}. {remedy}")
    if not model.free_RVs:
        raise ModelError("The model has no free variables. Add one without `observed=`.")
    return model


def read_model(
    model: Any,
    var_names: str | Iterable[str] | None = None,
    quantities: Mapping[str, Variable] | None = None,
    *,
    choice: Choice | None = None,
    multivariate: bool = True,
    recentre: bool = False,
    backend: str | None = None,
) -> PreparedModel:
    """Prepare to estimate `var_names` and `quantities`, reusing the last result if it fits."""
    found = read_quantities(model, var_names, quantities)
    estimated = as_reported(model, found, (quantities or ()) if var_names is None else found)
    drawn = _only_drawn(model, estimated)
    held, contents = _contents(model, estimated.values())
    options: dict[str, Any] = {
        "gradient": choice is None,
        "prior_draws": bool(choice and choice.draws_from_prior),
        "probit": bool(choice and not choice.from_prior),
        "multivariate": multivariate and choice is None,
        "recentre": recentre,
        "backend": backend,
    }
    key = (tuple(estimated), options, contents)
    if model not in _LATEST or _LATEST[model][0][0] != key:
        starts = Starts(model)
        problem = CompiledModel(model, starts.default, estimated, drawn, **options)
        gradient_free = choice is None and not problem.follows_gradient
        if gradient_free and uniform_names(model, model.value_vars):
            problem = CompiledModel(
                model,
                starts.default,
                estimated,
                drawn,
                gradient=problem.follows_coarse_gradient,
                probit=True,
                backend=backend,
            )
        _LATEST[model] = (key, held), PreparedModel(problem, starts, estimated)
    check_labels(model, _LATEST[model][1].problem.quantities)
    return _LATEST[model][1]._replace(choice=choice)


def _only_drawn(model: Any, estimated: Mapping[str, Variable]) -> dict[str, Variable]:
    return {name: x for name, x in always_drawn(model).items() if name not in estimated}


def in_pymc_coordinates(model: Any, prepared: PreparedModel) -> PreparedModel:
    """Return the same density and quantities, with no chart but normal scores."""
    charts = prepared.problem.layout.charts.values()
    if all(chart is NORMAL_SCORES for chart in charts):
        return prepared
    estimated, start = prepared.estimated, prepared.starts.default
    drawn = _only_drawn(model, estimated)
    return prepared._replace(problem=CompiledModel(model, start, estimated, drawn, gradient=False))


def read_conditional(model: Any, moved: Sequence[Variable], **options: Any) -> CompiledModel:
    """Prepare to move some value variables given the rest, reusing the last result if it fits."""
    held, contents = _contents(model, ())
    compiled = _CONDITIONALS.setdefault(model, {})
    key = (tuple(value.name for value in moved), *options.items())
    if key not in compiled or compiled[key][0] != contents:
        start = graphs.initial_point(model)
        compiled[key] = contents, held, CompiledModel(model, start, moved=moved, **options)
    return compiled[key][2]


def require_gradient(problem: CompiledModel, method: str, *, exact: bool) -> None:
    """Refuse a model without a gradient. Unless `exact`, a few finite differences may fill in."""
    if problem.bracketed:
        raise ModelError(
            f"{method} needs a gradient, and a bracketed likelihood has none. Use pmu.ExactMH."
        )
    lacking = problem.lacks_gradient
    if len(lacking) and (exact or not problem.follows_gradient):
        raise ModelError(
            f"{method} needs a gradient, and the log density has none in "
            f"{problem.layout.label(int(lacking[0]))}, which feeds a pmu.Solver or an Op with no "
            "gradient. Sample that variable with pmu.PCN, or give the Solver a `vjp`."
        )


def _contents(model: Any, expressions: Iterable[Variable]) -> tuple[list[Any], tuple[Any, ...]]:
    """Return objects to keep alive, so that their ids are not reused, and a cache key."""
    everything = [*model.named_vars.values(), *model.rvs_to_values.values(), *expressions]
    held = [*everything, *model.rvs_to_transforms.values(), *model.rvs_to_initial_values.values()]
    return held, ([id(x) for x in held], graphs.data_digest(everything))


def data_groups(model: Any) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    """Return the model's coords, and the groups in which `pm.sample` stores its data."""
    coords = {dim: storable_labels(dim, x) for dim, x in model.coords.items() if x is not None}
    dims: Any = {name: list(x) for name, x in model.named_vars_to_dims.items()}
    groups = {}
    for group, arrays in model_data(model).items():
        if arrays:
            shaped = {name: x for name, x in arrays.items() if np.ndim(x)}
            data = dict_to_dataset(shaped, coords=coords, dims=dims, sample_dims=[])
            groups[group] = data.assign({k: x for k, x in arrays.items() if k not in shaped})
            groups[group].attrs = {}
    return coords, groups
