"""Tails too heavy for an error bar.

A tail that only seems heavy in a short run, such as a lognormal's, thins out further on. So a
suspect is drawn further. Those draws can refuse an estimate, but never move it.
"""

from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.declined import NO_MEAN, NO_VARIANCE
from pymc_unbiased.tuning.moves import specify
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.survey import Survey

# Generalised Pareto shapes: the variance is finite below 1/2, and the mean below 1.
SUSPECT, HEAVY, HOPELESS = 0.42, 0.5, 0.8
# If most elements of a variable are suspect, those with at least this shape are judged together.
LONG = 0.25
# The most draws that count as a tail, and the fewest that say anything.
LONGEST_TAIL, SHORTEST_TAIL = 4096, 10
ROUNDING, FOR_MEDIAN = 1e-9, 500
# Chains are suspected by their furthest draws, one in so many. Each look then multiplies them.
SCREENED, GROWTH, LOOKS = 25, 4, 4
MOST_EVALUATIONS, MOST_PYTHON_EVALUATIONS, SHARE_OF_EVALUATIONS = 3e6, 2e5, 1 / 3
# Chains advance by so many draws at a time, and within those limits by at most so many numbers.
FEWEST_ROWS, MOST_ROWS, MOST_HELD = 16, 4096, 2**20


