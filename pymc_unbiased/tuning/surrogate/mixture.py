"""Fit the candidates' law q to a surrogate's posterior, which takes no solve."""

import math

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_unbiased.core.target import Problem, points
from pymc_unbiased.tuning.modes.geometry import proposal_weights
from pymc_unbiased.tuning.surrogate.proposals import (
    Candidates,
    Component,
    Surrogate,
    numbers_held,
    possible_quantities,
)
from pymc_unbiased.tuning.survey import LARGEST

# Candidates for a verdict on q, and the numbers that they may hold. A refit takes a quarter.
SURVEYED, FEWEST_SURVEYED, MOST_HELD = 8192, 512, 8_000_000
REFITS, REFITTED_AXES = 3, 12
# A candidate's influence is its weight times its distance, in standard deviations. While one has
# more than the first figure, components are added. With more than the second, q does not serve.
NOTABLE, EXCESSIVE, MOST_ADDED = 25.0, 60.0, 8


def fit_mixture(
    problem: Problem, surrogate: Surrogate, rng: np.random.Generator
) -> tuple[Surrogate, bool]:
    """Return the surrogate with a new q and its own moments, and whether q covers it well.

    Each mode keeps a component with its mean and covariance. More go where the weights are largest
    (Raftery and Bao 2010), as along a curved ridge.
    """
    count, modes = (
        int(np.clip(MOST_HELD / numbers_held(problem), FEWEST_SURVEYED, SURVEYED)),
        len(surrogate.frames),
    )
    # In many dimensions no few components would mend the weights.
    most = modes + MOST_ADDED * (problem.continuous <= REFITTED_AXES)
    for _ in range(MOST_ADDED + 1):
        for _ in range(REFITS):
            surrogate = _refitted(problem, surrogate, surrogate.draw(problem, count // 4, rng))
        found = surrogate.draw(problem, count, rng)
        at, weights = points(found.states, problem.continuous), _shares(found)
        influences = count * weights * distances(surrogate, at)
        if influences.max() < NOTABLE or len(surrogate.components) == most:
            break
        worst = at[[influences.argmax()]]
        added = Component.at(worst[0], surrogate.components[surrogate.owners(worst)[0]].axes / 2)
        shares = np.append(surrogate.shares, 1 / len(surrogate.shares))
        surrogate = surrogate._replace(
            components=(*surrogate.components, added), shares=shares / shares.sum()
        )
    values = possible_quantities(problem, found.states)[:, : problem.estimated]
    values[~(abs(values) < LARGEST)] = 0
    surrogate = surrogate._replace(
        log_mass=float(logsumexp(found.log_weights) - math.log(count)),
        means=(means := weights @ values),
        variances=weights @ (values - means) ** 2,
    )
    return surrogate, bool(0 < influences.max() < EXCESSIVE)


def distances(surrogate: Surrogate, at: np.ndarray) -> np.ndarray:
    """Return how far each point's furthest coordinate is from its mode's mean, and at least 1."""
    centers, axes, *_ = map(np.array, zip(*surrogate.components, strict=True))
    owners = surrogate.owners(at)
    return (abs(at - centers[owners]) / np.linalg.norm(axes, axis=1)[owners]).max(axis=1, initial=1)


def _shares(found: Candidates) -> np.ndarray:
    return np.nan_to_num(softmax(found.log_weights))


def _refitted(problem: Problem, surrogate: Surrogate, found: Candidates) -> Surrogate:
    # Cutting the largest weights keeps one candidate from ruling the fit (Ionides 2008).
    weights = np.minimum(_shares(found), len(found.states) ** -0.5)
    if not weights.any():
        return surrogate
    at, modes = points(found.states, problem.continuous), len(surrogate.frames)
    logs = np.array([x.log_densities(at)[0] for x in surrogate.components])
    parts = weights * softmax(logs + np.log(surrogate.shares)[:, None], axis=0)
    shares = np.array(proposal_weights(np.log(parts.sum(axis=1))))
    parts[:modes] = weights * (surrogate.owners(at) == np.arange(modes)[:, None])
    components = map(_matched, surrogate.components, [at] * len(parts), parts)
    return surrogate._replace(components=tuple(components), shares=shares)


def _matched(component: Component, at: np.ndarray, weights: np.ndarray) -> Component:
    """Give a component the weighted mean and, along its leading axes, the weighted covariance."""
    if not weights.any():
        return component
    white, weights = component.whiten(at), weights / weights.sum()
    count, mean = min(len(component.center), REFITTED_AXES), weights @ white
    # The present fit counts as this many effective draws.
    trust = 1 / (1 + (len(mean) + 2) * (weights @ weights))
    offsets, axes = (white - trust * mean)[:, :count], component.axes.copy()
    covariance = trust * (offsets.T * weights) @ offsets + (1 - trust) * np.eye(count)
    axes[:count] = np.linalg.cholesky(covariance).T @ axes[:count]
    return Component.at(component.center + trust * mean @ component.axes, axes)
