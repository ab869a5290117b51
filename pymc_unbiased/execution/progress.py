"""A progress bar in PyMC's style, with one row for each label."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pymc.progress_bar import default_progress_theme
from rich import progress
from rich.console import Console
from rich.jupyter import JupyterMixin
from rich.text import Text

SECONDS_BETWEEN_REDRAWS = 0.25


class _NotebookOutput:
    """In place of Rich's live display, which in Jupyter shows nothing without ipywidgets."""

    def __init__(self, shown: JupyterMixin) -> None:
        from IPython.display import display

        self._shown, self._handle = shown, display(shown, display_id=True)

    def refresh(self) -> None:
        self._handle.update(self._shown)

    stop = refresh


@contextmanager
def compiling(progressbar: bool) -> Iterator[None]:
    """Show a line that vanishes when compilation ends."""
    text = Text("Compiling; the first call after installing takes longest")
    console = Console(stderr=True)
    with ExitStack() as stack:
        if progressbar and console.is_jupyter:
            stack.callback(_NotebookOutput(text).stop)
            stack.callback(text.truncate, 0)
        elif progressbar:
            stack.enter_context(console.status(text))
        yield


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
        self._screen: progress.Progress | _NotebookOutput = self._display
        self._rows: dict[str, progress.TaskID] = {}
        self._last_redraw = time.monotonic()

    def extend(self, label: str, work: int) -> None:
        """Add `work` to the total of the row named `label`."""
        if label in self._rows:
            row = self._display.tasks[self._rows[label]]
            self._display.update(row.id, total=(row.total or 0) + work)
        else:
            self._rows[label] = self._display.add_task(label[:1].upper() + label[1:], total=work)
            if not self._display.console.is_jupyter:
                self._display.start()
            elif len(self._rows) == 1:
                self._screen = _NotebookOutput(self._display)
            self._screen.refresh()

    def advance(self, label: str, work: int) -> None:
        if work:
            self._display.advance(self._rows[label], work)
        if time.monotonic() - self._last_redraw >= SECONDS_BETWEEN_REDRAWS:
            self._screen.refresh()
            self._last_redraw = time.monotonic()

    def note(self, text: str) -> None:
        self._display.console.print(Text(text))

    def close(self) -> None:
        if self._rows:
            self._screen.stop()
