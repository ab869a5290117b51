"""Turn labelled draws into the scalar quantities that the bounds work on."""

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_unbiased.bounds.arguments import support_edges
from pymc_unbiased.bounds.draws.quantity import Quantity
from pymc_unbiased.core.checks import real_array
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import (
    as_dataset,
    element_template,
    elements,
    slowest_mixing,
    unbiased_estimates,
)

type Support = Sequence[Any] | Mapping[Hashable, Sequence[Any]] | None


def per_element(name: str, value: Any, template: xr.DataArray) -> np.ndarray:
    """One number for each element of `template`: labelled arrays match by label."""
    try:
        if isinstance(value, pd.Series | pd.DataFrame) and value.ndim == template.ndim:
            value = _labelled_like(value, template)
        if isinstance(value, xr.DataArray):
            labels = {dim: template[dim].values for dim in template.dims if dim in value.indexes}
            value = value.sel(labels).broadcast_like(template).transpose(*template.dims)
    except (KeyError, ValueError) as error:
        raise InvalidInputError(
            f"The labels of `{name}` do not match those of {template.name!r}: {error}"
        ) from error
    array = real_array(name, value, finite=False)
    try:
        return np.broadcast_to(array, template.shape).ravel()
    except ValueError:
        raise InvalidInputError(
            f"`{name}` has shape {array.shape}, which does not fit the shape {template.shape} of "
            f"{template.name!r}."
        ) from None


def _labelled_like(table: pd.Series | pd.DataFrame, template: xr.DataArray) -> xr.DataArray:
    """An axis with pandas' default labels, or facing one with none, counts by position."""
    names = [axis.name for axis in table.axes]
    dims = names if set(names) == set(template.dims) else template.dims
    coords = {
        dim: axis.to_numpy()
        for dim, axis in zip(dims, table.axes, strict=True)
        if dim in template.indexes and not axis.equals(pd.RangeIndex(len(axis)))
    }
    return xr.DataArray(table.to_numpy(), coords, dims)


class Source:
    """One group of a result, with the supports that the user states."""

    def __init__(self, data: Any, group: str, support: Support = None) -> None:
        self.estimates, self.errors = unbiased_estimates(data, group)
        self.mixing = functools.cache(lambda: slowest_mixing(data, group))
        self.support = support
        if isinstance(support, Mapping):
            unknown = [name for name in support if name not in as_dataset(data, group)]
            if unknown:
                raise InvalidInputError(f"`support` names {unknown}, which have no draws here.")

    def quantities(self, draws: xr.DataArray) -> Iterator[Quantity]:
        """Each scalar element of a variable that is shaped (chain, draw, ...)."""
        name, template = draws.name, element_template(draws)
        stated = self.support.get(name) if isinstance(self.support, Mapping) else self.support
        lows, highs = (per_element("support", edge, template) for edge in support_edges(stated))
        unbiased: list[Any] = [None] * template.size
        if name in self.estimates and self.estimates[name].sizes == template.sizes:
            columns = (
                node[name].transpose(*template.dims).to_numpy().ravel().tolist()
                for node in (self.estimates, self.errors)
            )
            unbiased = [x if np.isfinite(x[0]) else None for x in zip(*columns, strict=True)]

        for series, low, high, known in zip(elements(draws), lows, highs, unbiased, strict=True):
            least, most = series.min(), series.max()
            if not (np.isfinite(least) and np.isfinite(most)):
                raise InvalidInputError(
                    f"{name!r} has draws that are NaN or infinite. Leave it out with `var_names`."
                )
            if least < low or most > high:
                raise InvalidInputError(
                    f"{name!r} has draws from {least:g} to {most:g}, outside its `support` "
                    f"({low:g}, {high:g})."
                )
            may_be_event = stated is None or (low, high) == (0, 1)
            is_event = draws.dtype == bool or (may_be_event and _is_indicator(series, least, most))
            edges = (0.0, 1.0) if is_event else (float(low), float(high))
            yield Quantity(series, *edges, is_event, known, self.mixing)


def _is_indicator(series: np.ndarray, least: float, most: float) -> bool:
    return {least, most} <= {0, 1} and bool(np.all((series == 0) | (series == 1)))
