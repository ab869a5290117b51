"""The plot of misspecification bounds against the budget."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_unbiased.bounds.arguments import budgets
from pymc_unbiased.core.checks import finite_number
from pymc_unbiased.report.bounds import misspecification_bounds
from pymc_unbiased.report.draws import (
    Names,
    all_labels,
    element_labels,
    select_coords,
    select_draws,
)
from pymc_unbiased.report.plots.canvas import (
    UNSUPPORTED,
    AesByVisuals,
    Canvas,
    Visuals,
    check_panel_count,
    padded_range,
)
from pymc_unbiased.report.source import Support, doubt_text
from pymc_unbiased.report.structure import with_structure

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

# Spaced as squares, since a bound grows as the root of its budget.
_BUDGET_SHARES = np.linspace(0, 1, 21) ** 2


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
    max_ratio: float | None = None,
    perturb: Any = None,
    model: Any = None,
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
    data, var_names, group, statistic, prob, support, max_ratio, perturb, model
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
    grid = np.unique(grid) if grid.size > 1 else grid.item() * _BUDGET_SHARES
    level = None if prob is None else finite_number("prob", prob)
    mark = None if reference is None else finite_number("reference", reference)
    data = select_coords(with_structure(data, model, group), group, coords)
    if statistic != "correlation":
        check_panel_count(len(all_labels(select_draws(data, var_names, group))))
    found = misspecification_bounds(
        data,
        grid,
        var_names=var_names,
        group=group,
        statistic=statistic,
        prob=level,
        support=support,
        max_ratio=max_ratio,
        perturb=perturb,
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
        with_room(padded_range(x, x - error, x + error, estimate, [] if mark is None else mark), x)
        for x, error, estimate in zip(bounds, errors, estimates, strict=True)
    ]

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
    canvas.draw("unsupported", both_sides(unsupported), UNSUPPORTED, color="B3", alpha=0.45)
    canvas.draw("estimate", level_line(estimates), "estimate", color="B1", linestyle="C1")
    if mark is not None:
        canvas.draw("reference", level_line([mark] * len(labels)), "reference", color="C1")
    canvas.limits("y", ranges)
    what = f"{level:g} quantile" if level else statistic.replace("_", "-")
    whose = f"{group.replace('_', ' ')} " if found.attrs["perturbed"] == group else ""
    ratios = found.attrs["max_ratio"]
    cap = f"{ratios[0]:.3g}" if min(ratios) == max(ratios) else "20 exp(2 KL)"
    xlabel = f"KL budget (nats), density ratio ≤ {cap}{doubt_text(found.attrs)}"
    return canvas.finish(xlabel, whose + what)


def with_room(limits: tuple[float, float], bounds: np.ndarray) -> tuple[float, float]:
    """Widen `limits` to show an infinite side of `bounds`, which are shaped (row, side)."""
    room = 0.4 * (limits[1] - limits[0]) * np.isinf(bounds).any(axis=0)
    return limits[0] - room[0], limits[1] + room[1]
