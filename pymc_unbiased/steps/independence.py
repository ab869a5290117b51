"""`CoupledIndependence`: an independence sampler that shows when it has forgotten its start."""

from typing import Any, ClassVar

import numpy as np

from pymc_unbiased.core.checks import finite_number, one_of
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.kernel_spec import INDEPENDENCE, PRIOR, move
from pymc_unbiased.core.prior_structure import Choice
from pymc_unbiased.core.target import LOG_PRIOR, POINT
from pymc_unbiased.kernels.stepping import take_steps
from pymc_unbiased.steps.base import Stats
from pymc_unbiased.steps.choices import check_bound
from pymc_unbiased.steps.metropolis import METROPOLIS_STATS, MetropolisStep
from pymc_unbiased.tuning.gradient_free import degrees_of_freedom, widening
from pymc_unbiased.tuning.kernel import Move

# A fit's misfit is the share of proposals around it that were refused in tuning, up to a limit.
MOST_MISFIT = 0.4
# For each unit of misfit, these shares of the proposals widen the fit by these factors.
WIDER_PROPOSALS = ((0.25, 16.0), (0.25, 6.0), (0.4, 2.5))
_STATS: Stats = METROPOLIS_STATS | {"met": (bool, [])}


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
        "explored",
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
        from_prior = one_of("proposal", proposal, ("fitted", "prior")) == "prior"
        self.choice = Choice(independent=True, from_prior=from_prior)
        if from_prior:
            self.read()
        if log_likelihood_bound is None:
            return
        bound = finite_number("log_likelihood_bound", log_likelihood_bound)
        others = [x.name for x in self.model.value_vars if x not in self.vars]
        if not from_prior or others:
            raise InvalidInputError(
                'Perfect samples need `proposal="prior"` and a step that owns every variable'
                + (f", but {others[0]!r} is left out" if others else "")
                + ". Leave out `log_likelihood_bound`, or meet both conditions."
            )
        self.choice = self.choice._replace(log_likelihood_bound=bound)
        self.stats_dtypes_shapes = _STATS | {"exact": (bool, [])}
        self.stats_dtypes = [{name: x for name, (x, _) in self.stats_dtypes_shapes.items()}]

    @property
    def _exploring(self) -> bool:
        """Whether tuning still uses local moves, which can mend a fit that misses the mass."""
        return self.tune and not self.choice.from_prior and bool(self._ends)

    def begin(self) -> None:
        self.paired = self.met = self.exact = False
        self.explored = 1.0  # the acceptance rate around the fit, while tuning
        super().begin()
        check_bound(self.problem, self.choice, self.sampler.state()[None])

    def moves(self) -> list[Move]:
        if self.choice.from_prior:
            return [move(PRIOR)]
        if self._exploring:
            return super().moves()
        degrees = degrees_of_freedom(self.problem.continuous)
        misfit = min(MOST_MISFIT, 1 - self.explored)
        ladder = [(misfit * share, factor) for share, factor in WIDER_PROPOSALS if misfit]
        return [
            move(
                INDEPENDENCE, share, degrees=degrees, widening=widening(self.kernel.gaussians[0], x)
            )
            for share, x in (*ladder, (1.0, 1 + misfit))
        ]

    def adapt(self, states: np.ndarray) -> None:
        if (tries := self.sampler.tries[-1]) > 0:
            self.explored = self.sampler.successes[-1] / tries
        super().adapt(states)

    def advance(self) -> dict[str, Any]:
        sampler, bound = self.sampler, self.choice.log_likelihood_bound
        chains = 2 if self.paired and not self.met else 1
        acceptance, likelihood, log_uniform = take_steps(sampler, 1, chains, self.rate)
        stats: dict[str, Any] = {"acceptance_rate": acceptance}
        if bound is not None:
            if likelihood > bound:
                check_bound(self.problem, self.choice, sampler.states[:2])
            stats["exact"] = self.exact = self.exact or log_uniform < likelihood - bound
        if chains == 2:
            place = slice(POINT, POINT + self.problem.layout.size)
            self.met = np.array_equal(sampler.state(0)[place], sampler.state(1)[place])
        elif not self.paired and not self._exploring:
            left_behind = sampler.states[sampler.slot[0] ^ 1]
            sampler.state(1)[:], self.paired = left_behind, left_behind[LOG_PRIOR] > -np.inf
        # A regeneration is accepted from every state, so from the second chain's too.
        stats["met"] = self.met = self.met or self.exact
        return stats

    def freeze(self) -> None:
        self._ends = []
        super().freeze()

    def condition(self) -> None:
        super().condition()
        if self.paired and not self.met:
            others = slice(POINT + self.problem.continuous, POINT + self.problem.layout.size)
            self.sampler.state(1)[others] = self.sampler.state(0)[others]
            self.evaluate(self.sampler.state(1)[None])
