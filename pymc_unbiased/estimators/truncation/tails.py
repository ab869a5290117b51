"""Whether a level's tails are too heavy for an error bar.

Weighted replicates are heavy-tailed by design, so only single levels are judged. A tail that only
seems heavy in a short run, such as a lognormal's, thins out further on. So a suspect level is drawn
again, and those draws can only refuse the run or widen its error bar: never move its estimate.
"""

import math
import zlib
from typing import Any

import numpy as np

from pymc_unbiased.estimators.tails import tail_shapes
from pymc_unbiased.estimators.truncation.draws import Increments, draw_level
from pymc_unbiased.estimators.truncation.level_statistics import STANDARD_ERRORS, LevelStatistics
from pymc_unbiased.estimators.truncation.moments import ratio
from pymc_unbiased.estimators.truncation.settings import FEWEST_TAIL_DRAWS
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.execution.seeds import stream

# The variance is infinite from a Pareto shape of 0.5.
HEAVY = 0.5
# In standard errors above that: a tail is cleared below the first and refused above the second.
# Between them it is drawn further, and is refused above the third if that cannot be afforded.
CLEARED, PLAIN, LIKELY = -1.5, 5.5, 2.5
# With this many draws, the estimated shape decides.
DECISIVE_DRAWS = 20_000
# A level matters if it holds this share of a variance, and is safe if that rests on so many draws.
SHARE, MANY_DRAWS = 0.1, 30
MOST_SUSPECTS, CHUNK = 32, 50


class TailJudge:
    """Judges levels with at least `fewest` draws. `spent` counts further ones, up to `budget`.

    `missed` is, by quantity, what a replicate's variance gains from tails that were not cleared.
    """

    def __init__(self, run: Run, increments: Increments, fewest: int, budget: float) -> None:
        self._run, self._increments, self._fewest, self._budget = run, increments, fewest, budget
        self.spent, self.missed = 0.0, np.zeros(increments.layout.size)

    def refusal(self, statistics: LevelStatistics, used: np.ndarray) -> str | None:
        """Object to a heavy tail, given the probability that each level is drawn."""
        moments = statistics.moments
        shares = moments.variance / used[: len(moments.draws), None]
        matters = ratio(shares, shares.sum(axis=0)) > SHARE
        for level in np.flatnonzero(moments.draws >= self._fewest).tolist():
            (suspects,) = np.nonzero(matters[level] & (moments.support[level] < MANY_DRAWS))
            if len(suspects) and (found := self._heaviest(statistics, level, suspects, used)):
                return (
                    f"The increment of `{statistics.layout.label(found[0])}` at level "
                    f"{statistics.first_level + level} has tails too heavy for an error bar: their "
                    f"Pareto shape is {found[1]:.2f}, and from 0.5 the variance is infinite. "
                    "Estimate a bounded or logarithmic function of it instead or, if its large "
                    "values are merely rare, use more `replicates`."
                )
        return None

    def _heaviest(
        self, statistics: LevelStatistics, level: int, suspects: np.ndarray, used: np.ndarray
    ) -> tuple[int, float] | None:
        """Double the draws until every suspect is cleared, or return the worst and its shape."""
        values = statistics.values[level][:, suspects]
        chunks, price = 0, CHUNK * statistics.costs[level]
        while True:
            shapes, scores = np.array([_heaviness(column) for column in values.T]).T
            scores -= statistics.allowance - STANDARD_ERRORS
            order = np.argsort(-scores, kind="stable")[:MOST_SUSPECTS]
            wanted = math.ceil(min(len(values), DECISIVE_DRAWS - len(values)) / CHUNK)
            is_last = wanted <= 0 or self.spent + wanted * price > self._budget
            if scores.max() > (0 if wanted <= 0 else LIKELY if is_last else PLAIN):
                return int(suspects[order[0]]), float(shapes[order[0]])
            order = order[scores[order] > CLEARED]
            suspects, values = suspects[order], values[:, order]
            if is_last or not len(order):
                # Most samples miss the far end of so long a tail, and the further draws show it.
                self.missed[suspects] += (chunks > 0) * values.var(axis=0) / used[level]
                return None
            further = self._run.map(
                "Tails",
                _draw_further,
                [(chunk,) for chunk in range(chunks, chunks + wanted)],
                common=(self._increments, self._run.seed, level, suspects),
                save_as=f"tails {level} {chunks} {zlib.crc32(suspects.tobytes())}",
            )
            values = np.vstack([values, *(chunk["value"] for chunk in further)])
            chunks += wanted
            self.spent += wanted * price


def _draw_further(
    shared: Any, increments: Increments, seed: int, level: int, suspects: np.ndarray, chunk: int
) -> Arrays:
    drawn = draw_level(shared, increments, level, CHUNK, stream(seed, "tails", level, chunk))
    return {"value": drawn["value"][:, suspects]}


def _heaviness(draws: np.ndarray) -> tuple[float, float]:
    """Return the Pareto shape of a tail, and by how many standard errors it exceeds `HEAVY`."""
    sizes = np.abs(draws - np.median(draws))
    sizes = sizes[sizes > 1e-9 * sizes.max()] / (sizes.max() or 1)
    if len(sizes) < FEWEST_TAIL_DRAWS or (sizes**2).sum() ** 2 > MANY_DRAWS * (sizes**4).sum():
        return 0.0, -math.inf
    tail = int(3 * math.sqrt(len(sizes)))
    with np.errstate(all="ignore"):
        shape = float(tail_shapes(sizes[:, None], tail)[0])
    return shape, (shape - HEAVY) * math.sqrt(tail)
