"""From a learned surrogate to a frozen plan: describe the quantities, then size the batches."""

import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.plan import Recording
from pymc_unbiased.core.request import Request
from pymc_unbiased.estimators.error_bars import UNSEEN_EVENT
from pymc_unbiased.estimators.independent import IndependentPlan
from pymc_unbiased.estimators.sizing import MARGIN, Sizing
from pymc_unbiased.estimators.tails import (
    GROWTH,
    SCREENED,
    SUSPECT,
    TailJudge,
    TailTest,
    tail_shapes,
)
from pymc_unbiased.tuning.control_variates import no_controls
from pymc_unbiased.tuning.evaluation import BATCH
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.mixing import pooled_variance
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.surrogate.learning import Learned, posterior_values
from pymc_unbiased.tuning.surrogate.proposals import DEFENSIVE_SHARE, numbers_held
from pymc_unbiased.tuning.survey import CHAINS, LARGEST, Survey

FEWEST_PLANNED = 30  # replicates, for which a tight budget makes batches smaller
# The proposals in a batch: at most, and when the user fixes the number of replicates.
LARGEST_BATCH, FIXED_BATCH = 8, 4
SMALL_BATCH = 2.5  # below which one may hold nothing but unlikely points
# A block has at least so many solves, and more once there are enough blocks for many workers.
SMALLEST_BLOCK, BLOCKS = 8, 64
# A short trial tends to miss the few solves in the tails that make most of the variance.
SHORT_TRIAL = 1.6
# Draws from the surrogate's posterior that describe the quantities, and their numbers at most.
DESCRIBING, FEWEST_DESCRIBING, MOST_HELD, LOOKS = 1000, 200, 2_000_000, 3
# For rare values and far ones, a run is lengthened to at most this multiple of `target_ess`.
MOST_FOR_UNSEEN = 2.0


class Tuning(NamedTuple):
    plan: IndependentPlan
    sizing: Sizing


def plan_batches(pilots: Pilots, learned: Learned, request: Request, fewest: int) -> Tuning | None:
    """Return the cheapest plan, or None if some quantity needs a chain to judge it."""
    if (found := _describe(pilots, learned)) is None:
        return None
    blank = Sizing.of(pilots, found, ratios=None, meeting_time=2, cost=0.0, fewest=0)
    if blank.declined.any():
        return None
    # The error bar allows for what may lie where no solve fell, which is less the more there are.
    unseen, ambition = np.maximum(blank.reach, UNSEEN_EVENT * blank.jumps), request.ambition
    least = np.where(unseen > 0, 1.1 * unseen * np.sqrt(ambition / found.variance), 0)
    solves = min(float(np.nan_to_num(least).max(initial=0)), MOST_FOR_UNSEEN * ambition)
    variance = SHORT_TRIAL * learned.variance[found.variance > 0]
    unevenness = max(learned.unevenness, DEFENSIVE_SHARE)

    def sizing(size: int) -> Sizing:
        """Uneven weights leave noise in a batch's ratio, and make pairs need further batches."""
        return blank._replace(
            ratios=(variance + unevenness / size * (1 + (SMALL_BATCH / size) ** 2)) / (2 * size),
            cost=2 * size + 1.2 * math.sqrt(unevenness * size),
            fewest=max(fewest, math.ceil(solves / (2 * size))),
        )

    def total_cost(size: int) -> float:
        own = sizing(size)
        return own.cost * max(own.fewest, MARGIN * ambition * own.ratios.max(initial=0))

    sizes = [
        n for n in range(2, LARGEST_BATCH + 1) if FEWEST_PLANNED * sizing(n).cost < pilots.left
    ]
    size = min([1, *sizes], key=total_cost) if ambition else FIXED_BATCH
    plan = IndependentPlan(
        learned.surrogate,
        learned.multiples,
        starts=learned.trial.states[np.argsort(-learned.trial.log_weights)[:CHAINS]],
        length=2 * size,
        limit=request.limit,
        block_size=1,
        recording=Recording(learned.surrogate.means, 1, CHAINS * request.draws),
    )
    # A batched solver gets all of a short run at once, in as few equal blocks as will do.
    count = request.replicates or min(total_cost(size), pilots.left) / sizing(size).cost
    share = count / math.ceil(count * plan.length / BATCH)
    if not pilots.problem.batched:
        share = min(share, max(SMALLEST_BLOCK / plan.length, count / BLOCKS))
    return Tuning(plan._replace(block_size=max(int(share), 1)), sizing(size))


def _describe(pilots: Pilots, learned: Learned) -> Survey | None:
    """Survey the quantities by draws that cost no solve. Return None if a tail looks heavy."""
    problem, rng, surrogate = pilots.problem, pilots.rng(), learned.surrogate
    count = int(np.clip(MOST_HELD / numbers_held(problem), FEWEST_DESCRIBING, DESCRIBING))
    states, values = posterior_values(problem, surrogate, count, rng)
    middle = np.median(values, axis=0)
    suspects = np.flatnonzero(tail_shapes(abs(values - middle), count // SCREENED) > SUSPECT)
    judge = TailJudge(values, middle, suspects, TailTest())
    for look in range(LOOKS):
        if not len(judge.suspects):
            break
        for _ in range((GROWTH - 1) * GROWTH**look):
            judge.add(posterior_values(problem, surrogate, count, rng)[1][:, judge.suspects])
        judge.look()
    values = (values + rng.choice(learned.errors, count))[None]
    if judge.heavy.any() or not (abs(values) < LARGEST).all():
        return None
    return Survey(
        kernel=Kernel((), problem.sites, uses_gradient=False),
        states=states[None],
        values=values,
        thin=1,
        controls=no_controls(len(middle)),
        variance=pooled_variance(values),
        autocorrelation_times=learned.variance,
        plain_times=np.ones(problem.estimated),
        roughness=np.zeros(len(middle)),
        cost=1.0,
        acceptance=1 / (1 + learned.unevenness),
        declined=np.zeros(len(middle), np.int64),
    )
