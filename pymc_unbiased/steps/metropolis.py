"""What the gradient-free steps share: a fit that follows the variables of other steps."""

from typing import Any, ClassVar

import numpy as np

from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.target import LOG_PRIOR, points
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.reading import read_conditional
from pymc_unbiased.steps.base import COMMON_STATS, CompiledStep, Stats
from pymc_unbiased.tuning.coarse import delay_acceptance
from pymc_unbiased.tuning.fit.conditional import Gauge, with_prior, with_strength
from pymc_unbiased.tuning.fit.laplace import approximate_prior
from pymc_unbiased.tuning.modes.newton import FEW_COORDINATES
from pymc_unbiased.tuning.moves import shares
from pymc_unbiased.tuning.pilots import Trace
from pymc_unbiased.tuning.rounds import refit_moves

# A fit whose proposals gain this share of an independent draw's distance is not worth new solves.
GOOD_DISTANCE = 0.7
# Unless told, a draw takes enough steps to gain this share, within a limit.
RENEWAL, MOST_STEPS_PER_DRAW = 0.8, 16

METROPOLIS_STATS: Stats = COMMON_STATS | {"acceptance_rate": (np.float64, [])}


class MetropolisStep(CompiledStep):
    """One proposal at a time around a Gaussian, which `choice` fixes or tuning fits."""

    chain_attributes: ClassVar = (
        *CompiledStep.chain_attributes,
        "prior",
        "gauge",
        "anchor",
        "steps",
    )
    steps_per_draw: int | None = None

    prior: Gaussian  # the one that the fit corrects
    gauge: Gauge | None

    @classmethod
    def choose(cls, **options: Any) -> Choice:
        """Check the keywords of the constructor, and return what they ask of the kernel."""
        return Choice()

    def read(self) -> CompiledModel:
        options = {
            "prior_draws": self.choice.draws_from_prior,
            "probit": not self.choice.from_prior,
        }
        return read_conditional(self.model, self.vars, gradient=False, **options)

    @property
    def _follows_prior(self) -> bool:
        is_gaussian = self.structure is not None and not self.choice.draws_from_prior
        return is_gaussian and self.structure.has_outside_parents  # type: ignore[union-attr]

    def begin(self) -> None:
        super().begin()
        size, point = self.problem.continuous, self.point()
        self.anchor, self.gauge, self.steps = point, None, self.steps_per_draw or 1
        (self.prior,) = self.kernel.gaussians
        if self.structure and not self.choice.from_prior:
            self.prior = approximate_prior(self.structure, point)
            self.kernel = self.kernel.but(gaussians=(self.prior,))
            if self.tune:
                # Every further start costs a few solves for each unknown.
                self._fit(
                    self.sampler.state(), self.search_starts if size <= FEW_COORDINATES else 1
                )
        elif self.tune and self._follows_prior and np.allclose(point[:size], self.prior.center):
            # At its prior's very mean, a variable would draw the prior's scale down to nothing.
            moved = self.sampler.state().copy()
            points(moved, size)[:] += self.prior.colour(self.rng.standard_normal(size))
            self.evaluate(moved[None])
            if moved[LOG_PRIOR] > -np.inf:
                self.sampler.state()[:] = moved
        if self.tune:
            self._delay()

    def advance(self) -> dict[str, Any]:
        return {"acceptance_rate": self.iterate(self.steps)}

    def adapt(self, trace: Trace) -> None:
        measured = refit_moves(self.kernel, trace)
        distance = shares(measured) @ measured.distances if measured.distances else 1.0
        sweeps = measured.subchain.sweeps if measured.subchain else 1
        self.steps = self.steps_per_draw or int(
            np.clip(round(RENEWAL / (sweeps * distance + 1e-9)), 1, MOST_STEPS_PER_DRAW)
        )
        size, rows = self.problem.continuous, trace.settled_rows()
        if self.has_company and distance < GOOD_DISTANCE and 2 * self.iteration < self.tune_draws:
            # The other variables may have left their start, so fit again at typical values.
            others = points(rows, self.problem.layout.size)[:, size:]
            offsets = (others - others.mean(axis=0)) ** 2 / (others.var(axis=0) + 1e-300)
            self.kernel = measured.but(subchain=None)
            self._fit(rows[offsets.sum(axis=1).argmin()], 1)
            self._delay()
        elif self._follows_prior or self.gauge is not None:
            # A fit that follows other variables is conditional on them, unlike the draws' moments.
            self.kernel = measured
        else:
            super().adapt(trace)

    def rebuild(self) -> None:
        super().rebuild()
        self._follow()

    def condition(self) -> None:
        super().condition()
        self._follow()

    def _fit(self, state: np.ndarray, starts: int) -> None:
        self.initialise(state, starts)
        if self.has_company and self.structure and (fit := self.kernel.newton):
            self.anchor = point = points(fit.state, self.problem.layout.size).copy()
            self.prior, self.gauge = approximate_prior(self.structure, point), None
            if np.array_equal(self.prior.scale, fit.gaussian.scale):
                self.gauge = Gauge.of(self.structure, fit, point)

    def _delay(self) -> None:
        """Let coarse solvers propose, if there are any and they help."""
        if self.problem.coarse_records:
            with self.pilots() as pilots:
                kernel, _ = delay_acceptance(pilots, self.kernel, self.sampler.state()[None])
            # A fit that follows other variables must stay as Newton's method left it.
            self.kernel = self.kernel.but(subchain=kernel.subchain) if self.has_company else kernel

    def _follow(self) -> None:
        """Shape proposals for the other steps' variables as they now are."""
        if self.structure is None or (not self._follows_prior and self.gauge is None):
            return
        # A proposal may depend on what other steps move, but not on what it moves itself.
        point, moved = self.point(), self.problem.continuous + len(self.problem.sites)
        point[:moved] = self.anchor[:moved]
        (gaussian,), before = self.kernel.gaussians, self.prior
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
        rows, links = gaussian.correlation
        if not np.array_equal(rows, self.sampler.rows):
            self.use(self.spec._replace(rows=rows, links=links.copy()))
        self.sampler.links[:] = links
        for name in ("center", "scale", "basis", "stretch"):
            getattr(self.sampler, name)[0] = getattr(gaussian, name)
