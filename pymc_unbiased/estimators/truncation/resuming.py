"""Saved blocks hold unweighted increments, so their weights outlive the tuning that chose them."""

from collections.abc import Callable

import numpy as np

from pymc_unbiased.core.errors import CheckpointError
from pymc_unbiased.estimators.pooling import COMPARED, check_agreement
from pymc_unbiased.estimators.truncation.draws import (
    PHASE,
    Design,
    Increments,
    TruncationSettings,
    replicate_block,
)
from pymc_unbiased.estimators.truncation.forecast import LevelForecast
from pymc_unbiased.estimators.truncation.laws import use_probabilities
from pymc_unbiased.estimators.truncation.level_statistics import LevelStatistics
from pymc_unbiased.estimators.truncation.moments import ratio
from pymc_unbiased.estimators.truncation.plain import REPEATABLE, Increment
from pymc_unbiased.estimators.truncation.replicates import run_replicates
from pymc_unbiased.execution.checkpoint import BLOCKS, Checkpoint
from pymc_unbiased.execution.run import Arrays, Run, joined

# What may be spent on drawing saved blocks again: so long, or this share of what they took.
REPLAY_SECONDS, REPLAY_SHARE = 1.0, 0.02


def saved_design(
    run: Run,
    forecast: LevelForecast,
    increments: Increments,
    cost: Callable[[int], float],
    settings: TruncationSettings,
    scale: np.ndarray | None,
) -> Design:
    """Return the design of the saved blocks, or else a new one. `forecast` takes its offsets."""
    survival = settings.survival

    def weights(forecast: LevelForecast, best: np.ndarray | None = None) -> Arrays:
        return {
            "survival": forecast.law(scale, best) if survival is None else survival,
            "offsets": forecast.offsets,
            "block_sizes": np.array(settings.block_sizes),
            "first_level": np.array(increments.first_level),
        }

    def first_weights() -> Arrays:
        if run.inherited(PHASE):
            raise _unweighted()
        return weights(forecast)

    saved = run.remember("weights", first_weights)
    if "pilot level" in saved:  # Format 1 saved what the weights follow from.
        if survival is None and "survival" not in saved:
            raise _unweighted()
        pilot = {name[6:]: x for name, x in saved.items() if name.startswith("pilot ")}
        levels = [pilot["level"] == level for level in range(pilot["level"].max() + 1)]
        seen = LevelStatistics(
            [{k: x[rows] for k, x in pilot.items()} for rows in levels], cost, increments
        )
        former = LevelForecast(seen, increments.finest_level, settings)
        saved = run.replace("weights", weights(former, saved.get("survival")))
    if saved["first_level"] != increments.first_level:
        raise _unweighted()
    forecast.offsets = saved["offsets"]
    return Design(
        increments, settings.scheme, saved["survival"], tuple(saved["block_sizes"].tolist())
    )


def check_inherited(
    run: Run, design: Design, offsets: np.ndarray, cost: Callable[[int], float], pilot: list[Arrays]
) -> int:
    """Compare other engines' replicates with new ones, and return the count that covers them."""
    if not (inherited := run.inherited(PHASE)):
        return 0
    for index, (_, block) in inherited.items():
        levels = np.zeros(block["replicate"].max() + 1, int)
        np.maximum.at(levels, block["replicate"], block["level"])
        if not np.array_equal(levels, design.levels(run.seed, index)[0]):
            raise _unweighted()
    sizes = [design.block_size(index) for index in range(max(inherited) + 1)]
    covered = sum(sizes)
    while sum(sizes) < covered + COMPARED:
        sizes.append(design.block_size(len(sizes)))
    sample = run_replicates(run, design, sum(sizes), cost, pilot)
    used = use_probabilities(design.survival, design.scheme)
    check_agreement(sample.values(used, offsets), sizes, inherited)
    return covered


def replay(
    increment: Increment, increments: Increments, settings: TruncationSettings, saved: Checkpoint
) -> str | None:
    """Draw saved blocks again, the most unusual first, since they took the rarest branches."""
    if not (blocks := saved.load(PHASE + BLOCKS)):
        return None
    weights = (saved.load("weights") or saved.load("law")).get(0, {})
    if (survival := weights.get("survival", settings.survival)) is None:
        raise _unweighted()
    smallest, largest = weights.get("block_sizes", settings.block_sizes)
    design = Design(increments, settings.scheme, survival, (smallest, largest))
    drawn = joined([{k: x[k] for k in ("value", "level", "seconds")} for x in blocks.values()])
    oddness, has_ties = np.zeros(len(drawn["level"])), False
    for level in np.unique(drawn["level"]):
        values = drawn["value"][rows := drawn["level"] == level]
        gaps = abs(values - np.median(values, axis=0))
        oddness[rows] = ratio(gaps, gaps.mean(axis=0)).max(axis=1)
        has_ties |= bool((np.diff(np.sort(values, axis=0), axis=0) == 0).any())
    starts = np.cumsum([0, *(len(block["level"]) for block in blocks.values())])[:-1]
    # Where draws tie, one that agrees says little of the next, so many are compared.
    seconds = has_ties * max(REPLAY_SECONDS, REPLAY_SHARE * drawn["seconds"].sum())
    for index in np.array([*blocks])[np.argsort(-np.maximum.reduceat(oddness, starts))].tolist():
        before = blocks[index]["value"]
        now = replicate_block(increment, design, saved.seed, PHASE, index)["value"]
        if now.shape != before.shape or (abs(now - before) > REPEATABLE * abs(before).max()).any():
            return "increment (a saved draw came out otherwise)"
        if (seconds := seconds - blocks[index]["seconds"].sum()) <= 0:
            break
    return None


def _unweighted() -> CheckpointError:
    return CheckpointError(
        "The checkpoint is damaged: the law that weights its replicates is missing, or does not "
        "fit them. Restore a copy, or use another path."
    )
