"""One row for each scalar quantity: its mean, Monte Carlo error, spread and model error."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams

from pymc_unbiased.bounds.convergence import R_HAT, convergence
from pymc_unbiased.core.checks import positive_number
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.bounds import bound_columns
from pymc_unbiased.report.describe import describe
from pymc_unbiased.report.draws import (
    Names,
    as_dataset,
    by_chain,
    choose_names,
    element_labels,
    element_template,
    node,
    unbiased_estimates,
)
from pymc_unbiased.report.source import Source, Support
from pymc_unbiased.report.table import ROUNDING, SummaryTable


def summary(
    data: Any,
    var_names: Names = None,
    *,
    group: str = "posterior",
    ci_prob: float | None = None,
    kl: float | None = None,
    support: Support = None,
    max_ratio: float | None = None,
    perturb: Any = None,
    model: Any = None,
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
    support, max_ratio, perturb, model
        What is known, and what is in doubt, as in `misspecification_bounds`.

    Returns
    -------
    pandas.DataFrame
        ``mean`` and ``mcse`` are the unbiased ones where there are any, and otherwise those of
        the draws. No other column is unbiased. ``sd`` comes from the replicates or the draws,
        whichever are more precise, and the credible interval from the draws; ``mcse_sd``,
        ``mcse_lb`` and ``mcse_ub`` are their standard errors. With `kl`, ``worst_lb`` and
        ``worst_ub`` bound the mean; the reason for a side that the draws cannot support is
        printed below the table, and kept in ``attrs["notes"]``. Values are rounded for display
        only. A quantity that the estimator declined has NaN, and its reason among the notes.
        So are draws that fell short of their effective sample size.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> list(summary({"mu": draws}).columns)
    ['mean', 'mcse', 'sd', 'eti89_lb', 'eti89_ub', 'mcse_sd', 'mcse_lb', 'mcse_ub']
    """
    ci_prob = positive_number(
        "ci_prob", rcParams["stats.ci_prob"] if ci_prob is None else ci_prob, 1
    )
    estimates, errors = unbiased_estimates(data, group)
    dataset, names = summarised(data, var_names, group)
    source = Source(data, group, support, max_ratio, perturb, model)
    budget = None if kl is None else source.budget(kl)
    if budget is None and (max_ratio is not None or perturb is not None):
        raise InvalidInputError("`max_ratio` and `perturb` describe bounds, so give `kl` too.")

    blocks, spreads = [], [node(data, x) for x in ("sd", "mcse_sd")]
    notes: dict[str, str] = {}
    for name in names:
        draws = by_chain(dataset[name]) if name in dataset else None
        columns: dict[str, Any] = {} if draws is None else describe(draws, ci_prob, source.mixing)
        if name in estimates:
            template = estimates[name]
            if draws is not None and draws.shape[2:] != template.shape:
                columns = {}
            columns |= {"mean": template.to_numpy().ravel(), "mcse": errors[name].values.ravel()}
        else:
            template = element_template(dataset[name])
        labels = element_labels(template)
        has_draws, remarks = "sd" in columns, []
        by_replicates = [x[name].to_numpy().ravel() for x in spreads if name in x]
        if name in estimates and (has_draws or by_replicates):
            count = dataset[name].size // max(len(labels), 1) if has_draws else 0
            columns |= _best_sd(data, columns, by_replicates, count)
        if has_draws and estimates and "target_draw_ess" in data.attrs:
            remarks.append(_shortfalls(draws, data.attrs["target_draw_ess"]))
        if name in (declined := node(data, "declined")) and name in estimates:
            reasons = declined[name].to_numpy().ravel()
            remarks.insert(0, [why and f"No mean is given. {why}" for why in reasons])
        if budget is not None:
            if draws is None or not has_draws:
                raise InvalidInputError(
                    f"Bounds need draws, and this result has none to match {name!r}. Leave out "
                    "`kl`, or use the forms in `pymc_unbiased.explicit`."
                )
            bounds, doubts = bound_columns(source, draws, budget)
            columns |= bounds
            remarks.append(doubts)
        for label, *own in zip(labels, *remarks, strict=True):
            if any(own):
                notes[label] = " ".join(filter(None, own))
        blocks.append(pd.DataFrame(columns, labels, dtype=float))
    table = SummaryTable(pd.concat(blocks))
    table.attrs = {"notes": notes} | (source.stated(budget) if budget else {})
    table.attrs["unbiased"] = ["mean"] if all(name in estimates for name in names) else []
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


def _best_sd(
    data: Any, columns: dict[str, Any], by_replicates: list[np.ndarray], draws: int
) -> dict[str, np.ndarray]:
    """Take the sd and its error from the replicates, if there are any, where that is the better."""
    mcse, rounding = columns["mcse"], ROUNDING * abs(columns["mean"])
    best = np.array([columns["sd"], columns["mcse_sd"]] if draws else by_replicates)
    if by_replicates:
        # Draws that come mostly from the replicates seem more precise only by missing rare values.
        averaged = data["replicate_stats"]["cost"].size * data.attrs["length"]
        is_source = data.attrs["start"] == "pilot" and 2 * averaged >= draws * data.attrs["thin"]
        is_unseen = (best[0] == 0) & (by_replicates[0] > rounding)
        is_better = (by_replicates[1] < best[1]) | is_unseen | (is_source & (best[0] > 0))
        best = np.where(is_better & np.isfinite(by_replicates[1]), by_replicates, best)
    # Only a constant is known to have no spread, and without a mean no error bar holds.
    best[1] = np.where(best.any(axis=0), best[1], mcse * np.sqrt(draws))
    best[:, (mcse <= rounding) & (best[0] <= rounding)] = 0
    best[1, np.isnan(mcse) & np.isfinite(best[0])] = np.inf
    return {"sd": best[0], "mcse_sd": best[1]}


def _shortfalls(draws: Any, goal: float) -> list[str]:
    """Say of each element whether its draws missed what the estimator aimed for."""
    sizes, r_hats = convergence(draws.to_numpy().reshape(*draws.shape[:2], -1), goal)
    note = (
        f"The draws fall short of a bulk and tail ESS of {goal:,.0f} with R-hat under {R_HAT}, so "
        "the sd and the interval are rough. Raise `max_evaluations` if you set it, or else `draws`."
    )
    return [note * bool(is_short) for is_short in (sizes < goal) | (r_hats >= R_HAT)]
