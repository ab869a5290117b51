"""A finer level inherits the kernel that was tuned on a coarser one."""

import math

import numpy as np

from pymc_unbiased.core.correlation import Correlation
from pymc_unbiased.core.kernel_spec import (
    ANNEALED,
    DELAYED,
    INDEPENDENCE,
    LINKED,
    NO_ANNEALING,
    RANDOM_WALK,
    Gaussian,
    KernelSpec,
)
from pymc_unbiased.tuning.moves import degrees_of_freedom


def inherit(spec: KernelSpec, shared: np.ndarray, prior: Gaussian, sites: np.ndarray) -> KernelSpec:
    """Widen a kernel to a longer point, in which its own coordinates lie at `shared`.

    `prior` and `sites` are the longer point's. New coordinates follow them, untuned.
    """
    moved, sites = shared[: spec.center.shape[1]], sites.copy()
    places = np.searchsorted(sites["coordinate"], shared[spec.sites["coordinate"]])
    for name in ("center", "scale"):
        sites[name][places] = spec.sites[name]
    gaussians = []
    correlation = Correlation(spec.rows, spec.links).embedded(moved, len(prior.center))
    for index in range(len(spec.weight)):
        center, scale = prior.center.copy(), prior.scale.copy()
        center[moved], scale[moved] = spec.center[index], spec.scale[index]
        basis = np.zeros((spec.basis.shape[1], len(center)))
        basis[:, moved] = spec.basis[index]
        gaussians.append(Gaussian(center, scale, basis, spec.stretch[index], correlation))
    moves = spec.moves.copy()
    walks = moves["kind"] == RANDOM_WALK
    moves["step"][walks] *= math.sqrt(len(moved) / max(len(prior.center), 1))
    jumps = (moves["kind"] == INDEPENDENCE) & (moves["degrees"] == degrees_of_freedom(len(moved)))
    moves["degrees"][jumps] = degrees_of_freedom(len(prior.center))
    # Each discrete move covers the sites of one variable.
    discrete = moves["last"] > moves["first"]
    variables = spec.sites["variable"][moves["first"][discrete]]
    moves["first"][discrete] = np.searchsorted(sites["variable"], variables)
    moves["last"][discrete] = np.searchsorted(sites["variable"], variables, side="right")
    return KernelSpec.build(
        moves[~np.isin(moves["kind"], [LINKED, DELAYED] + [ANNEALED] * bool(len(sites)))].tolist(),
        sites,
        gaussians,
        spec.weight,
        spec.transport.embedded(moved),
        annealing=NO_ANNEALING._replace(temperatures=spec.temperatures),
    )
