"""What the error bar must allow for values that were seldom or never drawn."""

import numpy as np

from pymc_unbiased.estimators.truncation.level_statistics import LevelStatistics
from pymc_unbiased.estimators.truncation.moments import ratio

# A level is rare if its variance rests on less than this share of its draws.
RARE = 1 / 30
# A run misses this many expected events about once in twenty times.
UNSEEN_EVENTS = 3
# Fewer events than this do not show how large one can be, unless they are counts.
FEWEST_SIZES = 8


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
