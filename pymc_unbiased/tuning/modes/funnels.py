"""Look down the neck of each funnel for a mode in which the effects ignore their data.

A heavy-tailed likelihood allows one: a group is an outlier, and the scale is small. In the model's
own coordinates no valley shows it, so it is sought once the effects have been recentred.
"""

import numpy as np

from pymc_unbiased.core.kernel_spec import NO_ANNEALING, Gaussian
from pymc_unbiased.core.recentring import frames_at
from pymc_unbiased.core.target import (
    LOG_JACOBIAN,
    Problem,
    gradients,
    log_densities,
    points,
    positions,
)
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes import geometry as modes
from pymc_unbiased.tuning.modes.separation import negligible
from pymc_unbiased.tuning.moves import specify
from pymc_unbiased.tuning.pilots import Pilots, Trace
from pymc_unbiased.tuning.transport.shears import LARGEST_HUB_VARIABLE

MOST_HUBS = 4
# Chains run on for these numbers of iterations, each until it has come back to the bulk. Among few
# coordinates, where a false mode costs little, two stretches do.
STRETCHES, FEW_COORDINATES = (12, 36, 48, 96), 50
# Among so many, some line parts any short run from the bulk, so a single coordinate must do it.
MANY_COORDINATES = 200
CLEAR_PULL = 3.0  # standard errors of a mean gradient
# Each scale is shrunk by these numbers of e-folds.
DEPTHS = np.linspace(1, 3, 8)
# A coordinate sets a scale if the scale's log follows it at least this steeply.
LEAST_SLOPE, NUDGE = 0.25, 1e-3


def add_neck_mode(pilots: Pilots, kernel: Kernel, trace: Trace) -> tuple[Kernel, np.ndarray] | None:
    """Return the kernel with a Gaussian for such a mode and pilots in both, if there is one."""
    problem, transport = pilots.problem, kernel.transport
    settled = trace.settled_rows()
    owners = modes.nearest(kernel.gaussians, positions(settled, problem, transport))
    home = np.bincount(owners).argmax()
    main, settled = kernel.gaussians[home], settled[owners == home]
    starts = pilots.evaluate(_shrunk(problem, settled[-1], pilots.rng()), transport)
    starts, bulk = (
        starts[np.isfinite(log_densities(starts))],
        positions(settled, problem, transport),
    )
    spec = specify(kernel.but(gaussians=(main,), weights=(1.0,), annealed=0.0, local=True))
    if not len(starts):
        return None
    for iterations in STRETCHES[: 2 if problem.continuous <= FEW_COORDINATES else None]:
        runs = pilots.advance(spec, starts, iterations).states[:, iterations // 3 :]
        is_away = _are_away(bulk, at := positions(runs, problem, transport), main)
        if iterations > STRETCHES[1]:
            is_away &= ~_are_drawn_back(bulk, at, gradients(runs, problem))
        # A chain that cannot move at all is in stiff ground, which says nothing of any mass.
        runs = runs[is_away & ((np.diff(log_densities(runs)) != 0).mean(axis=1) > 0.25)]
        if not len(starts := runs[:, -1]):
            return None
    rows = np.concatenate(runs)
    other = fit_to_gradients(positions(rows, problem, transport), gradients(rows, problem), main)
    masses = np.array([_log_mass(settled, main), _log_mass(rows, other)])
    if negligible(problem, masses)[1]:
        return None
    kept, added = modes.proposal_weights(masses)
    weights = (*(kept * weight for weight in kernel.weights), added)
    # An annealed jump's laws are by mode, so it must be fitted again.
    more = kernel.but(gaussians=(*kernel.gaussians, other), annealing=NO_ANNEALING, annealed=0.0)
    return more.but(weights=weights, jumps=1.0), np.vstack([trace.last, runs[:, -1]])


def _are_away(bulk: np.ndarray, runs: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    if bulk.shape[1] <= MANY_COORDINATES:
        return np.array([not modes.overlap(bulk, run, gaussian) for run in runs])
    gaps = abs(runs.mean(axis=1) - bulk.mean(axis=0))
    return (gaps > 2 * (runs.std(axis=1) + bulk.std(axis=0))).any(axis=1)


def _are_drawn_back(bulk: np.ndarray, runs: np.ndarray, grads: np.ndarray) -> np.ndarray:
    """In a mode the gradient has mean zero. On a long, gentle tail it leads to the bulk."""
    gaps = (runs.mean(axis=1) - bulk.mean(axis=0)) / bulk.std(axis=0)
    chains, furthest = np.arange(len(runs)), abs(gaps).argmax(axis=1)
    inward = -np.sign(gaps[chains, furthest])[:, None] * grads[chains, :, furthest]
    return inward.mean(axis=1) > CLEAR_PULL * inward.std(axis=1) / np.sqrt(runs.shape[1])


def _log_mass(rows: np.ndarray, gaussian: Gaussian) -> float:
    return float(np.mean(log_densities(rows) + rows[:, LOG_JACOBIAN])) + gaussian.log_volume


def _shrunk(problem: Problem, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return points at which one scale is smaller, and its effects are drawn from their prior."""
    places, size = np.concatenate(problem.effects), problem.layout.size
    small = [x.name for x in problem.layout if x.size <= LARGEST_HUB_VARIABLE]
    hubs = np.setdiff1d(problem.layout.indices(small), places)
    hubs = hubs[hubs < problem.continuous]
    nudged = np.tile(state, (len(hubs) + 1, 1))
    points(nudged, size)[np.arange(len(hubs)), hubs] += NUDGE
    frame = frames_at(problem, nudged)
    reach = np.log(abs(frame.scale * frame.factor))
    slopes = np.nan_to_num((reach[:-1] - reach[-1]) / NUDGE, posinf=0.0, neginf=0.0)
    follows, found = abs(slopes) > LEAST_SLOPE, [np.empty((0, size))]
    for row in np.argsort(-follows.sum(axis=1), kind="stable")[:MOST_HUBS]:
        if (own := follows[row]).any():
            states = np.tile(state, (len(DEPTHS), 1))
            at, slope = points(states, size), slopes[row, own]
            at[:, hubs[row]] -= DEPTHS * np.sign(np.median(slope)) / np.median(abs(slope))
            frame = frames_at(problem, states)
            drawn = frame.location + frame.scale * rng.standard_normal(frame.scale.shape)
            at[:, places[own]] = drawn[:, own]
            found.append(at)
    return np.vstack(found)
