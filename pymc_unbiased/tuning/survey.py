"""Ordinary chains of a frozen kernel, which fit the controls and measure what it achieves."""

from typing import Any, NamedTuple, Self

import numpy as np

from pymc_unbiased.core.declined import NO_MEAN, NOT_FINITE
from pymc_unbiased.core.plan import Controls
from pymc_unbiased.core.transport import SHEAR, WARP
from pymc_unbiased.tuning.control_variates import fit_controls, split_sums
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel
from pymc_unbiased.tuning.mixing import pooled_variance
from pymc_unbiased.tuning.moves import specify
from pymc_unbiased.tuning.pilots import Pilots, quantities_at

CHAINS, POOL = 4, 256
LARGEST = 1e70  # beyond which a fourth moment would overflow
# The search for a better trajectory may spend this share of what the replicates will. Each trial
# keeps this share of the steps, and must beat the survey's noise by leaving that of the price.
SEARCH_SHARE, SHORTENING, PRICE_LEFT = 0.2, 0.625, 0.88
# Trials cannot rank kernels if rare excursions make their prices this uncertain.
MOST_NOISE = 0.25
# An iteration's fixed work, in evaluations.
OVERHEAD = 1.0
# One step that replaces two is this much longer than each, and must be accepted this often.
LONGER_STEP, LEAST_ACCEPTANCE = 1.6, 0.7


class Survey(NamedTuple):
    kernel: Kernel
    states: np.ndarray  # (chain, draw, state)
    values: np.ndarray  # (chain, draw, quantity)
    thin: int
    controls: Controls
    variance: np.ndarray  # of each estimated quantity under the posterior
    autocorrelation_times: np.ndarray  # iterations per effective draw, with controls; 0 if unknown
    plain_times: np.ndarray  # the same without controls
    roughness: np.ndarray  # in iterations; see `Residuals`
    cost: float  # evaluations per iteration
    acceptance: float  # of the main move
    declined: np.ndarray  # see `core.declined`

    def declining(self, reasons: np.ndarray) -> Self:
        """Add reasons to decline quantities, which then have no say in the run's size."""
        declined = np.where(self.declined, self.declined, reasons)
        measures = "variance", "autocorrelation_times", "plain_times", "roughness"
        kept: dict[str, Any] = {x: np.where(declined, 0.0, getattr(self, x)) for x in measures}
        return self._replace(declined=declined, **kept)

    @property
    def autocorrelation_time(self) -> float:
        return float(self.autocorrelation_times.max()) or 1.0

    @property
    def plain_autocorrelation_time(self) -> float:
        return float(self.plain_times.max()) or 1.0

    @property
    def is_hindered(self) -> bool:
        return self.acceptance < LEAST_ACCEPTANCE or self.kernel.angle > 2 * QUARTER_TURN

    @property
    def pool(self) -> np.ndarray:
        """Evenly spaced states, for coupled chains to start from."""
        rows = self.states.reshape(-1, self.states.shape[-1])
        return rows[:: max(1, len(rows) // POOL)].copy()

    @property
    def reach(self) -> np.ndarray:
        """The furthest that each estimated quantity came from its mean; 0 if it never varied."""
        values = self.values[..., : len(self.variance)]
        mean, ends = values.mean(axis=(0, 1)), (values.min(axis=(0, 1)), values.max(axis=(0, 1)))
        return np.where(self.variance > 0, np.maximum(mean - ends[0], ends[1] - mean), 0.0)

    @property
    def price(self) -> float:
        """The evaluations that an effective draw costs, for the few worst quantities."""
        runners_up = float(np.sort(self.autocorrelation_times)[-3:].mean()) or 1.0
        return (self.autocorrelation_time * runners_up) ** 0.5 * (self.cost + OVERHEAD)


def survey(pilots: Pilots, kernel: Kernel, states: np.ndarray, rows: int, thin: int) -> Survey:
    problem = pilots.problem
    trace = pilots.advance(specify(kernel), states, rows, thin, with_sums=True)
    values = quantities_at(problem, trace.states)
    means, terms = split_sums(trace.sums, problem.estimated)
    finite = (abs(means) < LARGEST).all(axis=(0, 1))
    controls, residuals = fit_controls(np.where(finite, means, 0.0), terms)
    variance = np.where(finite, pooled_variance(values[..., : problem.estimated]), 0.0)
    declined = np.where(np.isfinite(means).all(axis=(0, 1)), NO_MEAN * ~finite, NOT_FINITE)
    # A quantity that is nearly always the same gives too rough a measure of mixing.
    changes = np.count_nonzero(np.diff(values[..., : problem.estimated], axis=1), axis=(0, 1))
    seen = (variance > 0) & (changes >= min(20, changes.max()))
    per_draw = np.divide(thin, variance, out=np.zeros(len(variance)), where=seen)
    autocorrelation_time, plain = residuals.variance * per_draw, residuals.plain_variance * per_draw
    roughness = thin * residuals.roughness * seen
    cost = trace.evaluations / (len(trace.states) * rows * thin)
    return Survey(
        kernel,
        trace.states,
        values,
        thin,
        controls,
        variance,
        autocorrelation_time,
        plain,
        roughness,
        cost,
        trace.acceptance(-1),
        declined,
    )


def search(pilots: Pilots, first: Survey, target_ess: float) -> Kernel:
    """Try ever shorter trajectories, for as long as that pays, as it does against a wall."""
    best, rows, start = first, first.states.shape[1], pilots.spent
    worst = np.argsort(first.autocorrelation_times)[-3:]
    noise = first.roughness[worst].mean() / (CHAINS * rows * first.thin)
    if noise > MOST_NOISE**2:
        return first.kernel
    while steps := int(SHORTENING * (kernel := best.kernel).steps):
        cost = CHAINS * rows * first.thin * best.cost * steps / kernel.steps
        allowed = SEARCH_SHARE * min(target_ess * best.price, pilots.budget - start)
        if pilots.spent - start + cost >= allowed:
            break
        step = min(kernel.angle / kernel.steps, kernel.step)
        shorter = kernel.but(angle=steps * step, step=step)
        trial = survey(pilots, shorter, best.states[:, -1], rows, first.thin)
        if trial.price > PRICE_LEFT * best.price:
            break
        best = trial
    return best.kernel


def economise(pilots: Pilots, first: Survey, target_ess: float, regardless: int) -> Kernel:
    """Take one long step in place of two, if cheaper with `regardless` iterations added."""
    kernel = first.kernel
    # A single step lingers in the long tails that call for shears and warps.
    if kernel.steps != 2 or kernel.transport.has(SHEAR, WARP):
        return kernel
    step = min(LONGER_STEP * kernel.angle / 2, QUARTER_TURN)
    single = kernel.but(step=step, angle=step)
    trial = survey(pilots, single, first.states[:, -1], first.states.shape[1], first.thin)
    cost, trial_cost = (
        x.cost * (regardless + target_ess * x.autocorrelation_time) for x in (first, trial)
    )
    return single if trial.acceptance > LEAST_ACCEPTANCE and trial_cost < cost else kernel
