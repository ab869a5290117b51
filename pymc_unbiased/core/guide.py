"""What a model can tell tuning without a solve, and what a user's step asks of the kernel."""

from typing import NamedTuple, Protocol

import numpy as np

from pymc_unbiased.core.sweep import Gaussian


class Choice(NamedTuple):
    """The gradient-free kernel that a step method stands for."""

    independent: bool = False  # an independence sampler, or else pCN
    from_prior: bool = False  # the textbook algorithm, or else one around a fit
    step_size: float | None = None
    log_likelihood_bound: float | None = None

    @property
    def draws_from_prior(self) -> bool:
        return self.independent and self.from_prior


class Slopes(NamedTuple):
    """The log density's value and gradients, with the solvers' outputs as free arguments.

    The priors of the `Guide.approximated` coordinates are left out, and given on their own.
    """

    height: np.ndarray
    in_position: np.ndarray
    in_outputs: np.ndarray
    left_out: np.ndarray
    left_out_slope: np.ndarray


class Guide(Protocol):
    """Points hold every coordinate, and positions the continuous ones that move."""

    approximated: np.ndarray  # coordinates of large variables whose priors are not Gaussian

    @property
    def differentiable(self) -> bool:
        """Whether `slopes` gives more than what is left out."""

    def prior(self, point: np.ndarray) -> Gaussian:
        """Return the Gaussian priors given the point, with unit normals around it for the rest."""

    def outputs(self, states: np.ndarray) -> np.ndarray:
        """Return the solvers' outputs in evaluated states."""

    def slopes(self, point: np.ndarray, positions: np.ndarray, outputs: np.ndarray) -> Slopes:
        """Evaluate rows of positions and outputs, with the other coordinates from `point`."""
