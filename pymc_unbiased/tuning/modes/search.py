"""Search for modes from ever more starts, for as long as new ones turn up that hold mass.

Each round's starts are fresh, and at least as many as all before. The share of the posterior that
a round adds stands for the share that is still missing. That is a heuristic: no search can bound
the mass behind a basin that starts seldom hit.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.target import Problem
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes import screening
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
# The search ends when a round adds less than this share of the mass, or it has spent this share.
NEGLIGIBLE_SHARE, BUDGET_SHARE = 1e-4, 0.3
# It gives up after so many rounds or modes, and refuses if the last still added this much.
MOST_ROUNDS, MOST_MODES, LARGE_SHARE = 6, 1000, 0.02
MOST_SPARING = 8  # modes, past which a search that spares solves leaves the rest to a full one


def find_modes(pilots: Pilots, kernel: Kernel, find_starts: StartFinder, count: int) -> list[Mode]:
    """Return the modes, heaviest first. `count` starts begin; fewer than 4 are the only ones."""
    problem, pilots.starts = pilots.problem, count
    free = screening.screened_coordinates(problem)
    many = min(pilots.effort * _screened_starts(problem, kernel, len(free)), pilots.walks)
    many *= count >= 4
    draws = PRIOR_DRAWS if len(free) == problem.continuous else FEW_PRIOR_DRAWS
    starts = find_starts(count + draws * (many > 0))
    modes = absorb(pilots, kernel, [], _ascend(pilots, kernel, [], starts[:count]))
    if count < 4 or not (many or len(modes) > 1):
        return modes
    region, added = screening.Region.of(free, starts[-PRIOR_DRAWS:]), np.ones(1)
    for _ in range(MOST_ROUNDS):
        if _is_finished(pilots, modes, added):
            break
        known = [mode.fits[0] for mode in modes]
        fits = _search_round(pilots, kernel, find_starts, known, region, count, many)
        before, modes = modes, absorb(pilots, kernel, modes, fits)
        added = softmax([mode.log_mass for mode in modes])[[mode not in before for mode in modes]]
        many, count = 2 * many, count if len(modes) == 1 else 2 * count
    if added.sum() > LARGE_SHARE and len(added) > 2 and pilots.walks == np.inf:
        raise UnreliableChainsError(
            f"The search found {len(modes):,} separated modes, and was still finding more. Remove "
            "the symmetry that makes them, as with an `ordered` transform or a positive loading, "
            "or use firmer priors.",
            np.array([mode.fits[0].states[-1:] for mode in modes]),
        )
    return modes


def _is_finished(pilots: Pilots, modes: list[Mode], added: np.ndarray) -> bool:
    """`added` holds the share of the mass in each mode that the last round found."""
    is_spent = pilots.spent > BUDGET_SHARE * pilots.budget
    most = MOST_MODES if pilots.walks == np.inf else MOST_SPARING
    return is_spent or added.sum() < NEGLIGIBLE_SHARE or len(modes) > most


def _screened_starts(problem: Problem, kernel: Kernel, free: int) -> float:
    """Return how many starts the first round screens, if they differ in `free` coordinates."""
    if kernel.structure or not free:
        return WALKED if free else 0
    afforded = min(1, CHEAP / problem.work) * min(1, SMALL / free) ** 3
    afforded *= 1 if free == problem.continuous else HELD_SHARE
    return max(OPTIMISED * afforded, FEWEST_OPTIMISED)


def _search_round(
    pilots: Pilots,
    kernel: Kernel,
    find_starts: StartFinder,
    known: list[LocalFit],
    region: screening.Region,
    count: int,
    many: float,
) -> list[LocalFit]:
    """Optimise the best of `many` screened starts and, given several modes, `count` or more."""
    direct, fits = max(count, STARTS_A_MODE * len(known)) * (len(known) > 1), []
    if many and (tried := int(min(max(many, direct), pilots.left / START_COST))):
        if kernel.structure:
            leads = screening.beyond_valleys(pilots, known, region, tried, count // 2 + direct // 2)
            fits = _ascend(pilots, kernel, known, leads)
        else:
            optima, widths = screening.new_optima(pilots, known, region, tried)
            fits = optimise(pilots, kernel, optima, widths) if len(optima) else []
            # Screening holds the integers, so only they still need whole pilots.
            direct = count * (len(known) > 1 and len(kernel.sites) > 0)
        pilots.starts += tried
    if direct:
        fits += _ascend(pilots, kernel, known, find_starts(count + direct)[count:])
        pilots.starts += direct
    return fits


def _ascend(
    pilots: Pilots, kernel: Kernel, known: list[LocalFit], starts: np.ndarray
) -> list[LocalFit]:
    if not len(starts):
        return []
    if kernel.structure:
        return optimise_by_newton(pilots, kernel, starts, [x.newton for x in known if x.newton])
    return optimise(pilots, kernel, starts)
