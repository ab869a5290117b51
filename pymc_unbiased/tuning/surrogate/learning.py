"""Fit a surrogate around the modes, and improve it for as long as fresh solves say that pays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_unbiased.core.target import Problem, log_densities, points
from pymc_unbiased.tuning.modes.geometry import proposal_weights
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.modes.search import MOST_SPARING
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.surrogate.polynomial import fit_polynomial
from pymc_unbiased.tuning.surrogate.proposals import (
    HEAVIEST,
    WIDENED,
    Component,
    Particles,
    Surrogate,
    possible_quantities,
)
from pymc_unbiased.tuning.surrogate.rounding import GRID
from pymc_unbiased.tuning.survey import LARGEST

MOST_COORDINATES = 300  # beyond which a dense fit costs too much
# The first design has so many points for each term of a quadratic, and no fewer than a trial.
POINTS_A_TERM, TRIAL, WIDE_DESIGN = 2.0, 48, 0.3
# No design is completed if the log density at its first points departs from the fit by this much.
GLIMPSE, HOPELESS = 24, 12.0
# Candidates: for a proposal, for a refit of q, and the numbers that those may hold.
CANDIDATES, FEWEST_CANDIDATES, SURVEYED, FEWEST_SURVEYED, MOST_HELD = 64, 4, 8192, 512, 8_000_000
REFITS, REFITTED_AXES = 4, 12
# A surrogate is used if so many of its candidates, and of its solved proposals, are effective.
LEAST_CANDIDATE_SHARE, LEAST_SHARE = 0.1, 0.55
# Another trial is worth its cost if the run would cost so many times as much.
MOST_TRIALS, WORTH = 5, 5


class Learned(NamedTuple):
    """A frozen surrogate, and what a fresh trial of it showed."""

    surrogate: Surrogate
    trial: Particles
    multiples: np.ndarray  # of the control variate for each of the `deviations`
    variance: np.ndarray  # that one solve leaves, relative to the posterior's
    unevenness: float  # the relative variance of the weights
    errors: np.ndarray  # of the surrogate's quantities, at proposals resampled by their weights


def is_learnable(problem: Problem) -> bool:
    """Return whether the solvers' outputs are all that is costly in a small, continuous model."""
    is_plain = not (len(problem.sites) or len(problem.angles))
    return is_plain and problem.solves_apart and problem.continuous <= MOST_COORDINATES


def fewest_solves(problem: Problem) -> int:
    """Return what the easiest problem of this size takes, from its search to its replicates."""
    return 4 * problem.continuous + 2 * GLIMPSE + 3 * TRIAL


