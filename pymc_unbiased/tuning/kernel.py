"""The choices that tuning makes, and the sweep of moves that follows from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pymc_unbiased.core.kernel_spec import (
    COORDINATES,
    CRANK_NICOLSON,
    GIBBS,
    INDEPENDENCE,
    INTEGER,
    LABELS,
    LINKED,
    MAX_STEPS,
    RANDOM_WALK,
    TRAJECTORY,
    TRANSFER,
    Gaussian,
    KernelSpec,
    move,
)
from pymc_unbiased.core.transport import IDENTITY, Transport

type Move = tuple[float, ...]

QUARTER_TURN = math.pi / 2
ACCEPTANCE_GOALS = {TRAJECTORY: 0.8, CRANK_NICOLSON: 0.3, RANDOM_WALK: 0.3}
# A site with up to FEW_VALUES is always drawn from its full conditional; one with up to
# MANY_VALUES, now and then.
FEW_VALUES, MANY_VALUES = 4, 4096


@dataclass(frozen=True)
class Kernel:
    """A Markov kernel: a main continuous move, others that make it robust, and discrete moves."""

    main: int
    gaussians: tuple[Gaussian, ...]
    sites: np.ndarray
    weights: tuple[float, ...] = (1.0,)
    step: float = 0.5
    angle: float = QUARTER_TURN
    refinements: int = 6
    jumps: float = 0.25  # the probability of a heavy-tailed independence move
    transport: Transport = IDENTITY
    reparameterises: bool = False  # whether tuning may add to the transport
    links: Mapping[int, np.ndarray] = field(default_factory=dict)  # by site; see `tuning.links`
    walled: bool = False  # whether walls stop most moves of all the coordinates at once
    bracketed: bool = False
    conserved: frozenset[int] = frozenset()  # integer variables whose total never changes

    @property
    def steps(self) -> int:
        """The number of steps in the main move."""
        if self.main != TRAJECTORY:
            return 1
        return min(MAX_STEPS, math.ceil(self.angle / self.step - 0.1)) or 1

    def but(self, **changes: object) -> Self:
        return replace(self, **changes)  # type: ignore[arg-type]

    def spec(self, *, adapting: bool = False) -> KernelSpec:
        """Return the moves. While `adapting`, the main step may change and none need meet."""
        moves = self.discrete_moves()
        if len(self.gaussians[0].center):
            rows = np.cumsum([0, *map(len, self.links.values())])
            moves += [move(LINKED, first=i, last=r) for i, r in zip(self.links, rows, strict=False)]
            moves += [move(COORDINATES)] * self.walled + self._continuous_moves(adapting)
        shifts = list(self.links.values())
        return KernelSpec.build(
            moves, self.sites, self.gaussians, self.weights, self.transport, shifts
        )

    def _continuous_moves(self, adapting: bool) -> list[Move]:
        size = len(self.gaussians[0].center)
        # Steps from far smaller to far larger than the fit's free a chain from any corner.
        wander = move(RANDOM_WALK, 0.05, step=0.2 / math.sqrt(size), jitter=4.0)
        # A solver can take hours at a wild point, so without a gradient the jumps are tamer.
        degrees = 2 if self.main == TRAJECTORY else 4
        moves = [wander, move(INDEPENDENCE, self.jumps, degrees=degrees)] if self.jumps else []
        goal = ACCEPTANCE_GOALS.get(self.main, 0.0) * adapting
        if self.main != TRAJECTORY:
            if self.main == CRANK_NICOLSON and size <= 32:
                # Where the posterior is wider than the fit, pCN alone is drawn back too hard.
                moves.append(move(RANDOM_WALK, 0.25, step=1.2 / math.sqrt(size), jitter=1.0))
            jitter = 0.0 if self.step >= QUARTER_TURN and not adapting else 0.3
            return [*moves, move(self.main, step=self.step, jitter=jitter, degrees=4, goal=goal)]
        step = self.step if adapting else min(self.angle / self.steps, 1.12 * self.step)
        shared = {"step": step, "refinements": self.refinements}
        if self.steps > 1 and not adapting:
            # Only a single step can make two chains meet exactly.
            probability = min(max(self.steps / 10, 0.3), 1.0)
            moves.append(move(TRAJECTORY, probability, angle=step, jitter=0.3, **shared))
        jitter = 0.05 if self.steps == 1 else 0.15
        return [*moves, move(TRAJECTORY, angle=self.angle, jitter=jitter, goal=goal, **shared)]

    def discrete_moves(self) -> list[Move]:
        moves = []
        for variable in np.unique(self.sites["variable"]):
            (places,) = np.nonzero(self.sites["variable"] == variable)
            sites, span = self.sites[places], {"first": places[0], "last": places[-1] + 1}
            values = (sites["upper"] - sites["lower"]).max() + 1
            together = sites["scored"].all() and not self.bracketed
            # Moves of one site at a time remain, rarely, in case sites constrain each other.
            singly = 0.25 / len(sites) if together else 1.0
            if len(sites) > 1:
                rate = 1.0 if variable in self.conserved else 0.2 * singly
                moves.append(move(TRANSFER, rate, **span))
            if self.bracketed or values > FEW_VALUES:
                moves.append(move(INTEGER, singly, **span))
            if not self.bracketed and values <= MANY_VALUES:
                moves.append(move(GIBBS, singly * min(1.0, FEW_VALUES / values), **span))
            if together:
                moves.append(move(LABELS, **span))
        return moves
