"""The result of a run, with its nodes and its table by level if it was randomly truncated."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_unbiased.core.declined import explained
from pymc_unbiased.core.errors import InvalidInputError, UnreliableEstimateError
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.report.draws import Names, choose_names
from pymc_unbiased.report.result import build_result, labelled

RATES = ("shrink_rate", "shrink_rate_error", "cost_rate")


def report_outcome(
    layout: Layout,
    outcome: Outcome,
    declined: np.ndarray,
    coords: Mapping[str, Any],
    groups: Mapping[str, xr.Dataset] | None = None,
) -> xr.DataTree:
    """Return the result of a run, or raise its refusal with the result attached."""
    replicates, mcse, stats, levels, attrs = outcome[:5]
    nodes = (_level_nodes(layout, outcome, coords) if levels else {}) | dict(groups or {})
    if outcome.sd is not None:
        sd, error = np.where(declined, np.nan, outcome.sd)
        nodes |= {"sd": labelled(layout, sd, (), coords)}
        nodes |= {"mcse_sd": labelled(layout, error, (), coords)}
    if len(replicates):
        reasons = explained(declined)
        result = build_result(layout, replicates, stats, attrs, coords, mcse, nodes, reasons)
    else:
        result = xr.DataTree.from_dict(nodes)
    if outcome.refusal is not None:
        raise UnreliableEstimateError(outcome.refusal, result)
    return result


def _level_nodes(layout: Layout, outcome: Outcome, coords: Mapping[str, Any]) -> dict[str, Any]:
    table = dict(outcome.levels)
    # Times differ between equal runs, so they are attributes, which comparisons of data ignore.
    facts = {"seconds": table.pop("seconds"), **{name: outcome.attrs[name] for name in RATES}}
    # Models often have a variable or a dimension called "level" themselves.
    dim = "__level__" if any("level" in (x.name, *x.dims) for x in layout) else "level"
    moments = {
        f"level_{name}": labelled(layout, table.pop(name), (dim,), {**coords, dim: table["level"]})
        for name in ("mean", "variance")
    }
    return {
        "levels": xr.Dataset({k: ("level", x) for k, x in table.items()}, attrs=facts)
    } | moments


def level_summary(fit: xr.DataTree, var_names: Names = None) -> pd.DataFrame:
    """Tabulate a randomly truncated run by level.

    Parameters
    ----------
    fit : xarray.DataTree
        A result with random truncation, or the ``result`` of its `UnreliableEstimateError`.
    var_names : str or list of str, optional
        The variables to describe together; by default all of them.

    Returns
    -------
    pandas.DataFrame
        For each level: the `mean` and `variance` of its increment, over the pilot's and the
        replicates' `draws`; the stated `cost` and measured `seconds` of one draw; the
        `probability` that a replicate draws it; and the `visits` that the replicates made. For
        several elements, `mean` is the Euclidean norm of their means, which has no sign, and
        `variance` is the sum of their variances; ``fit["level_mean"]`` holds each element's own.
        ``attrs`` holds the fitted rates, in powers of 2 a level, of the whole run:
        `shrink_rate` of the mean square, its `shrink_rate_error`, and `cost_rate`.

    Examples
    --------
    >>> import pymc_unbiased as pmu
    >>> fit = pmu.debias(lambda level, rng: rng.normal() / 2**level, replicates=500, random_seed=1)
    >>> int(pmu.level_summary(fit).loc[0, "visits"])
    500
    """
    if not isinstance(fit, xr.DataTree) or "levels" not in fit.children:
        raise InvalidInputError(
            "This result has no levels. They come from `debias`, `estimate_multilevel` and "
            '`estimate(method="truncation")`.'
        )
    levels = fit["levels"].to_dataset()
    names = choose_names(var_names, list(fit["level_mean"].data_vars))
    mean, variance = (
        np.hstack(
            [
                np.reshape(fit[node].dataset[name].values, (levels.sizes["level"], -1))
                for name in names
            ]
        )
        for node in ("level_mean", "level_variance")
    )
    table = levels[["cost", "probability", "visits", "draws"]].to_dataframe()
    table.insert(0, "mean", mean[:, 0] if mean.shape[1] == 1 else np.linalg.norm(mean, axis=1))
    table.insert(1, "variance", variance.sum(axis=1))
    table.insert(3, "seconds", levels.attrs["seconds"])
    table.attrs = {name: float(levels.attrs[name]) for name in RATES}
    return table
