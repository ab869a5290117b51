"""One row for each scalar quantity: its mean, Monte Carlo error, spread and model error."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams
from arviz_stats.base import array_stats

from pymc_unbiased.bounds.mixing import standard_error
from pymc_unbiased.core.checks import positive_number
from pymc_unbiased.report.draws import (
    Names,
    as_dataset,
    by_chain,
    choose_names,
    element_labels,
    element_template,
    elements,
    node,
    slowest_mixing,
    unbiased_estimates,
)
from pymc_unbiased.report.table import SummaryTable


def summary(
    data: Any,
    var_names: Names = None,
    *,
    group: str = "posterior",
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Tabulate means with their Monte Carlo errors."""
    ci_prob = positive_number(
        "ci_prob", rcParams["stats.ci_prob"] if ci_prob is None else ci_prob, 1
    )
    estimates, errors = unbiased_estimates(data, group)
    dataset = node(data, group) if estimates else as_dataset(data, group)
    available = list(dict.fromkeys([*dataset, *estimates]))
    names = choose_names(var_names, available)
    if estimates and var_names is None:
        names = [name for name in names if name in estimates]
    mixing = functools.cache(lambda: slowest_mixing(data, group))

    blocks = []
    for name in names:
        draws = by_chain(dataset[name]) if name in dataset else None
        columns = {} if draws is None else _describe(draws, ci_prob, mixing)
        if name in estimates:
            template = estimates[name]
            if draws is not None and draws.shape[2:] != template.shape:
                columns = {}
            columns |= {"mean": template.to_numpy().ravel(), "mcse": errors[name].values.ravel()}
        else:
            template = element_template(dataset[name])
        blocks.append(pd.DataFrame(columns, element_labels(template), dtype=float))
    return SummaryTable(pd.concat(blocks))


def _describe(draws: xr.DataArray, ci_prob: float, mixing: Callable[[], float]) -> dict[str, Any]:
    kind = rcParams["stats.ci_kind"]
    interval = array_stats.eti if kind == "eti" else array_stats.hdi
    rows = []
    for series in elements(draws):
        if not np.isfinite(series).all():
            rows.append([np.nan] * 5)
            continue
        error = standard_error(series)
        if draws.dtype == bool and error == 0:
            # As if one effective draw had differed.
            error = min(mixing() / series.size, 0.5)
        sd = series.std(ddof=1) if series.size > 1 else np.nan
        rows.append([series.mean(), error, sd, *interval(series.ravel(), ci_prob)])
    stem = f"{kind}{int(100 * ci_prob)}"
    names = ["mean", "mcse", "sd", f"{stem}_lb", f"{stem}_ub"]
    return dict(zip(names, np.reshape(rows, (-1, 5)).T, strict=True))
