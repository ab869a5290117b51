"""How far a quantity may jump in the part of the posterior that a run is too short to visit."""

import contextlib

import numpy as np

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.target import POINT, log_densities, points
from pymc_unbiased.tuning.modes.links import unseen_neighbours
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.survey import Survey

# Stretching draws to twice their distance turns an event of probability p into one of about √p.
# So of this many stretched draws, the furthest share stands for what a usual run just misses.
STRETCHED_DRAWS, MOST_VALUES, UNSEEN_SHARE = 1000, 4_000_000, 1 / 80
# A value is a jump if it lies this many times as far out as any draw. Stretching exaggerates an
# ordinary tail, so without a branch it must also lie this many times as far out as most draws.
BEYOND_ALL, BEYOND_MOST = 4, 400
# What still has not varied is tried at these stretches, with the integers shaken too.
FAR_STRETCHES = np.geomspace(3, 12, 64)
ROUNDING = 1e-9
# Odds this long are missed by a usual run. No search may take more than this share of what is left.
LONG_ODDS, SHARE_OF_EVALUATIONS = 1e-4, 1 / 20


def find_jumps(pilots: Pilots, survey: Survey) -> np.ndarray:
    """Return the size of each quantity's rare jumps: 0 if it has none, and NaN if unknown."""
    problem, reach = pilots.problem, survey.reach
    states = survey.states.reshape(-1, survey.states.shape[-1])
    usual = survey.values[..., : problem.estimated].mean(axis=(0, 1))
    has_branch = np.isin(np.arange(problem.estimated), problem.stepped)

    def deviations(at: np.ndarray) -> np.ndarray:
        found = abs(quantities_at(problem, at)[:, : problem.estimated] - usual)
        return np.where(np.isfinite(found) & (found > ROUNDING * abs(usual)), found, 0.0)

    jumps = reach * has_branch
    if not problem.quantities_call_python:
        count = int(
            np.clip(MOST_VALUES / problem.quantities.size, 1 / UNSEEN_SHARE, STRETCHED_DRAWS)
        )
        # A solver's recorded outputs are stretched with the point, which spares the solves.
        stretched = _stretched(states, np.full(min(count, len(states)), 2.0), problem.sites)
        top = max(1, int(UNSEEN_SHARE * len(stretched)))
        with contextlib.suppress(ModelError):  # An index may leave its array out there.
            furthest = np.sort(np.partition(deviations(stretched), -top, axis=0)[-top:], axis=0)
            beyond = np.average(furthest, axis=0, weights=np.arange(top, 0, -1) - 0.5)
            (far,) = np.nonzero(beyond > BEYOND_ALL * reach)
            low, high = np.quantile(np.concatenate(survey.values[..., far]), [0.01, 0.99], axis=0)
            far = far[has_branch[far] | (beyond[far] > BEYOND_MOST * (high - low) / 2)]
            jumps[far] = np.where(reach, beyond, furthest[-1])[far]
    jumps[problem.events] = np.maximum(reach[problem.events], 1.0)
    (still,) = np.nonzero((reach == 0) & (jumps == 0) & (survey.declined == 0))
    if len(still):
        with contextlib.suppress(ModelError):  # So may a solver give up.
            jumps[still] = deviations(_far_states(pilots, states)).max(axis=0, initial=0)[still]
        still = still[jumps[still] == 0]
        jumps[still] = problem.branch_jumps(states[0], still)
    return jumps


def _stretched(states: np.ndarray, factors: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Move evenly spaced states away from their mean, leaving the integers as they are."""
    rows = states[np.linspace(0, len(states) - 1, len(factors)).astype(int)]
    offsets = rows - rows.mean(axis=0)
    offsets[:, POINT + sites["coordinate"]] = 0
    offsets *= factors[:, None] - 1
    return np.add(rows, offsets, out=rows)


def _far_states(pilots: Pilots, states: np.ndarray) -> np.ndarray:
    problem, sites = pilots.problem, pilots.problem.sites
    affordable = SHARE_OF_EVALUATIONS * max(pilots.left, 1)
    factors = FAR_STRETCHES[:: 1 + int(len(FAR_STRETCHES) / affordable)]
    at = points(_stretched(states, factors, sites), problem.layout.size)
    values = at[::2, sites["coordinate"]]
    shaken = values + pilots.rng().integers(-1, 2, values.shape)
    at[::2, sites["coordinate"]] = shaken.clip(sites["lower"], sites["upper"])
    found = pilots.evaluate(at)
    return found[np.isfinite(log_densities(found))]


def hidden_contributions(pilots: Pilots, survey: Survey) -> np.ndarray:
    """Weigh what each quantity would be at integer values that were never drawn, by their odds.

    A rare value can matter by its size, as a rare loss does. Only odds too long for a run of the
    usual size count, since the replicates will see the rest for themselves.
    """
    problem, total = pilots.problem, np.zeros(pilots.problem.estimated)
    for state, values in zip(survey.states[:, -1], survey.values[:, -1], strict=True):
        at = unseen_neighbours(problem, survey.states, points(state, problem.layout.size))
        if not len(at) or len(at) > SHARE_OF_EVALUATIONS * pilots.left:
            break
        states = pilots.evaluate(at)
        odds = np.exp(log_densities(states) - log_densities(state)).clip(max=LONG_ODDS)
        changes = abs(quantities_at(problem, states[odds > 0]) - values)[:, : len(total)]
        total += odds[odds > 0] @ np.nan_to_num(changes, posinf=0.0) / len(survey.states)
    return total
