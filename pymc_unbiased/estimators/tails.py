"""Tails too heavy for an error bar."""

import numpy as np

from pymc_unbiased.core.declined import KEPT, NO_MEAN, NO_VARIANCE
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.survey import Survey

# Generalised Pareto shapes: the variance is finite below 1/2, and the mean below 1.
SUSPECT, HEAVY, HOPELESS = 0.42, 0.5, 0.8
GROWTH, LOOKS, ROWS = 4, 4, 4096
MOST_EVALUATIONS, MOST_PYTHON_EVALUATIONS = 3e6, 2e5


def tail_shapes(deviations: np.ndarray, count: int) -> np.ndarray:
    """Estimate each column's tail shape from its `count` largest values, by their log moments.

    A heavy tail is heavy by every measure, so the result is the least of three: Hill's estimate,
    the moment estimate, and Hill's for the furthest quarter, which sees past a distant lump.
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
    return np.where(seen >= 10, np.nan_to_num(least, nan=0.0), 0.0)


def judge_tails(pilots: Pilots, survey: Survey) -> np.ndarray:
    """Look ever further into suspect tails, and decline those that stay heavy.

    A tail that only seems heavy in a short run, such as a lognormal's, thins out further on.
    """
    problem = pilots.problem
    values = survey.values[..., : problem.estimated].reshape(-1, problem.estimated)
    middle = np.median(values[:: max(1, len(values) // 500)], axis=0)
    shapes = tail_shapes(abs(values - middle), len(values) // 25)
    (suspects,) = np.nonzero((shapes > SUSPECT) & (survey.variance > 0))
    verdicts = np.full(problem.estimated, KEPT)
    largest, draws = abs(values[:, suspects] - middle[suspects]), len(values)
    spec, states, start = survey.kernel.spec(), survey.states[:, -1], pilots.spent
    most = MOST_PYTHON_EVALUATIONS if problem.calls_python else MOST_EVALUATIONS
    allowed = min(most, (pilots.budget - start) / 3)
    rows = max(16, min(ROWS, 2**20 // max(survey.states.shape[-1], problem.quantities.size)))
    for look in range(1, LOOKS + 1):
        goal = len(values) * GROWTH**look
        if not len(suspects) or (look > 1 and goal * survey.thin * survey.cost > allowed):
            break
        count = int(1.5 * np.sqrt(goal))
        while draws < goal and pilots.spent - start < allowed:
            wanted = min(rows, -(-(goal - draws) // len(states)))
            trace = pilots.advance(spec, states, wanted, survey.thin)
            states, draws = trace.last, draws + wanted * len(states)
            found = quantities_at(problem, trace.states)[..., : problem.estimated]
            fresh = abs(found[..., suspects] - middle[suspects]).reshape(-1, len(suspects))
            kept = min(int(1.5 * np.sqrt(len(values) * GROWTH**LOOKS)) + 1, draws)
            largest = np.partition(np.vstack([largest, fresh]), -kept, axis=0)[-kept:]
        shapes[suspects] = tail_shapes(largest, min(count, len(largest) - 1))
        shape = shapes[suspects]
        verdicts[suspects] = np.select([shape > HOPELESS, shape > HEAVY], [NO_MEAN, NO_VARIANCE])
        still = (shape > HEAVY - 0.8 / np.sqrt(count)) & (shape <= HOPELESS)
        suspects, largest = suspects[still], largest[:, still]
    return verdicts
