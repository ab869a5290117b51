"""A model's supports and parents, kept in a result beside its draws."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.structure import read_structure
from pymc_unbiased.report.draws import as_dataset, element_template, node

EDGE = "support_edge"


def with_structure(
    data: Any, model: Any, group: str = "posterior", quantities: Mapping[str, Any] | None = None
) -> Any:
    """Return `data` with a node ``support`` that describes `group`, if there is a `model`."""
    if model is None:
        return data
    draws, structure = as_dataset(data, group), read_structure(model, quantities or {})._asdict()
    supports = structure.pop("supports")
    if not supports.keys() & {*draws, *node(data, "posterior")}:
        raise ModelError(f"`model` has none of the variables {list(draws)}. Pass the one sampled.")
    edges = {}
    for name in (name for name in draws if name in supports):
        template = element_template(draws[name])
        try:
            ends = np.stack([np.broadcast_to(end, template.shape) for end in supports[name]], -1)
        except ValueError:  # The draws are a selection of the elements.
            ends = np.full(
                (*template.shape, 2), [np.min(supports[name][0]), np.max(supports[name][1])]
            )
        if np.isfinite(ends).any():
            edges[name] = xr.DataArray(ends, template.coords, (*template.dims, EDGE))
    attrs = {"group": group} | {key: json.dumps(value) for key, value in structure.items()}
    has_groups = isinstance(data, xr.DataTree) and data.children
    tree = data.copy() if has_groups else xr.DataTree.from_dict({group: draws})
    tree["support"] = xr.DataTree(xr.Dataset(edges, {EDGE: ["lower", "upper"]}, attrs))
    return tree


def recorded(data: Any, key: str) -> Any:
    """A field of the model's `Structure`, or None if the result does not hold it."""
    return json.loads(node(data, "support").attrs.get(key, "null"))
