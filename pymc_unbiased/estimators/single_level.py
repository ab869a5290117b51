"""Unbiased MCMC for one model (Jacob, O'Leary and Atchadé 2020), in the driver's stages."""

from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.core.plan import Plan, from_arrays, to_arrays
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import Problem, log_densities
from pymc_unbiased.estimators.error_bars import judge_quantities, pooled_errors, trapped_chains
from pymc_unbiased.estimators.lagged import replicate, resumed_count
from pymc_unbiased.estimators.planning import Surveyor, make_plan
from pymc_unbiased.estimators.posterior_draws import Draws, extend_draws
from pymc_unbiased.estimators.sizing import FEWEST_REPLICATES, Sizing, count_replicates
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.kernels.sampler import COARSE_EVALUATIONS, FAILURES
from pymc_unbiased.tuning.pilots import Pilots


class Tuning(NamedTuple):
    plan: Plan
    sizing: Sizing
    draws: Draws
    thin: int


class LaggedEstimator:
    """`tune` sets `plan` and `sizing`, and `replicate` adds to the quantities that are declined."""

    def __init__(self, problem: Problem, request: Request) -> None:
        self.shared, self.request = problem, request

    def compile(self) -> None:
        """Tuning's loops are all that it needs."""

    def tune(self, run: Run, survey: Surveyor) -> None:
        request, draws = self.request, self.request.draws

        @np.errstate(all="ignore")
        def tuning() -> Arrays:
            pilots = Pilots(run, request.max_evaluations)
            found, starts = survey(pilots, 0, request)
            plan, sizing = make_plan(pilots, found, request, starts)
            # The survey's chains are the posterior draws, continued if they are short.
            begun = Draws(0, found.values[:, :draws], log_densities(found.states[:, :draws]))
            drawn = extend_draws(run, plan.spec, found.states[:, -1], found.thin, begun, draws)
            return to_arrays(Tuning(plan, sizing, drawn, found.thin))

        stored = run.remember("tuning", tuning)
        self.plan, self.sizing, self._draws, self._thin = from_arrays(Tuning, stored)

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
        found = replicate(run, "Replicates", self.plan._replace(limit=request.limit), count)
        with np.errstate(all="ignore"):
            self.sizing = sizing._replace(declined=judge_quantities(sizing, found["values"]))
            mcse = pooled_errors(found["values"], sizing)
        evaluations = sizing.spent + int(found["cost"].sum())
        attrs: dict[str, int | float | str] = {
            "thin": self._thin,
            "evaluations": evaluations,
            "tuning_evaluations": sizing.spent,
            "failure_rate": (sizing.failures + int(found["tally"][FAILURES])) / evaluations,
        }
        if self.shared.coarse_records:
            attrs["coarse_evaluations"] = sizing.coarse + int(found["tally"][COARSE_EVALUATIONS])
        stats = {name: found[name] for name in ("meeting_time", "cost")}
        refusal = trapped_chains(sizing, found["meeting_time"])
        return Outcome(found["values"], mcse, stats, {}, attrs, refusal, wanted)

    def draw(self, run: Run, outcome: Outcome) -> Draws:
        return self._draws
