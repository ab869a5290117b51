"""Rates and guarantees for four samplers whose noise acts only on the velocity.

The modified norm is that of Dolbeault, Mouhot and Schmeiser (2015), "Hypocoercivity for linear
kinetic equations conserving mass". Its use for intervals follows Birrell and Rey-Bellet,
"Concentration inequalities and performance guarantees for hypocoercive MCMC samplers". The
constants are this package's own derivation.
"""

import math
from dataclasses import dataclass

from scipy.optimize import minimize_scalar

from pymc_unbiased.bounds.markov.finite_time import Guarantee, Tail, checked_spread
from pymc_unbiased.core.checks import non_negative_number, one_of, positive_number, whole_number
from pymc_unbiased.core.errors import InvalidInputError

SAMPLERS = ("langevin", "randomized_hmc", "bouncy_particle", "zig_zag")


def _peak(a: float, b: float) -> float:
    """The largest value of ``a t² + b t (1 - t)`` for t in [0, 1]."""
    return a if b <= 2 * a else b / (4 * (1 - a / b))


@dataclass(frozen=True, kw_only=True)
class Hypocoercive:
    """An exact continuous-time sampler of the density ``exp(-U)``, and what is known of U.

    The results hold if the constants are true bounds and U is smooth. They do not cover a
    time-discretised or Metropolis-corrected sampler, or constants estimated from a run.

    Parameters
    ----------
    sampler
        ``"langevin"``, ``"randomized_hmc"``, ``"bouncy_particle"`` or ``"zig_zag"``.
    gap
        κ with ``κ Var(h) ≤ E|∇h|²`` under the target, for every h. A positive lower bound on the
        eigenvalues of the Hessian of U will do.
    concavity
        K with no eigenvalue of the Hessian of U below ``-K``. It is 0 for a log-concave target.
    speed
        The standard deviation of each component of the velocity.
    dimension
        The number of coordinates. The bouncy particle needs it.
    hessian_bound
        An upper bound on the diagonal of the Hessian of U. The zig-zag needs it.

    Examples
    --------
    >>> dynamics = pmu.markov.Hypocoercive(sampler="langevin", gap=1, concavity=0)
    >>> round(dynamics.rate(refresh_rate=1), 4)
    0.079
    >>> guarantee = dynamics.guarantee(max_deviation=1, log_start_norm=0, refresh_rate=1)
    >>> round(guarantee.half_width(1000), 4)
    0.5198
    """

    sampler: str
    gap: float
    concavity: float
    speed: float = 1.0
    dimension: int | None = None
    hessian_bound: float | None = None

    def __post_init__(self) -> None:
        one_of("sampler", self.sampler, SAMPLERS)
        positive_number("gap", self.gap)
        non_negative_number("concavity", self.concavity)
        positive_number("speed", self.speed)
        if self.dimension is not None:
            whole_number("dimension", self.dimension, 1)
        elif self.sampler == "bouncy_particle":
            raise InvalidInputError("The bouncy particle's rate depends on `dimension`. Give it.")
        if self.hessian_bound is None:
            if self.sampler == "zig_zag":
                raise InvalidInputError("The zig-zag's rate depends on `hessian_bound`. Give it.")
        elif positive_number("hessian_bound", self.hessian_bound) < self.gap:
            raise InvalidInputError(
                f"No density has `gap` ({self.gap:g}) above `hessian_bound` "
                f"({self.hessian_bound:g}). `gap` is the reciprocal of a Poincaré constant."
            )

    @property
    def _frequency(self) -> float:
        return self.speed * math.sqrt(self.gap)

    def _coupling(self, friction: float) -> float:
        """Bound how strongly the dynamics mix the velocity's modes into the position's."""
        bend = self.concavity / self.gap
        coupling = math.sqrt(_peak(2, friction * friction + 2 * bend))
        if self.sampler == "bouncy_particle" and self.dimension:
            coupling += math.sqrt(5) * (1 + math.sqrt(self.dimension * _peak(1, bend)))
        if self.sampler == "zig_zag" and self.hessian_bound:
            coupling += math.sqrt(_peak(4, 4 * bend + 2 * self.hessian_bound / self.gap))
        return coupling

    def _epsilon_and_rate(self, refresh_rate: float | None) -> tuple[float, float]:
        """The best weight ε of the cross term in the modified norm, and the rate in that norm."""
        if refresh_rate is None:
            refresh_rate = self.best_refresh_rate()
        z = positive_number("refresh_rate", refresh_rate) / self._frequency
        r = self._coupling(z)
        epsilon = z * (6 - 2 * r / math.hypot(math.sqrt(2), r)) / (9 + 4 * r * r)
        # The smaller eigenvalue as determinant over larger, since the usual form cancels.
        larger = (z - epsilon / 2 + math.hypot(z - 1.5 * epsilon, epsilon * r)) / 2
        rate = self._frequency * epsilon * ((z - epsilon) / 2 - epsilon * r * r / 4) / larger
        if not 0 < rate < math.inf:
            raise InvalidInputError(
                "These constants are too far apart for the rate to be held in a float. Rescale "
                "the coordinates, and keep `refresh_rate` near `speed * sqrt(gap)`."
            )
        return epsilon, rate

    def rate(self, refresh_rate: float | None = None) -> float:
        """A lower bound on the exponential rate at which the process forgets its start.

        `refresh_rate` is the friction, for Langevin dynamics. By default it is the best.
        """
        return self._epsilon_and_rate(refresh_rate)[1]

    def best_refresh_rate(self) -> float:
        """The friction or refresh rate that gives long runs the narrowest interval."""

        def log_variance(log_refresh_rate: float) -> float:
            epsilon, rate = self._epsilon_and_rate(math.exp(log_refresh_rate))
            return 2 * math.log1p(epsilon / 4) - math.log(rate)

        centre = math.log(self._frequency * self._coupling(0))
        return math.exp(minimize_scalar(log_variance, bounds=(centre - 4, centre + 4)).x)

    def guarantee(
        self,
        *,
        max_deviation: float,
        log_start_norm: float,
        variance: float | None = None,
        refresh_rate: float | None = None,
    ) -> Guarantee:
        """Intervals, run lengths and steady-state bounds for a bounded quantity.

        Parameters
        ----------
        max_deviation
            An upper bound on the quantity's distance from its mean. Its range always is one.
        log_start_norm
            0 for a start drawn from the target; otherwise see `gaussian_log_start_norm`. A fixed
            starting point has no finite value.
        variance
            An upper bound on its variance under the target. A quarter of its squared range always
            is one.
        refresh_rate
            The rate at which the run redraws its velocity, or its friction. By default
            `best_refresh_rate`, which the run must then use.
        """
        variance, max_deviation = checked_spread(variance, max_deviation)
        epsilon, rate = self._epsilon_and_rate(refresh_rate)
        tail = Tail(
            variance=2 * (1 + epsilon / 4) ** 2 * variance / rate,
            scale=(1 + epsilon / 2) * max_deviation / rate,
            log_start_norm=non_negative_number("log_start_norm", log_start_norm)
            - math.log1p(-epsilon / 2) / 2,
        )
        return Guarantee((tail,), max_deviation)
