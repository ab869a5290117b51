"""The one tuner: `initialise` a kernel at the modes, `refit` it round by round, and freeze it.

An estimator calls `tune`, whose pilots run until they agree. A step method calls `initialise`, and
then `refit` on each window of the tuning draws that `pm.sample` gives it.
"""

import numpy as np

from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.request import Request
from pymc_unbiased.tuning.agreement import reach_agreement
from pymc_unbiased.tuning.annealing import fit_reference
from pymc_unbiased.tuning.coarse import delay_acceptance
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel
from pymc_unbiased.tuning.modes.geometry import proposal_weights, switches, unwrapped
from pymc_unbiased.tuning.modes.links import probe_values
from pymc_unbiased.tuning.modes.search import StartFinder, find_modes
from pymc_unbiased.tuning.modes.separation import Mode, absorb, pool
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.settling import survey_kernel
from pymc_unbiased.tuning.survey import Survey

PILOTS, TIGHT_BUDGET = 8, 20_000  # Under such a budget there are half as many.
FEWEST_EVALUATIONS = 700  # in which chains have ever been tuned and run
# With a solver, a target below the usual one shortens the fixed stages, down to this share.
USUAL_ESS, LEAST_EFFORT = 2500, 0.25
MOST_PROBED = 32  # modes, from which other values of the integers are tried


def tune(pilots: Pilots, kernel: Kernel, find_starts: StartFinder, request: Request) -> Survey:
    """Return a frozen kernel, with ordinary chains that measure it."""
    pilots.require(FEWEST_EVALUATIONS)
    if pilots.problem.calls_python and request.ambition:
        pilots.effort = float(np.clip(request.ambition / USUAL_ESS, LEAST_EFFORT, 1))
    count = PILOTS if pilots.budget > TIGHT_BUDGET else PILOTS // 2
    kernel, states = initialise(pilots, kernel, find_starts, count)
    kernel, states = delay_acceptance(pilots, kernel, states)
    patience = max(request.limit, 10_000)
    kernel, states = reach_agreement(pilots, kernel, states, patience, request.ambition)
    return survey_kernel(pilots, kernel, states, request)


def initialise(
    pilots: Pilots, kernel: Kernel, find_starts: StartFinder, count: int
) -> tuple[Kernel, np.ndarray]:
    """Fit a Gaussian to each mode that is found, and return `count` or more states in them."""
    if kernel.choice.from_prior:
        return kernel, find_starts(min(count, PILOTS))
    problem, choice, kernel = pilots.problem, kernel.choice, kernel.but(choice=Choice())
    modes = find_modes(pilots, kernel, find_starts, count)
    elsewhere: list[np.ndarray] = []
    if len(kernel.sites) and count >= 4:
        kernel, modes, elsewhere = _probe_integers(pilots, kernel, modes)
    groups = unwrapped(problem, [mode.fits for mode in modes])
    fitted = [pool(problem, kernel, group) for group in groups]
    kernel = fitted[0].but(
        gaussians=tuple(each.gaussians[0] for each in fitted),
        weights=proposal_weights(np.array([mode.log_mass for mode in modes])),
        step=QUARTER_TURN if kernel.structure else kernel.step,
        jumps=1.0 if len(modes) > 1 else kernel.jumps,
    )
    if len(modes) > 1 and len(kernel.sites) and not kernel.bracketed:
        # Only the annealed jump moves the integers with the rest.
        by_mode = [np.concatenate([fit.states for fit in group]) for group in groups]
        kernel = fit_reference(problem, kernel, by_mode).but(annealed=1.0)
    share = -(-count // len(groups))
    states = [g[round(i)].states[-1] for g in groups for i in np.linspace(0, len(g) - 1, share)]
    return kernel.but(choice=choice), np.array([*states, *elsewhere[:PILOTS]])


def _probe_integers(
    pilots: Pilots, kernel: Kernel, modes: list[Mode]
) -> tuple[Kernel, list[Mode], list[np.ndarray]]:
    """Try the values that pilots never took. Those that switch a block of the rest are modes."""
    probed: list[Mode] = []
    elsewhere: list[np.ndarray] = []
    waiting = modes[:1]
    while waiting and len(probed) < MOST_PROBED:
        probed.append(home := waiting.pop())
        links, found = probe_values(pilots, kernel, home.fits[0])
        switched = [x for x in found if switches(pilots, home.fits[0], x).any()]
        if len(probed) == 1:
            kernel, elsewhere = kernel.but(links=links), [x.states[-1] for x in found]
        before, modes = modes, absorb(pilots, kernel, modes, switched)
        waiting += [mode for mode in modes if mode not in before]
    return kernel, modes, elsewhere
