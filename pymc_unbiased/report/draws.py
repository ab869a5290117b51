"""Read draws and unbiased estimates out of whatever the user holds."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_unbiased.bounds.mixing import autocorrelation_time
from pymc_unbiased.core.checks import as_reals
from pymc_unbiased.core.errors import InvalidInputError

SAMPLE_DIMS = ("chain", "draw")
UNNAMED = "x"
# The node in which a selection keeps all the draws, since any of them may be perturbed.
UNSELECTED = "unselected"
_MOST_SHORT_CHAINS = 32
_JUDGED_ELEMENTS = 10
# Assumed for an event that never varied, when nothing beside it shows how the chains mix.
UNKNOWN_AUTOCORRELATION_TIME = 10.0

type Names = str | Sequence[str] | None


def node(data: Any, name: str) -> xr.Dataset:
    """One node of a DataTree, empty if there is no such thing."""
    found = isinstance(data, xr.DataTree) and name in data.children
    return data.children[name].to_dataset() if found else xr.Dataset()


def unbiased_estimates(data: Any, group: str) -> tuple[xr.Dataset, xr.Dataset]:
    """The estimates and their errors, which exist only for the posterior."""
    if group != "posterior" or not node(data, "mcse"):
        return xr.Dataset(), xr.Dataset()
    return node(data, "estimate"), node(data, "mcse")


def choose_names(var_names: Names, available: Sequence[Hashable]) -> list[Hashable]:
    """Apply `var_names` as ArviZ does: a leading ``~`` leaves a variable out."""
    if var_names is None:
        return list(available)
    listed = list(var_names) if np.iterable(var_names) and not isinstance(var_names, str) else None
    names: list[Any] = [var_names] if listed is None else listed
    absent = [name for name in names if name not in list(available)]
    left_out = [name[1:] for name in absent if isinstance(name, str) and name.startswith("~")]
    if len(left_out) < len(absent) or not set(left_out) <= set(available):
        raise InvalidInputError(f"`var_names` has {absent}, but there are only {list(available)}.")
    chosen = [name for name in available if name not in left_out] if left_out else names
    if not chosen:
        raise InvalidInputError(f"`var_names` selects nothing. Choose from {list(available)}.")
    return list(dict.fromkeys(chosen))


def as_dataset(data: Any, group: str) -> xr.Dataset:
    """Every variable of `group`, unchecked. Bare arrays are (draw,) or (chain, draw, ...)."""
    if isinstance(data, xr.DataTree):
        if group in data.children:
            return node(data, group)
        if not data.children:
            return data.to_dataset()
        raise InvalidInputError(
            f"There are no draws in a group {group!r}; the groups are {list(data.children)}. "
            "Choose one with `group`. Results of `debias`, or with `draws=0`, hold no draws."
        )
    if isinstance(data, xr.Dataset):
        return data
    if isinstance(data, pd.Series | pd.DataFrame):
        data = _by_draw_labels(data)
    if isinstance(data, Mapping | pd.DataFrame):
        arrays = {name: _as_array(values, name) for name, values in data.items()}
        try:
            return xr.Dataset({name: _without_scalars(array) for name, array in arrays.items()})
        except ValueError as error:
            raise InvalidInputError(f"The variables' draws do not line up: {error}") from error
    array = _as_array(data, UNNAMED)
    return array.to_dataset(name=UNNAMED if array.name is None else array.name)


def _by_draw_labels(table: pd.Series | pd.DataFrame) -> Any:
    """Rebuild the chains of a table that says which chain and draw each row is."""
    if table.ndim == 2 and set(SAMPLE_DIMS) <= set(table.columns):
        table = table.set_index(list(SAMPLE_DIMS))
    if not set(SAMPLE_DIMS) <= set(table.index.names):
        return table
    if not table.index.is_unique:
        raise InvalidInputError(
            "Several rows have the same `chain` and `draw`. Put the columns that tell them apart "
            "in the index too."
        )
    return table.sort_index().to_xarray()


def _without_scalars(array: xr.DataArray) -> xr.DataArray:
    """Two selections from one variable would clash over the labels that they were selected by."""
    return array.drop_vars([name for name, coord in array.coords.items() if not coord.ndim])


def _as_array(values: Any, name: Hashable) -> xr.DataArray:
    if isinstance(values, xr.DataArray):
        return values
    try:
        # Other types are refused only if they are chosen.
        array = np.asarray(values) if (reals := as_reals(values)) is None else reals
    except ValueError as error:
        raise InvalidInputError(f"The draws do not form an array: {error}") from error
    if array.ndim == 0:
        raise InvalidInputError(
            f"Expected a DataTree, Dataset or array of draws, not {type(values).__name__}."
        )
    if array.ndim > 1 and len(array) > max(array.shape[1], _MOST_SHORT_CHAINS):
        raise InvalidInputError(
            f"A bare array is (chain, draw, ...), so shape {array.shape} would be more chains than "
            "draws. If its first axis holds draws, pass `array[None]`. If it does hold chains, "
            "pass a DataArray with the dimensions 'chain' and 'draw'."
        )
    rest = [f"{name}_dim_{axis}" for axis in range(array.ndim - 2)]
    dims = ["draw"] if array.ndim == 1 else [*SAMPLE_DIMS, *rest]
    return xr.DataArray(array, dims=dims, name=getattr(values, "name", None))


def sample_dims(array: xr.DataArray) -> tuple[Hashable, ...]:
    """The dimensions along which `array` holds draws."""
    for dims in (SAMPLE_DIMS, ("draw",), ("sample",)):
        if set(dims) <= set(array.dims):
            return dims
    if array.dims == ("dim_0",):
        return array.dims
    raise InvalidInputError(
        f"{array.name!r} has dimensions {array.dims}, so it holds no draws. They must lie along "
        "'chain' and 'draw', or along 'draw' or 'sample' alone."
    )


def time_order(array: xr.DataArray) -> np.ndarray | slice:
    """The order in which stacked draws were made; any other would hide their autocorrelation."""
    if sample_dims(array) == ("sample",) and set(SAMPLE_DIMS) <= set(array["sample"].coords):
        return np.lexsort((array["draw"].to_numpy(), array["chain"].to_numpy()))
    return slice(None)


def by_chain(array: xr.DataArray) -> xr.DataArray:
    """Check one variable's draws, and view them as (chain, draw, ...)."""
    dims = sample_dims(array)
    if array.dtype.kind not in "biuf":
        raise InvalidInputError(f"{array.name!r} must hold real numbers, not {array.dtype}.")
    if any(array.sizes[dim] == 0 for dim in dims):
        raise InvalidInputError(f"{array.name!r} has no draws.")
    template = element_template(array)
    values = array.transpose(*dims, ...).to_numpy()
    values = values if len(dims) == 2 else values[None, time_order(array)]
    return xr.DataArray(values, template.coords, (*SAMPLE_DIMS, *template.dims), array.name)


