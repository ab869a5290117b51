"""Turn labelled draws into the scalar quantities that the bounds work on."""

import functools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_unbiased.bounds.arguments import stated_ratio, support_edges
from pymc_unbiased.bounds.draws.means import mean_bounds
from pymc_unbiased.bounds.draws.perturbation import narrowed
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity
from pymc_unbiased.bounds.draws.regression import Regression
from pymc_unbiased.bounds.gibbs import Budget
from pymc_unbiased.core.checks import non_negative_number, real_array
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import (
    as_dataset,
    element_template,
    elements,
    node,
    slowest_mixing,
    unbiased_estimates,
)
from pymc_unbiased.report.perturbation import Perturbation
from pymc_unbiased.report.structure import EDGE, with_structure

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


def doubt_text(attrs: Mapping[Any, Any]) -> str:
    """A plot's line on the priors in doubt, if there are any."""
    return "\nchanging only " + attrs["perturb"].partition(" (")[0] if "perturb" in attrs else ""


def limits_text(attrs: Mapping[str, Any]) -> str:
    """Both limits of one budget, from what `Source.stated` gives."""
    limits = f"KL ≤ {attrs['kl']:.3g}, density ratio ≤ {attrs['max_ratio']:.3g}"
    return limits + doubt_text(attrs)


class Source:
    """One group of a result, with what the user and the model say of it, and what is in doubt."""

    def __init__(
        self,
        data: Any,
        group: str,
        support: Support = None,
        max_ratio: float | None = None,
        perturb: Any = None,
        model: Any = None,
    ) -> None:
        self.data = data = with_structure(data, model, group)
        self.max_ratio = stated_ratio(max_ratio)
        self.perturbation = None if perturb is None else Perturbation(data, group, perturb)
        implied = node(data, "support")
        self._implied = implied if implied.attrs.get("group") == group else xr.Dataset()
        self._are_events: set[bool] = set()
        self.estimates, self.errors = unbiased_estimates(data, group)
        self.mixing = functools.cache(lambda: slowest_mixing(data, group))
        self.support = support
        if isinstance(support, Mapping):
            unknown = [name for name in support if name not in as_dataset(data, group)]
            if unknown:
                raise InvalidInputError(f"`support` names {unknown}, which have no draws here.")

    def budget(self, kl: Any) -> Budget:
        return Budget(non_negative_number("kl", kl), self.max_ratio)

    def given(self, draws: xr.DataArray) -> Regression | None:
        """The regression through which the priors in doubt act on `draws`, if one is needed."""
        return self.perturbation.given(draws) if self.perturbation else None

    def means(self, draws: xr.DataArray, budget: Budget) -> Iterator[tuple[Quantity, Bounds]]:
        """Each element as it is perturbed, with the bounds on its mean."""
        given = self.given(draws)
        for quantity in self.quantities(draws):
            whole, part = mean_bounds(quantity, budget), quantity.perturbed(given)
            yield part, narrowed(whole, mean_bounds, part, budget)

    @property
    def doubted(self) -> dict[str, Any]:
        """The attributes that say which priors are in doubt."""
        if not (prior := self.perturbation):
            return {}
        return {"perturb": str(prior), "conditioned_on": list(map(str, prior.variables))}

    def ratio(self, budget: Budget, statistic: str = "mean") -> float:
        """The cap on dQ/dP for the quantities that have been read."""
        is_moment = statistic in ("correlation", "risk_sensitive")
        of_events = self._are_events == {True} and not is_moment
        is_closed = (of_events or statistic == "quantile") and not self.perturbation
        return budget.closed_form_ratio if is_closed else budget.max_ratio

    def stated(self, budget: Budget, statistic: str = "mean") -> dict[str, Any]:
        """The attributes that say what bounds on the quantities read so far range over."""
        attrs: dict[str, Any] = {"kl": budget.kl, "max_ratio": self.ratio(budget, statistic)}
        caption = f"Worst cases within {limits_text(attrs)}"
        if True in self._are_events and attrs["max_ratio"] < budget.closed_form_ratio:
            caption += " (an event's closed form has no cap)"
        if self.perturbation:
            caption += f", changing only {self.perturbation}"
        return attrs | self.doubted | {"caption": f"{caption}."}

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

        implied = np.full((template.size, 2), [-math.inf, math.inf])
        if name in self._implied and self._implied[name].sizes == {**template.sizes, EDGE: 2}:
            implied = self._implied[name].transpose(*template.dims, EDGE).values.reshape(-1, 2)

        rows = zip(elements(draws), lows, highs, implied, unbiased, strict=True)
        for series, low, high, (first, last), known in rows:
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
            # Draws outside the model's support were edited, and floats that never vary are fixed.
            if first <= least and most <= last and (least < most or draws.dtype.kind != "f"):
                low, high = max(low, first), min(high, last)
            may_be_event = (low, high) == (0, 1) or (stated is None and low == -high == -math.inf)
            is_event = draws.dtype == bool or (may_be_event and _is_indicator(series, least, most))
            edges = (0.0, 1.0) if is_event else (float(low), float(high))
            self._are_events.add(is_event)
            yield Quantity(series, *edges, is_event, known, self.mixing)


def _is_indicator(series: np.ndarray, least: float, most: float) -> bool:
    return {least, most} <= {0, 1} and bool(np.all((series == 0) | (series == 1)))
