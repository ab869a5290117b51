"""What the gradient-free steps share: a fitted Gaussian, and one proposal at a time around it."""

import math
from typing import Any, ClassVar

import numpy as np

from pymc_unbiased.core.guide import Choice
from pymc_unbiased.core.sweep import (
    CRANK_NICOLSON,
    INDEPENDENCE,
    RANDOM_WALK,
    Gaussian,
    Sweep,
    move,
)
from pymc_unbiased.core.target import LOG_PRIOR, POINT, points
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.stepping import take_steps
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.guide import ModelGuide, read_guide
from pymc_unbiased.model.reading import read_conditional
from pymc_unbiased.steps.base import COMMON_STATS, CompiledStep, Stats
from pymc_unbiased.tuning.adapt import fit_sites
from pymc_unbiased.tuning.gauss_newton import Fit
from pymc_unbiased.tuning.gradient_free import degrees_of_freedom, typical_state
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel, Move
from pymc_unbiased.tuning.laplace import approximate_prior, fit_posterior
from pymc_unbiased.tuning.lowrank import fit_to_draws, under_prior
from pymc_unbiased.tuning.pilots import Pilots

ACCEPTANCE_GOAL = 0.35
# Up to this many coordinates, random walks help where the posterior is wider than the fit.
FEW_COORDINATES = 32
# Unless told, a draw takes enough steps to forget this share of the last, within a limit.
RENEWAL, MOST_STEPS_PER_DRAW = 0.25, 16
METROPOLIS_STATS: Stats = COMMON_STATS | {"acceptance_rate": (np.float64, [])}


