"""A Bambi model, as a PyMC model that reports what Bambi's own `fit` does."""

import sys
import weakref
from collections.abc import Container
from typing import Any

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable
from pytensor.graph.basic import clone_get_equiv

from pymc_unbiased.core.errors import ModelError

_VIEWS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class BambiView(pm.Model):
    """The variables of Bambi's backend, and how they make up its parameters."""

    parameters: dict[str, Variable]
    omitted: set[str]  # those that `fit` does not keep
    uncentred: dict[Variable, Variable]
    centring: dict[str, tuple[list[str], list[float]]]  # a scalar intercept's slopes and means


def from_bambi(model: Any) -> Any:
    """Return the view of a Bambi model, the same one until it changes, or else `model` itself."""
    bambi = sys.modules.get("bambi")
    if bambi is None or not isinstance(model, bambi.Model):
        return model
    if not model.built:
        model.build()
    backend = model.backend.model
    if backend not in _VIEWS or _VIEWS[backend].named_vars != backend.named_vars:
        _VIEWS[backend] = _view(model)
    return _VIEWS[backend]


def _view(model: Any) -> BambiView:
    backend, view = model.backend.model, object.__new__(BambiView)
    view.__dict__.update(backend.__getstate__())
    view.named_vars, view.named_vars_to_dims = {**backend.named_vars}, {**view.named_vars_to_dims}
    view.uncentred, view.centring = _uncentred_intercepts(model)
    view.parameters = {}
    # `predict` relies on this order of axes.
    order = sorted(backend.coords, key=lambda dim: dim.endswith("__factor_dim"))
    for variable in backend.free_RVs + backend.deterministics:
        name, value = variable.name, view.uncentred.get(variable, variable)
        dims = backend.named_vars_to_dims.get(name, ())
        if len(dims) > 1 and None not in dims:
            view.named_vars_to_dims[name] = ordered = sorted(dims, key=order.index)
            value = value.transpose([dims.index(dim) for dim in ordered])
        view.parameters[name] = value
    derived = {x.name for x in backend.deterministics}
    offsets = {f"{name}_offset" for name in derived} & {rv.name for rv in backend.free_RVs}
    view.omitted = offsets | (derived & {*model.family.likelihood.params})
    return view


def _uncentred_intercepts(model: Any) -> tuple[dict[Variable, Variable], dict[str, Any]]:
    """The backend centres its predictors, so its intercepts are those at the predictors' means."""
    backend, found, centring = model.backend.model, {}, {}
    for part in model.backend.distributional_components.values():
        if (design := part.design_matrix_without_intercept) is not None:
            terms = [part.component.intercept_term, *part.component.common_terms.values()]
            centred, *slopes = (backend[term.alias or term.name] for term in terms)
            rank = 1 + len(backend.named_vars_to_dims.get(centred.name, ()))
            rows = pt.concatenate([pt.atleast_Nd(slope, n=rank) for slope in slopes])
            found[centred] = centred - pt.dot(design.mean(axis=0), rows)
            if rank == 1:
                centring[centred.name] = [x.name for x in slopes], design.mean(axis=0).tolist()
    return found, centring


def refuse_backend(model: Any) -> None:
    """Bambi's backend keeps no record of the means that it took from the predictors."""
    if "__obs__" in model.coords and not isinstance(model, BambiView):
        raise ModelError(
            "This is the `backend.model` of a Bambi model, whose intercepts belong to centred "
            "predictors. Pass the Bambi model itself: `pmu.estimate(model)`. If the model is your "
            "own, rename its dimension '__obs__'."
        )


def as_reported(
    model: Any, found: dict[str, Variable], asked: Container[str] = ()
) -> dict[str, Variable]:
    """Let names, and intercepts in expressions, mean Bambi's. Omit what it does, unless `asked`."""
    refuse_backend(model)
    if not isinstance(model, BambiView):
        return found
    named = [*model.named_vars.values()]
    # The model's own variables, such as `mu`, go on using the centred intercepts.
    known = {x: model.uncentred.get(x, x) for x in named}
    copies = clone_get_equiv(named, [*found.values()], False, False, known)
    return {
        name: model.parameters.get(name, copies[x])
        for name, x in found.items()
        if name in asked or name not in model.omitted
    }


def always_drawn(model: Any) -> dict[str, Variable]:
    """Return what the posterior holds whether it is estimated or not: enough to predict from."""
    if isinstance(model, BambiView):
        return {name: x for name, x in model.parameters.items() if name not in model.omitted}
    return {rv.name: rv for rv in model.free_RVs}


def with_interface(model: Any, result: xr.DataTree) -> xr.DataTree:
    """Mark the groups of a Bambi model's result as `fit` does."""
    if isinstance(model, BambiView):
        version = sys.modules["bambi"].__version__
        for group in result.children.values():
            group.attrs.update(modeling_interface="bambi", modeling_interface_version=version)
    return result
