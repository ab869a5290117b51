"""What the gradient-free steps share: a fitted Gaussian, and one proposal at a time around it."""

import math
from typing import Any, ClassVar

import numpy as np

from pymc_unbiased.core.correlation import Correlation
from pymc_unbiased.core.kernel_spec import (
    CRANK_NICOLSON,
    INDEPENDENCE,
    RANDOM_WALK,
    Gaussian,
    KernelSpec,
    move,
)
from pymc_unbiased.core.prior_structure import Choice
from pymc_unbiased.core.target import LOG_PRIOR, points
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.stepping import take_steps
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.prior_structure import ModelStructure, read_structure
from pymc_unbiased.model.reading import read_conditional
from pymc_unbiased.steps.base import COMMON_STATS, CompiledStep, Stats
from pymc_unbiased.tuning.fit.conditional import Gauge, with_prior, with_strength
from pymc_unbiased.tuning.fit.gauss_newton import Fit
from pymc_unbiased.tuning.fit.laplace import approximate_prior, fit_posterior
from pymc_unbiased.tuning.fit.low_rank import fit_to_draws
from pymc_unbiased.tuning.gradient_free import (
    FEW_COORDINATES,
    degrees_of_freedom,
    typical_state,
    widening,
)
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel, Move
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.rounds import fit_sites

ACCEPTANCE_GOAL, TEXTBOOK_GOAL, WALK_GOAL = 0.35, 0.25, 0.3
# Before tuning: β, and a random walk's length in units of the fit.
FIRST_STEP_SIZE, FIRST_WALK = 0.5, 1.6
FASTEST_ADAPTATION = 0.3
# A shorter tuning has too few windows to know the step better than its last stretch does.
LONG_TUNING = 200
# A fit whose independent draws are accepted this often cannot be bettered by much.
GOOD_ACCEPTANCE = 0.9
# Otherwise these shares of the steps widen the fit by these factors.
WIDER_MOVES = ((0.04, 3.0), (0.1, 1.8), (0.3, 1.3))
# Unless told, a draw takes enough steps to forget this share of the last, within a limit.
RENEWAL, MOST_STEPS_PER_DRAW = 0.25, 16
METROPOLIS_STATS: Stats = COMMON_STATS | {"acceptance_rate": (np.float64, [])}


