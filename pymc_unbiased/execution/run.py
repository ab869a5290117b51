"""One run: where its work is done, what is saved, and what the user sees meanwhile."""

import os
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack, closing
from typing import Any, Self

import numpy as np

from pymc_unbiased.core.plan import from_arrays, to_arrays
from pymc_unbiased.execution.checkpoint import BLOCKS, Arrays, Checkpoint, Facts, engine, joined
from pymc_unbiased.execution.dispatch import Dispatcher
from pymc_unbiased.execution.partial_results import PartialResults
from pymc_unbiased.execution.progress import ProgressBar
from pymc_unbiased.execution.seeds import RandomSeed, resolve_seed
from pymc_unbiased.execution.worker import one_thread

__all__ = ["Arrays", "Run", "joined"]


class Run:
    """The context in which an estimator does its work. Use it in a ``with`` statement.

    `shared` is the costly object, such as a compiled target, that every task receives first.
    It reaches each worker once, so it must not change, beyond filling its own caches.
    `identity` returns the named facts that a checkpoint must match; it is called only if there
    is a checkpoint, as is `recheck` (see `Checkpoint`).
    A task's result must depend on its arguments alone.
    """

    _is_remembering = True  # A subclass that has no file of its own works within `remember`.

    def __init__(
        self,
        shared: Any,
        *,
        identity: Callable[[], Facts] = dict,
        recheck: Callable[[Checkpoint], str | None] = lambda saved: None,
        random_seed: RandomSeed = None,
        cores: int | None = 1,
        executor: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progressbar: bool = False,
    ) -> None:
        self.shared = shared
        self.seed = resolve_seed(random_seed)
        self._saved: dict[str, dict[int, Arrays]] = {}
        self._engines: dict[str, dict[int, str]] = {}
        self._checkpoint: Checkpoint | None = None
        self._progress: ProgressBar | None = None
        self._partial: PartialResults | None = None
        self._is_remembering = False
        with ExitStack() as resources:
            self._dispatcher = resources.enter_context(closing(Dispatcher(shared, cores, executor)))
            if checkpoint is not None:
                with one_thread():
                    is_given = random_seed is not None
                    opened = Checkpoint(checkpoint, identity(), self.seed, is_given, recheck)
                self._checkpoint = resources.enter_context(closing(opened))
                self.seed = opened.seed
            if progressbar:
                self._progress = resources.enter_context(closing(ProgressBar()))
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        self._resources.enter_context(one_thread())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._saved.clear()
        self._resources.close()
        if isinstance(error, KeyboardInterrupt) and self._checkpoint:
            error.add_note(f"The same call will resume from {self._checkpoint.path}.")

    def map[T](
        self,
        label: str,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        *,
        common: tuple[Any, ...] = (),
        save_as: str | None = None,
        record: type[T] | None = None,
        early: Sequence[int] = (),
        sizes: Sequence[int] | None = None,
    ) -> list[T]:
        """Return ``function(shared, *common, *task)`` for each task, in order.

        Parameters
        ----------
        label
            The row of the progress bar.
        common
            Arguments that are sent once to each worker.
        save_as
            The results are dicts of arrays. Each is saved under this name and its position as it
            finishes, and is not run again.
        record
            The results are this named tuple of arrays. Within `remember`, they are saved until
            it finishes.
        early
            The positions of slow tasks, which begin as soon as an ordinary one has been timed.
        sizes
            The work in each task, if they differ, from which the time left is estimated.
        """
        results: dict[int, Any] = {}
        partial_name = None
        if self._partial and self._checkpoint and (save_as or record):
            partial_name = self._partial.name((function.__qualname__, common, tasks))
            for number, arrays in self._checkpoint.load(partial_name).items():
                results[number] = from_arrays(record, arrays) if record else arrays
        elif save_as and not self._is_remembering:
            results = self._records(save_as)

        missing = {number: tasks[number] for number in _order(len(tasks), results, early)}
        sizes = sizes or [1] * len(tasks)
        if self._progress and missing:
            self._progress.extend(label, sum(sizes[number] for number in missing))
        with one_thread(), closing(self._dispatcher.finish(function, common, missing)) as finished:
            for batch in finished:
                for number, result in batch.items():
                    results[number] = result = _plain(result) if save_as else result
                    if self._partial and partial_name:
                        self._partial.add(
                            partial_name, number, to_arrays(result) if record else result
                        )
                    elif self._checkpoint and save_as:
                        signed = {"engine": np.array(engine())} if save_as.endswith(BLOCKS) else {}
                        self._checkpoint.add(save_as, number, result | signed)
                if self._checkpoint:
                    self._checkpoint.write_if_due()
                if self._progress:
                    self._progress.advance(label, sum(sizes[number] for number in batch))
        return [results[number] for number in range(len(tasks))]

    def note(self, text: str) -> None:
        """Show a line above the progress bar, if there is one."""
        if self._progress:
            self._progress.note(text)

    def remember(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return what the checkpoint holds under `name`, or compute and save it.

        What `compute` saves meanwhile serves only to resume it, and is then deleted.
        """
        records = self._records(name)
        if records:
            return records[0]
        outer = self._is_remembering, self._partial
        self._is_remembering = True
        self._partial = PartialResults(self._checkpoint) if self._checkpoint else None
        try:
            arrays = compute()
        finally:
            self._is_remembering, self._partial = outer
        return self.replace(name, arrays)

    def replace(self, name: str, arrays: Arrays) -> Arrays:
        """Save what `remember` is to return from now on."""
        self._records(name)[0] = arrays = _plain(arrays)
        if self._checkpoint:
            if not self._is_remembering:
                self._checkpoint.discard_partial_results()
            self._checkpoint.add(name, 0, arrays)
            self._checkpoint.write()
        return arrays

    def blocks(
        self,
        phase: str,
        function: Callable[..., Arrays],
        plan: Any,
        count: int,
        *,
        early: Sequence[int] = (),
        sizes: Sequence[int] | None = None,
    ) -> list[Arrays]:
        """Return ``function(shared, plan, seed, phase, index)`` for each index below `count`.

        Each block is saved as it finishes, and is not run again, even if another engine made it.
        """
        tasks = [(index,) for index in range(count)]
        common = (plan, self.seed, phase)
        name = phase + BLOCKS
        return self.map(
            phase, function, tasks, common=common, save_as=name, early=early, sizes=sizes
        )

    def inherited(self, phase: str) -> dict[int, tuple[str, Arrays]]:
        """Return, by index, the blocks of a phase that other engines made, and which did."""
        if self._is_remembering:
            return {}
        blocks, engines = self._records(phase + BLOCKS), self._engines[phase + BLOCKS]
        return {index: (x, blocks[index]) for index, x in engines.items() if x != engine()}

    def _records(self, name: str) -> dict[int, Arrays]:
        if name not in self._saved:
            self._saved[name] = saved = self._checkpoint.load(name) if self._checkpoint else {}
            if name.endswith(BLOCKS):
                self._engines[name] = {n: str(x.pop("engine", "0.1.0")) for n, x in saved.items()}
        return self._saved[name]


def _order(count: int, done: Container[int], early: Sequence[int]) -> list[int]:
    slow = set(early)
    ordinary = [number for number in range(count) if number not in done and number not in slow]
    return [*ordinary[:1], *(number for number in early if number not in done), *ordinary[1:]]


def _plain(arrays: Arrays) -> Arrays:
    """Lay fresh arrays out as loaded ones will be, since sums round by memory order."""
    plain = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    for key, array in plain.items():
        if array.dtype.kind not in "biufcU":
            raise TypeError(f"Only numbers and text can be saved, but {key} is {array.dtype}.")
    return plain
