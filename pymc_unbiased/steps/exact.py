"""`ExactMH`: Metropolis-Hastings on a likelihood that is known only between bounds."""

from typing import Any

import numpy as np

from pymc_unbiased.steps.metropolis import METROPOLIS_STATS, MetropolisStep
from pymc_unbiased.tuning.pilots import Trace

# A level that leaves this share of decisions open is not worth its call, and one that leaves so
# few is finer than they need.
OFTEN, RARELY = 1 / 3, 0.03


class ExactMH(MetropolisStep):
    """Sample the posterior of `BracketedNormal` and `BracketedPotential` terms, with no mesh.

    For each proposal it draws one uniform, and refines the widest bracket until the decision is
    certain. Every decision is the one that the exact likelihood would give, so the chain targets
    the exact posterior, provided that the bounds hold. Proposals are tuned as those of `PCN`
    are. Tuning also learns to skip coarse levels that seldom settle a decision.

    Parameters
    ----------
    vars : list of variables, optional
        Continuous or discrete free variables; by default, all of them. No step of PyMC's may
        move one that feeds a bracketed term.

    Notes
    -----
    The stats are `solver_level`, the finest level that the draw's decisions had to solve at;
    `n_evaluations`, the solves at all levels; `acceptance_rate`; and `n_failures`.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> field = pmu.problems.KarhunenLoeve(4, amplitude=0.5, law="uniform")
    >>> flow = pmu.problems.Groundwater(field, points=[0.25, 0.5])
    >>> with pm.Model():
    ...     u = field.coefficients("u")
    ...     y = pmu.BracketedNormal("y", flow.bracketed, u, sigma=0.01, observed=[0.08, 0.13])
    ...     idata = pm.sample(step=pmu.ExactMH(), cores=1, random_seed=1, quiet=True)
    >>> bool(idata.sample_stats["solver_level"].mean() < 3)
    True
    """

    name = "exact_mh"
    moves_discrete = True
    stats_dtypes_shapes = METROPOLIS_STATS | {"solver_level": (np.int64, [])}
    progress_stats = {  # noqa: RUF012
        "solver_level": ("Level", "d"),
        "acceptance_rate": ("Accept Rate", ".2f"),
    }

    def prepare(self) -> None:
        super().prepare()
        self._calls: list[Any] = [entry.call for entry in self.problem.records.brackets]

    def begin(self) -> None:
        super().begin()
        for call in self._calls:
            call.solves.clear()

    def advance(self) -> dict[str, Any]:
        counts = self.problem.records.counts
        counts.finest = 0
        return super().advance() | {"solver_level": counts.finest}

    def adapt(self, trace: Trace) -> None:
        """Start each term at the level that many proposals reach anyway."""
        state = self.sampler.state()
        for place, call in zip(self.problem.records.first_levels, self._calls, strict=True):
            level = int(state[place])
            proposals = call.solves[level]
            if call.solves[level + 1] < RARELY * proposals:
                level = max(level - 1, 0)
            else:
                while call.solves[level + 1] > OFTEN * proposals:
                    level += 1
            state[place] = level
        super().adapt(trace)
        for call in self._calls:
            call.solves.clear()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_calls": []}
