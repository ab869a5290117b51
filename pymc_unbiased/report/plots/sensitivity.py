"""The plot of how far doubt about each prior can move each quantity."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_unbiased.core.checks import finite_number, whole_number
from pymc_unbiased.report.draws import Names, all_labels, select_coords, select_draws
from pymc_unbiased.report.plots.bounds import with_room
from pymc_unbiased.report.plots.canvas import (
    UNSUPPORTED,
    AesByVisuals,
    Canvas,
    Visuals,
    check_panel_count,
    padded_range,
    segments,
)
from pymc_unbiased.report.sensitivity import prior_sensitivity
from pymc_unbiased.report.source import Support, limits_text
from pymc_unbiased.report.structure import with_structure

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def plot_prior_sensitivity(
    data: Any,
    kl: float,
    *,
    var_names: Names = None,
    perturb: Any = None,
    model: Any = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    statistic: str = "mean",
    prob: float | None = None,
    support: Support = None,
    max_ratio: float | None = None,
    reference: float | None = None,
    max_priors: int = 10,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    aes_by_visuals: AesByVisuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each quantity's range under doubt about everything, and then about each prior, ranked.

    Parameters
    ----------
    data, kl, var_names, perturb, model, group, statistic, prob, support, max_ratio
        As in `prior_sensitivity`.
    max_priors : int
        How many of the most influential priors each panel shows.
    coords, reference, plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in `plot_bounds`.
    visuals : dict, optional
        Styles, or False, for ``everything``, ``prior``, ``unsupported``, ``mcse``, ``estimate``,
        ``reference``, ``labels``, ``title``, ``xlabel`` and ``legend``.

    Examples
    --------
    >>> a, b = np.random.default_rng(0).normal(size=(2, 4, 1000))
    >>> draws = {"a": a, "b": b, "f": a + 2 * b}
    >>> plot = plot_prior_sensitivity(draws, 0.1, var_names="f", perturb=["a", "b"], backend="none")
    """
    most = 1 + whole_number("max_priors", max_priors, 1)
    marks = [] if reference is None else [finite_number("reference", reference)]
    data = select_coords(with_structure(data, model, group), group, coords)
    labels = all_labels(select_draws(data, var_names, group))
    check_panel_count(len(labels))
    table = prior_sensitivity(
        data, kl, var_names=var_names, perturb=perturb, group=group, statistic=statistic,
        prob=prob, support=support, max_ratio=max_ratio,
    )  # fmt: skip

    def column(values: Any) -> np.ndarray:
        return np.reshape(np.asarray(values), (len(labels), -1))[:, :most]

    priors = column(table.index.get_level_values("prior"))
    estimate, lower, upper, mcse = (
        column(table[name]) for name in ("estimate", "worst_lb", "worst_ub", "mcse")
    )
    further, heights = np.where(upper - estimate > estimate - lower, upper, lower), -np.arange(most)
    heights, error = heights[: priors.shape[1]], (further - 2 * mcse, further + 2 * mcse)
    limits = [
        with_room(padded_range(marks, *each), np.column_stack(each[:2]))
        for each in zip(lower, upper, estimate, *error, strict=True)
    ]
    starts, ends = (np.where(np.isinf(side), estimate, side) for side in (lower, upper))
    beyond = [
        np.where(np.isinf(side), np.array(limits)[:, [edge]], estimate)
        for edge, side in enumerate((lower, upper))
    ]

    def bars(left: np.ndarray, right: np.ndarray, rows: slice = slice(None)) -> Any:
        def painter(b: Any, panel: int, target: Any, **style: Any) -> Any:
            kept = np.arange(len(heights))[rows][left[panel, rows] < right[panel, rows]]
            return segments(
                b, left[panel, kept], right[panel, kept], heights[kept], target, **style
            )

        return painter

    span = np.array([heights[-1] - 0.6, 0.6])

    def upright(places: Any) -> Any:
        return lambda b, panel, target, **kw: b.line(np.full(2, places[panel]), span, target, **kw)

    def row_labels(b: Any, panel: int, target: Any, **style: Any) -> Any:
        return b.yticks(heights, [canvas.text(label) for label in priors[panel]], target, **style)

    names = ["everything", "prior", "unsupported", "mcse", "estimate", "reference", "labels"]
    size = (380, 100 + 28 * len(heights))
    canvas = Canvas(
        labels, names, plot_collection, backend, visuals, aes_by_visuals, pc_kwargs, size
    )
    canvas.draw("everything", bars(starts, ends, slice(1)), "any change", color="C1", width=8)
    canvas.draw("prior", bars(starts, ends, slice(1, None)), "one prior", color="C0", width=8)
    canvas.draw(
        "unsupported", bars(beyond[0], beyond[1]), UNSUPPORTED, color="B3", width=2, linestyle="C1"
    )
    canvas.draw("mcse", bars(*error), "± 2 MCSE", color="B1", width=1.5)
    canvas.draw(
        "estimate", upright(estimate[:, 0]), "estimate", color="B1", linestyle="C1", width=1
    )
    if marks:
        canvas.draw("reference", upright(marks * len(labels)), "reference", color="C2")
    canvas.draw("labels", row_labels)
    canvas.limits("x", limits)
    canvas.limits("y", [tuple(span)] * len(labels))
    what = f"{prob:g} quantile" if prob else statistic.replace("_", "-")
    return canvas.finish(f"{what}, {limits_text(table.attrs)}")
