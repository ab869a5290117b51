"""Levels that were tuned, and chains on the finer levels that inherit their tuning."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.hierarchy import Hierarchy, embedding
from pymc_unbiased.core.plan import Plan
from pymc_unbiased.core.target import LOG_PRIOR, log_densities, points, positions
from pymc_unbiased.estimators.sizing import Sizing
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.kernels.chains import evaluate_states
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.evaluation import NO_ROWS
from pymc_unbiased.tuning.inheritance import inherit

START_ATTEMPTS = 200


class TunedLevel(NamedTuple):
    """The frozen tuning of one level."""

    level: int
    plan: Plan
    sizing: Sizing
    draws: np.ndarray  # some evaluated states from its posterior
    thin: int  # iterations between draws that are reported
    iteration_cost: float  # in evaluations


@functools.cache
def _on_level(function: Callable[..., Any], level: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def task(hierarchy: Hierarchy, *arguments: Any) -> Any:
        return function(hierarchy.problem(level), *arguments)

    return task


class LevelRun(Run):
    """A run as one level's tuning sees it, with streams of its own. Use it within `remember`."""

    def __init__(self, run: Run, level: int) -> None:
        self._whole, self._level = run, level
        self.shared, self._progress = run.shared.problem(level), run._progress
        self.seed = int(stream(run.seed, "level", level).integers(2**63))

    def map[T](
        self,
        label: str,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        **options: Any,
    ) -> list[T]:
        return self._whole.map(label, _on_level(function, self._level), tasks, **options)


class Chains:
    """A sampler on a level, under a tuned level's kernel. New coordinates follow their prior."""

    def __init__(
        self, hierarchy: Hierarchy, tuned: TunedLevel, level: int, rng: np.random.Generator
    ) -> None:
        self.tuned, self.level, self.problem = tuned, level, hierarchy.problem(level)
        self._coarse = hierarchy.problem(tuned.level)
        self._shared = embedding(self._coarse.layout, self.problem.layout)
        self._moved = self._shared[: self._coarse.continuous]
        is_new = np.ones(self.problem.layout.size, bool)
        is_new[self._shared] = False
        self.fresh = np.flatnonzero(is_new[: self.problem.continuous])
        self.spec = tuned.plan.spec
        if is_new.any():
            prior = hierarchy.prior(level)
            self.spec = inherit(self.spec, self._shared, prior, self.problem.sites)
        self.sampler = Sampler(self.problem.target, self.spec, rng)

    def lift(self, below: np.ndarray, state: np.ndarray) -> float:
        """Fill `state` from one of the tuned level's. Return the log density of the new part."""
        if self.level == self.tuned.level:
            state[:] = below
            return 0.0
        noise = self.sampler.rng.standard_normal(len(self.fresh))
        point = points(state, self.problem.layout.size)
        point[:] = self.problem.start
        point[self._shared] = points(below, len(self._shared))
        if self.problem.continuous:
            transport = self.spec.transport
            position = positions(state, self.problem, transport)
            position[self._moved] = positions(below, self._coarse, transport)
            center, spread = self.spec.center[0, self.fresh], self.spec.spread[0, self.fresh]
            position[self.fresh] = center + spread * noise
        evaluate_states(self.sampler, state[None], NO_ROWS)
        return -float(noise @ noise) / 2

    def lift_all(self, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return states filled from the tuned level's, and the log ratio of the two densities."""
        states = np.zeros((len(below), self.problem.target.state_size))
        drawn = [self.lift(*pair) for pair in zip(below, states, strict=True)]
        return states, log_densities(states) - log_densities(below) - drawn

    def start(self, chain: int, pool: np.ndarray | None = None) -> np.ndarray:
        """Put a chain at a random one of the tuned level's states; by default, of its starts."""
        pool = self.tuned.plan.starts if pool is None else pool
        state = self.sampler.state(chain)
        for _ in range(START_ATTEMPTS):
            self.lift(pool[int(self.sampler.rng.random() * len(pool))], state)
            if state[LOG_PRIOR] > -math.inf:
                return state
        raise ModelError(
            f"The log density of level {self.level} is NaN or zero at all {START_ATTEMPTS} points "
            f"that were tried from level {self.tuned.level}, and no level can be left out without "
            "bias. Mend the solver at that level, or set `finest_level` below it."
        )
