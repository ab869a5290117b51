"""The result of a randomly truncated estimator, and its table by level."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_unbiased.core.errors import InvalidInputError, UnreliableEstimateError
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.truncated import Truncated
from pymc_unbiased.report.draws import Names, choose_names
from pymc_unbiased.report.result import build_result, labelled

RATES = ("shrink_rate", "shrink_rate_error", "cost_rate")


def build_truncated_result(
    layout: Layout,
    truncated: Truncated,
    attrs: Mapping[str, int | float | str] | None = None,
    *,
    coords: Mapping[str, Any] | None = None,
    groups: Mapping[str, xr.Dataset] | None = None,
    reasons: np.ndarray | None = None,
) -> xr.DataTree:
    """Return the result with its nodes by level, or raise the run's refusal with it attached."""
    table = truncated.levels
    # Times differ between equal runs, so they are attributes, which comparisons of data ignore.
    facts = {"seconds": truncated.seconds, **{name: truncated.attrs[name] for name in RATES}}
    columns = {name: ("level", column) for name, column in table.items() if column.ndim == 1}
    by_level = {**(coords or {}), _level_dim(layout): table["level"]}
    nodes = {
        "levels": xr.Dataset(columns, attrs=facts),
        "level_mean": labelled(layout, table["mean"], (_level_dim(layout),), by_level),
        "level_variance": labelled(layout, table["variance"], (_level_dim(layout),), by_level),
    }
    if len(truncated.replicates):
        result = build_result(
            layout,
            truncated.replicates,
            truncated.stats,
            {**truncated.attrs, **(attrs or {})},
            coords=coords,
            mcse=truncated.mcse,
            groups={**nodes, **(groups or {})},
            reasons=reasons,
        )
    else:
        result = xr.DataTree.from_dict(nodes)
    if truncated.refusal is not None:
        raise UnreliableEstimateError(truncated.refusal, result)
    return result


def _level_dim(layout: Layout) -> str:
    """Models often have a variable or a dimension called "level" themselves."""
    taken = any("level" in (field.name, *field.dims) for field in layout)
    return "__level__" if taken else "level"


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
        several elements, `mean` is the length of the mean and `variance` the sum of variances.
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
