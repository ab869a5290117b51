"""Read the frames of a model's effects at given states; see `core.recentring`."""

import numpy as np

from pymc_unbiased.core.errors import UnreliableEstimateError
from pymc_unbiased.core.jit.functions import run_rows
from pymc_unbiased.core.recentring import Frame, conditional_law
from pymc_unbiased.core.target import POINT, Problem

# A power law through these quantiles, followed for two more decades, must leave less than 1e-4 of
# the mass below the least scale.
QUANTILES = (0.9, 0.99)


def frames_at(problem: Problem, states: np.ndarray) -> Frame:
    """Return the frame of every effect, with a row for each state."""
    return Frame(*_described(problem, states)[:-1])


def _described(problem: Problem, states: np.ndarray) -> np.ndarray:
    parts = np.empty((len(states), len(Frame._fields) + 1, sum(map(len, problem.effects))))
    rows = np.require(states, requirements=["C", "W"])
    run_rows(
        problem.target.frames, rows, parts.reshape(len(states), parts.shape[1] * parts.shape[2])
    )
    return parts.transpose(1, 0, 2)


def standardised(problem: Problem, states: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Return copies of the model's states, with standardised effects and the gradient in them."""
    places, result = POINT + np.concatenate(problem.effects), np.array(states)
    center, width = conditional_law(frames_at(problem, states), *evidence)
    result[:, places] = (states[:, places] - center) / width
    head = result[:, : POINT + problem.layout.size + problem.continuous]
    sources = np.hstack([head, np.tile(evidence.ravel(), (len(states), 1))])
    run_rows(problem.target.recentre_gradient, sources, result)
    return result


def check_resolution(problem: Problem, states: np.ndarray) -> None:
    """Refuse if mass that matters lies where rounding merges an effect with its location."""
    if not problem.effects:
        return
    rows = states.reshape(-1, states.shape[-1])
    *frame, least = _described(problem, rows[:: 1 + rows.size // 2**21])
    near, nearer = np.quantile(least / Frame(*frame).scale, QUANTILES, axis=0)
    (lost,) = np.nonzero(nearer**3 > near**2)
    if len(lost):
        label = problem.layout.label(int(np.concatenate(problem.effects)[lost[0]]))
        raise UnreliableEstimateError(
            f"The prior scale of {label} gets so small that rounding merges it with its mean, and "
            "the density there is lost. Write it as `mu + sigma * z`, use float64, or give the "
            "scale a prior with less mass near zero.",
            states,
        )
