"""Improve a kernel's transport, from the pilots' draws and their gradients."""

import numpy as np

from pymc_unbiased.core.target import gradients, points, positions
from pymc_unbiased.core.transport import FACTOR, IDENTITY, RECENTRING, SHEAR, WARP
from pymc_unbiased.kernels.transport import inverse
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients, misfit
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.transport.factor import factorise, is_outgrown
from pymc_unbiased.tuning.transport.recentring import recentre
from pymc_unbiased.tuning.transport.shears import find_shears
from pymc_unbiased.tuning.transport.warps import MOST_DRAWS, find_warps, spacing

MOST_LAYERS, MOST_WARPS, MOST_RECENTRINGS, MOST_FACTORS = 6, 2, 3, 3
# A factor's fit costs about an evaluation for each coordinate and this many more. It is tried if
# the run would cost this multiple of that.
FACTOR_COST, WORTH_A_FACTOR = 2000, 20
# Shorter tails are worth a little misfit, as draws seldom show their cost.
MOST_MISFIT_GROWTH = 1.15


def reparameterise(
    pilots: Pilots,
    kernel: Kernel,
    rows: np.ndarray,
    effective_sizes: np.ndarray | None,
    run_cost: float = 0.0,
) -> Kernel:
    """Return a kernel with a better transport and a refitted Gaussian, or else `kernel` itself.

    It takes the first that helps of recentring, a sparse factor if the run's evaluations `run_cost`
    can repay it, shears and, given each coordinate's effective sample size in the states `rows`,
    warps. Angles are left alone, as no layer is periodic.
    """
    problem, transport, gaussian = pilots.problem, kernel.transport, kernel.gaussians[0]
    is_recentred = transport.has(RECENTRING)
    if is_recentred and (factored := _factored(pilots, kernel, rows, run_cost)) is not kernel:
        return factored
    if pilots.recentrings < MOST_RECENTRINGS and not transport.has(FACTOR):
        pilots.recentrings += 1
        if (recentred := recentre(pilots, kernel, rows)) is not kernel:
            return recentred
        if is_recentred:  # A refit was no better, so this one stands.
            pilots.recentrings = MOST_RECENTRINGS
    if not is_recentred and (factored := _factored(pilots, kernel, rows, run_cost)) is not kernel:
        return factored
    # A shear or warp fitted to one mode would distort the others.
    if len(kernel.gaussians) > 1:
        return kernel
    at, grads, inner = positions(rows, problem, transport), gradients(rows, problem), IDENTITY
    if transport.has(SHEAR, WARP) < MOST_LAYERS:
        variables = [problem.layout.indices([field.name]) for field in problem.layout if field.size]
        moved = [x for x in variables if x[0] < problem.continuous and x[0] not in problem.angles]
        thin = spacing(*at.shape)
        inner = find_shears(at[::thin], grads[::thin], gaussian, moved)
    if inner is IDENTITY and effective_sizes is not None and transport.has(WARP) < MOST_WARPS:
        sizes = np.minimum(effective_sizes[: problem.continuous], len(at))
        sizes[problem.angles] = 0
        inner = find_warps(at, grads, sizes)
    if inner is IDENTITY:
        return kernel
    after = inverse(inner, at, grads)
    refitted = fit_to_gradients(*after, gaussian, narrow=transport.has(FACTOR) > 0)
    # A warp of one coordinate bends its correlations with the others.
    if not misfit(*after, refitted) < MOST_MISFIT_GROWTH * misfit(at, grads, gaussian):
        return kernel
    return kernel.but(transport=transport.after(inner), gaussians=(refitted,))


def _factored(pilots: Pilots, kernel: Kernel, rows: np.ndarray, run_cost: float) -> Kernel:
    """Try a factor once, and again if the pilots have gone beyond the range of its fit."""
    problem = pilots.problem
    is_smooth = not (len(problem.sites) or len(problem.angles) or problem.calls_python)
    repays = min(run_cost, pilots.left) > WORTH_A_FACTOR * (FACTOR_COST + problem.continuous)
    is_due = not pilots.factors or is_outgrown(kernel.transport, points(rows, problem.continuous))
    if (
        is_smooth
        and repays
        and is_due
        and len(kernel.gaussians) == 1
        and pilots.factors < MOST_FACTORS
    ):
        pilots.factors += 1
        return factorise(pilots, kernel, rows[:: -(-len(rows) // MOST_DRAWS)])
    return kernel
