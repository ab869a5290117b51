"""The plot of a randomly truncated run, by level."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_unbiased.report.draws import Names
from pymc_unbiased.report.levels import level_summary
from pymc_unbiased.report.plots.canvas import (
    AesByVisuals,
    Canvas,
    Visuals,
    padded_range,
    whole_ticks,
)

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

# The fitted rate is drawn through the deepest level with this many draws.
_ANCHOR_DRAWS = 16


def plot_levels(
    fit: xr.DataTree,
    var_names: Names = None,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    aes_by_visuals: AesByVisuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each level's mean, variance, cost and visits on log scales, with the fitted rates.

    The estimator is efficient when the variance falls faster than the cost rises. Measured time
    that climbs more steeply than the stated cost shows that `cost` is wrong.

    Parameters
    ----------
    fit : DataTree
        A result with random truncation, or the ``result`` of its `UnreliableEstimateError`.
    var_names : str or list of str, optional
        As in `level_summary`.
    plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in arviz-plots.
    visuals : dict, optional
        Styles, or False, for ``measured``, ``points``, ``expected``, ``title``, ``xlabel`` and
        ``legend``.
    """
    table = level_summary(fit, var_names)
    levels, rates = table.index.to_numpy(), table.attrs
    second = (table["mean"] ** 2 + table["variance"]).to_numpy()
    anchor = np.flatnonzero((table["draws"] >= _ANCHOR_DRAWS) & (second > 0)).max(initial=0)
    trend = np.full(len(levels), np.nan)
    if np.isfinite(rates["shrink_rate"]):
        trend[1:] = second[anchor] * 2 ** (rates["shrink_rate"] * (levels[anchor] - levels[1:]))
    drawn = table["visits"] / fit.attrs.get("replicates", 1)
    relative = table[["seconds", "cost"]] / table[["seconds", "cost"]].iloc[0]
    measured = _logarithms([table["mean"].abs(), table["variance"], relative["seconds"], drawn])
    expected = _logarithms([np.nan * trend, trend, relative["cost"], table["probability"]])
    bounds = [np.array(padded_range(*pair)) for pair in zip(measured, expected, strict=True)]
    ranges = [(np.floor(low), np.ceil(high)) for low, high in bounds]

    def curves(values: np.ndarray, visual: str) -> Any:
        return lambda b, panel, target, **kw: getattr(b, visual)(
            levels, values[panel], target, **kw
        )

    def ticks(b: Any, panel: int, target: Any) -> None:
        # The backends do not all have a log scale.
        powers = whole_ticks(*ranges[panel])
        b.yticks(powers, [f"{10.0**power:g}" for power in powers], target)

    canvas = Canvas(
        ["mean", "variance", "cost", "visits"], ["measured", "points", "expected"],
        plot_collection, backend, visuals, aes_by_visuals, pc_kwargs,
    )  # fmt: skip
    canvas.draw(
        "expected", curves(expected, "line"), "fitted or stated", color="C1", linestyle="C1"
    )
    canvas.draw("measured", curves(measured, "line"), "measured", color="C0")
    canvas.draw("points", curves(measured, "scatter"), color="C0")
    canvas.draw("yticks", ticks)
    canvas.whole_axis(levels[0], levels[-1])
    canvas.limits("y", ranges)
    shrinking = f"mean square falls at rate {rates['shrink_rate']:.2f}"
    titles = [
        "Size of the\nmean increment",
        f"Variance\n{shrinking if np.isfinite(rates['shrink_rate']) else 'the last levels agree'}",
        f"Time and cost\ncost grows at rate {rates['cost_rate']:.2f}",
        "Visits per replicate\nand probability",
    ]
    return canvas.finish("level", titles=titles)


def _logarithms(columns: list[Any]) -> np.ndarray:
    values = np.array(columns, float)
    return np.log10(np.where(values > 0, values, np.nan))
