"""What every plot shares: panels, visuals that users can restyle, legends and safe labels."""

from __future__ import annotations

import html
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from matplotlib.ticker import MaxNLocator

from pymc_unbiased.core.checks import one_of
from pymc_unbiased.core.errors import InvalidInputError

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

PANEL = "panel"
BACKENDS = ("matplotlib", "plotly", "bokeh", "none")
UNSUPPORTED = "beyond the draws"
_MARGIN = 0.06

# Draws on one panel: (the backend's module, the panel's index, its target, **style).
type Painter = Callable[..., Any]
type Visuals = Mapping[str, Mapping[str, Any] | bool] | None
type AesByVisuals = Mapping[str, Sequence[str]] | None


def check_panel_count(count: int) -> None:
    """Refuse more panels than ArviZ allows, before any work is spent on them."""
    limit = rcParams["plot.max_subplots"]
    if count == 0 or (limit is not None and count > limit):
        raise InvalidInputError(
            f"That makes {count} panels; 1 to {limit} are allowed. Choose with `var_names` or "
            "`coords`, or raise az.rcParams['plot.max_subplots']."
        )


def painter(function: str, *arguments: Any, only: int | None = None) -> Painter:
    """Call one of the backend's functions alike on every panel, or on `only` one."""
    return lambda backend, panel, target, **style: (
        getattr(backend, function)(*arguments, target, **style) if only in (None, panel) else None
    )


