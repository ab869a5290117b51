"""The forest plot of Monte Carlo error inside model error."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_unbiased.core.checks import non_negative_number
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import Names, element_template, select_coords
from pymc_unbiased.report.plots.canvas import (
    UNSUPPORTED,
    AesByVisuals,
    Canvas,
    Visuals,
    padded_range,
    painter,
    segments,
)
from pymc_unbiased.report.source import Support, limits_text
from pymc_unbiased.report.structure import with_structure
from pymc_unbiased.report.summary import summarised, summary

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MAX_FOREST_ROWS = 300


def plot_errors(
    data: Any,
    kl: float,
    *,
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
    """Draw a forest plot of each mean's Monte Carlo error inside its model error.

    An infinite side runs dashed to the edge of the panel.

    Parameters
    ----------
    data, kl, var_names, group, support, max_ratio, perturb, model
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
    budget = non_negative_number("kl", kl)
    data = select_coords(with_structure(data, model, group), group, coords)
    draws, chosen = summarised(data, var_names, group)
    rows = sum(element_template(draws[name]).size if name in draws else 1 for name in chosen)
    if not 0 < rows <= MAX_FOREST_ROWS:
        raise InvalidInputError(
            f"That makes {rows} rows; 1 to {MAX_FOREST_ROWS} are allowed. Choose with `var_names` "
            "or `coords`."
        )
    table = summary(
        data,
        var_names,
        group=group,
        kl=budget,
        support=support,
        max_ratio=max_ratio,
        perturb=perturb,
    )
    mean, error = table["mean"].to_numpy(), 2 * table["mcse"].to_numpy()
    worst, heights = table[["worst_lb", "worst_ub"]].to_numpy(), -np.arange(rows, dtype=float)
    limits = padded_range(worst, mean - error, mean + error)
    row, side = np.nonzero(np.isinf(worst))
    finite = np.where(np.isinf(worst), mean[:, None], worst)

    def bars(starts: Any, ends: Any, at: Any) -> Any:
        return lambda b, _, target, **style: segments(b, starts, ends, at, target, **style)

    names = ["bound", "unsupported", "mcse", "estimate", "labels"]
    title, size = (
        f"Monte Carlo error and model error\n{limits_text(table.attrs)}",
        (560, 110 + 26 * rows),
    )
    canvas = Canvas(
        ["errors"], names, plot_collection, backend, visuals, aes_by_visuals, pc_kwargs, size
    )
    canvas.draw(
        "bound", bars(finite[:, 0], finite[:, 1], heights), "model error", color="C0", width=2
    )
    unbounded = bars(mean[row], np.take(limits, side), heights[row])
    canvas.draw("unsupported", unbounded, UNSUPPORTED, color="B3", width=2, linestyle="C1")
    canvas.draw("mcse", bars(mean - error, mean + error, heights), "± 2 MCSE", color="C1", width=6)
    canvas.draw("estimate", painter("scatter", mean, heights), color="B1", marker="|", size=120)
    canvas.draw("labels", painter("yticks", heights, [canvas.text(x) for x in table.index]))
    canvas.limits("x", [limits])
    canvas.limits("y", [(0.4 - rows, 0.6)])
    return canvas.finish("mean", titles=[title])
