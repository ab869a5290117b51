"""The one tuner: `initialise` a kernel at the modes, `refit` it round by round, and freeze it.

An estimator calls `tune`, whose pilots run until they agree. A step method calls `initialise`, and
then `refit` on each window of the tuning draws that `pm.sample` gives it.
"""

from collections.abc import Callable

import numpy as np

from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.request import Request
from pymc_unbiased.tuning.agreement import reach_agreement
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel
from pymc_unbiased.tuning.modes import search as modes
from pymc_unbiased.tuning.modes.links import probe_values, scatter
from pymc_unbiased.tuning.modes.newton import optimise_by_newton
from pymc_unbiased.tuning.modes.optimise import optimise
from pymc_unbiased.tuning.modes.separation import group_mass, pool, separate
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.settling import survey_kernel
from pymc_unbiased.tuning.survey import Survey

PILOTS, MOST_MODES = 8, 16
# Twice as many pilots look for modes where a climb is cheap and the budget ample.
SMALL_BLACK_BOX = 10
TIGHT_BUDGET, AMPLE_BUDGET = 20_000, 50_000

type StartFinder = Callable[[int], np.ndarray]


def tune(pilots: Pilots, kernel: Kernel, find_starts: StartFinder, request: Request) -> Survey:
    """Return a frozen kernel, with ordinary chains that measure it."""
    problem = pilots.problem
    small = problem.layout.size <= (modes.SMALL if problem.follows_gradient else SMALL_BLACK_BOX)
    count = PILOTS if pilots.budget > TIGHT_BUDGET else PILOTS // 2
    count *= 2 if small and pilots.budget > AMPLE_BUDGET else 1
    kernel, states = initialise(pilots, kernel, find_starts, count)
    patience = max(request.limit, 10_000)
    kernel, states = reach_agreement(pilots, kernel, states, patience, request.ambition)
    return survey_kernel(pilots, kernel, states, request)


def initialise(
    pilots: Pilots, kernel: Kernel, find_starts: StartFinder, count: int
) -> tuple[Kernel, np.ndarray]:
    """Fit a Gaussian to each mode that `count` starts lead to, and return states in them."""
    if kernel.choice.from_prior:
        return kernel, find_starts(min(count, PILOTS))
    problem, choice, kernel = pilots.problem, kernel.choice, kernel.but(choice=Choice())
    ascend = optimise_by_newton if kernel.structure else optimise
    starts = scatter(pilots, find_starts(count))
    local_fits = ascend(pilots, kernel, starts)
    if (
        count >= 4
        and problem.continuous
        and len(leads := modes.scout(pilots, local_fits, starts, count // 4))
    ):
        local_fits = ascend(pilots, kernel, leads, local_fits)
    groups = separate(pilots, kernel, local_fits)
    if len(groups) > 1:
        # Where there are two modes there may be more.
        local_fits = ascend(pilots, kernel, find_starts(3 * count), [group[0] for group in groups])
        groups = separate(pilots, kernel, local_fits)
    groups.sort(key=lambda group: -group_mass(group))
    if len(groups) > MOST_MODES:
        raise UnreliableChainsError(
            f"The pilots found {len(groups)} separated modes, and there may be more. Remove the "
            "symmetry that makes them, as with an `ordered` transform, or use firmer priors.",
            np.array([group[0].states for group in groups]),
        )
    fitted = [pool(problem, kernel, group) for group in groups]
    kernel = fitted[0].but(
        gaussians=tuple(each.gaussians[0] for each in fitted),
        weights=modes.proposal_weights(np.array([group_mass(group) for group in groups])),
        step=QUARTER_TURN if kernel.structure else kernel.step,
        jumps=1.0 if len(groups) > 1 else kernel.jumps,
    )
    # Valleys between discrete values go unseen, so every pilot of such a model is kept.
    share = -(-(count if len(kernel.sites) else min(PILOTS, count)) // len(groups))
    states = np.array(
        [g[round(i)].states[-1] for g in groups for i in np.linspace(0, len(g) - 1, share)]
    )
    if len(kernel.sites) and count >= 4:
        links, elsewhere = probe_values(pilots, kernel, groups[0][0])
        kernel = kernel.but(links=links)
        states = np.vstack([states, *(local_fit.states[-1:] for local_fit in elsewhere[:PILOTS])])
    return kernel.but(choice=choice), states
