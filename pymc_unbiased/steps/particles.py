"""The bouncy particle and the zig-zag, made exact by thinning against a bound on the Hessian."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numba import typeof

from pymc_unbiased.core.checks import non_negative_number, positive_number
from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.kernel_spec import BOUNCY_PARTICLE, ZIG_ZAG
from pymc_unbiased.kernels.particle import read_grad
from pymc_unbiased.kernels.particle_settings import Particle, exact_gradients
from pymc_unbiased.steps.base import COMMON_STATS
from pymc_unbiased.steps.kinetic import KineticStep, optional
from pymc_unbiased.tuning.moves import MOST_EVALUATIONS


class _Thinned(KineticStep):
    stats_dtypes_shapes = COMMON_STATS | {"n_turns": (np.int64, []), "duration": (np.float64, [])}
    progress_stats: ClassVar[Mapping[str, tuple[str, str]]] = {
        "n_turns": ("Turns", "d"),
        "n_evaluations": ("Gradients", "d"),
    }
    chain_attributes = (*KineticStep.chain_attributes, "particle", "duration")
    thinned = True

    def __init__(
        self,
        vars: Any = None,
        *,
        hessian_bound: float | None = None,
        refresh_rate: float | None = None,
        duration: float | None = None,
        **options: Any,
    ) -> None:
        if hessian_bound is None:
            raise InvalidInputError(
                f"{type(self).__name__} needs `hessian_bound`, a bound on the spectral norm of the "
                "log density's Hessian. If you know of none, use pmu.RandomizedHMC."
            )
        self.hessian_bound = positive_number("hessian_bound", hessian_bound)
        # A bouncy particle that is never refreshed can miss part of the posterior for ever.
        check = non_negative_number if self.dynamics == ZIG_ZAG else optional
        rate = None if refresh_rate is None else check("refresh_rate", refresh_rate)
        super().__init__(vars, Choice(duration=duration, rate=rate), **options)

    def first_scale(self) -> float:
        return self.hessian_bound**-0.5

    def prepare(self) -> None:
        super().prepare()
        read_grad.compile((typeof(self.sampler),))
        particle = Particle(False, 1.0, False, 1.0, 1.0, 1.0, 1.0)
        particle.run(self.sampler, np.empty(0), 0.0)  # A run of no duration only compiles.

    def rebuild(self) -> None:
        super().rebuild()
        gaussian, zig_zag = self.kernel.gaussians[0], self.dynamics == ZIG_ZAG
        self.duration, rate = self.sampler.moves[["angle", "rate"]].item(-1)
        particle = Particle.in_model_units(gaussian, zig_zag, rate, self.hessian_bound)
        with exact_gradients(self.sampler, self.problem.layout):
            self.particle = particle.probed(self.sampler, gaussian)
        self.sampler.velocity[:] = self.particle.draw_velocity(len(gaussian.center), self.rng)
        cost = self.duration * self.particle.evaluation_rate(gaussian)
        if not cost <= MOST_EVALUATIONS:
            widest = int(gaussian.spread.argmax())
            raise InvalidInputError(
                f"Each draw would need about {cost:.2g} gradients, and the limit is "
                f"{MOST_EVALUATIONS:,}: `hessian_bound` allows a scale of {self.first_scale():.2g} "
                f"while {self.problem.layout.label(widest)} spreads over "
                f"{gaussian.spread[widest]:.2g}. Tighten the bound, rescale that variable, shorten "
                "`duration`, or use pmu.RandomizedHMC."
            )

    def advance(self) -> dict[str, Any]:
        self.iterate()
        with exact_gradients(self.sampler, self.problem.layout):
            turns = self.particle.run(self.sampler, self.sampler.velocity, self.duration)
        return {"n_turns": turns, "duration": self.duration}


class BouncyParticle(_Thinned):
    """The bouncy particle: straight lines, reflected off the contours of the density.

    The process is simulated with no time step, so after tuning the posterior is exactly invariant,
    provided that `hessian_bound` holds everywhere. The step raises as soon as its path contradicts
    the bound. Tuning fits a Gaussian, and times are in the coordinates that make it standard.

    Parameters
    ----------
    vars
        The continuous variables to move; by default, all.
    hessian_bound
        A bound on the spectral norm of the log density's Hessian in those variables, on the scale
        of the model's value variables and with their Jacobians. Cost grows as its square root.
    refresh_rate
        The rate at which the velocity is redrawn. Tuned unless given.
    duration
        The time between draws. Tuned unless given.
    **options
        `model` and `rng`, as for any PyMC step.

    Examples
    --------
    A normal's bound is its precision. For a logistic regression on `X` with standard normal
    priors it is ``1 + np.linalg.norm(X, 2) ** 2 / 4``.

    >>> with pm.Model():
    ...     x = pm.Normal("x", 3, 0.5)
    ...     step = pmu.BouncyParticle(hessian_bound=1 / 0.5**2)
    ...     idata = pm.sample(step=step, cores=1, random_seed=1, quiet=True)
    >>> round(float(idata.posterior["x"].mean()))
    3
    """

    name = "bouncy_particle"
    dynamics = BOUNCY_PARTICLE


class ZigZag(_Thinned):
    """The zig-zag: straight lines, on which one coordinate at a time turns round.

    Each turn takes a whole gradient, so it suits models of modest dimension. `refresh_rate` may be
    0. All else is as for `BouncyParticle`.
    """

    name = "zig_zag"
    dynamics = ZIG_ZAG
