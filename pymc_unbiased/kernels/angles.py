"""Coordinates that live on a circle.

Moves that only add to a point go round freely. A move that draws around a center reads each angle
within half a turn of that center, and refuses a proposal beyond.
"""

import math

import numpy as np

from pymc_unbiased.core.jit.functions import inner
from pymc_unbiased.core.target import POINT
from pymc_unbiased.kernels.sampler import Sampler


@inner
def whole_turns(offset: float) -> float:
    """Return the multiple of 2π that is nearest to `offset`."""
    return 2 * math.pi * np.rint(offset / (2 * math.pi))


@inner
def wrap(sampler: Sampler, state: np.ndarray, center: np.ndarray) -> None:
    """Bring a state's angles within half a turn of `center`, which changes no density."""
    for number in range(len(sampler.angles)):
        index = sampler.angles[number]
        angle = state[sampler.position_start + index]
        angle -= whole_turns(angle - center[index])
        state[POINT + index] = state[sampler.position_start + index] = angle


@inner
def is_wrapped(sampler: Sampler, point: np.ndarray, center: np.ndarray) -> bool:
    inside = True
    for number in range(len(sampler.angles)):
        index = sampler.angles[number]
        inside &= whole_turns(point[index] - center[index]) == 0
    return inside
