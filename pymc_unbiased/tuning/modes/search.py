"""Search for modes from ever more starts, for as long as new ones turn up that hold mass.

Each round's starts are fresh, and at least as many as all before. The share of the posterior that
a round adds stands for the share that is still missing. That is a heuristic: no search can bound
the mass behind a basin that starts seldom hit.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes import screening
from pymc_unbiased.tuning.modes.links import scatter
from pymc_unbiased.tuning.modes.newton import optimise_by_newton
from pymc_unbiased.tuning.modes.optimise import LocalFit, optimise
from pymc_unbiased.tuning.modes.separation import Mode, absorb
from pymc_unbiased.tuning.pilots import Pilots

type StartFinder = Callable[[int], np.ndarray]

# Many starts are screened, from a fit to so many draws of the prior; fewer if some are held.
PRIOR_DRAWS, FEW_PRIOR_DRAWS = 32, 8
# These starts seldom miss a basin with 1% of the prior. A density that takes more instructions
# than CHEAP, or has more dimensions than SMALL, gets fewer, down to FEWEST_OPTIMISED.
OPTIMISED, FEWEST_OPTIMISED, CHEAP, SMALL = 720, 24, 12_000, 10
HELD_SHARE = 1 / 3  # of them, in a larger model
WALKED = 256  # starts, without a gradient
# Evaluations of the budget for each start that is screened.
START_COST = 200
# A round has this many starts for each known mode, so that it would hit any that is like them.
STARTS_A_MODE = 8
# The search ends when a round adds less than this share of the mass.
NEGLIGIBLE_SHARE = 1e-4
# It gives up after so many rounds or modes, and refuses if the last still added this much.
MOST_ROUNDS, MOST_MODES, LARGE_SHARE = 6, 1000, 0.02


def find_modes(pilots: Pilots, kernel: Kernel, find_starts: StartFinder, count: int) -> list[Mode]:
    """Return the modes, heaviest first. `count` starts begin; fewer than 4 are the only ones."""
    problem, size = pilots.problem, pilots.problem.continuous
    free = screening.screened_coordinates(problem)
    screens = count >= 4 and len(free) > 0
    draws = PRIOR_DRAWS if len(free) == size else FEW_PRIOR_DRAWS
    starts = find_starts(count + draws * screens)
    modes = absorb(pilots, kernel, [], _ascend(pilots, kernel, [], scatter(pilots, starts[:count])))
    pilots.starts, added, new = count, float(len(modes) > 1 or screens), 0
    if count < 4:
        return modes
    region = screening.Region.of(free, starts[-PRIOR_DRAWS:])
    afforded = min(1, CHEAP / problem.work) * min(1, SMALL / max(len(free), 1)) ** 3
    afforded *= 1 if len(free) == size else HELD_SHARE
    many = WALKED if kernel.structure else max(OPTIMISED * afforded, FEWEST_OPTIMISED)
    for _ in range(MOST_ROUNDS):
        if added < NEGLIGIBLE_SHARE or len(modes) > MOST_MODES or pilots.left < pilots.budget * 0.7:
            break
        known, fits = [mode.fits[0] for mode in modes], []
        direct = max(count, STARTS_A_MODE * len(modes)) * (len(modes) > 1)
        if screens and (tried := int(min(max(many, direct), pilots.left / START_COST))):
            if kernel.structure:
                leads = screening.beyond_valleys(
                    pilots, known, region, tried, count // 2 + direct // 2
                )
                fits = _ascend(pilots, kernel, known, leads)
            else:
                optima, widths = screening.new_optima(pilots, known, region, tried)
                fits = optimise(pilots, kernel, optima, widths) if len(optima) else []
                direct = count * (len(modes) > 1 and len(problem.sites) > 0)
            pilots.starts += tried
        if direct:
            fresh = find_starts(count + direct)[count:]
            fits += _ascend(pilots, kernel, known, scatter(pilots, fresh))
            pilots.starts += direct
        before, modes = modes, absorb(pilots, kernel, modes, fits)
        is_new = [mode not in before for mode in modes]
        added, new = softmax([mode.log_mass for mode in modes]) @ is_new, sum(is_new)
        many, count = 2 * many, count if len(modes) == 1 else 2 * count
    if added > LARGE_SHARE and new > 2:
        raise UnreliableChainsError(
            f"The search found {len(modes):,} separated modes, and was still finding more. Remove "
            "the symmetry that makes them, as with an `ordered` transform or a positive loading, "
            "or use firmer priors.",
            np.array([mode.fits[0].states[-1:] for mode in modes]),
        )
    return modes


def _ascend(
    pilots: Pilots, kernel: Kernel, known: list[LocalFit], starts: np.ndarray
) -> list[LocalFit]:
    if not len(starts):
        return []
    if kernel.structure:
        return optimise_by_newton(pilots, kernel, starts, [x.newton for x in known if x.newton])
    return optimise(pilots, kernel, starts)
