"""The table of how far doubt about each prior can move each quantity."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_unbiased.bounds.arguments import one_level
from pymc_unbiased.bounds.draws.perturbation import narrowed
from pymc_unbiased.bounds.draws.quantity import Bounds
from pymc_unbiased.core.checks import one_of, positive_number
from pymc_unbiased.report.bounds import STATISTICS, note
from pymc_unbiased.report.draws import UNSELECTED, Names, all_labels, as_dataset, node, select_draws
from pymc_unbiased.report.perturbation import Perturbation, as_names, prior_draws
from pymc_unbiased.report.source import Source, Support
from pymc_unbiased.report.structure import recorded
from pymc_unbiased.report.table import SummaryTable

EVERYTHING = "(everything)"


class RankingTable(SummaryTable):
    """Its notes are about priors too, so they stay whichever rows are kept."""

    def _notes(self) -> dict[Any, str]:
        return self.attrs.get("notes", {})


def prior_sensitivity(
    data: Any,
    kl: float,
    *,
    var_names: Names = None,
    perturb: Any = None,
    model: Any = None,
    group: str = "posterior",
    statistic: str = "mean",
    prob: float | None = None,
    support: Support = None,
    max_ratio: float | None = None,
) -> pd.DataFrame:
    """Rank the priors by how far doubt about each alone can move each quantity.

    Parameters
    ----------
    data, kl, var_names, model, group, prob, support, max_ratio
        As in `misspecification_bounds`, with one budget and one `prob`.
    perturb : list, optional
        The priors to compare. An entry that is itself a list is doubted as one. By default they
        are the model's free variables or, if no model is known, every variable.
    statistic : str
        Any of `misspecification_bounds` but ``"correlation"``.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``quantity`` and ``prior``. Each quantity's first row is ``"(everything)"``, the
        bound with no `perturb`, and its priors follow from the most influential down. ``shift`` is
        the distance from ``estimate`` to the further of ``worst_lb`` and ``worst_ub``, and ``mcse``
        is that side's error. ``share`` is ``shift`` over that of the first row. Shares do not add
        up to 1: for a normal posterior, each is a multiple correlation.

    Examples
    --------
    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 4, 1000))
    >>> draws = {"a": a, "b": b, "f": a + 2 * b + 2 * noise}
    >>> table = prior_sensitivity(draws, 0.1, var_names="f", perturb=["a", "b"])
    >>> table.loc["f", "share"].round(1).to_dict()
    {'(everything)': 1.0, 'b': 0.7, 'a': 0.3}
    """
    compute = STATISTICS[
        one_of("statistic", statistic, [x for x in STATISTICS if x != "correlation"])
    ]
    extra = one_level(statistic, prob)
    source = Source(data, group, support, max_ratio=max_ratio, model=model)
    budget, draws = source.budget(positive_number("kl", kl)), select_draws(data, var_names, group)
    if perturb is None:
        every = node(data, UNSELECTED) or as_dataset(data, group)
        perturb = recorded(source.data, "priors") or list(node(data, "posterior") or every)
        perturb = [name for name in perturb if name in prior_draws(data, group)]
    quantities = [(array, x) for array in draws.values() for x in source.quantities(array)]
    wholes = [compute(x, budget, *extra) for _, x in quantities]

    found, notes = {EVERYTHING: wholes}, {}
    for entry in perturb if isinstance(perturb, list | tuple) and perturb else as_names(perturb):
        prior = Perturbation(source.data, group, entry)
        found[prior.label] = [
            narrowed(whole, compute, x.perturbed(prior.given(array)), budget, *extra)
            for (array, x), whole in zip(quantities, wholes, strict=True)
        ]
        if prior.remark:
            notes[f"prior {prior.label}"] = f"{prior.remark}."

    labels = all_labels(draws)
    figures = np.array([list(map(_row, column)) for column in found.values()]).swapaxes(0, 1)
    with np.errstate(invalid="ignore"):
        figures = np.dstack([figures, figures[..., 3] / figures[:, :1, 3]])
    order = np.argsort(-figures[..., 3], axis=1, kind="stable")
    index = [np.repeat(labels, len(found)), np.array(list(found), object)[order].ravel()]
    table = RankingTable(
        np.take_along_axis(figures, order[..., None], axis=1).reshape(-1, figures.shape[2]),
        pd.MultiIndex.from_arrays(index, names=["quantity", "prior"]),
        ["estimate", "worst_lb", "worst_ub", "shift", "mcse", "share"],
    )
    for name, column in found.items():
        for label, own, whole in zip(labels, column, wholes, strict=True):
            if note(own) and (name == EVERYTHING or note(own) != note(whole)):
                notes[label if name == EVERYTHING else f"{label} by {name}"] = note(own)
    table.attrs = source.stated(budget) | {"statistic": statistic, "notes": notes}
    return table


def _row(bounds: Bounds) -> list[float]:
    estimate, lower, upper = bounds
    further = max(lower, upper, key=lambda side: abs(side.value - estimate))
    return [estimate, lower.value, upper.value, abs(further.value - estimate), further.mcse]
