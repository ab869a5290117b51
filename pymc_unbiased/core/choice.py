"""What a user's step method asks of the kernel."""

from typing import NamedTuple


class Choice(NamedTuple):
    """None leaves a setting to tuning. The default leaves everything."""

    independent: bool = False  # an independence sampler, or else pCN
    from_prior: bool = False  # the textbook algorithm, or else one around a fit
    step_size: float | None = None
    log_likelihood_bound: float | None = None
    dynamics: int | None = None  # the kind of move, for a step that keeps a velocity
    duration: float | None = None  # of its motion between draws
    rate: float | None = None  # at which the velocity is renewed

    @property
    def draws_from_prior(self) -> bool:
        return self.independent and self.from_prior
