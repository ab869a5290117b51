"""Learn a surrogate for a fine level, with nearly all the solves on a coarse one."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.hierarchy import Hierarchy, at_level
from pymc_unbiased.core.target import Problem, log_densities, points
from pymc_unbiased.core.transport import IDENTITY
from pymc_unbiased.estimators.independent import IndependentPlan
from pymc_unbiased.estimators.multilevel.base import DEEPEST
from pymc_unbiased.estimators.multilevel.corrected import CorrectedRun, Corrections
from pymc_unbiased.estimators.multilevel.increments import TelescopingSum
from pymc_unbiased.estimators.multilevel.level_tuning import FEWEST_LEVELS
from pymc_unbiased.estimators.multilevel.plateaus import FAR, POINTS
from pymc_unbiased.estimators.multilevel.tuned_levels import LevelRun
from pymc_unbiased.estimators.sizing import Sizing
from pymc_unbiased.estimators.surrogate import ModeSearch, plan_surrogate, sparing_pilots
from pymc_unbiased.estimators.truncation.draws import FEWEST_REPLICATES
from pymc_unbiased.execution.run import Run
from pymc_unbiased.tuning.evaluation import evaluate
from pymc_unbiased.tuning.modes.search import MOST_SPARING
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.surrogate.learning import fit_outputs, is_learnable
from pymc_unbiased.tuning.surrogate.proposals import WIDENED, Component, Surrogate, unsolved

# The base lies so many levels below the last that is always compared, or below the finest.
BELOW = 2
# Spreads of the log ratio of two successive levels' densities. Past the first, the coarser is no
# base. Within the second, they need no correction; and within the third, no better one.
TOO_FAR, SETTLED, CORRECTED = 8.0, 0.5, 0.03
# A level's error is fitted to so many points for each coordinate, and so many more.
POINTS_A_COORDINATE, MORE_POINTS = 1.5, 6


class LearnedLevels(NamedTuple):
    corrections: Corrections
    plan: IndependentPlan
    sizing: Sizing
    states: np.ndarray  # of the base level itself, around its posterior


class LevelLearner:
    """Counts what it has `spent`, in the levels' costs, whether or not a surrogate fits."""

    def __init__(self, run: Run, search: ModeSearch, terms: TelescopingSum) -> None:
        self.spent, self._run, self._search, self._terms = 0.0, run, search, terms
        self._last = math.inf if terms.finest_level is None else terms.finest_level

    def learn(self) -> LearnedLevels | None:
        hierarchy: Hierarchy = self._run.shared
        least = int(min(FEWEST_LEVELS - 1, self._last))
        if not all(self._is_usable(level) for level in range(least + 1)):
            return None
        # Corrections end at some level, which would hide the rate at which a limit is neared.
        is_finite = self._last < math.inf
        for base in itertools.takewhile(self._is_usable, itertools.count(max(least - BELOW, 0))):
            with at_level(hierarchy, base):
                pilots = self._pilots(LevelRun(self._run, base), base)
                fits = self._search(pilots, base)
            self.spent += pilots.spent * self._terms.cost(base)
            if len(fits) > MOST_SPARING:
                return None
            blank = Surrogate.around([Component.of(fit.gaussian) for fit in fits])
            count = max(int(POINTS_A_COORDINATE * pilots.problem.continuous) + MORE_POINTS, POINTS)
            at = _design(blank, count, pilots.rng())
            designs = [self._solve(base, at)]
            if base < self._last:
                if not self._is_usable(base + 1):
                    return None
                designs.append(self._solve(base + 1, at))
                if _distance(*designs) > (TOO_FAR if is_finite else SETTLED):
                    continue
            while is_finite and (level := base + len(designs)) <= self._last:
                if level > least and _distance(*designs[-2:]) < SETTLED:
                    break
                if not self._is_usable(level):
                    return None
                designs.append(self._solve(level, at))
            corrections = self._corrections(
                pilots, base, blank, designs[: None if is_finite else 1]
            )
            states = designs[0][log_densities(designs[0]) > -np.inf]
            if corrections is None or len(states) < POINTS:
                return None
            starts, pilots = pilots.starts, self._pilots(CorrectedRun(self._run, corrections), base)
            pilots.phase, pilots.starts = "Correcting", starts
            request = self._terms.request._replace(draws=0)
            found = plan_surrogate(pilots, fits, request, FEWEST_REPLICATES)
            self.spent += pilots.spent * self._terms.cost(base)
            return found and LearnedLevels(corrections, *found, states)
        return None

    def _corrections(
        self, pilots: Pilots, base: int, blank: Surrogate, designs: list[np.ndarray]
    ) -> Corrections | None:
        """Fit each level's error from the last, with more points if a linear fit leaves much."""
        problems = [self._run.shared.problem(base + n) for n in range(len(designs))]
        fine, size = problems[-1], pilots.problem.continuous
        for is_last in (False, True):
            solved = np.all([log_densities(x) > -np.inf for x in designs], axis=0)
            outputs = [x.records.outputs(y[solved]) for x, y in zip(problems, designs, strict=True)]
            states = designs[-1][solved]
            found = [fit_outputs(fine, blank, states, outputs[-1] - x) for x in outputs[:-1]]
            errors = tuple(x for x in found if x is not None)
            if is_last or len(errors) < len(found) or not errors:
                break
            given = unsolved(fine, states)
            fine.records.give(given, outputs[-2] + errors[-1].predict(points(states, size)))
            if _distance(evaluate(fine, IDENTITY, 0, 0.0, given).states, states) < CORRECTED:
                break
            at = _design(blank, math.comb(min(size, WIDENED) + 2, 2) + size, pilots.rng())
            designs = [np.vstack([x, self._solve(base + n, at)]) for n, x in enumerate(designs)]
        return Corrections(base, errors) if len(errors) == len(found) else None

    def _is_usable(self, level: int) -> bool:
        """Return whether a level is within reach, with the unknowns and the outputs of level 0."""
        if level > DEEPEST or self._terms.cost(level) > FAR * self._terms.cost(0):
            return False
        first, problem = self._run.shared.problem(0), self._run.shared.problem(level)
        return is_learnable(problem) and _sizes(problem) == _sizes(first)

    def _pilots(self, run: Run, level: int) -> Pilots:
        request, cost = self._terms.request, self._terms.cost
        left = (request.max_evaluations * cost(0) - self.spent) / cost(level)
        return sparing_pilots(run, request._replace(max_evaluations=left))

    def _solve(self, level: int, at: np.ndarray) -> np.ndarray:
        self.spent += len(at) * self._terms.cost(level)
        with at_level(self._run.shared, level):
            return Pilots(LevelRun(self._run, level), phase="Surrogate").evaluate(at)


def _sizes(problem: Problem) -> tuple[int, ...]:
    outputs = problem.records.outputs(np.empty(problem.target.state_size))
    return problem.layout.size, problem.quantities.size, outputs.size


def _design(surrogate: Surrogate, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.vstack([x.draw(np.arange(count) % 3 == 0, rng) for x in surrogate.components])


def _distance(coarse: np.ndarray, fine: np.ndarray) -> float:
    ratios = log_densities(fine) - log_densities(coarse)
    ratios = ratios[np.isfinite(ratios)]
    return float(ratios.std()) if len(ratios) >= POINTS / 2 else math.inf
