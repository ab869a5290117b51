"""Sort climbed pilots into modes, and fit a Gaussian to each."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.target import Problem, gradients, points
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes import search as modes
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.pilots import Pilots, Trace
from pymc_unbiased.tuning.rounds import FIRST_ROUND, fit_sites, run_round
from pymc_unbiased.tuning.transport.recentring import recentre

# A mode whose log mass is this far below the best, and more in many dimensions, is dropped.
NEGLIGIBLE_MASS = 14


class _Mode(NamedTuple):
    local_fits: list[LocalFit]
    kernel: Kernel  # with no jumps, so that its chains can only walk
    trace: Trace


def separate(pilots: Pilots, kernel: Kernel, local_fits: list[LocalFit]) -> list[list[LocalFit]]:
    """Group the pilots by mode. A valley may only be a bend, so parted groups first run on."""
    problem = pilots.problem
    groups = modes.group_by_hill(pilots, local_fits)
    if len(groups) == 1:
        return groups
    found = _merge(problem, [_settle(pilots, kernel, group) for group in groups])
    # These longer runs measure mass well enough to give up on a mode that has next to none.
    light = negligible(problem, np.array([group_mass(mode.local_fits) for mode in found]))
    found = list(itertools.compress(found, ~light))
    if len(found) > 1 and problem.effects:
        found = _merge(problem, [_roam(pilots, mode) for mode in found])
    return [mode.local_fits for mode in found]


def _settle(pilots: Pilots, kernel: Kernel, group: Sequence[LocalFit]) -> _Mode:
    local = pool(pilots.problem, kernel, group).but(local=True)
    states = np.array([group[0].states[-1], group[-1].states[-1]])
    local, trace = _run_on(pilots, local, states)
    return _Mode([LocalFit(each, local.gaussians[0]) for each in trace.states], local, trace)


def _roam(pilots: Pilots, mode: _Mode) -> _Mode:
    """Run on with recentred effects, if that helps: a funnel's neck can pass for a mode.

    The run is short, since a true mode that its chains happened to leave would be forgotten.
    """
    local = recentre(pilots, mode.kernel, mode.trace.settled_rows())
    if local is mode.kernel:
        return mode
    states = pilots.transported(mode.trace.last, local.transport)
    return mode._replace(trace=_run_on(pilots, local, states)[1])


def _run_on(pilots: Pilots, kernel: Kernel, states: np.ndarray) -> tuple[Kernel, Trace]:
    for iterations in (FIRST_ROUND, 2 * FIRST_ROUND, 4 * FIRST_ROUND):
        kernel, trace = run_round(pilots, kernel, states, iterations)
        states = trace.last
    return kernel, trace


def _merge(problem: Problem, found: Sequence[_Mode]) -> list[_Mode]:
    """Join each mode to the first whose last run mingles with its own."""
    merged: list[_Mode] = []
    size = problem.continuous
    for mode in found:
        for home in merged:
            first, second = (points(x.trace.states, size).reshape(-1, size) for x in (home, mode))
            if modes.overlap(first, second, home.local_fits[0].gaussian):
                home.local_fits.extend(mode.local_fits)
                break
        else:
            merged.append(mode)
    return merged


def negligible(problem: Problem, log_masses: np.ndarray) -> np.ndarray:
    return ~(log_masses > np.nanmax(log_masses) - NEGLIGIBLE_MASS - np.sqrt(problem.layout.size))


def group_mass(group: Sequence[LocalFit]) -> float:
    return float(np.median([local_fit.log_mass for local_fit in group]))


def pool(problem: Problem, kernel: Kernel, group: Sequence[LocalFit]) -> Kernel:
    """Fit one Gaussian to a group's last windows."""
    states = np.concatenate([local_fit.states[len(local_fit.states) // 3 :] for local_fit in group])
    kernel = fit_sites(
        problem, kernel.but(gaussians=(group[0].gaussian,), newton=group[0].newton), states
    )
    if not problem.continuous or not kernel.uses_gradient:
        return kernel
    at, slopes = points(states, problem.continuous), gradients(states, problem)
    return kernel.but(gaussians=(fit_to_gradients(at, slopes, group[0].gaussian),))