class MetropolisStep(CompiledStep):
    """Crank-Nicolson proposals around a Gaussian, which `choice` fixes or tuning fits."""

    chain_attributes: ClassVar[tuple[str, ...]] = (
        *("kernel", "fit", "prior", "gauge", "anchor"),
        *("steps", "rate", "walk", "acceptance"),
    )
    choice = Choice()
    steps_per_draw: int | None = None

    structure: ModelStructure
    kernel: Kernel
    fit: Fit | None
    prior: Gaussian  # the one that the fit corrects
    gauge: Gauge | None

    def read(self) -> CompiledModel:
        options = {
            "prior_draws": self.choice.draws_from_prior,
            "probit": not self.choice.from_prior,
        }
        return read_conditional(self.model, self.vars, gradient=False, **options)

    def prepare(self) -> None:
        self.structure = read_structure(self.model, self.problem)
        self.structure.prepare(self.choice)
        take_steps(self.sampler, 0, 1, 0.0)
        self._follows_prior = (
            not self.choice.draws_from_prior and self.structure.has_outside_parents
        )

    def begin(self) -> None:
        size, point = self.problem.continuous, self._point()
        self.fit = self.gauge = None
        self.anchor = point
        self.steps, self.rate = self.steps_per_draw or 1, FASTEST_ADAPTATION * self.tune
        self.walk, self.acceptance = FIRST_WALK / math.sqrt(size or 1), 1.0
        if self.choice.draws_from_prior:
            self.prior = Gaussian.diagonal(point[:size], np.ones(size))
        elif self.choice.from_prior:
            self.prior = self.structure.prior(point)
        else:
            self.prior = approximate_prior(self.structure, point)
        step, sites = math.asin(self.choice.step_size or FIRST_STEP_SIZE), self.problem.sites
        self.kernel = Kernel(CRANK_NICOLSON, (self.prior,), sites, step=step, bracketed=True)
        if self.tune and size and not self.choice.from_prior:
            self._refit(self.sampler.state())
        elif self.tune and self._follows_prior and np.allclose(point[:size], self.prior.center):
            # At its prior's very mean, a variable would draw the prior's scale down to nothing.
            self._jump(self.prior.center + self.prior.colour(self.rng.standard_normal(size)))
        self._rebuild()

    def advance(self) -> dict[str, Any]:
        return {"acceptance_rate": take_steps(self.sampler, self.steps, 1, self.rate)[0]}

    def moves(self) -> list[Move]:
        """Return the continuous moves, of which each step makes one. The main one is last."""
        size, step = self.problem.continuous, self.kernel.step
        if self.choice.step_size is not None:
            return [move(CRANK_NICOLSON, step=step)]
        if self.choice.from_prior:
            return [move(CRANK_NICOLSON, step=step, goal=TEXTBOOK_GOAL)]
        # A Gaussian's tails are light, and proposals around it alone would strand a chain there.
        # Among few coordinates, random walks help if the step is short and t draws if it is long.
        few, good = size <= FEW_COORDINATES, self.acceptance > GOOD_ACCEPTANCE
        walking = 0.01 if not few else 0.03 if step > 1 else 0.3
        heavy = 0.02 if not few else 0.1 if good or step < 1 else 0.3
        rotation = {"step": step, "jitter": 0.3 * (step < 1.5), "goal": ACCEPTANCE_GOAL}
        wider = [
            move(CRANK_NICOLSON, share, widening=widening(self.kernel.gaussians[0], x), **rotation)
            for share, x in (WIDER_MOVES if not good else ())
        ]
        return [
            move(RANDOM_WALK, walking, step=self.walk, jitter=1.0, goal=WALK_GOAL),
            move(INDEPENDENCE, heavy, degrees=degrees_of_freedom(size)),
            *wider,
            move(CRANK_NICOLSON, **rotation),
        ]

    def adapt(self, states: np.ndarray) -> None:
        self._read_steps()
        self.rate = min(FASTEST_ADAPTATION, 2 / math.sqrt(self.iteration + 1))
        if not self.choice.from_prior:
            states = states[len(states) // 5 :]
            self.kernel = fit_sites(self.problem, self.kernel, states)
            if self.problem.continuous:
                self._learn(states)
        self._rebuild()

    def freeze(self) -> None:
        step, steps = self.kernel.step, self.steps
        self._read_steps()
        if (
            not self.choice.from_prior
            and self.kernel.step < step
            and self.tune_draws >= LONG_TUNING
        ):
            # One long stay in a tail shrinks the step, and the last stretch is too short to tell.
            self.kernel, self.steps = self.kernel.but(step=step), steps
        self.rate = 0.0
        self._rebuild()

    def condition(self) -> None:
        super().condition()
        self._follow()

    def _learn(self, states: np.ndarray) -> None:
        size, dimension = self.problem.continuous, self.problem.layout.size
        is_good = self.kernel.step > 1.4 and self.acceptance > GOOD_ACCEPTANCE - 0.1
        # A fit that follows other variables is conditional on them, unlike the draws' moments.
        following = self._follows_prior or self.gauge is not None
        early = self.iteration < 0.5 * self.tune_draws
        if dimension > size and early and not is_good:
            others = points(states, dimension)[:, size:]
            distances = (others - others.mean(axis=0)) ** 2 / (others.var(axis=0) + 1e-300)
            self._refit(states[distances.sum(axis=1).argmin()])
        elif not (following or is_good):
            gaussian = fit_to_draws(points(states, size), self.kernel.gaussians[0], len(states))
            self.kernel = self.kernel.but(gaussians=(gaussian,))

    def _refit(self, state: np.ndarray) -> None:
        """Fit the Gaussian from `state`, and move the chain into it."""
        problem = self.problem
        with Run(problem, random_seed=int(self.rng.integers(2**62))) as run:
            pilots = Pilots(run)
            self.fit = fit = fit_posterior(pilots, self.structure, state, self.fit)
            typical = typical_state(pilots, fit)
        self.sampler.tally[:] += pilots.tally
        self._jump(points(typical, problem.continuous), typical)
        self.anchor = point = points(fit.state, problem.layout.size).copy()
        self.prior, self.gauge = approximate_prior(self.structure, point), None
        if self.has_company and np.array_equal(self.prior.scale, fit.gaussian.scale):
            self.gauge = Gauge.of(self.structure, fit, point)
        step = QUARTER_TURN if self.choice.step_size is None else self.kernel.step
        self.kernel = self.kernel.but(gaussians=(fit.gaussian,), step=step)

    def _jump(self, position: np.ndarray, solved: np.ndarray | None = None) -> None:
        """Move the chain to a position with any density, reusing a state's solves."""
        state = (self.sampler.state() if solved is None else solved).copy()
        points(state, self.problem.layout.size)[:] = self._point()
        points(state, len(position))[:] = position
        self.evaluate(state[None])
        if state[LOG_PRIOR] > -np.inf:
            self.sampler.state()[:] = state

    def _follow(self) -> None:
        """Shape proposals for the other steps' variables as they now are."""
        if not self._follows_prior and self.gauge is None:
            return
        point, (gaussian,), before = self._conditions(), self.kernel.gaussians, self.prior
        if self.gauge is not None:
            gaussian = with_strength(gaussian, before, self.gauge.strength(self.structure, point))
        if self._follows_prior:
            prior, own = self.structure.prior(point), self.structure.conditional
            before = before._replace(scale=gaussian.scale)
            prior = prior._replace(
                center=np.where(own, prior.center, before.center),
                scale=np.where(own, before.scale * (prior.scale / self.prior.scale), before.scale),
            )
            gaussian = prior if self.choice.from_prior else with_prior(gaussian, before, prior)
        self._reshape(gaussian)

    def _reshape(self, gaussian: Gaussian) -> None:
        sampler, (rows, links) = self.sampler, gaussian.correlation
        if not np.array_equal(rows, sampler.rows):
            self.use(self.spec._replace(rows=rows, links=links.copy()))
            self.sampler.tries[:], self.sampler.successes[:] = sampler.tries, sampler.successes
        self.sampler.links[:] = links
        for name in ("center", "scale", "basis", "stretch"):
            getattr(self.sampler, name)[0] = getattr(gaussian, name)

    def _read_steps(self) -> None:
        """Take the adapted steps and the main move's acceptance from the sampler."""
        sampler = self.sampler
        if not self.problem.continuous or not sampler.tries[-1]:
            return
        self.acceptance = float(sampler.successes[-1] / sampler.tries[-1])
        for kind, step in sampler.moves[["kind", "step"]].tolist():
            if kind == CRANK_NICOLSON:
                self.kernel = self.kernel.but(step=step)
            elif kind == RANDOM_WALK:
                self.walk = step
        if self.steps_per_draw is None and not self.choice.from_prior:
            renewed = self.acceptance * (1 - math.cos(self.kernel.step)) + 1e-9
            self.steps = int(np.clip(round(RENEWAL / renewed), 1, MOST_STEPS_PER_DRAW))

    def _rebuild(self) -> None:
        (gaussian,), moves = self.kernel.gaussians, self.kernel.discrete_moves()
        moves += self.moves() if self.problem.continuous else []
        own = Correlation(*(array.copy() for array in gaussian.correlation))
        self.use(KernelSpec.build(moves, self.kernel.sites, [gaussian._replace(correlation=own)]))
        self._follow()

    def _conditions(self) -> np.ndarray:
        """Return the point with this step's own part as it was for the fit.

        A proposal may depend on what other steps move, but not on what it moves itself.
        """
        point, own = self._point(), self.problem.continuous + len(self.problem.sites)
        point[:own] = self.anchor[:own]
        return point

    def _point(self) -> np.ndarray:
        return points(self.sampler.state(), self.problem.layout.size).copy()

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in super().__getstate__().items() if name != "structure"}
