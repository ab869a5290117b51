"""Label bounds and budgets, with the diagnostics for each."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_unbiased.bounds.draws.quantity import Side
from pymc_unbiased.core.errors import InvalidInputError

DIAGNOSTICS = ["reliable", "ess", "tail_shape", "weight_shape", "draws_needed"]

type Nodes = dict[str, xr.DataArray]


def label_sides(
    sides: Iterable[Sequence[Side]], template: xr.DataArray, axes: Mapping[str, Sequence[Any]]
) -> Nodes:
    """Label, for each element of `template`, the sides that run along `axes`.

    The answer has the keys ``value``, ``mcse``, ``reliability`` and ``reason``.
    """
    refuse_reserved([template.name, *template.dims, *template.coords], [*axes, "diagnostic"])
    inner = tuple(map(len, axes.values()))
    figures = np.empty((template.size, int(np.prod(inner)), len(Side._fields) - 1))
    reasons = np.empty(figures.shape[:2], dtype=object)
    for row, of_element in enumerate(sides):
        figures[row] = [side[:-1] for side in of_element]
        reasons[row] = [side.reason for side in of_element]

    def labelled(values: np.ndarray, **last: Sequence[str]) -> xr.DataArray:
        shaped = values.reshape(template.shape + inner + values.shape[2:])
        array = xr.DataArray(shaped, template.coords, (*template.dims, *axes, *last), template.name)
        return array.assign_coords({**axes, **last})

    return {
        "value": labelled(figures[..., 0]),
        "mcse": labelled(figures[..., 1]),
        "reliability": labelled(figures[..., 2:], diagnostic=DIAGNOSTICS),
        "reason": labelled(reasons),
    }


def refuse_reserved(names: Iterable[Hashable], reserved: Sequence[str]) -> None:
    """Refuse a user's name that the result needs for itself."""
    for name in names:
        if name in reserved:
            raise InvalidInputError(
                f"The result uses the name {name!r} for itself. Rename that variable or "
                "dimension, or leave it out with `var_names`."
            )


def as_tree(variables: Sequence[Nodes], value_path: str, attrs: Mapping[str, Any]) -> xr.DataTree:
    """Gather each variable's arrays into nodes, with the values at `value_path`."""
    for variable in variables:
        if "/" in str(name := variable["value"].name):
            raise InvalidInputError(f"A DataTree cannot hold the '/' in {name!r}. Rename it.")
    nodes = {
        value_path if key == "value" else key: xr.Dataset({v[key].name: v[key] for v in variables})
        for key in variables[0]
    }
    tree = xr.DataTree.from_dict(nodes)
    tree.attrs.update(attrs)
    return tree


def as_array(nodes: Nodes, name: str) -> xr.DataArray:
    """One variable's values, with the diagnostics as coordinates."""
    refuse_reserved(nodes["value"].coords, [*DIAGNOSTICS, "mcse", "reason"])
    figures = {key: nodes["reliability"].sel(diagnostic=key, drop=True) for key in DIAGNOSTICS}
    figures["reliable"] = figures["reliable"].astype(bool)
    diagnostics = {"mcse": nodes["mcse"], **figures, "reason": nodes["reason"]}
    return nodes["value"].assign_coords(diagnostics).rename(name)
