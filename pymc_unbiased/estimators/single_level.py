"""Unbiased MCMC for one model (Jacob, O'Leary and Atchadé 2020), in the driver's stages."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.core.plan import Plan, from_arrays, to_arrays
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import Problem
from pymc_unbiased.estimators.error_bars import judge_quantities, pooled_errors, trapped_chains
from pymc_unbiased.estimators.lagged import replicate, resumed_count
from pymc_unbiased.estimators.planning import Surveyor, make_plan, task_parts
from pymc_unbiased.estimators.posterior_draws import (
    Continuation,
    Draws,
    DrawStore,
    Variances,
    plan_draws,
)
from pymc_unbiased.estimators.sizing import FEWEST_REPLICATES, Sizing, count_replicates
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.kernels.sampler import COARSE_EVALUATIONS, FAILURES
from pymc_unbiased.tuning.pilots import Pilots


class Tuning(NamedTuple):
    plan: Plan
    sizing: Sizing
    draws: Draws
    chains: Continuation


class LaggedEstimator:
    """`tune` sets `plan` and `sizing`, and `replicate` adds to the quantities that are declined."""

    plan: Any
    _store: Any
    make_block: Callable[..., Arrays] | None = None  # for another kind of plan

    def __init__(self, problem: Problem, request: Request) -> None:
        self.shared, self.request = problem, request

    def compile(self) -> None:
        """Tuning's loops are all that it needs."""

    def tune(self, run: Run, survey: Surveyor) -> None:
        request = self.request

        @np.errstate(all="ignore")
        def tuning() -> Arrays:
            pilots = Pilots(run, request.max_evaluations)
            pilots.parts = task_parts(self.shared, request)
            found, starts = survey(pilots, 0, request)
            plan, sizing = make_plan(pilots, found, request, starts)
            plan, begun, chains = plan_draws(found, plan, sizing, request, starts is None)
            return to_arrays(Tuning(plan, sizing, begun, chains))

        stored = run.remember("tuning", tuning)
        self.plan, self.sizing, begun, self._chains = from_arrays(Tuning, stored)
        self._store = DrawStore(self.shared, request)
        self._store.add(begun.values, begun.headers)

    @property
    def attrs(self) -> dict[str, Any]:
        return self.plan.attrs | {"lag": self.plan.lag, "thin": self._chains.thin}

    def replicate(self, run: Run) -> Outcome:
        request, sizing = self.request, self.sizing
        count, wanted = count_replicates(
            request.replicates,
            request.target_ess * sizing.ratios.max(initial=0),
            enough=sizing.fewest,
            fewest=FEWEST_REPLICATES,
            cost=sizing.cost,
            spent=sizing.spent,
            max_cost=request.max_evaluations,
            numbers=len(sizing.variance),
        )
        count = resumed_count(run, "Replicates", self.plan, sizing, request, count)
        variances = Variances(self.plan.recording.center)

        def keep(means: np.ndarray, squares: np.ndarray, *draws: np.ndarray) -> None:
            variances.add(means, squares)
            self._store.add(*draws)

        found = replicate(
            run, "Replicates", self.plan._replace(limit=request.limit), count, keep, self.make_block
        )
        with np.errstate(all="ignore"):
            self.sizing = sizing._replace(declined=self._judge(found["values"]))
            mcse = pooled_errors(found["values"], sizing)
        evaluations = sizing.spent + found["spent"].item()
        attrs: dict[str, int | float | str] = {
            "evaluations": evaluations,
            "tuning_evaluations": sizing.spent,
            "failure_rate": (sizing.failures + int(found["tally"][FAILURES])) / evaluations,
        }
        if self.shared.coarse_records:
            attrs["coarse_evaluations"] = sizing.coarse + int(found["tally"][COARSE_EVALUATIONS])
        stats = {name: found[name] for name in ("meeting_time", "cost")}
        refusal = trapped_chains(sizing, self.plan.waits(found["meeting_time"]))
        sd = variances.standard_deviations(sizing, self.plan.length)
        return Outcome(found["values"], mcse, stats, {}, attrs, refusal, wanted, sd)

    def _judge(self, values: np.ndarray) -> np.ndarray:
        return judge_quantities(self.sizing, values)

    def draw(self, run: Run, outcome: Outcome) -> Draws:
        request, spent = self.request, int(outcome.attrs["evaluations"])
        left = 0 if outcome.refusal else request.max_evaluations - spent

        def drawn() -> Arrays:
            return to_arrays(self._store.complete(run, self.plan.spec, self._chains, spent, left))

        return from_arrays(Draws, run.remember(f"draws {spent} {left} {request.draw_ess}", drawn))
