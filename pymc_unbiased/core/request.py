"""What a user asked of a run."""

from typing import NamedTuple


class Request(NamedTuple):
    """What the user asked for; None leaves the choice to tuning."""

    target_ess: float
    replicates: int | None
    budget: float
    draws: int
    burn_in: int | None
    lag: int | None
    length: int | None
    limit: int
    named: tuple[str, ...] | None = None  # the quantities that may not be declined; None for all

    @property
    def ambition(self) -> float:
        """The effective sample size that tuning should expect to serve."""
        return self.target_ess if self.replicates is None else 0.0
