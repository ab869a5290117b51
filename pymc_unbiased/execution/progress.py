"""A progress bar in PyMC's style, with one row for each label."""

import time
from contextlib import AbstractContextManager, nullcontext

from pymc.progress_bar import default_progress_theme
from rich import progress
from rich.console import Console

SECONDS_BETWEEN_REDRAWS = 0.25


def compiling(progressbar: bool) -> AbstractContextManager[object]:
    """Show a line that vanishes when compilation ends."""
    text = "Compiling; the first call after installing takes longest"
    return Console(stderr=True).status(text) if progressbar else nullcontext()


class ProgressBar:
    """Rows of finished work, time left and time spent."""

    def __init__(self) -> None:
        # No drawing thread and no redirected output: a forked worker would inherit their locks.
        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("/"),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True, theme=default_progress_theme),
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
            speed_estimate_period=24 * 3600,
        )
        self._rows: dict[str, progress.TaskID] = {}
        self._last_redraw = time.monotonic()

    def extend(self, label: str, work: int) -> None:
        """Add `work` to the total of the row named `label`."""
        if label in self._rows:
            row = self._display.tasks[self._rows[label]]
            self._display.update(row.id, total=(row.total or 0) + work)
        else:
            self._rows[label] = self._display.add_task(label[:1].upper() + label[1:], total=work)
            self._display.start()

    def advance(self, label: str, work: int) -> None:
        if work:
            self._display.advance(self._rows[label], work)
        if time.monotonic() - self._last_redraw >= SECONDS_BETWEEN_REDRAWS:
            self._display.refresh()
            self._last_redraw = time.monotonic()

    def close(self) -> None:
        if self._rows:
            self._display.stop()
