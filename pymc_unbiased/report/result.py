"""The DataTree that every estimator returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams

from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.target import ACCEPTANCE, DIVERGING, ENERGY, STEPS, log_densities

FORMAT_VERSION = 1
# What ArviZ expects to know of a trajectory, by its place in a state and its type.
TRAJECTORY = {
    "energy": (ENERGY, float),
    "diverging": (DIVERGING, bool),
    "acceptance_rate": (ACCEPTANCE, float),
    "n_steps": (STEPS, int),
}


def labelled(
    layout: Layout,
    flat: np.ndarray,
    leading: tuple[str, ...] = (),
    coords: Mapping[str, Any] | None = None,
    *,
    restore_dtypes: bool = False,
) -> xr.Dataset:
    """Label the last axis of `flat` by `layout`, and the axes before it by `leading`."""
    variables = {}
    sizes = dict(zip(leading, flat.shape, strict=False))
    for field, values in zip(layout, layout.split(flat).values(), strict=True):
        dims = field.axes
        sizes.update(zip(dims, field.shape, strict=True))
        # ArviZ cannot take quantiles of booleans.
        dtype = "int8" if field.dtype == "bool" else field.dtype
        typed = values.astype(dtype, copy=False) if restore_dtypes else values
        variables[field.name] = ((*leading, *dims), typed)
    known = coords or {}
    return xr.Dataset(variables, {dim: known.get(dim, _numbers(n)) for dim, n in sizes.items()})


def _numbers(count: int) -> np.ndarray:
    return np.arange(count) + rcParams["data.index_origin"]


def build_result(
    layout: Layout,
    replicates: np.ndarray,
    stats: Mapping[str, np.ndarray],
    attrs: Mapping[str, int | float | str],
    coords: Mapping[str, Any] | None = None,
    mcse: np.ndarray | None = None,
    groups: Mapping[str, xr.Dataset] | None = None,
    reasons: np.ndarray | None = None,
) -> xr.DataTree:
    """Average independent unbiased `replicates`, shaped (replicate, flat quantity).

    `groups` are further nodes. `reasons` say why some elements are declined; their `mcse` is NaN.
    """
    count, groups = len(replicates), groups or {}
    if mcse is None:
        mcse = replicates.std(axis=0, ddof=1) / np.sqrt(count)
    with np.errstate(all="ignore"):
        means = np.where(np.isnan(mcse), np.nan, replicates.mean(axis=0))
    if reasons is not None and reasons.any():
        names = [name for name, place in layout.slices.items() if reasons[place].any()]
        groups = {**groups, "declined": labelled(layout, reasons, (), coords)[names]}
    # Experiments have replicates of their own.
    taken = "replicate" in (*(coords or ()), *(dim for field in layout for dim in field.dims))
    along = "__replicate__" if taken else "replicate"
    by_replicate = {name: (along, values) for name, values in stats.items()}
    nodes = {
        "/": xr.Dataset(attrs={"format_version": FORMAT_VERSION, **_storable(attrs)}),
        "estimate": labelled(layout, means, (), coords),
        "mcse": labelled(layout, mcse, (), coords),
        "replicates": labelled(layout, replicates, (along,), coords),
        "replicate_stats": xr.Dataset(by_replicate, {along: _numbers(count)}),
        **groups,
    }
    return xr.DataTree.from_dict(nodes)


def _storable(attrs: Mapping[str, int | float | str]) -> dict[str, int | float | str]:
    """NetCDF holds no integer beyond 64 bits, so a longer seed is kept as text."""
    return {
        name: str(value) if isinstance(value, int) and value >= 2**63 else value
        for name, value in attrs.items()
    }


def chain_groups(
    layout: Layout, values: np.ndarray, states: np.ndarray, coords: Mapping[str, Any]
) -> dict[str, xr.Dataset]:
    """Label ordinary chains as `pm.sample` does, given at least the headers of their states."""
    dims = ("chain", "draw")
    posterior = labelled(layout, values, dims, coords, restore_dtypes=True)
    noted = {"lp": log_densities(states)}
    if states[..., STEPS].all():
        noted |= {name: states[..., at].astype(kind) for name, (at, kind) in TRAJECTORY.items()}
    stats = xr.Dataset({k: (dims, x) for k, x in noted.items()}, {k: posterior[k] for k in dims})
    return {"posterior": posterior, "sample_stats": stats}
