"""The settings of a Markov kernel that tuning chooses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.kernel_spec import MAX_STEPS, NO_ANNEALING, Annealing, Gaussian
from pymc_unbiased.core.prior_structure import PriorStructure
from pymc_unbiased.core.target import Problem
from pymc_unbiased.core.transport import IDENTITY, Transport
from pymc_unbiased.tuning.fit.gauss_newton import Fit

QUARTER_TURN = math.pi / 2


class Subchain(NamedTuple):
    """The settings of delayed acceptance, under which a kernel's moves run on coarse solvers."""

    correction: np.ndarray  # see `core.correction`
    sweeps: int
    true_gradient: bool  # whether moves on the true solvers may use theirs
    direct_solves: float = 0.0  # by such moves, in an iteration
    forced: bool = False  # whether every proposal is taken, which is for tuning only


@dataclass(frozen=True)
class Kernel:
    """All that `tuning.moves` needs to write a kernel's table of moves."""

    gaussians: tuple[Gaussian, ...]  # one for each mode
    sites: np.ndarray
    uses_gradient: bool
    choice: Choice = field(default_factory=Choice)
    bracketed: bool = False
    weights: tuple[float, ...] = (1.0,)
    step: float = 0.5
    angle: float = QUARTER_TURN
    transport: Transport = IDENTITY
    reparameterises: bool = False  # whether tuning may add to the transport
    local: bool = False  # whether to leave out the moves that could change mode
    conserved: frozenset[int] = frozenset()  # integer variables whose total never changes
    links: Mapping[int, np.ndarray] = field(default_factory=dict)  # by site; see `modes.links`

    annealing: Annealing = NO_ANNEALING
    annealed: float = 0.0  # the probability of an annealed jump
    path_steps: tuple[float, float] = (0.5, 0.5)  # its angle, and the share of integers it redraws

    meeting_cost: float = 0.0  # the mean evaluations that each of a pair needs, if measured

    subchain: Subchain | None = None

    # With a gradient.
    jumps: float = 0.25  # the probability of a heavy-tailed independence move
    shortens: bool = False  # whether a burn-in takes half the trajectory, so that pairs meet
    walled: bool = False  # whether walls stop most moves of all the coordinates at once

    # Without one.
    structure: PriorStructure | None = None
    newton: Fit | None = None  # the fit that the first Gaussian came from
    walk: float = 1.6  # a random walk's length, in units of the fit
    acceptance: float = 0.5  # of the main move
    distances: tuple[float, ...] = ()  # each move's mean squared jump; 1 for independent draws

    @classmethod
    def first(
        cls, problem: Problem, choice: Choice, structure: PriorStructure | None, point: np.ndarray
    ) -> Self:
        """Return the kernel that tuning starts from. One without a gradient needs `structure`."""
        uses_gradient = problem.follows_gradient and structure is None
        return cls(
            (structure.prior(point) if structure else Gaussian.standard(problem.continuous),),
            problem.sites,
            uses_gradient,
            choice,
            problem.bracketed,
            step=cls.step if uses_gradient else QUARTER_TURN / 2,
            reparameterises=uses_gradient and not len(problem.target.differenced),
            structure=structure,
        )

    @property
    def steps(self) -> int:
        """The number of evaluations in the main move."""
        if not self.uses_gradient:
            return 1
        return min(MAX_STEPS, math.ceil(self.angle / self.step - 0.1)) or 1

    @property
    def direct(self) -> Self:
        """The kernel whose moves run on the true solvers."""
        if self.subchain is None:
            return self
        return self.but(subchain=None, uses_gradient=self.subchain.true_gradient)

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)
