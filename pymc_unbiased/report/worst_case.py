"""The reweighting of the draws that attains a bound."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from pymc_unbiased.bounds.draws.means import FITTED_TAIL
from pymc_unbiased.core.checks import one_of
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import (
    Names,
    as_dataset,
    by_chain,
    choose_names,
    element_template,
    sample_dims,
    time_order,
)
from pymc_unbiased.report.source import Source, Support


def worst_case_weights(
    values: Any,
    kl: float,
    bound: str = "upper",
    *,
    var_names: Names = None,
    support: Support = None,
    max_ratio: float | None = None,
    perturb: Any = None,
    model: Any = None,
) -> xr.DataArray:
    """Weight the draws so that their mean attains one side of its misspecification bound.

    Parameters
    ----------
    values : DataArray, array or DataTree
        Draws of one variable or event, or a result from which `var_names` picks one, as `perturb`
        needs. Each element gets its own weights.
    kl : float
        The budget in nats.
    bound : {"upper", "lower"}
        The side to attain.
    var_names, support, max_ratio, perturb, model
        As in `misspecification_bounds`.

    Returns
    -------
    xarray.DataArray
        Weights shaped like `values`, which sum to 1 over the draws. They apply to any variable
        of the same draws, as in ``other.weighted(weights).mean()`` or ArviZ's ``weights=``.
        They are always the worst case *among reweightings of these draws*. Where the true
        worst case lies beyond them, the coordinate ``reliable`` is false, with a warning.
        ``attrs`` hold ``kl`` and ``max_ratio``.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 10_000))
    >>> weights = worst_case_weights(draws, 0.125, "upper")
    >>> round(float((weights * draws).sum()), 1)
    0.5
    """
    one_of("bound", bound, ["lower", "upper"])
    source = Source(values, "posterior", support, max_ratio, perturb, model)
    budget, dataset = source.budget(kl), as_dataset(values, "posterior")
    if len(names := choose_names(var_names, list(dataset))) != 1:
        raise InvalidInputError(
            '`values` must be one variable, such as idata.posterior["mu"], or `var_names` pick one.'
        )
    array = dataset[names[0]]
    draws = by_chain(array)
    template = element_template(draws)

    weights = np.empty((template.size, draws.sizes["chain"] * draws.sizes["draw"]))
    sides, order = [], time_order(array)
    for row, (quantity, bounds) in zip(weights, source.means(draws, budget), strict=True):
        row[order] = (quantity if bound == "upper" else quantity.mirror).tilt(budget).weights
        sides.append(getattr(bounds, bound))
    attained = [side.reliable and side.reason != FITTED_TAIL for side in sides]
    doubt = next((side.reason for side, ok in zip(sides, attained, strict=True) if not ok), None)
    if doubt:
        warnings.warn(f"The true worst case lies beyond these draws: {doubt}.", stacklevel=2)

    ordered = array.transpose(..., *sample_dims(array))
    reliable = np.reshape(attained, template.shape)
    result = ordered.copy(data=weights.reshape(ordered.shape)).transpose(*array.dims)
    result.attrs = source.stated(budget)
    return result.assign_coords(reliable=(template.dims, reliable))
