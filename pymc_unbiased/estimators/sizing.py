"""From separate runs to a number of replicates, which is fixed before any of them is seen."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_unbiased.core.declined import TOO_RARE
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.target import Problem
from pymc_unbiased.estimators.rare_values import find_jumps, hidden_contributions
from pymc_unbiased.execution.run import Arrays
from pymc_unbiased.kernels.sampler import COARSE_EVALUATIONS, FAILURES
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.survey import Survey

# Enough replicates for a normal interval to hold, and the fewest that `max_evaluations` may force.
USUAL_REPLICATES, FEWEST_REPLICATES = 128, 20
# Past this many evaluations for a meeting, the usual number falls, as far as the second figure.
DEAR_MEETING, FEWEST_USUAL = 300, 44
# An evaluation counts once for each so many of its instructions, up to the second figure.
LIGHT_WORK, MOST_COUNTED = 4000, 16
MOST_VALUES = 500_000_000
# Allowances for chance: in a replicate's variance, and in its cost.
MARGIN, COST_MARGIN = 1.4, 1.05
# The variance of the average is to be known to about one part in the root of this.
VARIANCE_PRECISION = 200
# That may take this many times the survey's iterations, or fewer if they are dear. Beyond PLENTY
# times the target, the error bar's allowance for unseen excursions protects more cheaply.
MOST_SURVEYS, PLENTY, COSTLY_PLENTY = 12, 40, 3
# The allowance for a rare value falls as the run's length, so it is at least this many surveys.
RARE_SURVEYS = 4
# A rare event has a large kurtosis however long the run, and an allowance of its own.
EVENT_KURTOSIS = 20
# The most effective draws that are spent to make one unseen excursion negligible.
MOST_FOR_EXCURSIONS = 6000


class Sizing(NamedTuple):
    """What separate runs found, from which any later request can be sized."""

    variance: np.ndarray  # of each quantity under the posterior
    reach: np.ndarray  # and the furthest that it was seen from its mean
    jumps: np.ndarray  # the size of its rare values
    hidden: np.ndarray  # about what values that integers never took add to its mean
    declined: np.ndarray  # see `core.declined`
    ratios: np.ndarray  # a replicate's variance over the posterior's, for those that vary
    autocorrelation_time: float  # the longest, without control variates, and at least 1
    meeting_time: int  # within which trial pairs usually met
    cost: float  # evaluations per replicate
    fewest: int  # replicates for the error bar itself to be precise
    spent: int  # evaluations so far
    failures: int  # those that gave NaN
    starts: int = 0  # from which modes were sought
    coarse: int = 0  # evaluations so far by coarse solvers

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
            autocorrelation_time=max(found.plain_autocorrelation_time, 1.0),
            spent=pilots.spent,
            failures=int(pilots.tally[FAILURES]),
            starts=pilots.starts,
            coarse=int(pilots.tally[COARSE_EVALUATIONS]),
            **replicates,
        )


def usual_replicates(pilots: Pilots, found: Survey) -> int:
    """Return how many replicates a short run has: fewer if each pays much for its meeting."""
    cost = found.kernel.meeting_cost * _dearness(pilots.problem)
    share = min(1.0, DEAR_MEETING / max(cost, 1.0)) ** 0.5
    return max(int(USUAL_REPLICATES * share * pilots.effort), FEWEST_USUAL)


def _dearness(problem: Problem) -> float:
    return float(np.clip(problem.work / LIGHT_WORK, 1, MOST_COUNTED))


def _surveyed_iterations(found: Survey) -> int:
    return found.thin * math.prod(found.states.shape[:2])


def fewest_iterations(problem: Problem, found: Survey, target_ess: float) -> float:
    """Return how many iterations must be averaged for the error bars themselves to be precise.

    Long tails in what is averaged make an error bar vary from run to run, and mostly too small.
    """
    kurtosis = found.roughness.copy()
    kurtosis[problem.stepped] = np.minimum(kurtosis[problem.stepped], EVENT_KURTOSIS)
    surveyed = _surveyed_iterations(found)
    iterations = VARIANCE_PRECISION * kurtosis.max()
    for_target = target_ess * found.autocorrelation_time
    if problem.costly:
        return min(iterations, max(surveyed / 2, COSTLY_PLENTY * for_target))
    # Run until one unseen excursion could no longer outweigh the error bar.
    known, time = found.autocorrelation_times > 0, max(found.plain_autocorrelation_time, 1.0)
    excursions = found.reach[known] ** 2 / found.variance[known]
    effective = (excursions * time / found.autocorrelation_times[known]).max(initial=0)
    most = MOST_SURVEYS / math.sqrt(_dearness(problem))
    plenty = np.clip(PLENTY * for_target, 2 * surveyed, most * surveyed)
    return max(min(iterations, plenty), min(effective, MOST_FOR_EXCURSIONS) * time)


def measure(
    pilots: Pilots, found: Survey, sized: Arrays, length: int, fewest: float, meeting_time: int
) -> Sizing:
    """Sum up the survey and the trial replicates `sized`, which each averaged `length` steps."""
    values, varies = sized["values"], found.variance > 0
    # The worst of many variances from few replicates is partly chance; the survey's are surer.
    chance = 1 + 2 * math.sqrt(math.log(int(varies.sum()) or 1) / len(values))
    measured = values[:, varies].var(axis=0, ddof=1) / found.variance[varies] / chance
    sizing = Sizing.of(
        pilots,
        found,
        ratios=np.fmax(measured, found.autocorrelation_times[varies] / length),
        meeting_time=meeting_time,
        cost=float(sized["cost"].mean()),
        fewest=usual_replicates(pilots, found),
    )
    if sizing.jumps[varies].any():
        fewest = max(fewest, RARE_SURVEYS * _surveyed_iterations(found))
    return sizing._replace(fewest=max(sizing.fewest, int(fewest / length)))


def count_replicates(
    replicates: int | None,
    for_target: float,
    *,
    enough: int,
    fewest: int,
    cost: float,
    spent: float,
    max_cost: float,
    numbers: float,
) -> tuple[int, int]:
    """Return how many replicates to run, and how many the target alone calls for.

    Unless the user gave `replicates`, that is what a pilot expects `for_target`, with a margin, and
    at least `enough` for a normal interval. `max_cost` may lower it as far as `fewest`. Each
    replicate has a mean `cost`, and holds so many `numbers` in memory.
    """
    wanted = replicates or math.ceil(MARGIN * for_target)
    count = replicates or max(wanted, enough)
    if max_cost < math.inf:
        count = min(count, int((max_cost - spent) / (COST_MARGIN * cost)))
        if count < fewest:
            raise InvalidInputError(
                "After tuning, `max_evaluations` leaves too few replicates for an error bar. Raise "
                f"it to {2 * (spent + fewest * cost) / max_cost:.1f} times as many, or more."
            )
    if count * numbers > MOST_VALUES:
        raise InvalidInputError(
            f"This needs {count:.3g} replicates, over the limit of {int(MOST_VALUES / numbers):,} "
            "of this size that are held in memory. Ask for less precision or fewer quantities, or "
            "average several runs."
        )
    return count, wanted
