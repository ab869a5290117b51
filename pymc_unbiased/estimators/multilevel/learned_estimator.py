"""A sum over levels of a small solver problem, by a learned surrogate, in the driver's stages."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian, KernelSpec
from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.core.plan import Plan, from_arrays, to_arrays
from pymc_unbiased.estimators.multilevel.base import Base
from pymc_unbiased.estimators.multilevel.corrected import CorrectedRun
from pymc_unbiased.estimators.multilevel.estimator import PYTHON_SETTINGS, MultilevelEstimator
from pymc_unbiased.estimators.multilevel.learned_sum import LearnedSum, draw_increments
from pymc_unbiased.estimators.multilevel.learning import LearnedLevels, LevelLearner
from pymc_unbiased.estimators.multilevel.level_tuning import AHEAD, FEWEST_LEVELS
from pymc_unbiased.estimators.multilevel.plateaus import look_deeper
from pymc_unbiased.estimators.multilevel.tuned_levels import TunedLevel
from pymc_unbiased.estimators.posterior_draws import Draws
from pymc_unbiased.estimators.surrogate import ModeSearch, ProposalStore, draw_independently
from pymc_unbiased.estimators.truncation.draws import FEWEST_REPLICATES, PHASE, TruncationSettings
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.tuning.control_variates import no_controls

# Corrected levels differ so little that the pilot's fewest draws measure their gaps.
SETTINGS = PYTHON_SETTINGS._replace(pilot_draws=16, fewest=FEWEST_REPLICATES)


class LearnedLevelsEstimator(MultilevelEstimator):
    """`learn` takes the place of `tune`, and may hand the problem back."""

    def learn(self, run: Run, search: ModeSearch) -> bool:
        """Return whether a surrogate fits. `spent` counts the attempt either way."""
        # Another release's replicates fix the base and the centring, which chains can adopt.
        if self._survival is not None or run.inherited(PHASE):
            return False

        @np.errstate(all="ignore")
        def tuning() -> Arrays:
            learner = LevelLearner(run, search, self._sum)
            found = learner.learn()
            return (to_arrays(found) if found else {}) | {"spent": np.array(learner.spent)}

        stored = run.remember("surrogate of the levels", tuning)
        self.spent = stored["spent"].item()
        if len(stored) == 1:
            return False
        corrections, plan, sizing, states = from_arrays(LearnedLevels, stored)
        problem = self.shared.problem(corrections.base)
        # Deeper levels are compared at the states, which takes no move.
        spec = KernelSpec.build([], problem.sites, [Gaussian.standard(problem.continuous)])
        still = Plan(spec, no_controls(0), states, 0, 1, plan.length, 0, 1)
        terms = self._sum._replace(
            tuned=(TunedLevel(corrections.base, still, sizing, states, 1, 1.0),)
        )
        reached = max(corrections.top, FEWEST_LEVELS - 1)
        reached = reached if terms.finest_level is None else min(reached, terms.finest_level)
        end, _, paid = look_deeper(run, terms, reached, reached, AHEAD)
        self.spent += paid
        if end is not None:
            return False
        run.remember("base", lambda: to_arrays(Base(corrections.base, reached, 0.0)))
        self._sum, self._reached, self.plan, self.sizing = terms, reached, plan, sizing
        self._learned = LearnedSum(terms, corrections, plan)
        return True

    @property
    def attrs(self) -> dict[str, Any]:
        return self.plan.attrs | {"deepest_tuned_level": self._learned.corrections.top}

    def _source(self) -> tuple[Callable[..., Arrays], Any, TruncationSettings]:
        is_finite = self._sum.finest_level is not None
        return draw_increments, self._learned, SETTINGS if is_finite else PYTHON_SETTINGS

    def draw(self, run: Run, outcome: Outcome) -> Draws | None:
        """Draw from the base level, as corrected."""
        if outcome.refusal is not None:
            return None
        corrections, draws, cost = self._learned.corrections, self.request.draws, self._sum.cost
        unit = cost(corrections.base) / cost(0)
        left = (self.request.max_evaluations - int(outcome.attrs["evaluations"])) / unit

        def drawn() -> Arrays:
            own = CorrectedRun(run, corrections)
            found = draw_independently(own, self.plan, ProposalStore(), draws, left)
            evaluations = math.ceil(found.evaluations * unit)
            return to_arrays(found._replace(level=corrections.base, evaluations=evaluations))

        return from_arrays(Draws, run.remember(f"corrected draws {min(left, 4.0 * draws)}", drawn))
