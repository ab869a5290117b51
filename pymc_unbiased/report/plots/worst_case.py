"""The plot of the distributions that attain the bounds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_unbiased.core.checks import one_of
from pymc_unbiased.report.draws import Names, all_labels, select_coords, select_draws
from pymc_unbiased.report.plots.canvas import (
    UNSUPPORTED,
    AesByVisuals,
    Canvas,
    Visuals,
    check_panel_count,
    histogram_outline,
    whole_bins,
)
from pymc_unbiased.report.source import Source, Support, limits_text
from pymc_unbiased.report.structure import with_structure

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_SIDES = ("lower", "upper")


def plot_worst_case(
    data: Any,
    kl: float,
    *,
    bound: str = "both",
    var_names: Names = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    support: Support = None,
    max_ratio: float | None = None,
    perturb: Any = None,
    model: Any = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    aes_by_visuals: AesByVisuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the distributions that attain the bounds on each mean, over the baseline.

    A side that the draws cannot support is left out, and named in the panel's title.

    Parameters
    ----------
    data, kl, var_names, group, support, max_ratio, perturb, model
        As in `misspecification_bounds`, with one budget.
    bound : {"both", "lower", "upper"}
        The sides to show.
    coords, plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in `plot_bounds`.
    visuals : dict, optional
        Styles, or False, for ``baseline``, ``lower``, ``upper``, ``title``, ``xlabel``,
        ``ylabel`` and ``legend``.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> plot = plot_worst_case({"effect": draws}, kl=0.2, backend="none")
    """
    sides = _SIDES if one_of("bound", bound, ["both", *_SIDES]) == "both" else (bound,)
    data = select_coords(with_structure(data, model, group), group, coords)
    source = Source(data, group, support, max_ratio, perturb)
    budget, draws = source.budget(kl), select_draws(data, var_names, group)
    labels = all_labels(draws)
    check_panel_count(len(labels))

    panels, titles = [], []
    means = (pair for array in draws.values() for pair in source.means(array, budget))
    for label, (quantity, found) in zip(labels, means, strict=True):
        values = quantity.values
        weights = {"baseline": np.full(values.size, 1 / values.size)} | {
            side: (quantity if side == "upper" else quantity.mirror).tilt(budget).weights
            for side in sides
            if getattr(found, side).reliable
        }
        edges = _bin_edges(values)
        heights = {key: np.histogram(values, edges, weights=w)[0] for key, w in weights.items()}
        panels.append((edges, {key: h / np.diff(edges) for key, h in heights.items()}))
        missing = " and ".join(side for side in sides if side not in weights)
        titles.append(f"{label}\n({missing}: {UNSUPPORTED})" if missing else label)

    def outline(key: str, filled: bool = False) -> Any:
        def painter(b: Any, panel: int, target: Any, **style: Any) -> Any:
            edges, heights = panels[panel]
            if key not in heights:
                return None
            x, y = histogram_outline(edges, heights[key])
            return (
                b.fill_between_y(x, 0 * y, y, target, **style)
                if filled
                else b.line(x, y, target, **style)
            )

        return painter

    names = ["baseline", *_SIDES]
    canvas = Canvas(labels, names, plot_collection, backend, visuals, aes_by_visuals, pc_kwargs)
    canvas.draw("baseline", outline("baseline", filled=True), "baseline", color="B3", alpha=0.45)
    canvas.draw("lower", outline("lower"), "lowest mean", color="C0")
    canvas.draw("upper", outline("upper"), "highest mean", color="C1")
    return canvas.finish(f"value, {limits_text(source.stated(budget))}", "density", titles)


def _bin_edges(values: np.ndarray) -> np.ndarray:
    """About 30 bins over all but the outermost draws; whole numbers get whole bins."""
    if np.all(values == np.round(values)):
        return whole_bins(values)
    least, low, high, most = np.quantile(values, [0, 0.02, 0.98, 1])
    reach = (high - low) / 2 or most - least
    return np.histogram_bin_edges(values, 30, (max(least, low - reach), min(most, high + reach)))