def tail_shapes(deviations: np.ndarray, count: int) -> np.ndarray:
    """Estimate each column's tail shape from its `count` largest values, by their log moments.

    A heavy tail is heavy by every measure, so the result is the least of three: Hill's (1975),
    that of Dekkers, Einmahl and de Haan (1989), and Hill's for the furthest quarter, which sees
    past a distant lump.
    """
    top = np.sort(np.partition(deviations, -count - 1, axis=0)[-count - 1 :], axis=0)
    threshold = np.where(top > 0, top, np.inf).min(axis=0)
    above = top > threshold
    excess = np.log(np.where(above, top / threshold, 1.0))
    seen = above.sum(axis=0)
    hill, second = excess.sum(axis=0) / seen, (excess**2).sum(axis=0) / seen
    moment = hill + 1 - 0.5 / (1 - hill**2 / second)
    quarter = max(count // 4, 1)
    furthest = (excess[-quarter:] - excess[-quarter - 1]).mean(axis=0) * (1 + 2 / np.sqrt(quarter))
    least = np.minimum(np.minimum(hill, moment), furthest)
    return np.where(seen >= SHORTEST_TAIL, np.nan_to_num(least, nan=0.0), 0.0)


class TailTest(NamedTuple):
    """A tail's score is its shape's excess over HEAVY, times the fourth root of the draws.

    The defaults suit long, autocorrelated chains.
    """

    size: float = 1.5  # the tail of n draws is the furthest size·√n
    cleared: float = -0.65  # a tail that scores less is no longer suspected
    allowance: float = 0.0  # off each score, since some of many tails look heavy by chance
    safe_support: float = np.inf  # a variance that rests on so many draws is cleared
    most_suspects: int | None = None


class TailJudge:
    """Follows some columns of `values` through further draws, until each is cleared or heavy.

    `suspects` are the columns still in doubt. `heavy` is by column a heavy tail's shape, or 0.
    """

    def __init__(
        self, values: np.ndarray, middle: np.ndarray, suspects: np.ndarray, test: TailTest
    ) -> None:
        self.suspects, self.heavy, self._test = suspects, np.zeros(values.shape[1]), test
        self._middle, self._counts = middle, np.zeros(values.shape[1], int)
        self._largest = np.zeros((1, len(suspects)))
        self.add(values[:, suspects])

    def add(self, values: np.ndarray) -> None:
        """Take in further draws of the suspects."""
        sizes = abs(values - self._middle[self.suspects])
        sizes[sizes < ROUNDING * sizes.max(axis=0)] = 0
        self._counts[self.suspects] += np.count_nonzero(sizes, axis=0)
        self._largest = np.sort(np.vstack([self._largest, sizes]), axis=0)[-LONGEST_TAIL - 1 :]

    @np.errstate(all="ignore")
    def look(self, proof: float = 0) -> None:
        """Call a tail heavy if it scores `proof`, and drop the suspects that are settled."""
        size, cleared, allowance, safe_support, most = self._test
        roots = np.sqrt(self._counts[self.suspects])
        tails = (size * roots).astype(int).clip(1, LONGEST_TAIL)
        shapes = np.ravel([tail_shapes(self._largest[:, [n]], k) for n, k in enumerate(tails)])
        scores = (shapes - HEAVY) * np.sqrt(roots) - allowance
        squares = (self._largest / self._largest[-1]) ** 2
        scores[squares.sum(axis=0) ** 2 > safe_support * (squares**2).sum(axis=0)] = -np.inf
        self.heavy[self.suspects] = shapes * (scores > proof)
        order = np.argsort(-scores, kind="stable")
        is_settled = (scores <= cleared) | (self.heavy[self.suspects] > HOPELESS)
        order = order[~is_settled[order]][:most]
        self.suspects, self._largest = self.suspects[order], self._largest[:, order]

    def share_verdict(self, columns: np.ndarray) -> None:
        """Call these all heavy if any is, for tails that are taken to have one shape.

        Near the limit each would pass or fail by chance, and one that passed would rule the run.
        """
        if self.heavy[columns].any():
            self.heavy[columns] = np.maximum(self.heavy[columns], HEAVY)
            others = ~np.isin(self.suspects, columns)
            self.suspects, self._largest = self.suspects[others], self._largest[:, others]


def judge_chain_tails(pilots: Pilots, survey: Survey) -> np.ndarray:
    """Run the survey's chains on while a tail is in doubt, and say why to decline each quantity."""
    problem = pilots.problem
    values = survey.values[..., : problem.estimated].reshape(-1, problem.estimated)
    middle, draws = np.median(values[:: max(1, len(values) // FOR_MEDIAN)], axis=0), len(values)
    shapes = tail_shapes(abs(values - middle), draws // SCREENED) * (survey.variance > 0)
    judge = TailJudge(values, middle, np.flatnonzero(shapes > SUSPECT), TailTest())
    columns, slices = np.arange(len(shapes)), problem.quantities.slices.values()
    variables = [columns[place] for place in slices if len(columns[place]) > 1]
    alike = [own[shapes[own] > LONG] for own in variables if np.median(shapes[own]) > SUSPECT]
    spec, states, start = specify(survey.kernel), survey.states[:, -1], pilots.spent
    most = MOST_PYTHON_EVALUATIONS if problem.calls_python else MOST_EVALUATIONS
    allowed = min(most, SHARE_OF_EVALUATIONS * pilots.left)
    rows = max(
        FEWEST_ROWS, min(MOST_ROWS, MOST_HELD // max(states.shape[-1], problem.quantities.size))
    )
    for look in range(1, LOOKS + 1):
        goal = len(values) * GROWTH**look
        if not len(judge.suspects) or (look > 1 and goal * survey.thin * survey.cost > allowed):
            break
        while draws < goal and pilots.spent - start < allowed:
            wanted = min(rows, -(-(goal - draws) // len(states)))
            trace = pilots.advance(spec, states, wanted, survey.thin)
            states, draws = trace.last, draws + wanted * len(states)
            judge.add(np.concatenate(quantities_at(problem, trace.states)[..., judge.suspects]))
        judge.look()
        # Those that look heavy at first, or among many that do not, may yet be cleared.
        for own in alike:
            if look > 1 and np.median(judge.heavy[own]):
                judge.share_verdict(own)
    for own in alike:
        judge.share_verdict(own)
    return np.select([judge.heavy > HOPELESS, judge.heavy > 0], [NO_MEAN, NO_VARIANCE])
