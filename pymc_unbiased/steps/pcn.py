"""`PCN`: preconditioned Crank-Nicolson proposals, for many unknowns and no gradient."""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.checks import one_of, positive_number, whole_number
from pymc_unbiased.core.choice import Choice
from pymc_unbiased.kernels.sampler import COARSE_EVALUATIONS
from pymc_unbiased.model.prior_structure import read_structure
from pymc_unbiased.steps.metropolis import METROPOLIS_STATS, MetropolisStep


class PCN(MetropolisStep):
    """Preconditioned Crank-Nicolson: Metropolis whose efficiency outlasts mesh refinement.

    It proposes ``m + sqrt(1 - β²) (x - m) + β ξ``, where m and the covariance of ξ are those of a
    reference Gaussian. Each proposal costs one solve, and no gradient is needed. If a
    `Solver` has a `coarse` approximation, many such moves on that make up one proposal.

    Parameters
    ----------
    vars : list of variables, optional
        Continuous free variables; by default, all of them.
    step_size : float, optional
        β, above 0 and at most 1. It is tuned unless given.
    reference : {"fitted", "prior"}, default "fitted"
        "fitted" corrects the prior in the few directions that the data inform, during tuning,
        and is valid for any prior. Tuning costs a few solves for each unknown. "prior" is the
        textbook algorithm, and needs a Gaussian prior.
    steps_per_draw : int, optional
        Proposals for each recorded draw. By default enough to renew most of the state: 1 around a
        very good fit, and at most 16.

    Notes
    -----
    The stats are `acceptance_rate`, `step_size`, `n_evaluations`, which counts the solves,
    `n_failures`, those that gave NaN, and `n_coarse_evaluations`.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> with pm.Model():
    ...     u = pm.Normal("u", shape=100)
    ...     total = pmu.Solver("total", np.sum, u)
    ...     y = pm.Normal("y", total, 0.1, observed=3.0)
    ...     idata = pm.sample(step=pmu.PCN(), cores=1, random_seed=1, quiet=True)
    >>> round(float(idata.posterior["total"].mean()), 1)
    3.0
    """

    name = "pcn"
    stats_dtypes_shapes = METROPOLIS_STATS | {
        "step_size": (np.float64, []),
        "n_coarse_evaluations": (np.int64, []),
    }
    progress_stats = {  # noqa: RUF012
        "step_size": ("Step size", ".3f"),
        "acceptance_rate": ("Accept Rate", ".2f"),
    }

    def __init__(
        self,
        vars: Any = None,
        *,
        step_size: float | None = None,
        reference: str = "fitted",
        steps_per_draw: int | None = None,
        **options: Any,
    ) -> None:
        self.choice = self.choose(step_size=step_size, reference=reference)
        if steps_per_draw is not None:
            self.steps_per_draw = whole_number("steps_per_draw", steps_per_draw, 1, 10**9)
        super().__init__(vars, **options)
        if self.choice.from_prior:
            read_structure(self.model, self.read()).require_gaussian()

    @classmethod
    def choose(
        cls, *, step_size: float | None = None, reference: str = "fitted", **options: Any
    ) -> Choice:
        return Choice(
            from_prior=one_of("reference", reference, ("fitted", "prior")) == "prior",
            step_size=None if step_size is None else positive_number("step_size", step_size, 1),
        )

    def advance(self) -> dict[str, Any]:
        stats = super().advance()
        step = self.sampler.moves["step"][-1] if self.tune else self.kernel.step
        stats["step_size"] = self.choice.step_size or math.sin(step)
        return stats | {"n_coarse_evaluations": self.sampler.tally[COARSE_EVALUATIONS]}
