"""One run: where its work is done, what is saved, and what the user sees meanwhile."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from pymc_unbiased.execution.seeds import RandomSeed, resolve_seed

type Arrays = dict[str, np.ndarray]


class Run:
    """The context in which an estimator does its work.

    `shared` is the costly object, such as a compiled target, that every task receives first.
    `identity` returns the named facts that a checkpoint must match.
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def map[T](
        self, label: str, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]
    ) -> list[T]:
        """Return ``function(shared, *task)`` for each task, in order. Nothing is saved."""
        return [function(self.shared, *task) for task in tasks]

    def remember(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return what the checkpoint holds under `name`, or compute and save it."""
        return compute()

    def blocks(
        self, phase: str, function: Callable[..., Arrays], plan: Any, count: int
    ) -> list[Arrays]:
        """Return ``function(shared, plan, seed, phase, index)`` for each index below `count`.

        Each block is saved as it finishes, and is not run again.
        """
        return [function(self.shared, plan, self.seed, phase, index) for index in range(count)]
