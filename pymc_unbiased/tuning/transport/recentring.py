"""Fit the Gaussian pseudo-likelihood that recentres a model's effects; see `core.recentring`."""

import itertools

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.recentring import Frame, frames_at
from pymc_unbiased.core.target import Problem, gradients, log_densities, points, positions
from pymc_unbiased.core.transport import RECENTRING, Transport, one_layer
from pymc_unbiased.kernels.chains import differentiate_states
from pymc_unbiased.kernels.transport import inverse
from pymc_unbiased.tuning.evaluation import idle_sampler
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients, misfit
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes.geometry import nearest
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.rounds import FEWEST_DRAWS
from pymc_unbiased.tuning.transport.warps import spacing

REWEIGHTINGS, MOST_TRIALS = 6, 4
# Recentring costs time in every evaluation, so it may leave at most this share of the misfit.
MISFIT_LEFT = 0.9


def recentre(pilots: Pilots, kernel: Kernel, rows: np.ndarray) -> Kernel:
    """Replace the transport by a recentring, if that brings `rows` nearer a Gaussian."""
    problem = pilots.problem
    if not problem.effects:
        return kernel
    owners = nearest(kernel.gaussians, positions(rows, problem, kernel.transport))
    groups = [rows[owners == mode] for mode in range(len(kernel.gaussians))]
    groups = [
        own[:: spacing(len(own), problem.continuous)]
        if len(own) >= FEWEST_DRAWS
        else _drawn(pilots, kernel.transport, gaussian, rows[0])
        for own, gaussian in zip(groups, kernel.gaussians, strict=True)
    ]
    if min(map(len, groups)) < FEWEST_DRAWS:
        return kernel
    # The heaviest mode sets the transport for all.
    at, grads = positions(groups[0], problem, kernel.transport), gradients(groups[0], problem)
    present = misfit(at, grads, fit_to_gradients(at, grads, kernel.gaussians[0]))
    if len(kernel.transport.layers):
        groups = [pilots.with_model_gradients(own) for own in groups]
    transport, _, left = fit_recentring(problem, groups[0], kernel.gaussians[0])
    if not left < MISFIT_LEFT * present:
        return kernel
    gaussians = [
        _refit(problem, transport, own, old)[0]
        for own, old in zip(groups, kernel.gaussians, strict=True)
    ]
    return kernel.but(transport=transport, gaussians=tuple(gaussians))


def _drawn(
    pilots: Pilots, transport: Transport, gaussian: Gaussian, state: np.ndarray
) -> np.ndarray:
    """Return states from the Gaussian of a mode that the pilots seldom visit."""
    states = np.tile(state, (2 * FEWEST_DRAWS, 1))
    at = positions(states, pilots.problem, transport)
    at[:] = gaussian.center + gaussian.colour(pilots.rng().standard_normal(at.shape))
    differentiate_states(sampler := idle_sampler(pilots.problem, transport), states)
    pilots.charge(sampler.tally)
    return states[np.isfinite(log_densities(states))]


def _refit(
    problem: Problem, transport: Transport, states: np.ndarray, gaussian: Gaussian
) -> tuple[Gaussian, float]:
    """Return the Gaussian of the model's states under a transport, and its misfit."""
    at, grads = points(states, problem.continuous), gradients(states, problem)
    moved, pulled = inverse(transport, at, grads, problem)
    if not np.isfinite(moved.sum() + pulled.sum()):
        return gaussian, np.inf
    fitted = fit_to_gradients(moved, pulled, gaussian)
    return fitted, misfit(moved, pulled, fitted)


def fit_recentring(
    problem: Problem, states: np.ndarray, gaussian: Gaussian
) -> tuple[Transport, Gaussian, float]:
    """Return the best recentring of the model's states, the Gaussian under it, and its misfit.

    The data fix an effect more precisely when the other effects are known than when they are
    not. Which precision serves better depends on the model, so each is tried.
    """
    frame, places = frames_at(problem, states), np.concatenate(problem.effects)
    at, grads = points(states, problem.continuous), gradients(states, problem)
    conditional, marginal = (
        one_layer(RECENTRING, places, precision=precision, shift=shift)
        for precision, shift in _pseudo_likelihoods(frame, at[:, places], grads[:, places])
    )

    def judged(transport: Transport) -> tuple[Transport, Gaussian, float]:
        return transport, *_refit(problem, transport, states, gaussian)

    best = judged(conditional)
    ends = np.cumsum([0, *map(len, problem.effects)])
    # Larger variables come first, and the last trial takes all that are left.
    ends = np.append(ends[:-1][:MOST_TRIALS], ends[-1])
    for first, last in itertools.pairwise(ends):
        elements = best[0].elements.copy()
        elements[first:last] = marginal.elements[first:last]
        best = min(best, judged(Transport(marginal.layers, elements)), key=lambda fit: fit[2])
    return best


def _pseudo_likelihoods(frame: Frame, at: np.ndarray, grads: np.ndarray) -> list[np.ndarray]:
    """Estimate precision and shift from the gradient's variance, and from its regression line."""
    # The prior scale of the effect e, and its values.
    scale, effects = frame.scale * frame.factor, frame.factor * at + frame.offset
    scores = frame.scale * grads
    # Less the prior's part, a score is scale * (shift - precision * effect).
    from_data = scores + (at - frame.location) / frame.scale
    candidates = []
    for given_others in (True, False):
        precision = np.zeros(at.shape[1])
        for _ in range(REWEIGHTINGS):
            weights = scale / (1 + precision * scale**2)
            spread = effects - _ratio(weights * scale * effects, weights * scale)
            if given_others:
                precision = _ratio(weights**2 * (scores**2 - 1), (weights * scale) ** 2)
            else:
                precision = -_ratio(weights * spread * from_data, weights * scale * spread**2)
            precision = np.maximum(precision, 0)
        shift = _ratio(weights * (from_data + precision * scale * effects), weights * scale)
        candidates.append(np.array([precision, shift]))
    return candidates


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide the columns' sums, giving 0 for an effect that nothing reads."""
    return np.nan_to_num(top.sum(axis=0) / bottom.sum(axis=0), posinf=0.0, neginf=0.0)
