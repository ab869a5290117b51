"""Improve a kernel's transport, from the pilots' draws and their gradients."""

import numpy as np

from pymc_unbiased.core.target import gradients, positions
from pymc_unbiased.core.transport import IDENTITY, RECENTRING, SHEAR, WARP
from pymc_unbiased.kernels.transport import inverse
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.transport.recentring import recentre
from pymc_unbiased.tuning.transport.shears import find_shears
from pymc_unbiased.tuning.transport.warps import find_warps, spacing

MOST_LAYERS, MOST_WARPS, MOST_RECENTRINGS = 6, 2, 3


def reparameterise(
    pilots: Pilots, kernel: Kernel, rows: np.ndarray, effective_sizes: np.ndarray | None
) -> Kernel:
    """Return a kernel with a better transport and a refitted Gaussian, or else `kernel` itself.

    It takes the first that helps of recentring, shears and, given each coordinate's effective
    sample size in the states `rows`, warps. Angles are left alone, as no layer is periodic.
    """
    problem, transport, gaussian = pilots.problem, kernel.transport, kernel.gaussians[0]
    if pilots.recentrings < MOST_RECENTRINGS:
        pilots.recentrings += 1
        if (recentred := recentre(pilots, kernel, rows)) is not kernel:
            return recentred
        if transport.has(RECENTRING):  # A refit was no better, so this one stands.
            pilots.recentrings = MOST_RECENTRINGS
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
    refitted = fit_to_gradients(*inverse(inner, at, grads), gaussian)
    return kernel.but(transport=transport.after(inner), gaussians=(refitted,))
