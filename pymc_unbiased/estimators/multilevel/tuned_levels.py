"""Levels that were tuned, and how the levels above them inherit that tuning."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.hierarchy import Hierarchy, embedding
from pymc_unbiased.core.plan import Plan
from pymc_unbiased.core.target import LOG_PRIOR, log_densities, points, positions
from pymc_unbiased.estimators.sizing import Sizing
from pymc_unbiased.kernels.chains import evaluate_states
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.inheritance import inherit
from pymc_unbiased.tuning.pilots import NO_ROWS

START_ATTEMPTS = 200


class TunedLevel(NamedTuple):
    """The frozen tuning of one level."""

    level: int
    plan: Plan
    sizing: Sizing
    draws: np.ndarray  # some evaluated states from its posterior
    thin: int  # iterations between draws that are reported
    iteration_cost: float  # in evaluations


def tuned_at_or_below(tuned_levels: Sequence[TunedLevel], level: int) -> TunedLevel:
    """Return the deepest tuned level that is no deeper than `level`."""
    return next(tuned_level for tuned_level in reversed(tuned_levels) if tuned_level.level <= level)


class Chains:
    """A sampler on a level, under a tuned level's kernel. New coordinates follow their prior."""

    def __init__(
        self, hierarchy: Hierarchy, tuned_level: TunedLevel, level: int, rng: np.random.Generator
    ) -> None:
        self.tuned_level, self.level, self.problem = tuned_level, level, hierarchy.problem(level)
        tuned, size = hierarchy.problem(tuned_level.level), self.problem.continuous
        self._shared = embedding(tuned.layout, self.problem.layout)
        self._tuned, self._moved = tuned, self._shared[: tuned.continuous]
        self._default = hierarchy.default_point(level)
        is_new = np.ones(self.problem.layout.size, bool)
        is_new[self._shared] = False
        self.fresh = np.flatnonzero(is_new[:size])
        self.spec = tuned_level.plan.spec
        if is_new.any():
            prior = hierarchy.prior(level)
            self.spec = inherit(self.spec, self._shared, prior, self.problem.sites)
        self.sampler = Sampler(self.problem.target, self.spec, rng)

    def lift(self, below: np.ndarray, state: np.ndarray) -> float:
        """Fill `state` from one of the tuned level's, and return the log density of what was
        drawn."""
        if self.level == self.tuned_level.level:
            state[:] = below
            return 0.0
        noise = self.sampler.rng.standard_normal(len(self.fresh))
        point = points(state, len(self._default))
        point[:] = self._default
        point[self._shared] = points(below, len(self._shared))
        if self.problem.continuous:
            transport = self.spec.transport
            position = positions(state, self.problem, transport)
            position[self._moved] = positions(below, self._tuned, transport)
            center, spread = self.spec.center[0, self.fresh], self.spec.spread[0, self.fresh]
            position[self.fresh] = center + spread * noise
        evaluate_states(self.sampler, state[None], NO_ROWS)
        return -float(noise @ noise) / 2

    def lift_all(self, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return states filled from the tuned level's, and the log ratio of the two densities."""
        states = np.zeros((len(below), self.problem.target.state_size))
        drawn = [self.lift(*pair) for pair in zip(below, states, strict=True)]
        return states, log_densities(states) - log_densities(below) - drawn

    def start(self, chain: int, pool: np.ndarray | None = None) -> None:
        """Put a chain at a random one of the tuned level's states; by default, of its starts."""
        pool = self.tuned_level.plan.starts if pool is None else pool
        state = self.sampler.state(chain)
        for _ in range(START_ATTEMPTS):
            self.lift(pool[int(self.sampler.rng.random() * len(pool))], state)
            if state[LOG_PRIOR] > -math.inf:
                return
        raise ModelError(
            f"The log density of level {self.level} is NaN or zero at all {START_ATTEMPTS} points "
            f"that were tried from level {self.tuned_level.level}, and no level can be left out "
            "without "
            "bias. Mend the solver at that level, or set `finest_level` below it."
        )

    def start_both(self) -> None:
        """Put both chains at the same start."""
        self.start(0)
        self.sampler.state(1)[:] = self.sampler.state(0)

    @property
    def states(self) -> np.ndarray:
        """Both chains, as one draw each."""
        return np.stack([self.sampler.state(0), self.sampler.state(1)])[:, None]