def learn(pilots: Pilots, fits: Sequence[LocalFit], ambition: float) -> Learned | None:
    """Return a surrogate that is good enough, or None. `fits` hold one Gaussian for each mode."""
    problem, rng, size = pilots.problem, pilots.rng(), pilots.problem.continuous
    components = [Component.of(fit.gaussian) for fit in fits]
    candidates = np.clip(MOST_HELD / 256 / numbers_held(problem), FEWEST_CANDIDATES, CANDIDATES)
    surrogate = Surrogate.around(components)
    surrogate = surrogate._replace(candidates=int(candidates), levels=pilots.levels)
    count = POINTS_A_TERM * (size + math.comb(min(size, WIDENED) + 1, 2) + 1)
    count = int(max(min(count, pilots.left / 3.5 / len(fits)), 1.2 * size + 8, GLIMPSE + 8))
    if len(fits) > MOST_SPARING or count * len(fits) + GLIMPSE > 0.6 * pilots.left:
        return None
    at = np.stack([x.draw(rng.random(count) < WIDE_DESIGN, rng) for x in components], axis=1)
    design = pilots.evaluate(at[:GLIMPSE].reshape(-1, size))
    misfit = (log_densities(design) - surrogate.densities(points(design, size))[1])[:: len(fits)]
    if size > WIDENED and not np.subtract(*np.percentile(misfit, [75, 25])) < HOPELESS:
        return None
    design = np.vstack([design, pilots.evaluate(at[GLIMPSE:].reshape(-1, size))])
    best, before = None, math.inf
    for _ in range(MOST_TRIALS):
        fitted = _fitted(problem, surrogate, design)
        if fitted is None:
            break
        surrogate, is_covered = _refitted(problem, fitted, rng)
        count = int(min(max(TRIAL, len(design) // 3), max(pilots.left / 6, GLIMPSE)))
        proposed = surrogate.propose(problem, count, rng)
        states = pilots.solve(proposed.states)
        found = _judged(problem, surrogate, surrogate.solved(problem, proposed, states), rng)
        design = np.vstack([design, states])
        is_good = is_covered and 1 / (1 + found.unevenness) > LEAST_SHARE
        is_good = is_good and not _hides_mass(problem, surrogate, design)
        best, cost = found if is_good else None, found.variance.max(initial=0)
        following = max(TRIAL, len(design) // 3)
        is_done = is_good and (ambition * cost < WORTH * following or cost > 0.7 * before)
        if is_done or following > pilots.left / 3:
            break
        before = cost if is_good else math.inf
    # The last trial's solves improve the fit too, so its figures are on the safe side.
    refitted = best and _fitted(problem, best.surrogate, design)
    return best._replace(surrogate=refitted) if best and refitted else None


def numbers_held(problem: Problem) -> int:
    return problem.target.state_size + problem.quantities.size


def _fitted(problem: Problem, surrogate: Surrogate, design: np.ndarray) -> Surrogate | None:
    design = design[log_densities(design) > -np.inf]
    return fit_outputs(problem, surrogate, design, problem.records.outputs(design))


def fit_outputs(
    problem: Problem, surrogate: Surrogate, states: np.ndarray, outputs: np.ndarray
) -> Surrogate | None:
    """Fit a polynomial to the rows near each mode, with less weight on the unlikely ones."""
    size, logps, polynomials = problem.continuous, log_densities(states), []
    owners = surrogate.densities(at := points(states, size))[0]
    for index, component in enumerate(surrogate.components):
        if np.count_nonzero(own := owners == index) < size + 4:
            return None
        weights = 1 / (1 + ((logps[own].max() - logps[own]) / (size + 6)) ** 2)
        polynomials.append(fit_polynomial(component.whiten(at[own]), outputs[own], weights))
    return surrogate._replace(frames=surrogate.components, polynomials=tuple(polynomials))


def _refitted(
    problem: Problem, surrogate: Surrogate, rng: np.random.Generator
) -> tuple[Surrogate, bool]:
    """Fit q to the surrogate's posterior. Return also whether it covers that well."""
    count = int(np.clip(MOST_HELD / numbers_held(problem), FEWEST_SURVEYED, SURVEYED))
    for turn in range(REFITS + 1):
        is_last = turn == REFITS
        found = surrogate.draw(problem, count // (1 if is_last else 4), rng)
        weights = np.nan_to_num(softmax(found.log_weights))
        if is_last or not weights.any():
            break
        # Cutting the largest weights keeps one candidate from ruling the fit (Ionides 2008).
        weights = np.minimum(weights, len(weights) ** -0.5)
        at, owned = points(found.states, problem.continuous), np.arange(len(surrogate.shares))
        masses = np.bincount(found.owners, weights, len(owned))
        components = [
            _matched(x, at, weights * (found.owners == n))
            for n, x in enumerate(surrogate.components)
        ]
        shares = np.array(proposal_weights(np.log(masses)))
        surrogate = surrogate._replace(components=tuple(components), shares=shares)
    values = possible_quantities(problem, found.states)[:, : problem.estimated]
    values[~(abs(values) < LARGEST)] = 0
    surrogate = surrogate._replace(
        log_mass=float(logsumexp(found.log_weights) - math.log(len(weights))),
        means=(means := weights @ values),
        variances=weights @ (values - means) ** 2,
    )
    relative = len(weights) * weights
    return surrogate, bool(
        0 < np.mean(relative**2) < 1 / LEAST_CANDIDATE_SHARE and relative.max() < HEAVIEST
    )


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
    return Component(component.center + trust * mean @ component.axes, axes, np.linalg.inv(axes))


def _hides_mass(problem: Problem, surrogate: Surrogate, design: np.ndarray) -> bool:
    """Return whether some solve so far lies where proposals go far too seldom."""
    found = surrogate.consider(problem, design)
    true = np.exp(log_densities(design) - found.log_proposal - surrogate.log_mass)
    return bool(np.any(true > 30 * surrogate.odds(found)))


def posterior_values(
    problem: Problem, surrogate: Surrogate, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the states and the quantities of `count` draws from the surrogate's posterior."""
    found = surrogate.draw(problem, 4 * count, rng)
    weights = surrogate.weights(found)
    states = rng.choice(found.states, count, p=weights / weights.sum())
    return states, quantities_at(problem, states)[:, : problem.estimated]


def _judged(
    problem: Problem, surrogate: Surrogate, trial: Particles, rng: np.random.Generator
) -> Learned:
    weights, values = (
        len(trial.values) * softmax(trial.log_weights),
        trial.values[:, : problem.estimated],
    )
    deviations = surrogate.deviations(trial.values)
    deviations -= weights @ deviations / len(weights)
    terms, predicted = weights[:, None] * deviations, trial.predicted - trial.predicted.mean(axis=0)
    multiples = np.nan_to_num((terms * predicted).sum(axis=0) / (predicted**2).sum(axis=0)).clip(
        0, 1.5
    )
    left = (terms - multiples * (trial.predicted - trial.expected)).var(axis=0, ddof=2)
    variance = np.nan_to_num(left / (weights @ deviations**2 / len(weights)), posinf=0.0)
    variance = variance[: problem.estimated] + problem.bracketed * GRID**2 / 6
    if not np.isfinite(weights).all():
        return Learned(surrogate, trial, multiples, variance, math.inf, values)
    rows = rng.choice(len(weights), len(weights), p=weights / len(weights))
    guessed = surrogate.consider(problem, trial.states[rows]).states
    errors = values[rows] - quantities_at(problem, guessed)[:, : problem.estimated]
    return Learned(surrogate, trial, multiples, variance, float(weights.var()), errors)
