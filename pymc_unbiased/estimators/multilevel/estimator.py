"""A truncated sum over levels (Agapiou, Roberts and Vollmer 2018), in the driver's stages.

With method="truncation", chains also grow with the level, and a single model is a hierarchy too.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.hierarchy import Hierarchy, at_level
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.core.plan import from_arrays, to_arrays
from pymc_unbiased.core.request import Request
from pymc_unbiased.estimators.multilevel.increments import (
    TelescopingSum,
    draw_increments,
    load_loops,
    prepare,
)
from pymc_unbiased.estimators.multilevel.level_tuning import tune_levels
from pymc_unbiased.estimators.multilevel.plateaus import allow_for_plateaus
from pymc_unbiased.estimators.multilevel.tuned_levels import Chains, LevelRun
from pymc_unbiased.estimators.planning import Surveyor
from pymc_unbiased.estimators.posterior_draws import Continuation, Draws, DrawStore, check_draws
from pymc_unbiased.estimators.truncation.draws import Increments, TruncationSettings
from pymc_unbiased.estimators.truncation.estimator import truncate
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.survey import CHAINS

# Gaps between levels are products of two draws, so a pilot tends to understate their variance.
GAP_MARGIN = 1.1
SETTINGS = TruncationSettings(
    pilot_draws=64,
    block_sizes=(16, 256),
    centre=True,
    # Gaps are skewed, so a normal interval needs this many replicates.
    fewest=400,
    # A slower source of error may hide behind the one that the pilot saw.
    steepest=0.5,
    # Tuning has judged the quantities' own tails. A few long excursions only mimic a heavy one.
    tail_draws=1000,
    tail_effort=0,
    reach=0,
)
PYTHON_SETTINGS = SETTINGS._replace(pilot_draws=32, block_sizes=(2, 32), fewest=128)
# The draws come from a level deeper than the tuned ones only if they hold no more values.
MODEST_DRAWN_VALUES = 20_000_000
# Chains from a tuned level's draws settle at a deeper level for this many draws.
SETTLING_DRAWS = 100


class MultilevelEstimator:
    """`tune` sets the base's `plan` and `sizing`. `survival` is the user's law, if any."""

    plan: Any

    def __init__(
        self,
        hierarchy: Hierarchy,
        request: Request,
        layout: Layout,
        cost: Callable[[int], float],
        survival: np.ndarray | None,
        is_one_model: bool,
    ) -> None:
        self.shared, self.request, self.layout = hierarchy, request, layout
        self._sum = TelescopingSum((), hierarchy.finest_level, request, cost)
        self._survival, self._is_one_model = survival, is_one_model
        self.spent = 0.0  # in the levels' costs, before the pilot

    def compile(self) -> None:
        load_loops(self.shared.problem(0), self.request.method)

    def tune(self, run: Run, survey: Surveyor) -> None:
        found = tune_levels(run, survey, self._sum, self.spent, may_skip=self._survival is None)
        self._sum, self._reached, variance, self.spent = found
        self.plan, sizing = self._sum.tuned[0].plan, self._sum.tuned[0].sizing
        self.sizing = sizing._replace(variance=variance, declined=self._sum.declined)

    @property
    def attrs(self) -> dict[str, Any]:
        return self.plan.attrs | ({"lag": self.plan.lag} if self.request.method == "lagged" else {})

    def replicate(self, run: Run) -> Outcome:
        request, terms, finest = self.request, self._sum, self._sum.finest_level
        unit, most = terms.cost(0), request.max_evaluations
        if self.spent > most * unit / 2:
            raise InvalidInputError(
                f"Tuning the levels took over half of `max_evaluations`={most:,.0f}, and a pilot "
                f"is still to come. Raise it to {5 * self.spent / unit:,.0f} or more."
            )
        draw, plan, settings = self._source()
        increments = Increments(
            draw,
            plan,
            self.layout,
            # Chains that need not meet go on growing after the finest level.
            finest - terms.base if finest is not None and request.method == "lagged" else None,
            measured_level=self._reached - terms.base,
            prepare=prepare,
            first_level=terms.base,
            has_limit=finest is None,
        )
        variance = np.where(terms.declined, 0.0, self.sizing.variance)
        outcome = truncate(
            run,
            increments,
            plan.increment_cost,
            settings._replace(survival=self._survival),
            scale=variance if variance.any() else None,
            replicates=request.replicates,
            target_mcse=np.sqrt(variance / (GAP_MARGIN * request.target_ess)),
            max_cost=most * unit,
            spent=self.spent,
        )
        if outcome.refusal is None:
            outcome = allow_for_plateaus(run, terms, self._reached, self.sizing.variance, outcome)
        elif self._is_one_model:
            why = 'Chains of growing length did not settle: use method="lagged" or raise `burn_in`.'
            outcome = outcome._replace(refusal=f"{why} {outcome.refusal}")
        outcome.attrs.update(self._attrs(outcome) if outcome.stats else {})
        return outcome

    def _source(self) -> tuple[Callable[..., Arrays], Any, TruncationSettings]:
        """Return the function that draws increments, its plan, and the settings that suit it."""
        is_slow = self.shared.problem(0).calls_python
        return draw_increments, self._sum, PYTHON_SETTINGS if is_slow else SETTINGS

    def _attrs(self, outcome: Outcome) -> dict[str, Any]:
        terms, stats, finest = self._sum, outcome.stats, self._sum.finest_level
        tuning = (self.spent + float(outcome.attrs["pilot_cost"])) / terms.cost(0)
        attrs: dict[str, Any] = {
            "thin": terms.tuned[-1].thin,
            "evaluations": math.ceil(tuning + stats["cost"].sum() / terms.cost(0)),
            "tuning_evaluations": math.ceil(tuning),
            "failure_rate": float(stats["failures"].sum() / stats["evaluations"].sum()),
        }
        if not self._is_one_model:
            attrs |= {"base_level": terms.base, "deepest_tuned_level": terms.tuned[-1].level}
            attrs["target"] = "limit" if finest is None else f"level {finest}"
            attrs |= {} if finest is None else {"finest_level": finest}
        return attrs

    def draw(self, run: Run, outcome: Outcome) -> Draws | None:
        """Draw from the deepest level seen at which that costs no more than the run has."""
        if outcome.refusal is not None:
            return None
        draws, last, finest = self.request.draws, self._sum.tuned[-1], self._sum.finest_level
        spent = self.spent + float(outcome.attrs["pilot_cost"]) + outcome.stats["cost"].sum()
        left = self.request.max_evaluations * self._sum.cost(0) - spent
        iterations = CHAINS * (draws + SETTLING_DRAWS) * last.thin
        seen = int(outcome.levels["level"][-1])
        affordable = [
            level
            for level in range(last.level, 1 + (seen if finest is None else min(seen, finest)))
            if iterations * last.iteration_cost * self._sum.cost(level) <= min(spent, left)
            and CHAINS * draws * self.shared.problem(level).quantities.size <= MODEST_DRAWN_VALUES
        ]
        level = max(affordable, default=last.level)
        check_draws(self.shared.problem(level), draws)

        def drawn() -> Arrays:
            own = LevelRun(run, level)
            pilots = Pilots(own, phase="Burn-in")
            chains = Chains(self.shared, last, level, pilots.rng())
            states = np.array([chains.start(0, last.draws).copy() for _ in range(CHAINS)])
            store, unit = DrawStore(own.shared, self.request), self._sum.cost(level)
            if affordable:
                states = pilots.advance(chains.spec, states, 1, SETTLING_DRAWS * last.thin).last
            else:
                store.add(quantities_at(own.shared, last.draws), last.draws)
            more = Continuation(states, last.thin, last.iteration_cost)
            found = store.complete(own, chains.spec, more, spent / unit, left / unit - pilots.spent)
            cost = (pilots.spent + found.evaluations) * unit / self._sum.cost(0)
            return to_arrays(found._replace(level=level, evaluations=math.ceil(cost)))

        with at_level(self.shared, level), np.errstate(all="ignore"):
            return from_arrays(Draws, run.remember(f"draws of level {level}", drawn))
