"""Langevin dynamics and randomized HMC, made exact by a Metropolis correction."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.kernel_spec import LANGEVIN, RANDOMIZED_HMC
from pymc_unbiased.kernels.sampler import UNSTABLE
from pymc_unbiased.steps.base import COMMON_STATS
from pymc_unbiased.steps.kinetic import KineticStep, optional
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel
from pymc_unbiased.tuning.moves import DYNAMICS, MOST_EVALUATIONS


class _Hamiltonian(KineticStep):
    stats_dtypes_shapes = COMMON_STATS | {
        "acceptance_rate": (np.float64, []),
        "step_size": (np.float64, []),
        "duration": (np.float64, []),
        "diverging": (bool, []),
    }
    progress_stats: ClassVar[Mapping[str, tuple[str, str]]] = {
        "step_size": ("Step size", ".2f"),
        "n_evaluations": ("Gradients", "d"),
    }

    def __init__(self, vars: Any, choice: Choice, **options: Any) -> None:
        step_size, rate = optional("step_size", choice.step_size, QUARTER_TURN), choice.rate
        super().__init__(vars, choice._replace(step_size=step_size), **options)
        pace = max(1 / (step_size or Kernel.step), 0 if self.dynamics == LANGEVIN else rate or 0)
        if pace * (self.choice.duration or DYNAMICS[self.dynamics][0]) > MOST_EVALUATIONS:
            raise InvalidInputError(
                f"These settings need more than {MOST_EVALUATIONS:,} gradients for each draw. "
                "Shorten `duration`, or leave the settings to be tuned."
            )

    def rebuild(self) -> None:
        super().rebuild()
        noise = self.rng.standard_normal(self.problem.continuous)
        self.sampler.velocity[:] = self.kernel.gaussians[0].colour(noise)

    def advance(self) -> dict[str, Any]:
        acceptance, motion = self.iterate(), self.sampler.moves[-1]
        return {
            "acceptance_rate": acceptance,
            "step_size": (step := motion["step"]),
            "duration": min(motion["angle"], motion["most_steps"] * step),
            "diverging": self.sampler.tally.item(UNSTABLE) > 0,
        }


class Langevin(_Hamiltonian):
    """Underdamped Langevin dynamics, with a Metropolis correction at every step.

    Tuning fits a Gaussian to the posterior. The integrator is exact on that Gaussian, and the
    settings are in the coordinates that make it standard. After tuning, the posterior is exactly
    invariant for any settings. The model needs a gradient.

    Parameters
    ----------
    vars
        The continuous variables to move; by default, all.
    friction
        The rate at which the velocity decays and is replaced by noise. Tuned unless given.
    step_size
        The longest step, at most π/2. Tuned unless given.
    duration
        The time between draws. Tuned unless given.
    **options
        `model` and `rng`, as for any PyMC step.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", 3, 0.5)
    ...     idata = pm.sample(step=pmu.Langevin(), cores=1, random_seed=1, quiet=True)
    >>> round(float(idata.posterior["x"].mean()))
    3
    """

    name = "langevin"
    dynamics = LANGEVIN

    def __init__(
        self,
        vars: Any = None,
        *,
        friction: float | None = None,
        step_size: float | None = None,
        duration: float | None = None,
        **options: Any,
    ) -> None:
        choice = Choice(step_size=step_size, duration=duration, rate=optional("friction", friction))
        super().__init__(vars, choice, **options)


class RandomizedHMC(_Hamiltonian):
    """Hamiltonian Monte Carlo whose trajectories last for exponentially distributed times.

    Each trajectory has a Metropolis correction. `refresh_rate` is the rate at which the velocity
    is redrawn, and is tuned unless given. All else is as for `Langevin`.
    """

    name = "randomized_hmc"
    dynamics = RANDOMIZED_HMC

    def __init__(
        self,
        vars: Any = None,
        *,
        refresh_rate: float | None = None,
        step_size: float | None = None,
        duration: float | None = None,
        **options: Any,
    ) -> None:
        rate = optional("refresh_rate", refresh_rate)
        super().__init__(vars, Choice(step_size=step_size, duration=duration, rate=rate), **options)