class MetropolisStep(CompiledStep):
    """Crank-Nicolson proposals around a Gaussian, which `choice` fixes or tuning fits."""

    chain_attributes: ClassVar[tuple[str, ...]] = (
        "kernel",
        "fit",
        "prior",
        "steps",
        "rate",
        "walk",
        "followed",
    )
    choice = Choice()
    steps_per_draw: int | None = None
    guide: ModelGuide
    followed: bytes  # the hyperparameters that the sampler's Gaussian is for

    def read(self) -> CompiledModel:
        draws = self.choice.draws_from_prior
        return read_conditional(self.model, self.vars, gradient=False, prior_draws=draws)

    def prepare(self) -> None:
        self.guide = read_guide(self.model, self.problem)
        if not self.choice.from_prior:
            self.guide.load()
        elif not self.choice.independent:
            self.guide.require_gaussian()
        take_steps(self.sampler, 0, 1, 0.0)
        own = self.problem.continuous + len(self.problem.sites)
        self._hyperparameters = (
            POINT + self.guide.hyperparameters[self.guide.hyperparameters >= own]
        )

    def begin(self) -> None:
        problem, point = self.problem, self._point()
        self.fit: Fit | None = None
        self.steps, self.rate = self.steps_per_draw or 1, 0.3 * self.tune
        self.walk = 1.6 / math.sqrt(problem.continuous or 1)
        if self.choice.draws_from_prior:
            gaussian = Gaussian.diagonal(point[: problem.continuous], np.ones(problem.continuous))
        elif self.choice.from_prior:
            gaussian = self.guide.prior(point)
        else:
            gaussian = approximate_prior(self.guide, point)
        self.prior = gaussian
        step = math.asin(self.choice.step_size or 0.5)
        self.kernel = Kernel(CRANK_NICOLSON, (gaussian,), problem.sites, step=step, bracketed=True)
        if self.tune and problem.continuous and not self.choice.from_prior:
            self._refit(self.sampler.state())
        self._rebuild()

    def advance(self) -> dict[str, Any]:
        return {"acceptance_rate": take_steps(self.sampler, self.steps, 1, self.rate)[0]}

    def moves(self) -> list[Move]:
        """Return the continuous moves, of which each step makes one. The main one is last."""
        size, step, goal = self.problem.continuous, self.kernel.step, ACCEPTANCE_GOAL
        if self.choice.step_size is not None:
            return [move(CRANK_NICOLSON, step=step)]
        if self.choice.from_prior:
            return [move(CRANK_NICOLSON, step=step, goal=0.25)]
        # A Gaussian's tails are light, and proposals around it alone would strand a chain there.
        walking = 0.02 if size > FEW_COORDINATES else 0.05 if step > 1 else 0.3
        return [
            move(RANDOM_WALK, walking, step=self.walk, jitter=1.0, goal=0.3),
            move(INDEPENDENCE, 0.05, degrees=degrees_of_freedom(size)),
            move(CRANK_NICOLSON, step=step, jitter=0.0 if step > 1.5 else 0.3, goal=goal),
        ]

    def adapt(self, states: np.ndarray) -> None:
        acceptance = self._read_steps()
        self.rate = min(0.3, 2 / math.sqrt(self.iteration + 1))
        states = states[len(states) // 5 :]
        if not self.choice.from_prior:
            self.kernel = fit_sites(self.problem, self.kernel, states)
        if self.problem.continuous and not self.choice.from_prior:
            self._learn(states, acceptance)
        self._rebuild()

    def _learn(self, states: np.ndarray, acceptance: float) -> None:
        size, dimension = self.problem.continuous, self.problem.layout.size
        is_good = self.kernel.step > 1.4 and acceptance > 0.7
        if dimension > size and not is_good and self.iteration < 0.5 * self.tune_draws:
            # The fit is for particular values of the other variables, which have moved on.
            others = points(states, dimension)[:, size:]
            spread = others.std(axis=0) + 1e-300
            distances = (((others - others.mean(axis=0)) / spread) ** 2).sum(axis=1)
            self._refit(states[distances.argmin()])
        elif not len(self._hyperparameters):
            gaussian = fit_to_draws(points(states, size), self.kernel.gaussians[0], len(states))
            self.kernel = self.kernel.but(gaussians=(gaussian,))

    def freeze(self) -> None:
        self._read_steps()
        self.rate = 0.0
        self._rebuild()

    def condition(self) -> None:
        super().condition()
        if len(self._hyperparameters) and not self.choice.draws_from_prior:
            self._follow_prior()

    def _follow_prior(self) -> None:
        """Propose around the prior as its hyperparameters now have it, with the same data."""
        if self._hyperparameter_values() == self.followed:
            return
        gaussian = self.guide.prior(self._point())
        if not self.choice.from_prior:
            own = self.guide.conditional
            before = self.prior
            gaussian = gaussian._replace(
                center=np.where(own, gaussian.center, before.center),
                scale=np.where(own, gaussian.scale, before.scale),
            )
            gaussian = under_prior(self.kernel.gaussians[0], before, gaussian)
        moves, tries, successes = self.sampler.moves, self.sampler.tries, self.sampler.successes
        self.use(Sweep.build(moves.tolist(), self.kernel.sites, [gaussian]))
        self.sampler.tries[:], self.sampler.successes[:] = tries, successes
        self.followed = self._hyperparameter_values()

    def _point(self) -> np.ndarray:
        return points(self.sampler.state(), self.problem.layout.size).copy()

    def _hyperparameter_values(self) -> bytes:
        return self.sampler.state()[self._hyperparameters].tobytes()

    def _refit(self, state: np.ndarray) -> None:
        """Fit the Gaussian from `state`, and move the chain into it."""
        problem, size = self.problem, self.problem.continuous
        with Run(problem, random_seed=int(self.rng.integers(2**62))) as run:
            pilots = Pilots(run)
            self.fit = fit_posterior(pilots, self.guide, state, self.fit)
            typical = typical_state(pilots, self.fit).copy()
        self.sampler.tally[:] += pilots.tally
        point = points(state, problem.layout.size)
        self.prior = approximate_prior(self.guide, point)
        self.kernel = self.kernel.but(gaussians=(self.fit.gaussian,))
        if self.choice.step_size is None:
            self.kernel = self.kernel.but(step=QUARTER_TURN)
        if not np.array_equal(point[size:], self._point()[size:]):
            points(typical, problem.layout.size)[size:] = self._point()[size:]
            self.evaluate(typical[None])
        if typical[LOG_PRIOR] > -np.inf:
            self.sampler.state()[:] = typical

    def _read_steps(self) -> float:
        """Take the adapted steps from the sampler, and return the main move's acceptance."""
        sampler = self.sampler
        if not self.problem.continuous or not sampler.tries[-1]:
            return 0.0
        acceptance = float(sampler.successes[-1] / sampler.tries[-1])
        for kind, step in sampler.moves[["kind", "step"]].tolist():
            if kind == CRANK_NICOLSON:
                self.kernel = self.kernel.but(step=step)
            elif kind == RANDOM_WALK:
                self.walk = step
        if self.steps_per_draw is None and not self.choice.from_prior:
            renewed = acceptance * (1 - math.cos(self.kernel.step)) + 1e-9
            self.steps = int(np.clip(round(RENEWAL / renewed), 1, MOST_STEPS_PER_DRAW))
        return acceptance

    def _rebuild(self) -> None:
        kernel = self.kernel
        moves = kernel.discrete_moves() if not self.choice.draws_from_prior else []
        if self.problem.continuous or self.choice.draws_from_prior:
            moves += self.moves()
        self.use(Sweep.build(moves, kernel.sites, kernel.gaussians))
        self.followed = b""
        if len(self._hyperparameters) and not self.choice.draws_from_prior:
            self._follow_prior()

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in super().__getstate__().items() if name != "guide"}
