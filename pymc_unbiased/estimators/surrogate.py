"""A small problem with a Python solver, by a learned surrogate, in the driver's stages."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.core.plan import from_arrays, to_arrays
from pymc_unbiased.core.target import Problem
from pymc_unbiased.estimators import independent
from pymc_unbiased.estimators.independent import LOG_WEIGHT, IndependentPlan, independence_chain
from pymc_unbiased.estimators.posterior_draws import Draws
from pymc_unbiased.estimators.single_level import LaggedEstimator
from pymc_unbiased.estimators.surrogate_planning import Tuning, plan_batches
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.kernels.sampler import EVALUATIONS
from pymc_unbiased.tuning.evaluation import BATCH
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.surrogate.learning import fewest_solves, learn
from pymc_unbiased.tuning.survey import CHAINS

# The search for modes walks from one start for so many effective draws, or a quarter of the draws.
DRAWS_A_WALK = 200
# A proposal for the draws alone is chosen from at most so many candidates, and so many
# proposals make a task.
DRAWN_CANDIDATES, DRAWN_TOGETHER = 12, 16

# Returns a fit at each mode, heaviest first.
type ModeFinder = Callable[[Pilots], list[LocalFit]]


class Attempt(NamedTuple):
    """What is left of a surrogate that did not fit."""

    tally: np.ndarray
    states: np.ndarray  # one in each mode


class ProposalStore(list[tuple[np.ndarray, np.ndarray]]):
    def add(self, values: np.ndarray, headers: np.ndarray) -> None:
        self.append((values, headers))


class SurrogateEstimator(LaggedEstimator):
    """`learn` takes the place of `tune`, and may hand the problem back."""

    make_block = staticmethod(independent.run_block)

    def learn(self, run: Run, find_modes: ModeFinder) -> Attempt | None:
        """Set `plan` and `sizing`, or return the attempt that failed."""
        request = self.request

        @np.errstate(all="ignore")
        def tuning() -> Arrays:
            pilots = Pilots(run, request.max_evaluations, "Surrogate")
            pilots.require(fewest_solves(self.shared))
            ambition = request.ambition or 8.0 * (request.replicates or 0)
            pilots.walks = int((ambition + 4 * CHAINS * request.draws) / DRAWS_A_WALK)
            fits, found = find_modes(pilots), None
            try:
                learned = learn(pilots, fits, min(ambition, pilots.left))
                found = learned and plan_batches(pilots, learned, request)
            except ModelError:  # Chains may never go where a solver gave up or an index failed.
                pass
            return to_arrays(found or Attempt(pilots.tally, np.array([x.states[-1] for x in fits])))

        stored = run.remember("tuning by a surrogate", tuning)
        if "tally" in stored:
            return from_arrays(Attempt, stored)
        self.plan, self.sizing = from_arrays(Tuning, stored)
        self._store = ProposalStore()
        return None

    @property
    def attrs(self) -> dict[str, Any]:
        plan = self.plan
        return {"lag": 1, "burn_in": 0, "length": plan.length, "thin": 1} | {
            "step_size": math.pi / 2,
            "trajectory_angle": 0.0,
            "modes": len(plan.surrogate.shares),
            "temperatures": 0,
            "surrogate_terms": max(len(x.coefficients) for x in plan.surrogate.polynomials),
        }

    def draw(self, run: Run, outcome: Outcome) -> Draws:
        """Run independence samplers on the replicates' proposals, and on as many more as needed."""
        request, size = self.request, BATCH if self.shared.batched else DRAWN_TOGETHER
        left = request.max_evaluations - int(outcome.attrs["evaluations"])
        held = sum(len(values) for values, _ in self._store)
        total = CHAINS * int(min(request.draws, (held + max(left, 0)) / CHAINS))
        tasks = [(start, min(size, total - start)) for start in range(held, total, size)]

        def drawn() -> Arrays:
            more = run.map("Draws", _propose, tasks, common=(self.plan, run.seed), record=Draws)
            parts = [*self._store, *((x.values, x.headers) for x in more)]
            values, headers = (np.concatenate(x) for x in zip(*parts, strict=True))
            rng, rows = stream(run.seed, "chains", 0), np.arange(total).reshape(CHAINS, -1)
            for own in rows if total else ():
                own[:] = own[independence_chain(headers[own, LOG_WEIGHT], rng)]
            return to_arrays(
                Draws(0, values[rows], headers[rows], sum(x.evaluations for x in more))
            )

        return from_arrays(Draws, run.remember(f"draws {held} {total}", drawn))


@np.errstate(all="ignore")
def _propose(problem: Problem, plan: IndependentPlan, seed: int, start: int, count: int) -> Draws:
    rng, surrogate = stream(seed, "Draws", start), plan.surrogate
    surrogate = surrogate._replace(candidates=min(surrogate.candidates, DRAWN_CANDIDATES))
    particles, tally = independent.solve_proposals(problem, surrogate, count, rng)
    return Draws(0, particles.values, independent.headers(particles), int(tally[EVALUATIONS]))
