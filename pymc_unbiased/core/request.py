"""What a user asked of a run."""

import math
from typing import NamedTuple, Self

from pymc_unbiased.core.checks import one_of, positive_number, whole_number
from pymc_unbiased.core.errors import InvalidInputError

MOST_ESS, MOST_COUNT = 1e10, 10**15


class Request(NamedTuple):
    """What the user asked for; None leaves the choice to tuning."""

    target_ess: float
    replicates: int | None
    max_evaluations: float
    draws: int
    burn_in: int | None
    lag: int | None
    length: int | None
    limit: int  # on a pair's meeting time
    named: tuple[str, ...] | None = None  # the quantities that may not be declined; None for all
    method: str = "lagged"

    @classmethod
    def checked(
        cls,
        method: str,
        target_ess: float,
        replicates: int | None,
        max_evaluations: int | None,
        draws: int,
        burn_in: int | None,
        lag: int | None,
        length: int | None,
        max_meeting_time: int,
    ) -> Self:
        def optional(name: str, value: int | None, minimum: int) -> int | None:
            return None if value is None else whole_number(name, value, minimum, MOST_COUNT)

        one_of("method", method, ("lagged", "truncation"))
        if replicates is not None and max_evaluations is not None:
            raise InvalidInputError(
                "`replicates` and `max_evaluations` each size the run. Give one."
            )
        if method == "truncation" and lag is not None:
            raise InvalidInputError('`lag` belongs to method="lagged". Leave it out.')
        return cls(
            target_ess=positive_number("target_ess", target_ess, MOST_ESS),
            replicates=optional("replicates", replicates, 2),
            max_evaluations=optional("max_evaluations", max_evaluations, 1) or math.inf,
            draws=whole_number("draws", draws),
            burn_in=optional("burn_in", burn_in, 0),
            lag=optional("lag", lag, 1),
            length=optional("length", length, 1),
            limit=whole_number("max_meeting_time", max_meeting_time, 1, MOST_COUNT),
            method=method,
        )

    @property
    def draw_ess(self) -> float:
        """The bulk and tail effective sample size that the draws should have."""
        return min(self.draws, self.target_ess)

    @property
    def ambition(self) -> float:
        """The effective sample size that tuning should expect to serve."""
        return self.target_ess if self.replicates is None else 0.0
