"""The reweighting of the draws that attains a bound."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from pymc_unbiased.bounds.draws.means import mean_bounds
from pymc_unbiased.bounds.gibbs import worst_tilt
from pymc_unbiased.core.checks import non_negative_number, one_of
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import (
    as_dataset,
    by_chain,
    element_template,
    sample_dims,
    time_order,
)
from pymc_unbiased.report.source import Source, Support


def worst_case_weights(
    values: Any, kl: float, bound: str = "upper", *, support: Support = None
) -> xr.DataArray:
    """Weight the draws so that their mean attains one side of its misspecification bound.

    Parameters
    ----------
    values : DataArray or array
        Draws of one variable or event. Each element gets its own weights.
    kl : float
        The budget in nats.
    bound : {"upper", "lower"}
        The side to attain.
    support : pair, optional
        Known limits, as in `misspecification_bounds`.

    Returns
    -------
    xarray.DataArray
        Weights shaped like `values`, which sum to 1 over the draws. They apply to any variable
        of the same draws, as in ``other.weighted(weights).mean()`` or ArviZ's ``weights=``.
        They are always the worst case *among reweightings of these draws*. Where the true
        worst case lies beyond them, the coordinate ``reliable`` is false, with a warning.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 10_000))
    >>> weights = worst_case_weights(draws, 0.125, "upper")
    >>> round(float((weights * draws).sum()), 1)
    0.5
    """
    sign = 1 if one_of("bound", bound, ["lower", "upper"]) == "upper" else -1
    budget = non_negative_number("kl", kl)
    dataset = as_dataset(values, "posterior")
    if len(dataset) != 1:
        raise InvalidInputError('`values` must be one variable, such as idata.posterior["mu"].')
    (array,) = dataset.values()
    draws = by_chain(array)
    template = element_template(draws)

    weights = np.empty((template.size, draws.sizes["chain"] * draws.sizes["draw"]))
    sides, order = [], time_order(array)
    quantities = Source(values, "posterior", support).quantities(draws)
    for row, quantity in zip(weights, quantities, strict=True):
        row[order] = worst_tilt(sign * quantity.values, budget).weights
        sides.append(getattr(mean_bounds(quantity, budget, with_error=False), bound))
    doubt = next((side.reason for side in sides if not side.reliable), None)
    if doubt:
        warnings.warn(f"The true worst case lies beyond these draws: {doubt}.", stacklevel=2)

    ordered = array.transpose(..., *sample_dims(array))
    reliable = np.reshape([side.reliable for side in sides], template.shape)
    result = ordered.copy(data=weights.reshape(ordered.shape)).transpose(*array.dims)
    return result.drop_attrs(deep=False).assign_coords(reliable=(template.dims, reliable))
