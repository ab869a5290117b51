"""A small problem with a Python solver, by a learned surrogate, in the driver's stages."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.core.plan import from_arrays, to_arrays
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import Problem
from pymc_unbiased.estimators import independent
from pymc_unbiased.estimators.error_bars import judge_quantities
from pymc_unbiased.estimators.independent import LOG_WEIGHT, IndependentPlan, independence_chain
from pymc_unbiased.estimators.posterior_draws import Draws
from pymc_unbiased.estimators.single_level import LaggedEstimator
from pymc_unbiased.estimators.surrogate_planning import FIXED_BATCH, Tuning, plan_batches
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
FEWEST = 56  # replicates, unless a budget allows fewer
# A proposal for the draws alone is chosen from at most so many candidates, and so many
# proposals make a task.
DRAWN_CANDIDATES, DRAWN_TOGETHER = 12, 16

# Returns a fit at each mode of a level, heaviest first.
type ModeSearch = Callable[[Pilots, int], list[LocalFit]]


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

    def learn(self, run: Run, search: ModeSearch) -> Attempt | None:
        """Set `plan` and `sizing`, or return the attempt that failed."""
        request = self.request

        @np.errstate(all="ignore")
        def tuning() -> Arrays:
            pilots = sparing_pilots(run, request)
            found = plan_surrogate(pilots, fits := search(pilots, 0), request, FEWEST)
            return to_arrays(found or Attempt(pilots.tally, np.array([x.states[-1] for x in fits])))

        stored = run.remember("tuning by a surrogate", tuning)
        if "tally" in stored:
            return from_arrays(Attempt, stored)
        self.plan, self.sizing = from_arrays(Tuning, stored)
        self._store = ProposalStore()
        return None

    @property
    def attrs(self) -> dict[str, Any]:
        return self.plan.attrs | {"thin": 1}

    def _judge(self, values: np.ndarray) -> np.ndarray:
        """A solve that the surrogate missed is no outlier, unless it would be so without one."""
        ratios = np.maximum(self.sizing.ratios, 1 / self.plan.length)
        return judge_quantities(self.sizing._replace(ratios=ratios), values)

    def draw(self, run: Run, outcome: Outcome) -> Draws:
        draws, spent = self.request.draws, int(outcome.attrs["evaluations"])
        left = self.request.max_evaluations - spent

        def drawn() -> Arrays:
            return to_arrays(draw_independently(run, self.plan, self._store, draws, left))

        return from_arrays(Draws, run.remember(f"draws {spent} {left}", drawn))


def sparing_pilots(run: Run, request: Request) -> Pilots:
    """Return pilots whose search for modes is in proportion to the run, if it can be afforded."""
    pilots = Pilots(run, request.max_evaluations, "Surrogate")
    pilots.require(fewest_solves(run.shared))
    pilots.walks = int((_ambition(request) + 4 * CHAINS * request.draws) / DRAWS_A_WALK)
    return pilots


def plan_surrogate(
    pilots: Pilots, fits: list[LocalFit], request: Request, fewest: int
) -> Tuning | None:
    try:
        learned = learn(pilots, fits, min(_ambition(request), pilots.left))
        return learned and plan_batches(pilots, learned, request, fewest)
    except ModelError:  # Chains may never go where a solver gave up or an index failed.
        return None


def _ambition(request: Request) -> float:
    return request.ambition or 2.0 * FIXED_BATCH * (request.replicates or 0)


def draw_independently(
    run: Run, plan: IndependentPlan, store: ProposalStore, draws: int, left: float
) -> Draws:
    """Run independence samplers on the stored proposals, and on more as far as `left` allows."""
    held = sum(len(values) for values, _ in store)
    total = CHAINS * int(min(draws, max((held + max(left, 0)) / CHAINS, 1)))
    size = BATCH if run.shared.batched else DRAWN_TOGETHER
    tasks = [(start, min(size, total - start)) for start in range(held, total, size)]
    more = run.map("Draws", _propose, tasks, common=(plan, run.seed), record=Draws)
    parts = [*store, *((x.values, x.headers) for x in more)]
    values, headers = (np.concatenate(x) for x in zip(*parts, strict=True))
    rng, rows = stream(run.seed, "chains", 0), np.arange(total).reshape(CHAINS, -1)
    for own in rows:
        own[:] = own[independence_chain(headers[own, LOG_WEIGHT], rng)]
    return Draws(0, values[rows], headers[rows], sum(x.evaluations for x in more))


@np.errstate(all="ignore")
def _propose(problem: Problem, plan: IndependentPlan, seed: int, start: int, count: int) -> Draws:
    rng, surrogate = stream(seed, "Draws", start), plan.surrogate
    surrogate = surrogate._replace(candidates=min(surrogate.candidates, DRAWN_CANDIDATES))
    particles, tally = independent.solve_proposals(problem, surrogate, count, rng)
    return Draws(0, particles.values, independent.headers(particles), int(tally[EVALUATIONS]))
