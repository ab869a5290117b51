"""A model's names, dims and coords, in a form that a result can hold and NetCDF can store."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.layout import Field


def check_labels(model: Any, drawn: Iterable[Field]) -> None:
    """Refuse now what would otherwise lose the run at its end, or when it is saved."""
    dims = model.named_vars_to_dims
    _check_group(model, list(drawn), ("chain", "draw"))
    for arrays in model_data(model).values():
        fields = [Field(k, np.shape(x), dims=tuple(dims.get(k, ()))) for k, x in arrays.items()]
        _check_group(model, fields, ())


def _check_group(model: Any, fields: Sequence[Field], leading: tuple[str, ...]) -> None:
    sizes = {dim: len(labels) for dim, labels in model.coords.items() if labels is not None}
    names = {field.name for field in fields}
    for field in fields:
        axes = field.axes
        for name in (field.name, *axes):
            if not isinstance(name, str) or name in ("", ".") or {"/", "\0"} & {*name}:
                raise ModelError(
                    f"NetCDF cannot store the name {name!r}. Rename it, as text without '/'."
                )
        if len(axes) != len(field.shape):
            raise ModelError(
                f"{field.name!r} has the shape {field.shape} but the dims {field.dims}. Give it "
                "one dim for each axis."
            )
        for axis, (dim, size) in enumerate(zip(axes, field.shape, strict=True)):
            if dim in (*leading, *names, *axes[:axis]):
                raise ModelError(
                    f"The result would use the name {dim!r} twice, once for axis {axis} of "
                    f"{field.name!r}. Give that axis a dim of its own."
                )
            if sizes.setdefault(dim, size) != size:
                raise ModelError(
                    f"{field.name!r} has {size} elements along {dim!r}, which has {sizes[dim]} "
                    "elsewhere. Correct its dims, or the coords."
                )


def model_data(model: Any) -> dict[str, dict[str, Any]]:
    return {"observed_data": find_observations(model), "constant_data": find_constants(model)}


def storable_labels(dim: str, labels: Iterable[Any]) -> Any:
    """Labels that NetCDF has no type for are saved as text. Only tuples are text in memory too."""
    flat = [
        f"({', '.join(map(str, x))})" if isinstance(x, tuple | list | np.ndarray) else x
        for x in labels
    ]
    coordinate = xr.Variable(dim, np.array(flat))
    if coordinate.dtype.kind not in "iufmMSU":
        coordinate.encoding["dtype"] = "U"
    return coordinate
