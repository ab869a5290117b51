"""What the steps with a velocity share: a whitening, a time scale, and how both are tuned."""

from typing import Any, ClassVar

import numpy as np

from pymc_unbiased.core.checks import positive_number
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.kernel_spec import TRAJECTORY, Gaussian, KernelSpec, move
from pymc_unbiased.core.target import HAS_GRADIENT, gradients, points
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.chains import run_chain
from pymc_unbiased.model.reading import require_gradient
from pymc_unbiased.steps.base import CompiledStep
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients, relative_width
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes.optimise import optimise
from pymc_unbiased.tuning.pilots import NO_ROWS, Pilots
from pymc_unbiased.tuning.tuner import default_kernel

MOST_EVALUATIONS = 1_000_000  # for one draw
# One optimisation from far away is now and then flung to where the gradient has overflowed.
OPTIMISATIONS = 3
MOST_WIDTH = 16.0  # how far a posterior that is wider than its fit may lengthen a draw
WIDEST_SCALE = 1e30  # of a posterior that is taken to be proper


def optional(name: str, value: float | None, maximum: float = np.inf) -> float | None:
    """Check a setting that is tuned unless given."""
    return None if value is None else positive_number(name, value, maximum)


class KineticStep(CompiledStep):
    """A process in position and velocity, seen at equal intervals of time.

    Time is measured in whitened coordinates, where the fitted Gaussian is standard. The velocity
    carries over from draw to draw. It is independent of every variable under the joint law, so
    other steps may move theirs in between.
    """

    uses_gradient = True
    needs_exact_gradient: ClassVar[bool] = False
    chain_attributes: ClassVar[tuple[str, ...]] = ("velocity", "duration", "rate", "has_optimised")
    # The settings for a posterior that is as wide as its fit.
    unit_duration: ClassVar[float]
    unit_rate: ClassVar[float]

    velocity: np.ndarray

    def __init__(
        self, vars: Any, duration: float | None, rate: float | None, **options: Any
    ) -> None:
        super().__init__(vars, **options)
        self.given_duration, self.given_rate = optional("duration", duration), rate

    def first_scale(self) -> float:
        """Return the scale of every coordinate before anything is fitted."""
        return 1.0

    def restart(self, gaussian: Gaussian) -> None:
        """Draw a velocity, and derive whatever else depends on a new whitening."""
        raise NotImplementedError

    def prepare(self) -> None:
        require_gradient(self.problem, type(self).__name__, exact=self.needs_exact_gradient)
        run_chain(self.sampler, 1, 0.0, NO_ROWS, NO_ROWS)

    def begin(self) -> None:
        size = self.problem.continuous
        # Given other variables that have yet to leave their start, these may have no mode at all.
        if self._ends and size == self.problem.layout.size:
            self._optimise()
        else:
            start, self.has_optimised = points(self.sampler.state(), size).copy(), False
            self._whiten(Gaussian.diagonal(start, np.full(size, self.first_scale())), 1.0)

    def adapt(self, states: np.ndarray) -> None:
        if not self.has_optimised:
            self._optimise()
            return
        at, sampler = points(states, self.problem.continuous), self.sampler
        if (at == at[0]).all():
            return
        old = Gaussian(sampler.center[0], sampler.scale[0], sampler.basis[0], sampler.stretch[0])
        with np.errstate(all="ignore"):
            gaussian = fit_to_gradients(at, gradients(states, self.problem), old)
        self._whiten(gaussian, min(relative_width(at, gaussian), MOST_WIDTH))

    def condition(self) -> None:
        # The kernel evaluates a state that has no gradient, density and all.
        self.sampler.state()[HAS_GRADIENT] = 0.0

    def _optimise(self) -> None:
        with Run(self.problem, random_seed=self.rng) as run, np.errstate(all="ignore"):
            pilots = Pilots(run)
            starts = np.tile(self.sampler.state(), (OPTIMISATIONS, 1))
            local_fits = optimise(pilots, default_kernel(self.problem), starts)
            top = max(local_fits, key=lambda local_fit: local_fit.logp)
        self.sampler.state()[:] = top.states[-1]
        self.sampler.tally[:] += pilots.tally
        self.has_optimised = True
        self._whiten(top.gaussian, 1.0)

    def _whiten(self, gaussian: Gaussian, width: float) -> None:
        if not gaussian.scale.max() < WIDEST_SCALE:
            raise ModelError(
                "The chain drifts ever further along "
                f"{self.problem.layout.label(int(gaussian.scale.argmax()))}, so the posterior "
                "looks improper. Give that variable a proper prior."
            )
        leg = move(TRAJECTORY, refinements=Kernel.refinements)
        self.use(KernelSpec.build([leg], self.problem.sites, [gaussian]))
        self.duration = self.given_duration or self.unit_duration * width
        self.rate = self.unit_rate / width if self.given_rate is None else self.given_rate
        self.restart(gaussian)
