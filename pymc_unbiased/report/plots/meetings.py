"""Plots of how soon the coupled chains met, and what that says about burn-in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_unbiased.bounds.draws.total_variation import total_variation_bound
from pymc_unbiased.core.checks import positive_number
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import node
from pymc_unbiased.report.plots.canvas import (
    AesByVisuals,
    Canvas,
    Visuals,
    histogram_outline,
    painter,
    whole_bins,
)

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_SIZE = (520, 330)
_MAX_POINTS = 2000
_STARTS = {"pilot": "started from pilot draws", "initvals": "started at initvals"}


def plot_meeting_times(
    fit: xr.DataTree,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    aes_by_visuals: AesByVisuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot how many coupled iterations the pairs took to meet, and the share still apart.

    The share is on a log scale, where the geometric tail that the error bars assume is straight.

    Parameters
    ----------
    fit : DataTree
        A result of `estimate` with ``method="lagged"``.
    plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in arviz-plots.
    visuals : dict, optional
        Styles, or False, for ``hist``, ``survival``, ``burn_in``, ``title``, ``xlabel`` and
        ``legend``.
    """
    times = _meeting_times(fit)
    edges = whole_bins(times)
    counts = np.histogram(times, edges)[0]
    distinct, repeats = np.unique(times, return_counts=True)
    apart = np.log10(repeats[::-1].cumsum()[::-1] / times.size)
    floor = int(np.floor(min(apart.min(), -1)))
    powers = np.arange(floor, 1)  # The backends do not all have a log scale.
    ranges = [(0, 1.05 * counts.max()), (floor, 0.1)]
    titles = [f"Meeting times of {times.size:,} pairs", "Share still apart"]
    canvas = Canvas(
        ["meeting_time", "apart"], ["hist", "survival", "burn_in"],
        plot_collection, backend, visuals, aes_by_visuals, pc_kwargs,
    )  # fmt: skip
    x, y = histogram_outline(edges, counts)
    canvas.draw("hist", painter("fill_between_y", x, 0 * y, y, only=0), color="C0", alpha=0.7)
    x, y = histogram_outline(np.r_[0, distinct], apart - floor)
    canvas.draw("survival", painter("line", x[1:], y[1:] + floor, only=1), color="C0")
    percentages = [f"{100 * 10.0**power:g}%" for power in powers]
    canvas.draw("yticks", painter("yticks", powers, percentages, only=1))
    _mark_iterations(canvas, fit, times.max(), ranges)
    canvas.limits("y", ranges)
    return canvas.finish("coupled iterations", titles=titles)


def plot_total_variation(
    fit: xr.DataTree,
    *,
    tolerance: float = 0.05,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    aes_by_visuals: AesByVisuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot an upper bound on the total variation distance from the posterior, by iteration.

    The bound is that of Biswas, Jacob and Vanetti (2019), estimated from the meeting times. It
    speaks of this run's tuned kernel, from this run's start. By default that start is a pilot
    draw, already near the posterior: pass `initvals` to `estimate` to ask about another. A longer
    `lag` tightens the bound.

    Parameters
    ----------
    fit : DataTree
        A result of `estimate` with ``method="lagged"``.
    tolerance : float
        Mark the first iteration at which the bound, plus two standard errors, is below this. It
        is left out if there are too few pairs to show so small a distance.
    plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in arviz-plots.
    visuals : dict, optional
        Styles, or False, for ``bound``, ``mcse``, ``enough``, ``burn_in``, ``title``,
        ``xlabel``, ``ylabel`` and ``legend``.
    """
    tolerance = positive_number("tolerance", tolerance, 1)
    times = _meeting_times(fit)
    if "lag" not in fit.attrs:
        raise InvalidInputError("This needs one `lag` for all pairs, as `estimate` records it.")
    last = int(times.max()) + 1
    iterations = np.unique(np.linspace(0, last, min(last + 1, _MAX_POINTS)).round())
    bound, error = total_variation_bound(times, int(fit.attrs["lag"]), iterations)
    # Three pairs are the 95% limit on the share of pairs that are slower than any seen.
    highest = np.maximum(bound + 2 * error, 3 / times.size)
    low, middle, high = np.clip([bound - 2 * error, bound, highest], 0, 1)

    start = _STARTS.get(fit.attrs.get("start", ""), "started as in this run")
    ranges = [(0, 1.05 * high.max())]
    canvas = Canvas(
        ["total_variation"], ["bound", "mcse", "enough", "burn_in"],
        plot_collection, backend, visuals, aes_by_visuals, pc_kwargs, _SIZE,
    )  # fmt: skip
    band = painter("fill_between_y", iterations, low, high)
    canvas.draw("bound", painter("line", iterations, middle), "upper bound", color="C0")
    canvas.draw("mcse", band, "± 2 MCSE", color="C0", alpha=0.3)
    if high[-1] < tolerance:
        enough = int(iterations[np.argmax(high < tolerance)])
        label = f"below {tolerance:g} from {enough:,}"
        canvas.draw("enough", _vertical(enough, ranges), label, color="C1")
    _mark_iterations(canvas, fit, last, ranges)
    canvas.limits("y", ranges)
    title = f"Distance from the posterior\nfor a chain {start}"
    return canvas.finish("iteration", "total variation", [title])


def _meeting_times(fit: Any) -> np.ndarray:
    stats = node(fit, "replicate_stats")
    if "meeting_time" not in stats:
        raise InvalidInputError(
            'There are no meeting times here. They come from `estimate` with method="lagged".'
        )
    times = stats["meeting_time"].to_numpy().ravel().astype(float)
    if times.size < 2 or not np.all((times >= 0) & (times < np.inf)):
        raise InvalidInputError("This needs two pairs or more, all of which met.")
    return times


def _vertical(at: float, ranges: list[Any]) -> Any:
    return lambda b, panel, target, **style: b.line(
        np.full(2, at), np.array(ranges[panel]), target, **style
    )


def _mark_iterations(canvas: Canvas, fit: xr.DataTree, last: float, ranges: list[Any]) -> None:
    """Mark the burn-in, and tick whole iterations as far as it or `last`."""
    if np.ndim(fit.attrs.get("burn_in", [])) == 0:
        burn_in = int(fit.attrs["burn_in"])
        label = f"burn-in used: {burn_in:,}"
        canvas.draw("burn_in", _vertical(burn_in, ranges), label, color="B1", linestyle="C1")
        last = max(last, burn_in)
    canvas.whole_axis(0, last)
