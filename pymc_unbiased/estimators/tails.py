"""What lies beyond the draws: tails too heavy for an error bar, and values never drawn."""

import numpy as np

from pymc_unbiased.core.errors import UnreliableEstimateError
from pymc_unbiased.core.target import log_densities, points
from pymc_unbiased.estimators.survey import Survey, check_finite
from pymc_unbiased.tuning.links import unseen_neighbours
from pymc_unbiased.tuning.pilots import Pilots, quantities_at

# Generalised Pareto shapes: the variance is finite below 1/2, and the mean below 1.
SUSPECT, HEAVY = 0.42, 0.5
LONG_ODDS = 1e-4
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


def check_tails(pilots: Pilots, survey: Survey) -> None:
    """Look ever further into suspect tails, and refuse those that stay heavy.

    A tail that only seems heavy in a short run, such as a lognormal's, thins out further on.
    """
    problem = pilots.problem
    values = survey.values[..., : problem.estimated].reshape(-1, problem.estimated)
    middle = np.median(values[:: max(1, len(values) // 500)], axis=0)
    shapes = tail_shapes(abs(values - middle), len(values) // 25)
    (suspects,) = np.nonzero((shapes > SUSPECT) & (survey.variance > 0))
    largest, draws = abs(values[:, suspects] - middle[suspects]), len(values)
    sweep, states, start = survey.kernel.sweep(), survey.states[:, -1], pilots.spent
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
            trace = pilots.advance(sweep, states, wanted, survey.thin)
            states, draws = trace.last, draws + wanted * len(states)
            found = quantities_at(problem, trace.states)[..., : problem.estimated]
            check_finite(problem, found)
            fresh = abs(found[..., suspects] - middle[suspects]).reshape(-1, len(suspects))
            kept = min(int(1.5 * np.sqrt(len(values) * GROWTH**LOOKS)) + 1, draws)
            largest = np.partition(np.vstack([largest, fresh]), -kept, axis=0)[-kept:]
        shapes[suspects] = tail_shapes(largest, min(count, len(largest) - 1))
        still = shapes[suspects] > HEAVY - 0.8 / np.sqrt(count)
        suspects, largest = suspects[still], largest[:, still]
    if len(heavy := suspects[shapes[suspects] > HEAVY]):
        raise UnreliableEstimateError(_why(pilots, heavy, shapes), survey.states)


def hidden_contributions(pilots: Pilots, survey: Survey) -> np.ndarray:
    """Weigh what each quantity would be at integer values that were never drawn, by their odds.

    A rare value can matter by its size, as a rare loss does. Only odds too long for a run of the
    usual size count, since the replicates will see the rest for themselves.
    """
    problem, total = pilots.problem, np.zeros(pilots.problem.estimated)
    for state, values in zip(survey.states[:, -1], survey.values[:, -1], strict=True):
        at = unseen_neighbours(problem, survey.states, points(state, problem.layout.size))
        if not len(at) or len(at) > pilots.left / 20:
            break
        states = pilots.evaluate(at)
        odds = np.exp(log_densities(states) - log_densities(state)).clip(max=LONG_ODDS)
        changes = abs(quantities_at(problem, states[odds > 0]) - values)[:, : len(total)]
        total += odds[odds > 0] @ np.nan_to_num(changes, posinf=0.0) / len(survey.states)
    return total


def _why(pilots: Pilots, heavy: np.ndarray, shapes: np.ndarray) -> str:
    layout, worst = pilots.problem.quantities, heavy[shapes[heavy].argmax()]
    names = [name for name in layout.fields if np.isin(layout.indices([name]), heavy).any()]
    fault = (
        "its mean is infinite or rests on very rare draws"
        if shapes[worst] > 0.8
        else "its variance is infinite or vast"
    )
    return (
        f"{layout.label(int(worst))} has so heavy a tail (Pareto shape {shapes[worst]:.2f}) that "
        f"{fault}, and no error bar would hold. Leave {', '.join(map(repr, names))} out of "
        "`var_names` and `quantities`, or estimate a logarithm or a probability in its place."
    )
