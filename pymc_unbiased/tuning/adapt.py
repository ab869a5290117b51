"""From dispersed starts to a tuned kernel: climb, find the modes, and bring pilots to agree."""

from collections.abc import Callable

import numpy as np

from pymc_unbiased.core.errors import UnreliableEstimateError
from pymc_unbiased.core.sweep import (
    CRANK_NICOLSON,
    TRAJECTORY,
    Gaussian,
)
from pymc_unbiased.core.target import Problem
from pymc_unbiased.tuning import modes
from pymc_unbiased.tuning.agreement import reach_agreement
from pymc_unbiased.tuning.climb import climb
from pymc_unbiased.tuning.gradient_free import GradientFreeKernel, climb_by_newton
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.links import probe_values, scatter
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.separation import group_mass, pool, separate

PILOTS, MOST_MODES = 8, 16
# Twice as many pilots look for modes where a climb is cheap and the budget ample.
SMALL_BLACK_BOX = 10
TIGHT_BUDGET, AMPLE_BUDGET = 20_000, 50_000

type StartFinder = Callable[[int], np.ndarray]


def default_kernel(problem: Problem) -> Kernel:
    unit = Gaussian.standard(problem.continuous)
    main = TRAJECTORY if problem.follows_gradient else CRANK_NICOLSON
    exact = problem.follows_gradient and not len(problem.target.differenced)
    return Kernel(main, (unit,), problem.sites, straightens=exact, bracketed=problem.bracketed)


def tune(
    pilots: Pilots, kernel: Kernel, find_starts: StartFinder, patience: int, ambition: float = 0.0
) -> tuple[Kernel, np.ndarray]:
    """Return the tuned kernel and the pilots' last states.

    `find_starts(count)` returns dispersed states, `patience` is `max_meeting_time`, and
    `ambition` is the effective sample size wanted, which says how much tuning can pay.
    """
    problem, ascend = pilots.problem, climb
    if isinstance(kernel, GradientFreeKernel):
        if kernel.choice.from_prior:
            return reach_agreement(pilots, kernel, find_starts(PILOTS), patience, 0.0)
        ascend = climb_by_newton
    small = problem.layout.size <= (modes.SMALL if problem.follows_gradient else SMALL_BLACK_BOX)
    count = PILOTS if pilots.budget > TIGHT_BUDGET else PILOTS // 2
    count *= 2 if small and pilots.budget > AMPLE_BUDGET else 1
    starts = scatter(pilots, find_starts(count))
    climbers = ascend(pilots, kernel, starts)
    if problem.continuous and len(leads := modes.scout(pilots, climbers, starts, count // 4)):
        climbers = ascend(pilots, kernel, leads, climbers)
    groups = separate(pilots, kernel, climbers)
    if len(groups) > 1:
        # Where there are two modes there may be more.
        climbers = ascend(pilots, kernel, find_starts(3 * count), [group[0] for group in groups])
        groups = separate(pilots, kernel, climbers)
    groups.sort(key=lambda group: -group_mass(group))
    if len(groups) > MOST_MODES:
        raise UnreliableEstimateError(
            f"The pilots found {len(groups)} separated modes, and there may be more. Remove the "
            "symmetry that makes them, as with an `ordered` transform, or use firmer priors.",
            np.array([group[0].states for group in groups]),
        )
    fitted = [pool(problem, kernel, group) for group in groups]
    kernel = fitted[0].but(
        gaussians=tuple(each.gaussians[0] for each in fitted),
        weights=modes.proposal_weights(np.array([group_mass(group) for group in groups])),
        jumps=1.0 if len(groups) > 1 else kernel.jumps,
    )
    # Valleys between discrete values go unseen, so every pilot of such a model is kept.
    share = -(-(count if len(kernel.sites) else min(PILOTS, count)) // len(groups))
    states = np.array(
        [g[round(i)].states[-1] for g in groups for i in np.linspace(0, len(g) - 1, share)]
    )
    if len(kernel.sites):
        links, elsewhere = probe_values(pilots, kernel, groups[0][0])
        kernel = kernel.but(links=links)
        states = np.vstack([states, *(climber.states[-1:] for climber in elsewhere[:PILOTS])])
    return reach_agreement(pilots, kernel, states, patience, ambition)
