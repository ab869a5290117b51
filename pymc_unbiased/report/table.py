"""Tables that print remarks, and only the digits that their Monte Carlo errors support."""

import html
import math
from typing import Any, Self

import pandas as pd

MAX_NOTES = 10
# A standard error below this share of its figure is only rounding.
ROUNDING = 1e-14


def _rounded(value: float, precision: float, digits: int) -> str:
    """Show `value` down to the last of `digits` significant digits of `precision`."""
    if precision <= ROUNDING * abs(value):
        return f"{value:.13g}"
    if not (math.isfinite(value) and precision < math.inf):
        return f"{value:.{1 if precision == math.inf else 6}g}"
    last = math.floor(math.log10(precision)) - digits + 1
    first = max(math.floor(math.log10(abs(value))), last) if value else last
    if last <= 4 and -6 <= first < 9:
        return f"{value:.{max(-last, 0)}f}"
    return f"{value:.{first - last}e}"


def _error_column(column: str) -> str | None:
    if column.startswith(("eti", "hdi")):
        return f"mcse{column[-3:]}"
    return {"mean": "mcse", "sd": "mcse_sd"}.get(column)


def _cell(column: Any, value: Any, row: dict[Any, Any]) -> Any:
    if not isinstance(value, float):
        return value
    if str(column).startswith("mcse"):
        return "0" if value <= ROUNDING * abs(row.get("mean", 0)) else _rounded(value, value, 2)
    if isinstance(error := row.get(_error_column(str(column))), float):
        return _rounded(value, error, 2)
    if "share" in row:  # A ranking of priors.
        return f"{value:.2f}" if column == "share" else _rounded(value, row.get("mcse", 0), 2)
    if column != "mean" and isinstance(row.get("sd"), float):
        return _rounded(value, row["sd"], 3)
    return f"{value:.10g}"


def _listed(labels: list[Any]) -> str:
    more = len(labels) - MAX_NOTES
    return ", ".join(map(str, labels[:MAX_NOTES])) + f" and {more} more" * (more > 0)


class NotedTable(pd.DataFrame):
    """A DataFrame that prints ``attrs["notes"]``, a mapping from labels to remarks, below it."""

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def _displayed(self) -> pd.DataFrame:
        return pd.DataFrame(self)

    def _notes(self) -> dict[Any, str]:
        return self.attrs.get("notes", {})

    def _lines(self) -> list[str]:
        labels: dict[str, list[Any]] = {}
        for label, note in self._notes().items():
            labels.setdefault(note, []).append(label)
        lines = [f"{_listed(own)}: {note}" for note, own in labels.items()]
        if len(lines) > MAX_NOTES:
            lines = [*lines[:MAX_NOTES], f'{len(lines) - MAX_NOTES} more in .attrs["notes"]']
        return [self.attrs["caption"], *lines] if "caption" in self.attrs else lines

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", None, "display.width", 200):
            return "\n".join([repr(self._displayed()), *self._lines()])

    def _repr_html_(self) -> str:
        table = self._displayed().to_html(max_rows=pd.get_option("display.max_rows"))
        return table + "".join(f"<p>{html.escape(line)}</p>" for line in self._lines())


class SummaryTable(NotedTable):
    """Each row is displayed to its own precision, and each note only with its row."""

    def _displayed(self) -> pd.DataFrame:
        rows = (zip(self.columns, row, strict=True) for row in self.itertuples(False, None))
        cells = [[_cell(*pair, dict(row)) for pair in row] for row in map(list, rows)]
        return pd.DataFrame(cells, self.index, self.columns, dtype=object)

    def _notes(self) -> dict[Any, str]:
        return {label: note for label, note in super()._notes().items() if label in self.index}

    def _lines(self) -> list[str]:
        has_others = self.attrs.get("unbiased") and {"mean", "sd"} <= set(self.columns)
        caption = "Only `mean` is unbiased. The bias of the sd and the interval shrinks with a run."
        return super()._lines() + [caption] * bool(has_others)

    def to_string(self, *args: Any, **kwargs: Any) -> Any:
        """Render the table as it is displayed, unless formats are given."""
        own_format = {"float_format", "formatters"} & kwargs.keys()
        return (pd.DataFrame(self) if own_format else self._displayed()).to_string(*args, **kwargs)