def select_draws(data: Any, var_names: Names, group: str) -> dict[Hashable, xr.DataArray]:
    """The chosen variables, each as (chain, draw, ...)."""
    dataset = as_dataset(data, group)
    if not dataset:
        raise InvalidInputError("There are no variables with draws in `data`.")
    return {name: by_chain(dataset[name]) for name in choose_names(var_names, list(dataset))}


def select_coords(data: Any, group: str, coords: Mapping[str, Any] | None) -> Any:
    """Keep the labels in `coords`, in the draws and in any unbiased estimates and supports."""
    if not coords:
        return data
    draws = as_dataset(data, group)
    nodes = dict(zip(("estimate", "mcse"), unbiased_estimates(data, group), strict=True))
    nodes["support"] = node(data, "support")
    # Lists keep the dimension, and with it the label.
    kept = {dim: at if isinstance(at, slice) else np.atleast_1d(at) for dim, at in coords.items()}
    try:
        nodes = {
            name: each.sel({dim: at for dim, at in kept.items() if dim in each.dims})
            for name, each in nodes.items()
        }
        others = {name: node(data, name) for name in ("prior", "posterior")}
        return xr.DataTree.from_dict(others | nodes | {UNSELECTED: draws, group: draws.sel(kept)})
    except (KeyError, IndexError, ValueError) as error:
        raise InvalidInputError(f"`coords` does not match the draws: {error}") from error


def element_template(array: xr.DataArray) -> xr.DataArray:
    """One draw of `array`, for its dims and coords."""
    first = array.isel(dict.fromkeys(sample_dims(array), 0), drop=True)
    return first.drop_vars([*SAMPLE_DIMS, "sample"], errors="ignore")


def elements(array: xr.DataArray) -> Iterator[np.ndarray]:
    """Each scalar element's draws as floats, one at a time so that nothing large is copied."""
    values = array.to_numpy()
    for index in np.ndindex(values.shape[2:]):
        yield np.ascontiguousarray(values[:, :, *index], dtype=float)


def element_labels(template: xr.DataArray) -> list[str]:
    """ArviZ's label for each scalar element, such as ``theta[Choate]``."""
    if not template.dims:
        return [str(template.name)]
    positions = itertools.product(*(template[dim].to_numpy() for dim in template.dims))
    return [f"{template.name}[{', '.join(map(str, position))}]" for position in positions]


def all_labels(draws: Mapping[Hashable, xr.DataArray]) -> list[str]:
    """The label of every element of every variable."""
    return [label for array in draws.values() for label in element_labels(element_template(array))]


def slowest_mixing(data: Any, group: str) -> float:
    """The longest autocorrelation time in `group`, judged on a few elements of each variable."""
    times = [
        autocorrelation_time(series)
        for array in as_dataset(data, group).values()
        if "draw" in array.dims and array.dtype.kind in "biuf"
        for series in itertools.islice(elements(by_chain(array)), _JUDGED_ELEMENTS)
        if np.isfinite(series).all() and np.ptp(series) > 0
    ]
    return max(1.0, *times) if times else UNKNOWN_AUTOCORRELATION_TIME
