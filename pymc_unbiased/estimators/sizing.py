"""From separate runs to a number of replicates, which is fixed before any of them is seen."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_unbiased.core.declined import TOO_RARE
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import Problem
from pymc_unbiased.estimators.rare_values import find_jumps, hidden_contributions
from pymc_unbiased.execution.run import Arrays
from pymc_unbiased.kernels.sampler import FAILURES
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.survey import Survey

# Enough replicates for a normal interval to hold, and the fewest that a budget may force.
USUAL_REPLICATES, FEWEST_REPLICATES = 128, 20
MOST_VALUES = 500_000_000
# Allowances for chance: in a replicate's variance, and in its cost.
MARGIN, COST_MARGIN = 1.4, 1.05
# The variance of the average is to be known to about one part in the root of this.
STEADINESS = 200
# Steadiness may ask for this many times the survey's iterations. Beyond PLENTY times the target,
# the error bar's allowance for unseen excursions protects more cheaply.
MOST_SURVEYS, PLENTY, COSTLY_PLENTY = 12, 40, 3
# A rare event is rough however long the run, and has an allowance of its own.
EVENT_ROUGHNESS = 20
# The most effective draws that are spent to make one unseen excursion negligible.
MOST_FOR_EXCURSIONS = 6000


class Sizing(NamedTuple):
    """What separate runs found, from which any later request can be sized."""

    variance: np.ndarray  # of each quantity under the posterior
    reach: np.ndarray  # and the furthest that it was seen from its mean
    jumps: np.ndarray  # the size of its rare values
    hidden: np.ndarray  # about what values that integers never took add to its mean
    declined: np.ndarray  # see `estimators.declined`
    ratios: np.ndarray  # a replicate's variance over the posterior's, for those that vary
    plain_autocorrelation_time: float
    meeting_time: int  # within which trial pairs usually met
    cost: float  # evaluations per replicate
    fewest: int  # replicates for the error bar to be steady
    spent: int  # evaluations so far
    failures: int  # those that gave NaN

    @classmethod
    def of(cls, pilots: Pilots, found: Survey, **replicates: Any) -> Self:
        """Sum up a survey, given the fields that describe the replicates."""
        jumps = find_jumps(pilots, found)
        return cls(
            variance=found.variance,
            reach=found.reach,
            jumps=np.nan_to_num(jumps),
            hidden=hidden_contributions(pilots, found),
            declined=np.where(np.isnan(jumps), TOO_RARE, found.declined),
            plain_autocorrelation_time=found.plain_autocorrelation_time,
            spent=pilots.spent,
            failures=int(pilots.tally[FAILURES]),
            **replicates,
        )


def steady_iterations(problem: Problem, found: Survey, ambition: float) -> float:
    """Return how many iterations must be averaged for the error bars to be steady.

    Long tails in what is averaged make an error bar vary from run to run, and mostly too small.
    """
    roughness = found.roughness.copy()
    roughness[problem.stepped] = np.minimum(roughness[problem.stepped], EVENT_ROUGHNESS)
    surveyed = found.thin * found.states.shape[0] * found.states.shape[1]
    iterations = min(STEADINESS * roughness.max(), MOST_SURVEYS * surveyed)
    if problem.costly:
        return min(
            iterations, max(surveyed / 2, COSTLY_PLENTY * ambition * found.autocorrelation_time)
        )
    plenty = max(2 * surveyed, PLENTY * ambition * found.autocorrelation_time)
    # Run until one unseen excursion could no longer outweigh the error bar.
    known, autocorrelation_time = (
        found.autocorrelation_times > 0,
        max(found.plain_autocorrelation_time, 1.0),
    )
    excursions = found.reach[known] ** 2 / found.variance[known]
    effective = (excursions * autocorrelation_time / found.autocorrelation_times[known]).max(
        initial=0
    )
    return max(min(iterations, plenty), min(effective, MOST_FOR_EXCURSIONS) * autocorrelation_time)


def measure(
    pilots: Pilots, found: Survey, sized: Arrays, length: int, steady: float, meeting_time: int
) -> Sizing:
    """Sum up the survey and the trial replicates `sized`, which each averaged `length` steps."""
    values, varies = sized["values"], found.variance > 0
    # The worst of many variances from few replicates is partly chance; the survey's are steadier.
    chance = 1 + 2 * math.sqrt(math.log(int(varies.sum()) or 1) / len(values))
    measured = values[:, varies].var(axis=0, ddof=1) / found.variance[varies] / chance
    return Sizing.of(
        pilots,
        found,
        ratios=np.fmax(measured, found.autocorrelation_times[varies] / length),
        meeting_time=meeting_time,
        cost=float(sized["cost"].mean()),
        fewest=int(max(USUAL_REPLICATES, steady / length)),
    )


def count_replicates(sizing: Sizing, request: Request) -> tuple[int, int]:
    """Return how many replicates to run, and how many `target_ess` alone would call for."""
    for_target = math.ceil(MARGIN * request.target_ess * sizing.ratios.max(initial=0))
    count = request.replicates or max(for_target, sizing.fewest)
    if request.budget < math.inf:
        count = min(count, int((request.budget - sizing.spent) / (COST_MARGIN * sizing.cost)))
        if count < FEWEST_REPLICATES:
            needed = math.ceil(2 * (sizing.spent + FEWEST_REPLICATES * sizing.cost))
            raise InvalidInputError(
                f"After tuning, `max_evaluations`={request.budget:,.0f} leaves too few replicates "
                f"for an error bar. Raise it to {needed:,} or more."
            )
    if count * len(sizing.variance) > MOST_VALUES:
        raise InvalidInputError(
            f"{count:,} replicates of {len(sizing.variance):,} quantities are more than the limit "
            f"of {MOST_VALUES:,} values. Ask for less precision, raise `length`, or choose fewer "
            "`var_names`."
        )
    return count, count if request.replicates else for_target
