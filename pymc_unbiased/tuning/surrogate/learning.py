"""Fit a surrogate around the modes, and improve it for as long as fresh solves say that pays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pymc_unbiased.core.target import Problem, log_densities, points
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.modes.search import MOST_SPARING
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.surrogate.mixture import fit_mixture
from pymc_unbiased.tuning.surrogate.polynomial import fit_polynomial
from pymc_unbiased.tuning.surrogate.proposals import (
    WIDENED,
    Component,
    Particles,
    Surrogate,
    numbers_held,
)
from pymc_unbiased.tuning.surrogate.rounding import GRID
from pymc_unbiased.tuning.surrogate.tails import Tails, probe_tails

MOST_COORDINATES = 300  # beyond which a dense fit costs too much
# The first design has so many points for each term of a quadratic, and no fewer than a trial.
POINTS_A_TERM, TRIAL, WIDE_DESIGN = 2.0, 48, 0.3
# No design is completed if the log density at its first points departs from the fit by this much.
GLIMPSE, HOPELESS = 24, 12.0
# The candidates for a proposal, and the numbers that they may hold.
CANDIDATES, FEWEST_CANDIDATES, MOST_HELD = 64, 4, 32_000
LEAST_SHARE = 0.55  # A surrogate is used if so many of its solved proposals are effective.
# Another trial is worth its cost if the run would cost so many times as much.
MOST_TRIALS, WORTH = 6, 5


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
    problem, rng = pilots.problem, pilots.rng()
    candidates = np.clip(MOST_HELD / numbers_held(problem), FEWEST_CANDIDATES, CANDIDATES)
    blank = Surrogate.around([Component.of(fit.gaussian) for fit in fits])
    surrogate = blank._replace(candidates=int(candidates), levels=pilots.levels)
    frames, design = list(blank.frames), np.empty((0, problem.target.state_size))
    before = math.inf
    for trial in range(MOST_TRIALS):
        added = _design(pilots, surrogate, frames, rng)
        fitted = None if added is None else _fitted(problem, surrogate, np.vstack([design, added]))
        if added is None or fitted is None:
            return None
        surrogate, is_covered = fit_mixture(problem, fitted, rng)
        count = int(min(max(TRIAL, (len(design) + len(added)) // 3), max(pilots.left / 6, GLIMPSE)))
        proposed = surrogate.propose(problem, count, rng)
        states = pilots.solve(proposed.states)
        found = _judged(problem, surrogate, surrogate.solved(problem, proposed, states), rng)
        design, cost = np.vstack([design, added, states]), found.variance.max(initial=0)
        is_good = is_covered and 1 / (1 + found.unevenness) > LEAST_SHARE
        far, frames, is_thinner = Tails(design[:0], [], False)
        if is_good or trial:
            far, frames, is_thinner = probe_tails(pilots, surrogate, rng)
        is_good = is_good and not frames and not _hides_mass(problem, surrogate, design)
        is_last = trial == MOST_TRIALS - 1 or count > pilots.left / 4
        # Mass that is not where it was foreseen may lie beside that, as on a ridge that bends.
        is_enough = not is_thinner and (ambition * cost < WORTH * count or cost > 0.7 * before)
        if is_last or (is_good and is_enough):
            return found if is_good else None
        design, before = np.vstack([design, far]), cost if is_good else math.inf
        surrogate = surrogate.with_frames(frames)
    return None


def _design(
    pilots: Pilots, surrogate: Surrogate, frames: Sequence[Component], rng: np.random.Generator
) -> np.ndarray | None:
    """Solve around new frames, unless there are too many or the first solves show no hope."""
    size = pilots.problem.continuous
    if not frames:
        return np.empty((0, pilots.problem.target.state_size))
    count = POINTS_A_TERM * (size + math.comb(min(size, WIDENED) + 1, 2) + 1)
    count = int(max(min(count, pilots.left / 3.5 / len(frames)), 1.2 * size + 8, GLIMPSE + 8))
    if len(surrogate.frames) > MOST_SPARING or count * len(frames) + GLIMPSE > 0.6 * pilots.left:
        return None
    at = np.stack([x.draw(rng.random(count) < WIDE_DESIGN, rng) for x in frames], axis=1)
    first = pilots.evaluate(at[:GLIMPSE].reshape(-1, size))
    misfit = (log_densities(first) - surrogate.densities(points(first, size))[0])[:: len(frames)]
    if size > WIDENED and not np.subtract(*np.percentile(misfit, [75, 25])) < HOPELESS:
        return None
    return np.vstack([first, pilots.evaluate(at[GLIMPSE:].reshape(-1, size))])


def _fitted(problem: Problem, surrogate: Surrogate, design: np.ndarray) -> Surrogate | None:
    design = design[log_densities(design) > -np.inf]
    return fit_outputs(problem, surrogate, design, problem.records.outputs(design))


def fit_outputs(
    problem: Problem, surrogate: Surrogate, states: np.ndarray, outputs: np.ndarray
) -> Surrogate | None:
    """Fit a polynomial to the rows near each mode, with less weight on the unlikely ones."""
    size, logps, polynomials = problem.continuous, log_densities(states), []
    owners = surrogate.owners(at := points(states, size))
    for index, component in enumerate(surrogate.frames):
        if np.count_nonzero(own := owners == index) < size + 4:
            return None
        weights = 1 / (1 + ((logps[own].max() - logps[own]) / (size + 6)) ** 2)
        polynomials.append(fit_polynomial(component.whiten(at[own]), outputs[own], weights))
    return surrogate._replace(polynomials=tuple(polynomials))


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
