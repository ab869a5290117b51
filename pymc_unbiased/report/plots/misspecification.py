"""Plots of what a wrong model could change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_unbiased.bounds.arguments import budgets
from pymc_unbiased.bounds.gibbs import worst_tilt
from pymc_unbiased.bounds.means import mean_bounds
from pymc_unbiased.core.checks import finite_number, non_negative_number, one_of
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.bounds import misspecification_bounds
from pymc_unbiased.report.draws import (
    Names,
    element_labels,
    element_template,
    select_coords,
    select_draws,
)
from pymc_unbiased.report.plots.canvas import (
    AesByVisuals,
    Canvas,
    Visuals,
    check_panel_count,
    histogram_outline,
    padded_range,
    segments,
    whole_bins,
)
from pymc_unbiased.report.source import Source, Support
from pymc_unbiased.report.summary import summary

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MAX_FOREST_ROWS = 300
_SIDES = ("lower", "upper")
_UNSUPPORTED = "beyond the draws"


def plot_bounds(
    data: Any,
    kl: float | Sequence[float] | np.ndarray = 0.5,
    *,
    var_names: Names = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    statistic: str = "mean",
    prob: float | None = None,
    support: Support = None,
    reference: float | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    aes_by_visuals: AesByVisuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each quantity's misspecification bounds against the budget.

    Where the draws cannot support a side, its curve stops, and grey runs on to the edge of the
    support or of the panel.

    Parameters
    ----------
    data, var_names, group, statistic, prob, support
        As in `misspecification_bounds`.
    kl : float or sequence of float
        The largest budget to show, or all of them.
    coords : dict, optional
        The labels to keep along each dimension.
    reference : float, optional
        A value to mark, such as 0 for the sign of an effect.
    plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in arviz-plots. The panels lie along the dimension ``panel``.
    visuals : dict, optional
        Styles, or False, for ``range``, ``unsupported``, ``bound``, ``mcse``, ``estimate``,
        ``reference``, ``title``, ``xlabel``, ``ylabel`` and ``legend``.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(1, 1, size=(4, 1000))
    >>> plot = plot_bounds({"effect": draws}, reference=0, backend="none")
    """
    grid = budgets(kl)
    grid = np.unique(grid) if grid.size > 1 else grid.item() * np.linspace(0, 1, 41) ** 2
    level = None if prob is None else finite_number("prob", prob)
    mark = None if reference is None else finite_number("reference", reference)
    data = select_coords(data, group, coords)
    if statistic != "correlation":
        check_panel_count(len(_labels(select_draws(data, var_names, group))))
    found = misspecification_bounds(
        data,
        grid,
        var_names=var_names,
        group=group,
        statistic=statistic,
        prob=level,
        support=support,
    )

    def stacked(node: str, *shape: int) -> np.ndarray:
        return np.concatenate([x.values.reshape(-1, *shape) for x in found[node].dataset.values()])

    bounds, errors = stacked("bounds", grid.size, 2), 2 * stacked("mcse", grid.size, 2)
    estimates = stacked("estimate")
    reliable = (
        stacked("reliability", grid.size, 2, found["reliability"].sizes["diagnostic"])[..., 0] == 1
    )
    supported = np.where(reliable, bounds, np.nan)
    ranges = [
        padded_range(each, each - error, each + error, estimate, [] if mark is None else mark)
        for each, error, estimate in zip(bounds, errors, estimates, strict=True)
    ]
    for panel, (low, high) in enumerate(ranges):  # Leave room to show an infinite side.
        room = 0.4 * (high - low) * np.isinf(bounds[panel]).any(axis=0)
        ranges[panel] = (low - room[0], high + room[1])

    def band(b: Any, panel: int, target: Any, **style: Any) -> Any:
        inside = np.where(reliable[panel], bounds[panel], np.nan_to_num(estimates[panel]))
        before = np.where(reliable[panel, 1:], inside[:-1], inside[1:])
        corners = np.stack([before, inside[1:]], axis=1).reshape(-1, 2)
        return b.fill_between_y(np.repeat(grid, 2)[1:-1], *corners.T, target, **style)

    def both_sides(paint: Any) -> Any:
        def painter(b: Any, panel: int, target: Any, **style: Any) -> Any:
            artists = [paint(b, panel, side, target, **style) for side in (0, 1)]
            return [artist for artist in artists if artist is not None] or None

        return painter

    def unsupported(b: Any, panel: int, side: int, target: Any, **style: Any) -> Any:
        doubtful = ~reliable[panel, :, side]
        if not doubtful.any():
            return None
        # Each budget's verdict reaches back to the budget before it.
        x, centre = np.repeat(grid, 2)[1:-1], np.nan_to_num(estimates[panel])
        edge = np.where(doubtful, np.clip(bounds[panel, :, side], *ranges[panel]), centre)
        return b.fill_between_y(x, 0 * x + centre, np.repeat(edge[1:], 2), target, **style)

    def error(b: Any, panel: int, side: int, target: Any, **style: Any) -> Any:
        keep = reliable[panel, :, side]
        middle, half = bounds[panel, keep, side], errors[panel, keep, side]
        return b.fill_between_y(grid[keep], middle - half, middle + half, target, **style)

    def curve(b: Any, panel: int, side: int, target: Any, **style: Any) -> Any:
        return b.line(grid, supported[panel, :, side], target, **style)

    def level_line(heights: Any) -> Any:
        return lambda b, panel, target, **style: b.line(
            grid[[0, -1]], np.full(2, heights[panel]), target, **style
        )

    labels = [label for x in found["estimate"].dataset.values() for label in element_labels(x)]
    names = ["range", "unsupported", "bound", "mcse", "estimate", "reference"]
    canvas = Canvas(labels, names, plot_collection, backend, visuals, aes_by_visuals, pc_kwargs)
    canvas.draw("range", band, color="C0", alpha=0.12)
    canvas.draw("bound", both_sides(curve), "worst case", color="C0")
    canvas.draw("mcse", both_sides(error), "± 2 MCSE", color="C0", alpha=0.35)
    canvas.draw("unsupported", both_sides(unsupported), _UNSUPPORTED, color="B3", alpha=0.45)
    canvas.draw("estimate", level_line(estimates), "estimate", color="B1", linestyle="C1")
    if mark is not None:
        canvas.draw("reference", level_line([mark] * len(labels)), "reference", color="C1")
    canvas.limits("y", ranges)
    what = f"{level:g} quantile" if level else statistic.replace("_", "-")
    whose = f"{group.replace('_', ' ')} " if found.attrs["perturbed"] == group else ""
    return canvas.finish("KL budget (nats)", whose + what)


