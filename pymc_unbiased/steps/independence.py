"""`CoupledIndependence`: an independence sampler that shows when it has forgotten its start."""

from typing import Any, ClassVar

import numpy as np

from pymc_unbiased.core.checks import finite_number, one_of
from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.target import LOG_PRIOR, LOWER, POINT
from pymc_unbiased.steps.base import Stats
from pymc_unbiased.steps.choices import check_bound
from pymc_unbiased.steps.metropolis import METROPOLIS_STATS, MetropolisStep

_STATS: Stats = METROPOLIS_STATS | {"met": (bool, [])}
_PERFECT = (
    'Perfect samples need `proposal="prior"` and a step that owns every variable{}. Leave out '
    "`log_likelihood_bound`, or meet both conditions."
)


class CoupledIndependence(MetropolisStep):
    """An independence sampler with a second chain on the same proposals, at no further solves.

    The second chain starts at whichever point the first decision leaves behind. The stat `met`
    says that the two have merged, which is no proof of convergence.

    Parameters
    ----------
    vars : list of variables, optional
        Continuous free variables; by default, all of them.
    proposal : {"fitted", "prior"}, default "fitted"
        A Student's t law fitted during tuning, or the textbook algorithm: draws from the prior.
    log_likelihood_bound : float, optional
        A number that the log-likelihood never exceeds, with its constants and any Potentials. A
        proposal whose uniform lies under ``exp(log_likelihood - bound)`` is accepted from every
        state, and is a draw from the posterior exactly. The stat `exact` marks it and all later
        draws. This needs ``proposal="prior"`` and every variable in `vars`.

    Notes
    -----
    The other stats are `acceptance_rate`, `n_evaluations` and `n_failures`, as for `PCN`.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> with pm.Model():
    ...     u = pm.Uniform("u", -3, 3)
    ...     misfit = pm.Potential("misfit", -((u - 1) ** 2) / 2)
    ...     step = pmu.CoupledIndependence(proposal="prior", log_likelihood_bound=0)
    ...     idata = pm.sample(tune=50, step=step, cores=1, random_seed=1, quiet=True)
    >>> bool(idata.sample_stats["exact"].all())
    True
    """

    name = "coupled_independence"
    stats_dtypes_shapes = _STATS
    progress_stats = {"acceptance_rate": ("Accept Rate", ".2f")}  # noqa: RUF012
    chain_attributes: ClassVar = (
        *MetropolisStep.chain_attributes,
        "paired",
        "met",
        "exact",
    )

    def __init__(
        self,
        vars: Any = None,
        *,
        proposal: str = "fitted",
        log_likelihood_bound: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(vars, **options)
        self.choice = self.choose(proposal=proposal, log_likelihood_bound=log_likelihood_bound)
        if self.choice.from_prior:
            self.read()
        if log_likelihood_bound is None:
            return
        if others := [x.name for x in self.model.value_vars if x not in self.vars]:
            raise InvalidInputError(_PERFECT.format(f", but {others[0]!r} is left out"))
        self.stats_dtypes_shapes = _STATS | {"exact": (bool, [])}
        self.stats_dtypes = [{name: x for name, (x, _) in self.stats_dtypes_shapes.items()}]

    @classmethod
    def choose(
        cls, *, proposal: str = "fitted", log_likelihood_bound: float | None = None, **options: Any
    ) -> Choice:
        from_prior = one_of("proposal", proposal, ("fitted", "prior")) == "prior"
        if log_likelihood_bound is not None:
            log_likelihood_bound = finite_number("log_likelihood_bound", log_likelihood_bound)
            if not from_prior:
                raise InvalidInputError(_PERFECT.format(""))
        return Choice(True, from_prior, log_likelihood_bound=log_likelihood_bound)

    def begin(self) -> None:
        self.paired = self.met = self.exact = False
        super().begin()
        check_bound(self.problem, self.choice, self.sampler.state()[None])

    def advance(self) -> dict[str, Any]:
        sampler, bound = self.sampler, self.choice.log_likelihood_bound
        chains, proposed = 2 if self.paired and not self.met else 1, sampler.slot[0] ^ 1
        stats: dict[str, Any] = {"acceptance_rate": self.iterate(1, chains)}
        if bound is not None:
            excess = sampler.states[proposed, LOWER] - bound
            if sampler.log_ratio[0] > -np.inf:
                if excess > 0:
                    check_bound(self.problem, self.choice, sampler.states[:2])
                self.exact = self.exact or bool(np.log(sampler.uniform[0]) < excess)
            stats["exact"] = self.exact
        if chains == 2:
            place = slice(POINT, POINT + self.problem.layout.size)
            self.met = np.array_equal(sampler.state(0)[place], sampler.state(1)[place])
        elif not self.paired and (self.choice.from_prior or not self._ends):
            # Until the last window ends, tuning uses local moves, which can mend a poor fit.
            left_behind = sampler.states[sampler.slot[0] ^ 1]
            sampler.state(1)[:], self.paired = left_behind, left_behind[LOG_PRIOR] > -np.inf
        # A regeneration is accepted from every state, so from the second chain's too.
        stats["met"] = self.met = self.met or self.exact
        return stats

    def condition(self) -> None:
        super().condition()
        if self.paired and not self.met:
            others = slice(POINT + self.problem.continuous, POINT + self.problem.layout.size)
            self.sampler.state(1)[others] = self.sampler.state(0)[others]
            self.evaluate(self.sampler.state(1)[None])
