"""Run the replicates, sort their draws by level, and add them up."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.errors import UnbiasedError
from pymc_unbiased.estimators.truncation.draws import (
    FEWEST_REPLICATES,
    PHASE,
    Design,
    replicate_block,
)
from pymc_unbiased.estimators.truncation.moments import row_chunks
from pymc_unbiased.execution.run import Arrays, Run

# One draw may cost this many times a usual run, which is priced at this quantile of its levels.
MAX_OVERRUN, USUAL = 10_000, 0.9
# A block that may cost this share of a usual run begins early, so that others overlap with it.
SLOW_SHARE = 0.05
# Statistics of a replicate that are sums over its draws. Any other is their largest.
SUMMED = ("cost", "evaluations", "failures")


class Sample(NamedTuple):
    """Every draw of a run. The pilot's serve only for diagnosis."""

    truncation_levels: np.ndarray  # by replicate
    owners: list[np.ndarray]  # by level, the replicates that drew it
    draws: list[Arrays]  # by level, the owners' draws and then the pilot's
    surplus: float  # the reported cost of the last block's replicates that were not wanted

    def values(self, used: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the replicates, given the probability that each level is drawn."""
        values = np.tile(offsets[: len(used)].sum(axis=0), (len(self.truncation_levels), 1))
        for level, (owners, draws) in enumerate(zip(self.owners, self.draws, strict=True)):
            own = draws["value"][: len(owners)]
            offset = offsets[level] if level < len(offsets) else 0.0
            for rows in row_chunks(own):
                values[owners[rows]] += (own[rows] - offset) / used[level]
        return values

    def stats(self, costs: np.ndarray) -> Arrays:
        """Return each replicate's statistics. `costs` price the draws that report no cost."""
        stats: Arrays = {}
        for owners, draws, cost in zip(self.owners, self.draws, costs, strict=True):
            columns = {"cost": np.full(len(owners), cost)} | draws
            for name in sorted(columns.keys() - {"value", "level", "seconds"}):
                column = columns[name][: len(owners)]
                if name not in stats:
                    stats[name] = np.zeros(len(self.truncation_levels), column.dtype)
                join = np.add if name in SUMMED else np.maximum
                stats[name][owners] = join(stats[name][owners], column)
        return stats


def run_replicates(
    run: Run, design: Design, count: int, cost: Callable[[int], float], pilot: list[Arrays]
) -> Sample:
    """Run whole blocks, and keep their first `count` replicates."""
    by_block: list[np.ndarray] = []
    starts = [0]
    while starts[-1] < count:
        by_block.append(design.levels(run.seed, len(by_block))[0])
        starts.append(starts[-1] + len(by_block[-1]))
    levels = np.concatenate(by_block)
    deepest, levels = np.maximum.reduceat(levels, starts[:-1]), levels[:count]
    costs = np.array([cost(level) for level in range(deepest.max() + 1)])
    usual = max(count, FEWEST_REPLICATES) * costs[np.quantile(levels, USUAL, method="lower")]
    if costs[-1] > MAX_OVERRUN * usual:
        raise UnbiasedError(
            f"A replicate needs level {design.increments.first_level + deepest.max()}, which costs "
            f"{costs[-1] / usual:.2g} times a usual run of this size, and cannot be dropped "
            "without bias. Use a `law` that falls faster than the cost grows."
        )
    early = np.argsort(-deepest, kind="stable")[: np.sum(costs[deepest] > SLOW_SHARE * usual)]
    sizes = np.diff(starts).tolist()
    blocks = run.blocks(
        PHASE, replicate_block, design, len(by_block), early=early.tolist(), sizes=sizes
    )
    kept = blocks[-1]["replicate"] < count - starts[-2]
    surplus = float(blocks[-1].get("cost", np.zeros(len(kept)))[~kept].sum())
    blocks[-1] = {name: column[kept] for name, column in blocks[-1].items()}
    numbered = [
        {"replicate": start + block["replicate"], "level": block["level"]}
        for start, block in zip(starts, blocks, strict=False)
    ]
    draws = _by_level([*blocks, *pilot], [*pilot[0]])
    owners = [level["replicate"] for level in _by_level(numbered, ["replicate"])]
    return Sample(levels, owners + [np.empty(0, int)] * (len(draws) - len(owners)), draws, surplus)


def _by_level(parts: Sequence[Arrays], names: list[str]) -> list[Arrays]:
    """Sort draws by level and otherwise keep their order, with one copy, as they may be large."""
    levels = np.concatenate([part["level"] for part in parts]).astype(np.uint16)
    places = np.empty(len(levels), int)
    places[np.argsort(levels, kind="stable")] = np.arange(len(levels))
    edges = np.cumsum([len(part["level"]) for part in parts[:-1]], dtype=int)
    ordered = {
        name: np.empty((len(levels), *parts[0][name].shape[1:]), parts[0][name].dtype)
        for name in names
    }
    for part, rows in zip(parts, np.split(places, edges), strict=True):
        for name in names:
            ordered[name][rows] = part[name]
    spans = itertools.pairwise([0, *np.bincount(levels).cumsum()])
    return [{name: ordered[name][start:stop] for name in names} for start, stop in spans]
