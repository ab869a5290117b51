"""Sort climbed pilots into modes, and fit a Gaussian to each."""

from collections.abc import Sequence

import numpy as np

from pymc_unbiased.core.sweep import (
    TRAJECTORY,
)
from pymc_unbiased.core.target import Problem, gradients, points
from pymc_unbiased.tuning import modes
from pymc_unbiased.tuning.climb import Climber
from pymc_unbiased.tuning.fit import fit_to_gradients
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.rounds import FIRST_ROUND, fit_sites, run_round

# A mode whose log mass is this far below the best, and more in many dimensions, is dropped.
NEGLIGIBLE_MASS = 14


def separate(pilots: Pilots, kernel: Kernel, climbers: list[Climber]) -> list[list[Climber]]:
    """Group the pilots by mode. A valley may only be a bend, so parted groups first run on."""
    problem = pilots.problem
    groups = modes.group_by_hill(pilots, climbers)
    if len(groups) == 1:
        return groups
    merged: list[tuple[list[Climber], np.ndarray]] = []
    for group in groups:
        local = pool(problem, kernel, group).but(jumps=0.0)
        states = np.array([group[0].states[-1], group[-1].states[-1]])
        for iterations in (FIRST_ROUND, 2 * FIRST_ROUND, 4 * FIRST_ROUND):
            local, trace = run_round(pilots, local, states, iterations)
            states = trace.last
        settled = [Climber(each, local.gaussians[0]) for each in trace.states]
        seen = points(trace.states, problem.continuous).reshape(-1, problem.continuous)
        home = next((x for x, at in merged if modes.overlap(at, seen, x[0].gaussian)), None)
        if home is None:
            merged.append((settled, seen))
        else:
            home += settled
    # These longer runs measure mass well enough to give up on a mode that has next to none.
    least = (
        max(group_mass(group) for group, _ in merged)
        - NEGLIGIBLE_MASS
        - np.sqrt(problem.layout.size)
    )
    return [group for group, _ in merged if group_mass(group) > least]


def group_mass(group: Sequence[Climber]) -> float:
    return float(np.median([climber.log_mass for climber in group]))


def pool(problem: Problem, kernel: Kernel, group: Sequence[Climber]) -> Kernel:
    """Fit one Gaussian to a group's last windows."""
    states = np.concatenate([climber.states[len(climber.states) // 3 :] for climber in group])
    kernel = fit_sites(problem, kernel.but(gaussians=(group[0].gaussian,)), states)
    if not problem.continuous or kernel.main != TRAJECTORY:
        return kernel
    at, slopes = points(states, problem.continuous), gradients(states, problem)
    return kernel.but(gaussians=(fit_to_gradients(at, slopes, group[0].gaussian),))