def padded_range(*values: Any) -> tuple[float, float]:
    """Axis limits around the finite ones of `values`."""
    finite = np.concatenate([np.ravel(each) for each in values])
    finite = finite[np.isfinite(finite)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    margin = _MARGIN * ((high - low) or abs(high) or 1.0)
    return float(low - margin), float(high + margin)


class Canvas:
    """A PlotCollection with one panel for each label, along the dimension ``panel``.

    `names` lists the visuals that a user may restyle, or switch off with False. `panel_size` is
    in dots. The other arguments are those of every arviz-plots function.
    """

    def __init__(
        self,
        labels: Sequence[str],
        names: Collection[str],
        plot_collection: PlotCollection | None,
        backend: str | None,
        visuals: Visuals,
        aes_by_visuals: AesByVisuals,
        pc_kwargs: Mapping[str, Any],
        panel_size: tuple[float, float] = (380, 280),
    ) -> None:
        check_panel_count(len(labels))
        self.labels = list(labels)
        self.visuals, self.aes_by_visuals = dict(visuals or {}), dict(aes_by_visuals or {})
        for name in (*self.visuals, *self.aes_by_visuals):
            one_of("visuals", name, [*names, "title", "xlabel", "ylabel", "legend"])
        # A label that repeats would select two panels at once.
        keys = self.labels if len(set(labels)) == len(labels) else list(range(len(labels)))
        self.data = xr.Dataset({"index": (PANEL, np.arange(len(labels)))}, {PANEL: keys})
        if plot_collection is None:
            chosen = one_of("backend", backend or rcParams["plot.backend"], BACKENDS)
            plot_collection = self._wrap(chosen, dict(pc_kwargs), panel_size)
        self.collection = plot_collection
        self.backend = import_module(f"arviz_plots.backend.{plot_collection.backend}")
        self._legend: dict[str, dict[str, Any]] = {}

    def _wrap(self, backend: str, options: dict[str, Any], size: tuple[float, float]) -> Any:
        # Importing it takes a second, which no worker process should pay.
        from arviz_plots import PlotCollection

        count = len(self.labels)
        columns = min(options.setdefault("col_wrap", 2 if count == 4 else 3) or 3, count)
        figure = dict(options.pop("figure_kwargs", {}))
        if "figsize" not in figure:
            width, height = size[0] * columns + 260, size[1] * -(-count // columns) + 70
            if backend == "matplotlib":  # Its text is sized in points, so dots would crowd it.
                figure["figsize"] = (width / 100, height / 100)
            else:
                figure |= {"figsize": (width, height), "figsize_units": "dots"}
        if backend == "matplotlib":
            figure.setdefault("layout", "constrained")
        options.setdefault("cols", [PANEL])
        return PlotCollection.wrap(self.data, backend=backend, figure_kwargs=figure, **options)

    def text(self, label: str) -> str:
        """Escape a user's text, so that no backend reads mathematics or markup in it."""
        if self.collection.backend == "matplotlib":
            return label.replace("$", r"\$")
        if self.collection.backend == "plotly":
            return html.escape(label, quote=False).replace("$", "&#36;")
        # Bokeh has no escape for its delimiters, so a word joiner breaks them.
        if self.collection.backend == "bokeh":
            return label.replace("$", "$\u2060").replace("\\", "\\\u2060")
        return label

    def draw(self, name: str, visual: Painter, legend: str = "", **style: Any) -> None:
        """Paint the visual `name` on every panel. The user's style overrides `style`."""
        chosen = self.visuals.get(name, {})
        if chosen is False:
            return
        mapped = set(self.aes_by_visuals.get(name, ())) & self.collection.aes_set
        style = {key: value for key, value in style.items() if key not in mapped}
        style |= {} if chosen is True else chosen
        painted = []

        def paint(index: xr.DataArray, target: Any, **kwargs: Any) -> np.ndarray:
            # Boxed, because some backends' artists look like sequences to NumPy.
            box = np.empty((), dtype=object)
            box[()] = artist = visual(self.backend, int(index), target, **kwargs)
            painted.append(artist is not None)
            return box

        ignored = self.collection.aes_set - mapped
        self.collection.map(paint, name, data=self.data, ignore_aes=ignored, **style)
        if legend and any(painted):
            self._legend[legend] = style

    def limits(self, axis: str, ranges: Sequence[tuple[float, float]]) -> None:
        """Fix the range of the ``"x"`` or ``"y"`` axis of each panel."""
        setter = getattr(self.backend, f"{axis}lim")
        self.draw(f"{axis}lim", lambda _, panel, target: setter(ranges[panel], target))

    def whole_axis(self, first: float, last: float) -> None:
        """Tick the x axis of every panel at whole numbers only."""
        ticks = whole_ticks(first, last)
        self.draw("xticks", painter("xticks", ticks, [f"{tick:,}" for tick in ticks]))

    def finish(
        self, xlabel: str, ylabel: str = "", titles: Sequence[str] | None = None
    ) -> PlotCollection:
        """Add titles (by default the panels' labels), axis labels and the legend."""
        shown = [self.text(title) for title in titles or self.labels]
        self.draw("title", lambda b, panel, target, **kw: b.title(shown[panel], target, **kw))
        self.draw("xlabel", painter("xlabel", self.text(xlabel)))
        self.draw("ylabel", painter("ylabel", self.text(ylabel)))
        chosen = self.visuals.get("legend", {})
        if self._legend and chosen is not False:
            styles = [self._swatch(style) for style in self._legend.values()]
            labels = [self.text(label) for label in self._legend]
            options = {} if chosen is True else chosen
            legend = self.backend.legend(
                self.collection, styles, labels, legend_dim=(), update_visuals=False, **options
            )
            self.collection.viz["legend/visual"] = xr.DataArray(np.array(legend, dtype=object))
        return self.collection

    def _swatch(self, style: Mapping[str, Any]) -> dict[str, Any]:
        """Legends show lines only, so a translucent fill is shown as a thick line."""
        swatch = {
            key: style[key] for key in ("color", "linestyle", "width", "alpha") if key in style
        }
        if "alpha" in swatch:
            swatch.setdefault("width", 8)
            # Plotly's legend, unlike its other visuals, takes only its own name for this.
            if self.collection.backend == "plotly":
                swatch["opacity"] = swatch.pop("alpha")
        return swatch


def segments(backend: Any, starts: Any, ends: Any, heights: Any, target: Any, **style: Any) -> Any:
    """Horizontal segments, as one line broken by NaN."""
    if backend.__name__.endswith("matplotlib"):  # Its default caps would lengthen a thick line.
        style.setdefault("solid_capstyle", "butt")
    gaps = np.full(len(heights), np.nan)
    x, y = np.column_stack([starts, ends, gaps]), np.column_stack([heights, heights, gaps])
    return backend.line(x.ravel(), y.ravel(), target, **style) if len(heights) else None


def whole_bins(values: np.ndarray, most: int = 40) -> np.ndarray:
    """Edges of at most `most` bins that each hold the same count of whole numbers."""
    span = np.ptp(values) + 1
    width = np.ceil(span / most)
    return values.min() - 0.5 + width * np.arange(np.ceil(span / width) + 1)


def histogram_outline(edges: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a histogram, which every backend can fill or trace."""
    return np.repeat(edges, 2), np.pad(np.repeat(heights, 2), 1)


def whole_ticks(first: float, last: float) -> np.ndarray:
    """A few round whole numbers from `first` to `last`."""
    locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    ticks = np.unique(np.round(locator.tick_values(first, max(last, first + 1)))).astype(int)
    return ticks[(first <= ticks) & (ticks <= last)]
