"""Kernels for models without a gradient, and how their pilots reach the posterior."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pymc_unbiased.core.kernel_spec import CRANK_NICOLSON, INDEPENDENCE, PRIOR, Gaussian, move
from pymc_unbiased.core.prior_structure import Choice, PriorStructure
from pymc_unbiased.core.target import Problem, log_densities, points
from pymc_unbiased.tuning.fit.gauss_newton import Fit
from pymc_unbiased.tuning.fit.laplace import fit_posterior
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel, Move
from pymc_unbiased.tuning.modes.optimise import LocalFit, contenders
from pymc_unbiased.tuning.pilots import Pilots

# With more coordinates than this, only the first starts pay for derivatives of their own.
FEW_COORDINATES, COLD_STARTS = 32, 2
WINDOW = 24  # iterations that a pilot runs around its first fit
FEWEST_DEGREES = 4
RARE_JUMPS = 0.05  # the most often to jump among many coordinates
# Among few, this share of the jumps widen the fit by this factor.
WIDE_SHARE, JUMP_WIDENING = 0.75, 2.0
# Further pCN moves: the chance of each in an iteration, and the factor by which it widens the fit.
WIDER_MOVES = ((0.05, 3.0), (0.15, 1.6))


def degrees_of_freedom(size: int) -> int:
    """Of a Student's t proposal, whose radius must be about as steady as the posterior's."""
    return max(FEWEST_DEGREES, size)


def widening(gaussian: Gaussian, factor: float) -> float:
    """Return a move's `widening`, which must be less the more directions it acts on.

    A nonlinear solver bends the posterior, and so fattens its tails across the narrow directions.
    """
    narrowed = np.maximum(1 - gaussian.stretch**2, 0).sum()
    return math.log(factor) * math.sqrt(4 / max(narrowed, 4))


@dataclass(frozen=True)
class GradientFreeKernel(Kernel):
    """A kernel that keeps to a user's `choice`, whatever tuning proposes."""

    choice: Choice = field(default_factory=Choice)
    structure: PriorStructure | None = None

    @classmethod
    def chosen(
        cls, problem: Problem, structure: PriorStructure, choice: Choice, point: np.ndarray
    ) -> Self:
        around_a_gaussian = INDEPENDENCE if choice.independent else CRANK_NICOLSON
        return cls(
            PRIOR if choice.draws_from_prior else around_a_gaussian,
            (structure.prior(point),),
            problem.sites,
            step=math.asin(choice.step_size or math.sin(QUARTER_TURN / 2)),
            bracketed=problem.bracketed,
            choice=choice,
            structure=structure,
        )

    def but(self, **changes: object) -> Self:
        if self.choice.step_size is not None:
            changes.pop("step", None)
        if self.choice.from_prior:
            changes.pop("gaussians", None)
        return super().but(**changes)

    def discrete_moves(self) -> list[Move]:
        # A draw from the prior renews the integers too.
        return [] if self.main == PRIOR else super().discrete_moves()

    def _continuous_moves(self, adapting: bool) -> list[Move]:
        *others, main = super()._continuous_moves(adapting)
        size = len(self.gaussians[0].center)
        if self.choice.independent:
            main = move(self.main, step=QUARTER_TURN, degrees=degrees_of_freedom(size))
        elif self.choice.step_size is not None:
            main = move(self.main, step=self.step)
        if self.choice.from_prior:
            return [main]
        (gaussian, *more), degrees = self.gaussians, degrees_of_freedom(size)
        if size > FEW_COORDINATES:
            others = others[:1]
            if self.jumps:
                rate = self.jumps if more else min(self.jumps, RARE_JUMPS)
                others.append(move(INDEPENDENCE, rate, degrees=degrees))
        elif self.jumps and not more:
            # A tail that is only exponential, as of a scale near zero, outweighs the fit's own.
            jump = functools.partial(move, INDEPENDENCE, degrees=FEWEST_DEGREES)
            wide = jump(WIDE_SHARE * self.jumps, widening=widening(gaussian, JUMP_WIDENING))
            plain = jump((1 - WIDE_SHARE) * self.jumps)
            others = [wide, *(plain if row[0] == INDEPENDENCE else row for row in others)]
        if self.choice.step_size is None and not self.choice.independent:
            others += [
                move(CRANK_NICOLSON, rate, step=self.step, widening=widening(gaussian, factor))
                for rate, factor in WIDER_MOVES
            ]
        return [*others, main]


def optimise_by_newton(
    pilots: Pilots, kernel: Kernel, starts: np.ndarray, earlier: Sequence[LocalFit] = ()
) -> list[LocalFit]:
    """Return the pilots that reached a region whose mass could matter, the best first."""
    problem = pilots.problem
    fits: list[Fit] = []
    local_fits: list[LocalFit] = []
    assert isinstance(kernel, GradientFreeKernel)
    assert kernel.structure is not None
    if len(problem.sites):
        starts = pilots.advance(kernel.spec(), starts, WINDOW // 3).last
    for number, state in enumerate(starts):
        cold = number < COLD_STARTS or problem.continuous <= FEW_COORDINATES
        warm = None if cold else max(fits, key=_log_mass)
        # Fits that hold other integers say nothing of each other.
        known = [] if len(problem.sites) else fits
        fits.append(fit_posterior(pilots, kernel.structure, state, warm, known))
    for turn in range(1 + bool(len(problem.sites))):
        if turn:
            fits = [
                fit_posterior(pilots, kernel.structure, local_fit.states[-1], fit)
                for local_fit, fit in zip(local_fits, fits, strict=True)
            ]
        sweeps = [kernel.but(gaussians=(x.gaussian,)).spec(adapting=True) for x in fits]
        states = np.array([typical_state(pilots, fit) for fit in fits])
        trace = pilots.advance(sweeps, states, WINDOW, adaptation=0.5)
        local_fits = [LocalFit(x, fit.gaussian) for x, fit in zip(trace.states, fits, strict=True)]
    return contenders([*earlier, *local_fits], problem)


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
