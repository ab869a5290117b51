"""One run: where its work is done, what is saved, and what the user sees meanwhile."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from importlib.metadata import version
from typing import Any, Self

import numpy as np

from pymc_unbiased.execution.checkpoint import Arrays, Checkpoint
from pymc_unbiased.execution.dispatch import Dispatcher
from pymc_unbiased.execution.progress import ProgressBar
from pymc_unbiased.execution.seeds import RandomSeed, resolve_seed
from pymc_unbiased.execution.worker import one_thread

__all__ = ["Arrays", "Run"]


class Run:
    """The context in which an estimator does its work. Use it in a ``with`` statement.

    `shared` is the costly object, such as a compiled target, that every task receives first.
    It reaches each worker once, so it must not change, beyond filling its own caches.
    `identity` returns the named facts that a checkpoint must match; it is called only if there
    is a checkpoint. A task's result must depend on its arguments alone.
    """

    def __init__(
        self,
        shared: Any,
        *,
        identity: Callable[[], Mapping[str, str]] = dict,
        random_seed: RandomSeed = None,
        cores: int | None = 1,
        executor: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progressbar: bool = False,
    ) -> None:
        self.shared = shared
        self.seed = resolve_seed(random_seed)
        self._saved: dict[str, dict[int, Arrays]] = {}
        self._checkpoint: Checkpoint | None = None
        self._progress: ProgressBar | None = None
        with ExitStack() as resources:
            self._dispatcher = resources.enter_context(closing(Dispatcher(shared, cores, executor)))
            if checkpoint is not None:
                with one_thread():
                    facts = {name: str(fact) for name, fact in identity().items()}
                facts["pymc_unbiased"] = version("pymc-unbiased")
                opened = Checkpoint(checkpoint, facts, self.seed, random_seed is not None)
                self._checkpoint = resources.enter_context(closing(opened))
                self.seed = opened.seed
            if progressbar:
                self._progress = resources.enter_context(closing(ProgressBar()))
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        self._resources.enter_context(one_thread())
        return self

    def __exit__(self, *exception: object) -> None:
        self._saved.clear()
        self._resources.close()

    def map[T](
        self,
        label: str,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        *,
        common: tuple[Any, ...] = (),
        save_as: str | None = None,
        early: Sequence[int] = (),
    ) -> list[T]:
        """Return ``function(shared, *common, *task)`` for each task, in order.

        `label` names the row of the progress bar. `common` is sent once to each worker. With
        `save_as`, results are dicts of arrays, and each is saved under that name and its position
        as it finishes, and is not run again. Tasks at the positions `early` are known to be slow,
        and begin as soon as one ordinary task has been timed.
        """
        results: dict[int, Any] = {} if save_as is None else self._records(save_as)
        slow = set(early)
        ordinary = [n for n in range(len(tasks)) if n not in results and n not in slow]
        order = [*ordinary[:1], *(n for n in early if n not in results), *ordinary[1:]]
        missing = {number: tasks[number] for number in order}
        if self._progress and missing:
            self._progress.extend(label, len(missing))
        with one_thread(), closing(self._dispatcher.finish(function, common, missing)) as finished:
            for batch in finished:
                if save_as is None:
                    results.update(batch)
                else:
                    for number, arrays in batch.items():
                        self._save(save_as, number, arrays)
                if self._checkpoint:
                    self._checkpoint.write_if_due()
                if self._progress:
                    self._progress.advance(label, len(batch))
        return [results[number] for number in range(len(tasks))]

    def remember(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return what the checkpoint holds under `name`, or compute and save it."""
        records = self._records(name)
        if not records:
            self._save(name, 0, compute())
            if self._checkpoint:
                self._checkpoint.write()
        return records[0]

    def blocks(
        self,
        phase: str,
        function: Callable[..., Arrays],
        plan: Any,
        count: int,
        *,
        early: Sequence[int] = (),
    ) -> list[Arrays]:
        """Return ``function(shared, plan, seed, phase, index)`` for each index below `count`.

        Each block is saved as it finishes, and is not run again: a phase has one plan.
        """
        tasks = [(index,) for index in range(count)]
        common = (plan, self.seed, phase)
        return self.map(
            phase, function, tasks, common=common, save_as=f"{phase} blocks", early=early
        )

    def _records(self, name: str) -> dict[int, Arrays]:
        if name not in self._saved:
            self._saved[name] = self._checkpoint.load(name) if self._checkpoint else {}
        return self._saved[name]

    def _save(self, name: str, position: int, arrays: Arrays) -> None:
        # Sums round by memory order, so fresh arrays are laid out as loaded ones will be.
        plain = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        if any(array.dtype.kind not in "biufcU" for array in plain.values()):
            raise TypeError(f"Only arrays of numbers or text can be saved, unlike those of {name}.")
        self._saved[name][position] = plain
        if self._checkpoint:
            self._checkpoint.add(name, position, plain)
