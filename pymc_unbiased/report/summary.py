"""One row for each scalar quantity: its mean, Monte Carlo error, spread and model error."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams
from arviz_stats.base import array_stats

from pymc_unbiased.bounds.draws.means import mean_bounds
from pymc_unbiased.bounds.draws.quantity import Bounds
from pymc_unbiased.bounds.mixing import standard_error
from pymc_unbiased.core.checks import non_negative_number, positive_number
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import (
    Names,
    as_dataset,
    by_chain,
    choose_names,
    element_labels,
    element_template,
    elements,
    node,
    unbiased_estimates,
)
from pymc_unbiased.report.source import Source, Support
from pymc_unbiased.report.table import SummaryTable


def summary(
    data: Any,
    var_names: Names = None,
    *,
    group: str = "posterior",
    ci_prob: float | None = None,
    kl: float | None = None,
    support: Support = None,
) -> pd.DataFrame:
    """Tabulate each quantity's mean, with its Monte Carlo error and its model error.

    Parameters
    ----------
    data : DataTree, Dataset or DataArray
        A result of this package or of ``pm.sample``, or draws such as ``draws > 4.7``.
    var_names : str or list of str, optional
        By default, all that an estimator estimated, or else all in `group`. A leading ``~``
        leaves a variable out.
    group : str
        The group that holds the draws.
    ci_prob : float, optional
        Probability of the credible interval. Its default and its kind follow ``az.rcParams``.
    kl : float, optional
        A budget in nats, as in `misspecification_bounds`.
    support : pair or dict of pairs, optional
        Known limits of the variables, as in `misspecification_bounds`.

    Returns
    -------
    pandas.DataFrame
        ``mean`` and ``mcse`` are the unbiased ones where there are any, and otherwise those of
        the draws. ``sd`` and the credible interval need draws. With `kl`, ``worst_lb`` and
        ``worst_ub`` bound the mean; the reason for a side that the draws cannot support is
        printed below the table, and kept in ``attrs["notes"]``. Values are rounded for display
        only. A quantity that the estimator declined has NaN, and its reason among the notes.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> list(summary({"mu": draws}, kl=0.05).columns)
    ['mean', 'mcse', 'sd', 'eti89_lb', 'eti89_ub', 'worst_lb', 'worst_ub']
    """
    ci_prob = positive_number(
        "ci_prob", rcParams["stats.ci_prob"] if ci_prob is None else ci_prob, 1
    )
    estimates, errors = unbiased_estimates(data, group)
    dataset, names = summarised(data, var_names, group)
    source = Source(data, group, support)
    budget = None if kl is None else non_negative_number("kl", kl)

    blocks = []
    notes: dict[str, str] = {}
    for name in names:
        draws = by_chain(dataset[name]) if name in dataset else None
        columns = {} if draws is None else _describe(draws, ci_prob, source.mixing)
        if name in estimates:
            template = estimates[name]
            if draws is not None and draws.shape[2:] != template.shape:
                columns = {}
            columns |= {"mean": template.to_numpy().ravel(), "mcse": errors[name].values.ravel()}
        else:
            template = element_template(dataset[name])
        labels = element_labels(template)
        if name in (declined := node(data, "declined")) and name in estimates:
            reasons = zip(labels, declined[name].to_numpy().ravel(), strict=True)
            notes |= {label: f"No mean is given. {why}" for label, why in reasons if why}
        if budget is not None:
            if draws is None or "sd" not in columns:
                raise InvalidInputError(
                    f"Bounds need draws, and this result has none to match {name!r}. Leave out "
                    "`kl`, or use the forms in `pymc_unbiased.explicit`."
                )
            found = [mean_bounds(x, budget, with_error=False) for x in source.quantities(draws)]
            columns["worst_lb"] = [bounds.lower.value for bounds in found]
            columns["worst_ub"] = [bounds.upper.value for bounds in found]
            for label, note in zip(labels, map(_note, found), strict=True):
                if note:
                    notes[label] = f"{notes.get(label, '')} {note}".strip()
        blocks.append(pd.DataFrame(columns, labels, dtype=float))
    table = SummaryTable(pd.concat(blocks))
    table.attrs["notes"] = notes
    return table


def summarised(data: Any, var_names: Names, group: str) -> tuple[xr.Dataset, list[Hashable]]:
    """The draws, which may be none, and the variables that a summary shows."""
    estimates = unbiased_estimates(data, group)[0]
    dataset = node(data, group) if estimates else as_dataset(data, group)
    names = choose_names(var_names, list(dict.fromkeys([*dataset, *estimates])))
    if estimates and var_names is None:
        names = [name for name in names if name in estimates]
    if not names:
        raise InvalidInputError("There are no variables with draws in `data`.")
    return dataset, names


def _note(bounds: Bounds) -> str:
    sides = {"worst_lb": bounds.lower, "worst_ub": bounds.upper}
    if bounds.lower.reason == bounds.upper.reason:
        sides = {"worst_lb and worst_ub": bounds.lower}
    return " ".join(f"For {name}, {side.reason}." for name, side in sides.items() if side.reason)


def _describe(draws: xr.DataArray, ci_prob: float, mixing: Callable[[], float]) -> dict[str, Any]:
    kind = rcParams["stats.ci_kind"]
    interval = array_stats.eti if kind == "eti" else array_stats.hdi
    rows = []
    for series in elements(draws):
        if not np.isfinite(series).all():
            rows.append([np.nan] * 5)
            continue
        error = standard_error(series)
        if error == 0 and draws.dtype.kind != "f" and series.flat[0] in (0, 1):
            # An event that never varied: as if one effective draw had differed.
            error = min(mixing() / series.size, 0.5)
        sd = series.std(ddof=1) if series.size > 1 else np.nan
        rows.append([series.mean(), error, sd, *interval(series.ravel(), ci_prob)])
    stem = f"{kind}{int(100 * ci_prob)}"
    names = ["mean", "mcse", "sd", f"{stem}_lb", f"{stem}_ub"]
    return dict(zip(names, np.reshape(rows, (-1, 5)).T, strict=True))
