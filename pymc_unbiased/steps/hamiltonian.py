"""Langevin dynamics and randomized HMC, made exact by a Metropolis correction."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.kernel_spec import MAX_STEPS, Gaussian
from pymc_unbiased.kernels.hamiltonian import run_hamiltonian
from pymc_unbiased.kernels.sampler import UNSTABLE
from pymc_unbiased.steps.base import COMMON_STATS
from pymc_unbiased.steps.kinetic import MOST_EVALUATIONS, KineticStep, optional
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel

# Step size adaptation: its gain, and the most that one bad trajectory counts against the step.
GAIN, WORST_SURPLUS = 0.3, -5.0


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
    chain_attributes = (*KineticStep.chain_attributes, "step_size", "age")
    gradual: ClassVar[bool]
    goal: ClassVar[float]  # for the acceptance rate

    def __init__(
        self,
        vars: Any,
        step_size: float | None,
        duration: float | None,
        rate: float | None,
        **options: Any,
    ) -> None:
        super().__init__(vars, duration, rate, **options)
        self.given_step = optional("step_size", step_size, QUARTER_TURN)
        pace = max(1 / (self.given_step or Kernel.step), 0 if self.gradual else rate or 0)
        if pace * (self.given_duration or self.unit_duration) > MOST_EVALUATIONS:
            raise InvalidInputError(
                f"These settings need more than {MOST_EVALUATIONS:,} gradients for each draw. "
                "Shorten `duration`, or leave the settings to be tuned."
            )

    def prepare(self) -> None:
        super().prepare()
        # A run of no duration only compiles.
        run_hamiltonian(self.sampler, np.empty(0), self.gradual, 0.0, 1.0, 1.0)

    def begin(self) -> None:
        self.step_size = self.given_step or Kernel.step
        super().begin()

    def restart(self, gaussian: Gaussian) -> None:
        self.velocity = gaussian.colour(self.rng.standard_normal(len(gaussian.center)))
        self.age = 0

    def advance(self) -> dict[str, Any]:
        step, duration = self.step_size, self.duration
        if self.given_step is None:
            # However small tuning makes the step, a draw takes a bounded time.
            most = MAX_STEPS if self.given_duration is None else MOST_EVALUATIONS
            duration = min(duration, most * step)
        acceptance, verdict = run_hamiltonian(
            self.sampler, self.velocity, self.gradual, duration, self.rate, step
        )
        if self.tune and self.given_step is None and not math.isnan(verdict):
            self.age += 1
            surplus = max((verdict - self.goal) / (1 - self.goal), WORST_SURPLUS)
            step *= math.exp(GAIN * surplus / math.sqrt(self.age))
            self.step_size = min(max(step, 1e-100), QUARTER_TURN)
        return {
            "acceptance_rate": acceptance,
            "step_size": self.step_size,
            "duration": duration,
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
    gradual, goal, unit_duration, unit_rate = True, 0.95, 3.0, 1.2

    def __init__(
        self,
        vars: Any = None,
        *,
        friction: float | None = None,
        step_size: float | None = None,
        duration: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(vars, step_size, duration, optional("friction", friction), **options)


class RandomizedHMC(_Hamiltonian):
    """Hamiltonian Monte Carlo whose trajectories last for exponentially distributed times.

    Each trajectory has a Metropolis correction. Tuning fits a Gaussian to the posterior. The
    integrator is exact on that Gaussian, and the settings are in the coordinates that make it
    standard. After tuning, the posterior is exactly invariant for any settings. The model needs a
    gradient.

    Parameters
    ----------
    vars
        The continuous variables to move; by default, all.
    refresh_rate
        The rate at which the velocity is redrawn. Tuned unless given.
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
    ...     idata = pm.sample(step=pmu.RandomizedHMC(), cores=1, random_seed=1, quiet=True)
    >>> round(float(idata.posterior["x"].mean()))
    3
    """

    name = "randomized_hmc"
    gradual, goal, unit_duration, unit_rate = False, 0.85, 3.0, 1.0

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
        super().__init__(vars, step_size, duration, rate, **options)
