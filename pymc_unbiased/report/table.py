"""A table that keeps every digit, and shows those that its Monte Carlo errors support."""

import html
import math
from typing import Any

import pandas as pd

MAX_NOTES = 10


def _rounded(value: float, precision: float, digits: int) -> str:
    """Show `value` down to the last of `digits` significant digits of `precision`."""
    if not (math.isfinite(value) and 0 < precision < math.inf):
        return f"{value:.6g}"
    last = math.floor(math.log10(precision)) - digits + 1
    first = max(math.floor(math.log10(abs(value))), last) if value else last
    last = max(last, first - 16)
    if last <= 4 and first >= -6 and first < 9:
        return f"{value:.{max(-last, 0)}f}"
    return f"{value:.{first - last}e}"


def _cell(column: Any, value: Any, row: dict[Any, Any]) -> Any:
    if not isinstance(value, float):
        return value
    if column == "mcse":
        return _rounded(value, value, 2)
    if column == "mean" and isinstance(row.get("mcse"), float):
        return _rounded(value, row["mcse"], 2)
    if column != "mean" and isinstance(row.get("sd"), float):
        return _rounded(value, row["sd"], 3)
    return f"{value:.10g}"


class SummaryTable(pd.DataFrame):
    """A DataFrame whose rows are each displayed to their own precision.

    ``attrs["notes"]`` maps row labels to remarks, which are printed below.
    """

    @property
    def _constructor(self) -> type["SummaryTable"]:
        return SummaryTable

    def _displayed(self) -> pd.DataFrame:
        rows = (zip(self.columns, row, strict=True) for row in self.itertuples(False, None))
        cells = [[_cell(*pair, dict(row)) for pair in row] for row in map(list, rows)]
        return pd.DataFrame(cells, self.index, self.columns, dtype=object)

    def _notes(self) -> list[str]:
        notes = self.attrs.get("notes", {})
        lines = [f"{label}: {note}" for label, note in notes.items() if label in self.index]
        if len(lines) > MAX_NOTES:
            return [*lines[:MAX_NOTES], f'{len(lines) - MAX_NOTES} more in .attrs["notes"]']
        return lines

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", None, "display.width", 200):
            return "\n".join([repr(self._displayed()), *self._notes()])

    def _repr_html_(self) -> str:
        table = self._displayed().to_html(max_rows=pd.get_option("display.max_rows"))
        return table + "".join(f"<p>{html.escape(line)}</p>" for line in self._notes())

    def to_string(self, *args: Any, **kwargs: Any) -> Any:
        """Render the table as it is displayed, unless formats are given."""
        own_format = {"float_format", "formatters"} & kwargs.keys()
        return (pd.DataFrame(self) if own_format else self._displayed()).to_string(*args, **kwargs)
