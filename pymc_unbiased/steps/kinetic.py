"""What the steps with a velocity share."""

from typing import Any, ClassVar

import numpy as np

from pymc_unbiased.core.checks import positive_number
from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.target import HAS_GRADIENT
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.reading import read_conditional, require_gradient
from pymc_unbiased.steps.base import CompiledStep
from pymc_unbiased.tuning.agreement import drift
from pymc_unbiased.tuning.pilots import Trace
from pymc_unbiased.tuning.transport.reparameterise import reparameterise

WIDEST_SCALE = 1e30  # of a posterior that is taken to be proper
# One optimisation from far away is now and then flung to where the gradient has overflowed.
FEWEST_STARTS = 3
# A transport is fitted to at least so many draws, while a later window is left to try it.
FEWEST_DRAWS = 80


def optional(name: str, value: float | None, maximum: float = np.inf) -> float | None:
    """Check a setting that is tuned unless given."""
    return None if value is None else positive_number(name, value, maximum)


class KineticStep(CompiledStep):
    """A process in position and velocity, seen at equal intervals of time.

    Time is measured in whitened coordinates, where the fitted Gaussian is standard. The velocity
    carries over from draw to draw. It is independent of every variable under the joint law, so
    other moves may come in between.
    """

    dynamics: ClassVar[int]
    # Thinning needs the exact gradient, in the coordinates in which its bound was stated.
    thinned: ClassVar[bool] = False
    chain_attributes: ClassVar = (*CompiledStep.chain_attributes, "is_fitted")

    def __init__(self, vars: Any, choice: Choice, **options: Any) -> None:
        super().__init__(vars, **options)
        duration = optional("duration", choice.duration)
        self.choice = choice._replace(dynamics=self.dynamics, duration=duration)

    def first_scale(self) -> float:
        """Return the scale of every coordinate before anything is fitted."""
        return 1.0

    def read(self) -> CompiledModel:
        alone = len(self.vars) == len(self.model.value_vars)
        # A particle's `hessian_bound` is stated in PyMC's coordinates.
        free = not self.thinned
        return read_conditional(self.model, self.vars, multivariate=free, recentre=alone and free)

    def prepare(self) -> None:
        require_gradient(self.problem, type(self).__name__, exact=self.thinned)
        super().prepare()

    def begin(self) -> None:
        super().begin()
        start = self.point()[: self.problem.continuous]
        self.kernel = self.kernel.but(
            gaussians=(Gaussian.diagonal(start, np.full(len(start), self.first_scale())),),
            reparameterises=self.kernel.reparameterises and not (self.has_company or self.thinned),
        )
        # Given other variables that have yet to leave their start, these may have no mode at all.
        self.is_fitted = bool(self._ends) and not self.has_company
        if self.is_fitted:
            self.initialise(self.sampler.state(), max(self.search_starts, FEWEST_STARTS))

    def adapt(self, trace: Trace) -> None:
        if not self.is_fitted:
            self.initialise(self.sampler.state())
            self.is_fitted = True
            return
        super().adapt(trace)
        rows, kernel = trace.settled_rows(), self.kernel
        if kernel.reparameterises and self._ends and len(rows) >= FEWEST_DRAWS:
            with self.pilots() as pilots:
                self.kernel = reparameterise(pilots, kernel, rows, None)
            self.condition()

    def rebuild(self) -> None:
        scale = self.kernel.gaussians[0].scale
        if not scale[widest := int(scale.argmax())] < WIDEST_SCALE:
            raise ModelError(drift(self.problem, widest))
        super().rebuild()

    def condition(self) -> None:
        if len(self.kernel.transport.layers):
            with self.pilots() as pilots:
                self.sampler.state()[:] = pilots.evaluate(self.point()[None], self.kernel.transport)
        # The kernel evaluates a state that has no gradient, density and all.
        self.sampler.state()[HAS_GRADIENT] = 0.0
