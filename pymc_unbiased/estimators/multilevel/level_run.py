"""A run seen from one level, so that tuning need not know that there are others."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pymc_unbiased.core.hierarchy import Hierarchy
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import stream


@functools.cache
def _on_level(function: Callable[..., Any], level: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def task(hierarchy: Hierarchy, *arguments: Any) -> Any:
        return function(hierarchy.problem(level), *arguments)

    return task


class LevelRun(Run):
    """Hands tasks that level's problem, and has streams of its own. Use it within `remember`."""

    def __init__(self, run: Run, level: int) -> None:
        self._whole, self._level = run, level
        self.shared = run.shared.problem(level)
        self.seed = int(stream(run.seed, "level", level).integers(2**63))

    def map[T](
        self,
        label: str,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        **options: Any,
    ) -> list[T]:
        return self._whole.map(label, _on_level(function, self._level), tasks, **options)
