"""Bring starts to the posterior's bulk without a gradient, by Newton's method on differences."""

import math
from collections.abc import Sequence

import numpy as np

from pymc_unbiased.core.target import log_densities, points
from pymc_unbiased.tuning.fit.gauss_newton import Fit
from pymc_unbiased.tuning.fit.laplace import fit_posterior
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.moves import specify
from pymc_unbiased.tuning.pilots import Pilots

# With more coordinates than this, only the first starts pay for derivatives of their own.
FEW_COORDINATES, COLD_STARTS = 32, 2
# Past this share of the budget, no more than so many starts are tried.
SEARCH_SHARE, FEWEST_STARTS = 0.4, 6
WINDOW = 24  # iterations that a pilot runs around its first fit, if it has rivals


def optimise_by_newton(
    pilots: Pilots, kernel: Kernel, starts: np.ndarray, known: Sequence[Fit] = ()
) -> list[LocalFit]:
    """Fit a Gaussian from each start, stopping early on reaching a fit that is `known`."""
    problem = pilots.problem
    fits: list[Fit] = []
    local_fits: list[LocalFit] = []
    assert kernel.structure is not None
    if len(problem.sites):
        starts = pilots.advance(specify(kernel), starts, WINDOW // 3).last
    before = pilots.spent
    for number, state in enumerate(starts):
        if number >= FEWEST_STARTS and pilots.spent > SEARCH_SHARE * pilots.budget:
            break
        if number > 1 and problem.continuous <= FEW_COORDINATES:
            each = (pilots.spent - before) / number
            pilots.require(each * max(FEWEST_STARTS - number, 0), "modes are still being sought")
        cold = number < COLD_STARTS or problem.continuous <= FEW_COORDINATES
        warm = kernel.newton if cold else max(fits, key=_log_mass)
        # Fits that hold other integers say nothing of each other.
        rivals = [] if len(problem.sites) else [*known, *fits]
        fits.append(fit_posterior(pilots, kernel.structure, state, warm, rivals))
    # A start that reached another's fit has nothing to add.
    fits = [x for n, x in enumerate(fits) if not any(x is y for y in (*known, *fits[:n]))]
    if not fits:
        return []
    if problem.bracketed and not known:
        best = max(fits, key=_log_mass)
        pilots.choose_levels(best.state, best.gaussian)
    for turn in range(1 + bool(len(problem.sites))):
        if turn:
            fits = [
                fit_posterior(pilots, kernel.structure, local_fit.states[-1], fit)
                for local_fit, fit in zip(local_fits, fits, strict=True)
            ]
        specs = [specify(kernel.but(gaussians=(x.gaussian,), local=True)) for x in fits]
        states = np.array([typical_state(pilots, fit) for fit in fits])[:, None]
        if len(fits) + len(known) + len(problem.sites) > 1:
            states = pilots.advance(specs, states[:, 0], WINDOW, adaptation=0.5).states
        local_fits = [LocalFit(x, fit.gaussian, fit) for x, fit in zip(states, fits, strict=True)]
    return local_fits


def _log_mass(fit: Fit) -> float:
    return float(log_densities(fit.state)) + fit.gaussian.log_volume


def typical_state(pilots: Pilots, fit: Fit) -> np.ndarray:
    """Return a draw from the fit, or its center if the posterior is much thinner at the draw."""
    problem, gaussian = pilots.problem, fit.gaussian
    noise = pilots.rng().standard_normal(problem.continuous)
    point = points(fit.state, problem.layout.size).copy()
    point[: problem.continuous] = gaussian.center + gaussian.colour(noise)
    (drawn,) = pilots.evaluate(point[None])
    shortfall = log_densities(fit.state) - log_densities(drawn) - noise @ noise / 2
    return drawn if shortfall < 5 + math.sqrt(len(noise)) else fit.state
