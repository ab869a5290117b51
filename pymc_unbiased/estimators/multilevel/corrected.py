"""Coarse levels that stand in for a finer one, by their solvers and a fit to their error.

The levels in the middle of a telescoping sum cancel, so any change to them keeps it unbiased.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.hierarchy import Hierarchy, at_level
from pymc_unbiased.core.target import Problem, log_densities, points
from pymc_unbiased.core.transport import IDENTITY
from pymc_unbiased.estimators.multilevel.tuned_levels import LevelRun
from pymc_unbiased.execution.run import Run
from pymc_unbiased.tuning.evaluation import evaluate
from pymc_unbiased.tuning.surrogate.proposals import Surrogate, unsolved


class Corrections(NamedTuple):
    """What the outputs of each level from `base` lack of those of the next level after them all."""

    base: int
    errors: tuple[Surrogate, ...]

    @property
    def top(self) -> int:
        return self.base + len(self.errors)

    def problem(self, hierarchy: Hierarchy, level: int) -> Any:
        if level >= self.top:
            return hierarchy.problem(level)
        fine, coarse = hierarchy.problem(self.top), hierarchy.problem(level)
        return _View(
            fine,
            batched=coarse.batched,
            records=_Records(fine, coarse, self.errors[level - self.base]),
        )


class _View:
    """An object with some attributes replaced."""

    def __init__(self, original: Any, **replaced: Any) -> None:
        self.__dict__.update(replaced, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class _Records(_View):
    """A fine level's records, which a coarse level's corrected solves fill."""

    def __init__(self, fine: Problem, coarse: Problem, error: Surrogate) -> None:
        super().__init__(fine.records)
        self._coarse, self._error = coarse, error

    def solve_batches(self, states: np.ndarray, _: Callable[[], None]) -> None:
        coarse = self._coarse
        solved = evaluate(coarse, IDENTITY, 0, 0.0, unsolved(coarse, states)).states
        outputs = coarse.records.outputs(solved) + self._error.predict(
            points(states, coarse.continuous)
        )
        outputs[log_densities(solved) == -np.inf] = np.nan
        self.give(states, outputs)


@functools.cache
def _on_base(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def task(hierarchy: Hierarchy, corrections: Corrections, *arguments: Any) -> Any:
        with at_level(hierarchy, corrections.base):
            return function(corrections.problem(hierarchy, corrections.base), *arguments)

    return task


class CorrectedRun(LevelRun):
    """A run as the corrected base level sees it. Use it within `remember`."""

    def __init__(self, run: Run, corrections: Corrections) -> None:
        super().__init__(run, corrections.base)
        self._corrections, self.shared = (
            corrections,
            corrections.problem(run.shared, corrections.base),
        )

    def map[T](
        self,
        label: str,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        **options: Any,
    ) -> list[T]:
        options["common"] = (self._corrections, *options.get("common", ()))
        return self._whole.map(label, _on_base(function), tasks, **options)
