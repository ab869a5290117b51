"""The whole estimator: pilot, law, size, replicates and verdict."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.estimators.sizing import count_replicates
from pymc_unbiased.estimators.truncation.costs import checked_cost
from pymc_unbiased.estimators.truncation.draws import (
    FEWEST_REPLICATES,
    LARGEST,
    Increments,
    TruncationSettings,
)
from pymc_unbiased.estimators.truncation.forecast import LevelForecast, expected_cost
from pymc_unbiased.estimators.truncation.laws import (
    NEVER,
    OUT_OF_REACH,
    law_rate,
    use_probabilities,
)
from pymc_unbiased.estimators.truncation.level_statistics import LevelStatistics
from pymc_unbiased.estimators.truncation.moments import ratio
from pymc_unbiased.estimators.truncation.pilot import run_pilot
from pymc_unbiased.estimators.truncation.rarity import (
    judge_level_tails,
    judge_rarity,
    unseen_variance,
)
from pymc_unbiased.estimators.truncation.replicates import run_replicates
from pymc_unbiased.estimators.truncation.resuming import check_inherited, saved_design
from pymc_unbiased.execution.run import Arrays, Run

# The error bar is at least this fraction of what the levels' moments imply.
MCSE_FLOOR = 0.9
# Once centred, the implied variance rests on draws, not on means, and is low in the very runs that
# missed a long tail. So it is raised by its standard error: this over the root of the count.
VARIANCE_DOUBT = 4.0


def truncate(
    run: Run,
    increments: Increments,
    cost: Callable[[int], float],
    settings: TruncationSettings,
    *,
    scale: np.ndarray | None = None,
    replicates: int | None = None,
    target_mcse: ArrayLike = 0.0,
    max_cost: float = math.inf,
    spent: float = 0.0,
) -> Outcome:
    """Estimate the sum of the increments' means without bias.

    Parameters
    ----------
    cost
        The relative cost of a draw at each level. If the draws report a "cost", that takes its
        place in the law and in `max_cost`, and this only shapes the pilot.
    scale
        By quantity, the variance against which the law balances them, such as the posterior's.
        It must not depend on the size asked for, or a checkpoint could not be extended.
    replicates, target_mcse, max_cost
        The size: a count, or else enough for a standard error by quantity (zero for one that
        should not size the run), in either case within an expected cost. That includes the pilot,
        and what was `spent` before.
    """
    cost = functools.cache(functools.partial(checked_cost, cost))
    pilot = run_pilot(run, increments, cost, settings, max_cost - spent)
    seen, finest, scheme = pilot.statistics, increments.finest_level, settings.scheme
    if (refusal := pilot.refusal) is not None:
        if increments.has_limit:
            refusal += " Or set `finest_level`, and estimate that level instead of the limit."
        table = _table(seen, np.full(len(seen.costs), np.nan), np.zeros(len(seen.costs), int))
        attrs = _attrs(seen, scheme, run.seed, seen.cost)
        return Outcome(np.empty((0, seen.layout.size)), np.empty(0), {}, table, attrs, refusal)

    forecast = LevelForecast(seen, finest, settings)
    design = saved_design(run, forecast, increments, cost, settings, scale)
    survival = design.survival
    used = use_probabilities(survival, scheme)
    # A checkpoint's law may end before the levels that this pilot looked at.
    used = np.append(used, [NEVER] * (len(pilot.draws) - len(used)))
    # Levels that no run will see must not price it, though a user's law may make them infinite.
    in_reach = used[: np.count_nonzero(survival > OUT_OF_REACH)]
    excess = ratio(np.sqrt(forecast.expected.variance(used)), np.asarray(target_mcse, float))
    count, wanted = count_replicates(
        replicates,
        min(float(excess.max()), LARGEST) ** 2,
        enough=settings.fewest,
        fewest=FEWEST_REPLICATES,
        cost=expected_cost(in_reach, seen.costs, seen.growth),
        spent=spent + seen.cost,
        max_cost=max_cost,
        # A draw is held with its level, its replicate and its time, and is copied to sort it.
        numbers=(seen.layout.size + 3) * (1 + 2 * used.sum()),
    )

    covered = check_inherited(run, design, forecast.offsets, cost, pilot.draws)
    count = count if replicates else max(count, covered)
    sample = run_replicates(run, design, count, cost, pilot.draws)
    final = LevelStatistics(sample.draws, cost, increments)
    values = sample.values(used, forecast.offsets)
    # A run that happens to miss the deep levels has both a low estimate and a small spread.
    share = 1 + VARIANCE_DOUBT / math.sqrt(count) if settings.centre else MCSE_FLOOR**2
    floor = share * forecast.given(final).variance(used, count)
    variance = np.maximum(values.var(axis=0, ddof=1), floor) / count

    effort = settings.tail_draws, settings.tail_effort * final.cost
    refusal, missed, paid = judge_level_tails(run, increments, final, used, *effort)
    mcse = np.sqrt(variance + unseen_variance(final, count * used) + missed / count)
    if refusal is None and finest is None and final.deepest > seen.deepest:
        refusal = final.law_refusal(survival)
    if increments.may_be_rare:
        least, too_rare = judge_rarity(final)
        mcse, refusal = np.maximum(mcse, least), refusal or too_rare

    attrs = _attrs(final, scheme, run.seed, seen.cost + pilot.looked + paid + sample.surplus)
    attrs |= {"replicates": count, "law_rate": law_rate(survival)}
    if count < wanted:
        attrs["replicates_wanted"] = wanted
    table = _table(final, used, np.array([len(owners) for owners in sample.owners]))
    stats = sample.stats(final.costs)
    stats["truncation_level"] = sample.truncation_levels + increments.first_level
    return Outcome(values, mcse, stats, table, attrs, refusal, wanted)


def _table(statistics: LevelStatistics, used: np.ndarray, visits: np.ndarray) -> Arrays:
    count, mean, variance = statistics.moments[:3]
    return {
        "level": statistics.first_level + np.arange(len(count)),
        "mean": np.where(count[:, None] > 0, mean, np.nan),
        "variance": np.where(count[:, None] > 1, variance, np.nan),
        "cost": statistics.costs,
        "seconds": statistics.seconds,
        "probability": used[: len(count)],
        "visits": visits,
        "draws": count,
    }


def _attrs(
    statistics: LevelStatistics, scheme: str, seed: int, pilot_cost: float
) -> dict[str, int | float | str]:
    return {
        "scheme": scheme,
        "seed": seed,
        "pilot_cost": pilot_cost,
        "shrink_rate": statistics.rate,
        "shrink_rate_error": statistics.rate_error,
        "cost_rate": statistics.growth,
    }
