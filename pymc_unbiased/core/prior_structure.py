"""What a model can tell tuning without a solve."""

from typing import NamedTuple, Protocol

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian


class Gradients(NamedTuple):
    """The log density's value and gradients, with the solvers' outputs as free arguments.

    The priors of the `PriorStructure.approximated` coordinates are left out, and given on
    their own.
    """

    logp: np.ndarray
    in_position: np.ndarray
    in_outputs: np.ndarray
    left_out: np.ndarray
    left_out_grad: np.ndarray


class PriorStructure(Protocol):
    """Points hold every coordinate, and positions the continuous ones that move."""

    approximated: np.ndarray  # coordinates of large variables whose priors are not Gaussian

    @property
    def differentiable(self) -> bool:
        """Whether `grads` gives more than what is left out."""

    def prior(self, point: np.ndarray) -> Gaussian:
        """Return the Gaussian priors given the point, with unit normals around it for the rest."""

    def outputs(self, states: np.ndarray) -> np.ndarray:
        """Return the solvers' outputs in evaluated states."""

    def grads(self, point: np.ndarray, positions: np.ndarray, outputs: np.ndarray) -> Gradients:
        """Evaluate rows of positions and outputs, with the other coordinates from `point`."""
