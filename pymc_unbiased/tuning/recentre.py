"""Fit the evidence that recentres a model's effects; see `core.recentring`."""

import itertools

import numpy as np

from pymc_unbiased.core.errors import UnreliableEstimateError
from pymc_unbiased.core.jit import run_rows
from pymc_unbiased.core.recentring import LEAST_SCALE, Frame, conditional_law
from pymc_unbiased.core.sweep import Gaussian
from pymc_unbiased.core.target import POINT, Problem, gradients, points
from pymc_unbiased.tuning.fit import fit_to_gradients, misfit

REWEIGHTINGS, MOST_TRIALS = 6, 4
# Draws that keep this far above the least scale show that next to no mass lies below it.
MARGIN = 1e3


def frames_at(problem: Problem, states: np.ndarray) -> Frame:
    """Return the frame of every effect, with a row for each state."""
    parts = np.empty((len(states), len(Frame._fields), sum(map(len, problem.effects))))
    rows = np.require(states, requirements=["C", "W"])
    run_rows(problem.target.frames, rows, parts.reshape(len(states), -1))
    return Frame(*parts.transpose(1, 0, 2))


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
    """Refuse draws near the point where rounding merges an effect with its prior's location."""
    if not problem.effects:
        return
    rows = states.reshape(-1, states.shape[-1])
    frame = frames_at(problem, rows[:: 1 + rows.size // 2**21])
    (lost,) = np.nonzero((frame.scale < MARGIN * LEAST_SCALE * abs(frame.location)).any(axis=0))
    if len(lost):
        label = problem.layout.label(int(np.concatenate(problem.effects)[lost[0]]))
        raise UnreliableEstimateError(
            f"The prior scale of {label} gets so small that rounding merges it with its mean, and "
            "the density there is lost. Write it as `mu + sigma * z`, or give the scale a prior "
            "with less mass near zero.",
            states,
        )


def fit_evidence(
    problem: Problem, states: np.ndarray, gaussian: Gaussian
) -> tuple[np.ndarray, Gaussian, float]:
    """Return the evidence that brings the model's states nearest a Gaussian, that, and its misfit.

    The information that the data hold on one effect is more when the other effects are known
    than when they are not. Which serves better depends on the model, so each is tried.
    """
    frame, places = frames_at(problem, states), np.concatenate(problem.effects)
    at, slopes = points(states, problem.continuous), gradients(states, problem)
    given_others, alone = _candidates(frame, at[:, places], slopes[:, places])

    def judged(evidence: np.ndarray) -> tuple[np.ndarray, Gaussian, float]:
        rows = standardised(problem, states, evidence)
        at, slopes = points(rows, problem.continuous), gradients(rows, problem)
        if not np.isfinite(at.sum() + slopes.sum()):
            return evidence, gaussian, np.inf
        fitted = fit_to_gradients(at, slopes, gaussian)
        return evidence, fitted, misfit(at, slopes, fitted)

    best = judged(given_others)
    ends = np.cumsum([0, *map(len, problem.effects)])
    # Larger variables come first, and the last trial takes all that are left.
    ends = np.append(ends[:-1][:MOST_TRIALS], ends[-1])
    for first, last in itertools.pairwise(ends):
        evidence = best[0].copy()
        evidence[:, first:last] = alone[:, first:last]
        best = min(best, judged(evidence), key=lambda trial: trial[2])
    return best


def _candidates(frame: Frame, at: np.ndarray, slopes: np.ndarray) -> list[np.ndarray]:
    """Estimate the evidence from the variance of the gradient, and from its regression line."""
    reach, effects = frame.scale * frame.factor, frame.factor * at + frame.offset
    scores = frame.scale * slopes
    # Less the prior's part, a score is reach * (pull - information * effect).
    from_data = scores + (at - frame.location) / frame.scale
    candidates = []
    for given_others in (True, False):
        information = np.zeros(at.shape[1])
        for _ in range(REWEIGHTINGS):
            weights = reach / (1 + information * reach**2)
            spread = effects - _ratio(weights * reach * effects, weights * reach)
            if given_others:
                information = _ratio(weights**2 * (scores**2 - 1), (weights * reach) ** 2)
            else:
                information = -_ratio(weights * spread * from_data, weights * reach * spread**2)
            information = np.maximum(information, 0)
        pull = _ratio(weights * (from_data + information * reach * effects), weights * reach)
        candidates.append(np.array([information, pull]))
    return candidates


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide the columns' sums, giving 0 for an effect that nothing reads."""
    return np.nan_to_num(top.sum(axis=0) / bottom.sum(axis=0), posinf=0.0, neginf=0.0)
