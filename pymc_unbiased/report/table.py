"""Tables that print remarks, and only the digits that their Monte Carlo errors support."""

import html
import math
from typing import Any, Self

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
            return [*lines[:MAX_NOTES], f'{len(lines) - MAX_NOTES} more in .attrs["notes"]']
        return lines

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

    def to_string(self, *args: Any, **kwargs: Any) -> Any:
        """Render the table as it is displayed, unless formats are given."""
        own_format = {"float_format", "formatters"} & kwargs.keys()
        return (pd.DataFrame(self) if own_format else self._displayed()).to_string(*args, **kwargs)
