"""What a model can tell tuning without a solve, and what a user's step asks of the kernel."""

from typing import NamedTuple, Protocol

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian


class Choice(NamedTuple):
    """The gradient-free kernel that a step method stands for."""

    independent: bool = False  # an independence sampler, or else pCN
    from_prior: bool = False  # the textbook algorithm, or else one around a fit
    step_size: float | None = None
    log_likelihood_bound: float | None = None

    @property
    def draws_from_prior(self) -> bool:
        return self.independent and self.from_prior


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
