"""What the error bar must allow for values that were seldom or never drawn."""

import math
import zlib
from typing import Any

import numpy as np

from pymc_unbiased.estimators.tails import ROUNDING, TailJudge, TailTest
from pymc_unbiased.estimators.truncation.draws import FEWEST_TAIL_DRAWS, Increments, draw_level
from pymc_unbiased.estimators.truncation.level_statistics import STANDARD_ERRORS, LevelStatistics
from pymc_unbiased.estimators.truncation.moments import ratio
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.execution.seeds import stream

# A level is rare if its variance rests on less than this share of its draws.
RARE = 1 / 30
# A run misses this many expected events about once in twenty times.
UNSEEN_EVENTS = 3
# Fewer events than this do not show how large one can be, unless they are counts.
FEWEST_SIZES = 8
# A level matters if it holds this share of a variance, and is safe if that rests on so many draws.
SHARE, MANY_DRAWS = 0.1, 30
# Scores of a `TailTest`: a tail is cleared below the first and refused above the second. Between
# them it is drawn further, and is refused above the third if that cannot be afforded.
CLEARED, PLAIN, LIKELY, TAIL_SIZE = -0.85, 3.2, 1.45, 3.0
# With this many draws, the estimated shape decides.
DECISIVE_DRAWS = 20_000
MOST_SUSPECTS, CHUNK = 32, 50


def unseen_variance(statistics: LevelStatistics, visits: np.ndarray) -> np.ndarray:
    """Return what a few more events at each rare level would add to the estimate's variance."""
    moments = statistics.moments
    is_rare = moments.support < RARE * moments.draws[:, None]
    one_event = is_rare * ratio(moments.variance, moments.support)
    return UNSEEN_EVENTS * (1 / np.maximum(visits[: len(one_event)], 1)) @ one_event


def judge_rarity(statistics: LevelStatistics) -> tuple[np.ndarray, str | None]:
    """Return the least error bars of a random increment, and an objection if none would hold.

    An element that never varied may be a constant or a rare event. If others did vary, it is given
    the error bar of an unseen event as large as any value drawn, or NaN if it was always zero.
    """
    values, moments = statistics.values, statistics.moments
    usual = [np.median(level[:101], axis=0) if len(level) else 0 for level in values]
    events = sum((level != at).sum(axis=0) for level, at in zip(values, usual, strict=True))
    is_count = np.all([(level % 1 == 0).all(axis=0) for level in values], axis=0)
    varies = moments.variance.any(axis=0)
    is_still = ~varies & ~moments.second[1:].any(axis=0)
    jump = max(float(abs(level).max(initial=1)) for level in values)
    least = is_still * jump * UNSEEN_EVENTS / (2 * moments.draws[0])
    least[~moments.second.any(axis=0)] = np.nan
    (doubtful,) = np.nonzero(is_still.all() | varies & (events < FEWEST_SIZES) & ~is_count)
    if not len(doubtful):
        return least, None
    return least, (
        f"The increment of `{statistics.layout.label(int(doubtful[0]))}` left its usual value in "
        f"{np.ravel(events)[doubtful[0]]} of {moments.draws.sum():,} draws, too rarely for an "
        "error bar. Use more `replicates`, or make its events likelier by importance sampling."
    )


def judge_level_tails(
    run: Run,
    increments: Increments,
    statistics: LevelStatistics,
    used: np.ndarray,
    fewest: int = FEWEST_TAIL_DRAWS,
    max_cost: float = 0.0,
) -> tuple[str | None, np.ndarray, float]:
    """Judge each level of `fewest` draws alone, as weighted replicates are heavy-tailed by design.

    Returns an objection, what a replicate's variance gains from tails that stayed in doubt, and
    the cost of the further draws. `used` is the probability that each level is drawn.
    """
    moments, missed, spent = statistics.moments, np.zeros(increments.layout.size), 0.0
    allowance = (statistics.allowance - STANDARD_ERRORS) / math.sqrt(TAIL_SIZE)
    test = TailTest(TAIL_SIZE, CLEARED, allowance, MANY_DRAWS, MOST_SUSPECTS)
    shares = moments.variance / used[: len(moments.draws), None]
    is_suspect = (ratio(shares, shares.sum(axis=0)) > SHARE) & (moments.support < MANY_DRAWS)
    for level in np.flatnonzero((moments.draws >= fewest) & is_suspect.any(axis=1)).tolist():
        values, price = statistics.values[level], CHUNK * statistics.costs[level]
        middle, chunks = np.median(values, axis=0), 0
        sizes = abs(values - middle)
        varies = (sizes > ROUNDING * sizes.max(axis=0)).sum(axis=0) >= FEWEST_TAIL_DRAWS
        judge = TailJudge(values, middle, np.flatnonzero(is_suspect[level] & varies), test)
        draws, squares = len(values), len(values) * moments.variance[level]
        while True:
            wanted = math.ceil(min(draws, DECISIVE_DRAWS - draws) / CHUNK)
            is_last = wanted <= 0 or spent + wanted * price > max_cost
            proof = 0 if wanted <= 0 else LIKELY if is_last else PLAIN
            judge.look(proof)
            if judge.heavy.any():
                refusal = (
                    f"The increment of `{statistics.layout.label(int(judge.heavy.argmax()))}` at "
                    f"level {statistics.first_level + level} has tails too heavy for an error bar: "
                    f"their Pareto shape is {judge.heavy.max():.2f}, and from 0.5 the variance is "
                    "infinite. Estimate a bounded or logarithmic function of it instead or, if its "
                    "large values are merely rare, use more `replicates`."
                )
                return refusal, missed, spent
            if not len(suspects := judge.suspects) or is_last:
                break
            further = run.map(
                "Tails",
                _draw_further,
                [(chunk,) for chunk in range(chunks, chunks + wanted)],
                common=(increments, run.seed, level, suspects),
                save_as=f"tails {level} {chunks} {zlib.crc32(suspects.tobytes())}",
            )
            judge.add(fresh := np.vstack([chunk["value"] for chunk in further]))
            squares[suspects] += len(fresh) * fresh.var(axis=0)
            draws, chunks, spent = draws + len(fresh), chunks + wanted, spent + wanted * price
        # Most samples miss the far end of so long a tail, and the further draws show it.
        missed[suspects] += (chunks > 0) * squares[suspects] / draws / used[level]
    return None, missed, spent


def _draw_further(
    shared: Any, increments: Increments, seed: int, level: int, suspects: np.ndarray, chunk: int
) -> Arrays:
    drawn = draw_level(shared, increments, level, CHUNK, stream(seed, "tails", level, chunk))
    return {"value": drawn["value"][:, suspects]}