def plot_errors(
    data: Any,
    kl: float,
    *,
    var_names: Names = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    support: Support = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    aes_by_visuals: AesByVisuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw a forest plot of each mean's Monte Carlo error inside its model error.

    An infinite side runs dashed to the edge of the panel.

    Parameters
    ----------
    data, kl, var_names, group, support
        As in `summary`. At most 300 rows are drawn.
    coords, plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in `plot_bounds`.
    visuals : dict, optional
        Styles, or False, for ``bound``, ``unsupported``, ``mcse``, ``estimate``, ``labels``,
        ``title``, ``xlabel`` and ``legend``.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000, 3))
    >>> plot = plot_errors({"effect": draws}, kl=0.05, backend="none")
    """
    budget, data = non_negative_number("kl", kl), select_coords(data, group, coords)
    rows = len(summary(data, var_names, group=group))
    if not 0 < rows <= MAX_FOREST_ROWS:
        raise InvalidInputError(
            f"That makes {rows} rows; 1 to {MAX_FOREST_ROWS} are allowed. Choose with `var_names` "
            "or `coords`."
        )
    table = summary(data, var_names, group=group, kl=budget, support=support)
    mean, error = table["mean"].to_numpy(), 2 * table["mcse"].to_numpy()
    worst, heights = table[["worst_lb", "worst_ub"]].to_numpy(), -np.arange(rows, dtype=float)
    limits = padded_range(worst, mean - error, mean + error)
    row, side = np.nonzero(np.isinf(worst))
    finite = np.where(np.isinf(worst), mean[:, None], worst)

    def bars(starts: Any, ends: Any, at: Any) -> Any:
        return lambda b, _, target, **style: segments(b, starts, ends, at, target, **style)

    def points(b: Any, _: int, target: Any, **style: Any) -> Any:
        return b.scatter(mean, heights, target, **style)

    def row_labels(b: Any, _: int, target: Any, **style: Any) -> Any:
        return b.yticks(heights, [canvas.text(label) for label in table.index], target, **style)

    names = ["bound", "unsupported", "mcse", "estimate", "labels"]
    title, size = f"Monte Carlo error and model error at KL ≤ {budget:g}", (560, 90 + 26 * rows)
    canvas = Canvas(
        ["errors"], names, plot_collection, backend, visuals, aes_by_visuals, pc_kwargs, size
    )
    canvas.draw(
        "bound", bars(finite[:, 0], finite[:, 1], heights), "model error", color="C0", width=2
    )
    unbounded = bars(mean[row], np.take(limits, side), heights[row])
    canvas.draw("unsupported", unbounded, _UNSUPPORTED, color="B3", width=2, linestyle="C1")
    canvas.draw("mcse", bars(mean - error, mean + error, heights), "± 2 MCSE", color="C1", width=6)
    canvas.draw("estimate", points, color="B1", marker="|", size=120)
    canvas.draw("labels", row_labels)
    canvas.limits("x", [limits])
    canvas.limits("y", [(0.4 - rows, 0.6)])
    return canvas.finish("mean", titles=[title])


def plot_worst_case(
    data: Any,
    kl: float,
    *,
    bound: str = "both",
    var_names: Names = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    support: Support = None,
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
    data, kl, var_names, group, support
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
    budget, data = non_negative_number("kl", kl), select_coords(data, group, coords)
    draws, source = select_draws(data, var_names, group), Source(data, group, support)
    labels = _labels(draws)
    check_panel_count(len(labels))

    panels, titles = [], []
    quantities = (quantity for array in draws.values() for quantity in source.quantities(array))
    for label, quantity in zip(labels, quantities, strict=True):
        found, values = mean_bounds(quantity, budget), quantity.values
        weights = {"baseline": np.full(values.size, 1 / values.size)} | {
            side: worst_tilt(values if side == "upper" else -values, budget).weights
            for side in sides
            if getattr(found, side).reliable
        }
        edges = _bin_edges(values)
        heights = {key: np.histogram(values, edges, weights=w)[0] for key, w in weights.items()}
        panels.append((edges, {key: h / np.diff(edges) for key, h in heights.items()}))
        missing = " and ".join(side for side in sides if side not in weights)
        titles.append(f"{label}\n({missing}: {_UNSUPPORTED})" if missing else label)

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
    canvas.draw("lower", outline("lower"), f"lowest mean, KL ≤ {budget:g}", color="C0")
    canvas.draw("upper", outline("upper"), f"highest mean, KL ≤ {budget:g}", color="C1")
    return canvas.finish("value", "density", titles)


def _labels(draws: Mapping[Any, xr.DataArray]) -> list[str]:
    return [label for array in draws.values() for label in element_labels(element_template(array))]


def _bin_edges(values: np.ndarray) -> np.ndarray:
    """About 30 bins over all but the outermost draws; whole numbers get whole bins."""
    if np.all(values == np.round(values)):
        return whole_bins(values)
    least, low, high, most = np.quantile(values, [0, 0.02, 0.98, 1])
    reach = (high - low) / 2 or most - least
    return np.histogram_bin_edges(values, 30, (max(least, low - reach), min(most, high + reach)))
