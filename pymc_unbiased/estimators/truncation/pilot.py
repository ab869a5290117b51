"""A separate run that measures each level. It depends on the seed, never on the run's size."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.estimators.truncation.draws import (
    Increments,
    TruncationSettings,
    pilot_chunk,
)
from pymc_unbiased.estimators.truncation.level_statistics import (
    MARGIN,
    REMEDIES,
    STANDARD_ERRORS,
    LevelStatistics,
)
from pymc_unbiased.estimators.truncation.moments import Moments
from pymc_unbiased.estimators.truncation.rarity import judge_level_tails
from pymc_unbiased.execution.run import Arrays, Run, joined

# Each round may spend this many times as much on a level as the last, and go this deep.
ROUND_GROWTH = 4
DEEPEST_BY_ROUND = (5, 11, 23, 47, 47)
FEWEST_LEVELS = 4
FEWEST_DRAWS = 8
CHUNKS_PER_LEVEL = 8
# Only the last round settles for so few standard errors, since every look is a chance to err.
LAST_PROOF = 2.0
# The nearer the two rates, the more a law loses by an error in β. One round will do if they lie
# this many standard errors apart.
WELL_APART = 10
# By this much β must also beat a cost that does not grow.
LEAST_RATE = 0.01
# A look beyond levels that agree makes so many draws at a deep level, and holds so many numbers.
FEW, MOST_NUMBERS = 4, 10**7
# Fine meshes magnify rounding, so it heeds only a mean square above these shares of a quantity's
# variation and of its size.
OF_VARIATION, OF_SIZE = 1e-12, 1e-18


class Pilot(NamedTuple):
    draws: list[Arrays]  # by level
    statistics: LevelStatistics
    refusal: str | None
    looked: float = 0.0  # the cost of further draws that showed nothing new


def run_pilot(
    run: Run,
    increments: Increments,
    cost: Callable[[int], float],
    settings: TruncationSettings,
    max_cost: float,
) -> Pilot:
    """Add levels and draws until the rates are clear."""
    scheme, survival = settings.scheme, settings.survival
    # A law that follows the fitted rate needs it to be fairly precise.
    needs_rate = survival is None and settings.steepest == math.inf
    first_draws = settings.pilot_draws
    finest = increments.finest_level
    last = min(
        DEEPEST_BY_ROUND[-1] if finest is None else finest,
        DEEPEST_BY_ROUND[-1] if survival is None else len(survival) - 1,
    )
    required = min(max(FEWEST_LEVELS - 1, increments.measured_level), last)
    per_level = max(first_draws * cost(0), FEWEST_DRAWS * cost(required))
    draws: list[Arrays] = []
    spent, fewest = 0.0, FEWEST_DRAWS
    for round_, limit in enumerate(DEEPEST_BY_ROUND):
        counts: list[int] = []
        for level in range(min(max(limit, required), last) + 1):
            affordable = int(per_level * ROUND_GROWTH**round_ / cost(level))
            if affordable < fewest and level > max(required, len(draws) - 1):
                break
            counts.append(min(max(affordable, FEWEST_DRAWS), first_draws * 2**round_))
        if spent >= max_cost:
            raise InvalidInputError(
                "`max_evaluations` ran out before the pilot had measured how fast the levels "
                "converge. Raise it."
            )
        draws = _topped_up(run, increments, scheme, draws, counts, f"pilot {round_}")
        statistics = LevelStatistics(draws, cost, increments)
        proof = STANDARD_ERRORS if round_ < len(DEEPEST_BY_ROUND) - 1 else LAST_PROOF
        pilot = Pilot(draws, statistics, _objection(statistics, survival, proof))
        spent = statistics.cost
        if len(draws) - 1 == finest:
            break
        is_unsettled = statistics.is_slowing()
        is_imprecise = (
            round_ == 0 and WELL_APART * statistics.rate_error > statistics.rate - statistics.growth
        )
        if pilot.refusal is None and not is_unsettled and not (is_imprecise and needs_rate):
            break
        # Increments may begin to shrink late, so even clear failure is given deeper rounds.
        fails = statistics.rate_refusal(statistics.growth) is not None
        if (
            pilot.refusal
            and round_ >= (2 if fails else 3)
            and statistics.rate < _needed(statistics)
        ):
            break
        fewest *= 1 if fails or is_unsettled else 2
    if settings.reach and (watched := statistics.may_hide_changes()).any():
        reach = settings.reach * first_draws
        most = MOST_NUMBERS // increments.layout.size
        levels = itertools.takewhile(lambda n: cost(n) <= reach * cost(0), range(last + 1))
        paid_for = [int(reach * cost(0) / cost(level)) for level in levels]
        # Many draws find the rare events of early levels, and a few the end of a plateau.
        counts = [min(n, most, max(reach >> 2 * at, FEW)) for at, n in enumerate(paid_for)]
        deeper = _topped_up(run, increments, scheme, draws, counts, "look")
        found = LevelStatistics(deeper, cost, increments)
        if _has_changed(statistics.moments, found.moments)[watched].any():
            counts = [min(FEW * n, most, first_draws) for n in paid_for]
            draws = _topped_up(run, increments, scheme, deeper, counts, "after the look")
            statistics = LevelStatistics(draws, cost, increments)
            # Plateaus scatter about any rate, so one that passed need not be proved again.
            proof = LAST_PROOF if pilot.refusal or statistics.rate_error == math.inf else 0
            pilot = Pilot(draws, statistics, _objection(statistics, survival, proof))
        else:
            pilot = pilot._replace(looked=found.cost - statistics.cost)
    if finest is not None:  # A finite sum has finite variance and cost at any rates.
        return pilot._replace(refusal=None)
    if pilot.refusal is not None:
        tails = judge_level_tails(run, increments, statistics, np.ones(len(draws)))[0]
        return pilot._replace(refusal=tails or pilot.refusal)
    if survival is None and statistics.deepest > DEEPEST_BY_ROUND[2] and statistics.is_slowing():
        return pilot._replace(
            refusal=f"The increments shrink ever more slowly, at rate {statistics.rate:.2f} by "
            f"level {statistics.first_level + statistics.deepest}, with cost growing at rate "
            f"{statistics.growth:.2f}, so no geometric law gives a finite variance. Let each level "
            f"double the work of the last. {REMEDIES}"
        )
    return pilot


def _has_changed(before: Moments, after: Moments) -> np.ndarray:
    """By quantity, whether more draws showed rare events, or a change where there was none."""
    least = np.maximum(OF_VARIATION * before.variation.max(axis=0), OF_SIZE * before.second[0])
    is_new = after.variation > least
    is_new[: len(before.draws)] &= (before.variation == 0) | after.is_sparse
    return is_new.any(axis=0)


def _needed(statistics: LevelStatistics) -> float:
    return (1 + MARGIN) * statistics.growth + LEAST_RATE


def _objection(
    statistics: LevelStatistics, survival: np.ndarray | None, proof: float
) -> str | None:
    if survival is None:
        return statistics.rate_refusal(_needed(statistics), proof=proof)
    return statistics.law_refusal(survival)


def _topped_up(
    run: Run, increments: Increments, scheme: str, draws: list[Arrays], counts: list[int], name: str
) -> list[Arrays]:
    parts = [[level] for level in draws] + [[] for _ in counts[len(draws) :]]
    tasks = []
    for level, count in enumerate(counts):
        done = len(draws[level]["value"]) if level < len(draws) else 0
        edges = np.unique(np.linspace(done, max(count, done), CHUNKS_PER_LEVEL + 1).astype(int))
        tasks += [(level, *chunk) for chunk in itertools.pairwise(edges.tolist())]
    common = (increments, scheme, run.seed)
    chunks = run.map("Pilot", pilot_chunk, tasks, common=common, save_as=name)
    for (level, *_), chunk in zip(tasks, chunks, strict=True):
        parts[level].append(chunk)
    return [joined(level) for level in parts]
