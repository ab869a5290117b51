"""`refinement_summary`: what exact decisions cost, level by level."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.core.target import LOG_PRIOR
from pymc_unbiased.estimators.truncation.costs import checked_cost
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.reading import find_model, read_conditional
from pymc_unbiased.model.starts import read_initvals
from pymc_unbiased.model.terms.profile import profile
from pymc_unbiased.report.table import NotedTable
from pymc_unbiased.tuning.pilots import Pilots

POINTS, FITTED_LEVELS = 8, 3
# A margin for rounding, which grows with the level, may outweigh a narrower bracket.
ABOVE_ROUNDING = 1e-5
# Rates that are closer than this cannot be told apart by timing a few levels.
MARGIN = 0.25


def refinement_summary(
    data: xr.DataTree, model: Any = None, *, cost: Callable[[int], float] | None = None
) -> pd.DataFrame:
    """Tabulate what each bracketed term costs by level, and whether the expected cost is finite.

    The terms are solved again at eight posterior draws, level by level. If the bracket's width
    falls as ``2**(-q * level)`` and a solve's cost grows as ``2**(γ * level)``, then a decision
    has finite expected cost if q > γ. The rates are fitted to the last three levels, so the
    verdict is an extrapolation.

    Parameters
    ----------
    data : xarray.DataTree
        From `pm.sample` with `ExactMH`, or from `estimate`.
    model : pymc.Model, optional
        By default, the model on the context stack.
    cost : callable, optional
        ``cost(level)`` of one solve, such as its number of elements; by default, its CPU seconds.

    Returns
    -------
    pandas.DataFrame
        For each `term` and `level`: the mean `width` of the log-likelihood's bracket; the `cost`
        of a solve; `reached`, the share of the run's draws that solved some term at that level or
        a finer one, if `data` says; and `expected_cost`, the cost times the chance that the level
        before leaves a decision open, taken as its width. Each term's verdict is printed below.
        ``attrs`` holds, by term, `width_rate` q, `cost_rate` γ, and `finite_cost`: "yes", "no"
        or "borderline".

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> field = pmu.problems.KarhunenLoeve(4, amplitude=0.5, law="uniform")
    >>> flow = pmu.problems.Groundwater(field, points=[0.25, 0.5])
    >>> with pm.Model():
    ...     u = field.coefficients("u")
    ...     y = pmu.BracketedNormal("y", flow.bracketed, u, sigma=0.01, observed=[0.08, 0.13])
    ...     idata = pm.sample(step=pmu.ExactMH(), cores=1, random_seed=1, quiet=True)
    ...     table = pmu.refinement_summary(idata, cost=lambda level: 8 * 2**level)
    >>> table.attrs["finite_cost"]
    {'y': 'yes'}
    """
    model = find_model(model)
    if cost is not None and not callable(cost):
        raise InvalidInputError(f"`cost` must be a function of the level, not {cost!r:.60}.")
    problem = read_conditional(
        model, model.value_vars, gradient=False, prior_draws=False, probit=True
    )
    if not problem.bracketed:
        raise ModelError("The model has no BracketedNormal or BracketedPotential to report on.")
    with Run(problem) as run:
        states = Pilots(run).evaluate(read_initvals(model, problem.layout, _draws(data, model)))
    if not (states[:, LOG_PRIOR] > -np.inf).all():
        raise InvalidInputError("Some draws in `data` have no density. Pass the model they are of.")
    levels = data["sample_stats"].get("solver_level") if "sample_stats" in data.children else None
    tables = {}
    for entry in problem.records.brackets:
        widths, seconds = profile(problem.records, entry, problem.sources, states)
        numbers = np.arange(len(widths))
        table = pd.DataFrame({"width": widths.mean(axis=1), "cost": np.median(seconds, axis=1)})
        if cost is not None:
            table["cost"] = [checked_cost(cost, level) for level in range(len(widths))]
        if levels is not None:
            finest = np.asarray(levels).reshape(*levels.shape[:2], -1).max(axis=2).ravel()
            table["reached"] = (finest[:, None] >= numbers).mean(axis=0)
        undecided = np.append(1.0, np.minimum(widths[:-1], 1).mean(axis=1))
        table["expected_cost"] = table["cost"] * undecided
        tables[entry.call.term.user.name] = table
    result = NotedTable(pd.concat(tables, names=["term", "level"]))
    for name, table in tables.items():
        for key, value in _verdict(table).items():
            result.attrs.setdefault(key, {})[name] = value
    return result


def _verdict(table: pd.DataFrame) -> dict[str, Any]:
    clear = max(FITTED_LEVELS, int((table["width"] > ABOVE_ROUNDING).sum()))
    falls, grows = -_rate(table["width"][:clear]), _rate(table["cost"])
    if falls == np.inf or falls > grows + MARGIN:
        finite, verdict = "yes", "looks finite"
    elif falls <= grows:
        finite, verdict = "no", "looks infinite"
    else:
        finite, verdict = "borderline", "may or may not be finite"
    note = (
        f"the width falls at rate {falls:.2f} and the cost grows at rate {grows:.2f}, so the "
        f"expected cost {verdict}."
    )
    return {"width_rate": falls, "cost_rate": grows, "finite_cost": finite, "notes": note}


def _draws(data: xr.DataTree, model: Any) -> list[dict[str, np.ndarray]]:
    names = [rv.name for rv in model.free_RVs]
    if not isinstance(data, xr.DataTree) or "posterior" not in data.children:
        raise InvalidInputError("`data` must be a result with draws, as from `pm.sample`.")
    posterior = data["posterior"].to_dataset()
    for name in names:
        if name not in posterior:
            raise InvalidInputError(f"`data` has no draws of {name!r}. Pass the model it is of.")
    count = posterior.sizes["draw"]
    return [
        {name: posterior[name].values[n % posterior.sizes["chain"], draw] for name in names}
        for n, draw in enumerate(np.linspace(0, count - 1, POINTS).astype(int))
    ]


def _rate(column: pd.Series) -> float:
    """Return the growth in powers of 2 a level: -inf once it is zero, NaN from a single level."""
    last = column.to_numpy()[-FITTED_LEVELS:]
    if last[-1] == 0:
        return -np.inf
    with np.errstate(all="ignore"):
        return float(np.log2(last[-1] / last[0]) / np.float64(len(last) - 1))
