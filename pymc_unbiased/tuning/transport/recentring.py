"""Fit the evidence that recentres a model's effects; see `core.recentring`."""

import itertools

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.recentring import Frame
from pymc_unbiased.core.target import Problem, gradients, points, positions
from pymc_unbiased.core.transport import IDENTITY
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients, misfit
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.transport.frames import frames_at, standardised
from pymc_unbiased.tuning.transport.reparameterise import MOST_DRAWS

REWEIGHTINGS, MOST_TRIALS = 6, 4
# Recentring costs time in every evaluation, so it may leave at most this share of the misfit.
MISFIT_LEFT = 0.9


def recentre(pilots: Pilots, kernel: Kernel, rows: np.ndarray) -> Kernel:
    """Start the transport afresh from recentred effects, if that brings `rows` nearer a
    Gaussian."""
    problem, rows = pilots.problem, rows[:: -(-len(rows) // MOST_DRAWS)]
    if not problem.effects:
        return kernel
    at, grads = positions(rows, problem, kernel.transport), gradients(rows, problem)
    present = misfit(at, grads, fit_to_gradients(at, grads, kernel.gaussians[0]))
    plain = pilots.with_model_gradients(rows) if kernel.transport.bends else rows
    evidence, gaussian, left = fit_evidence(problem, plain, kernel.gaussians[0])
    if not left < MISFIT_LEFT * present:
        return kernel
    return kernel.but(transport=IDENTITY._replace(evidence=evidence), gaussians=(gaussian,))


def fit_evidence(
    problem: Problem, states: np.ndarray, gaussian: Gaussian
) -> tuple[np.ndarray, Gaussian, float]:
    """Return the evidence that brings the model's states nearest a Gaussian, that, and its misfit.

    The information that the data hold on one effect is more when the other effects are known
    than when they are not. Which serves better depends on the model, so each is tried.
    """
    frame, places = frames_at(problem, states), np.concatenate(problem.effects)
    at, grads = points(states, problem.continuous), gradients(states, problem)
    given_others, alone = _candidates(frame, at[:, places], grads[:, places])

    def judged(evidence: np.ndarray) -> tuple[np.ndarray, Gaussian, float]:
        rows = standardised(problem, states, evidence)
        at, grads = points(rows, problem.continuous), gradients(rows, problem)
        if not np.isfinite(at.sum() + grads.sum()):
            return evidence, gaussian, np.inf
        fitted = fit_to_gradients(at, grads, gaussian)
        return evidence, fitted, misfit(at, grads, fitted)

    best = judged(given_others)
    ends = np.cumsum([0, *map(len, problem.effects)])
    # Larger variables come first, and the last trial takes all that are left.
    ends = np.append(ends[:-1][:MOST_TRIALS], ends[-1])
    for first, last in itertools.pairwise(ends):
        evidence = best[0].copy()
        evidence[:, first:last] = alone[:, first:last]
        best = min(best, judged(evidence), key=lambda trial: trial[2])
    return best


def _candidates(frame: Frame, at: np.ndarray, grads: np.ndarray) -> list[np.ndarray]:
    """Estimate the evidence from the variance of the gradient, and from its regression line."""
    reach, effects = frame.scale * frame.factor, frame.factor * at + frame.offset
    scores = frame.scale * grads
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
