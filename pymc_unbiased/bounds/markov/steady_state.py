"""The largest stationary mean within a budget of entropy rate, and the chain that attains it.

The bound is that of Dupuis, Katsoulakis, Pantazis and Plecháč (2016); see `gibbs`.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse

from pymc_unbiased.bounds.markov.chain import Chain
from pymc_unbiased.bounds.markov.equilibrium import Equilibrium
from pymc_unbiased.bounds.markov.krylov import NotConvergedError
from pymc_unbiased.bounds.markov.tilting import (
    Tilt,
    holding_tilt,
    log_ratios,
    tilt_by_elimination,
    tilt_by_iteration,
)

MAX_MULTIPLIERS = 80
MAX_SWEEPS = 200
# The search ends when the bound is within this share of its shift from a chain that exists...
RELATIVE_TOLERANCE = 1e-9
# ...or within this share of the range of f.
ABSOLUTE_TOLERANCE = 1e-13
# Rounding can stop it sooner. A gap wider than this share of the range is an error.
LARGEST_GAP = 1e-7


@dataclass(frozen=True)
class Mixture:
    """A mixture of the stationary flows of two chains.

    The mean is linear in the flows and the entropy rate convex, so it keeps to the budget. No
    single tilt need do so closely, as when the worst case divides its time between two wells.
    """

    within: Tilt
    beyond: Tilt
    share: float

    @property
    def mean(self) -> float:
        return self.within.mean + self.share * (self.beyond.mean - self.within.mean)

    def matrix(self, baseline: Chain) -> sparse.csr_array:
        """The transition matrix or generator, with every move of the baseline still possible."""
        with np.errstate(divide="ignore"):
            shares = np.log1p(-self.share), np.log(self.share)
        tilts = self.within, self.beyond
        masses = [share + tilt.log_law for share, tilt in zip(shares, tilts, strict=True)]
        values = np.zeros(baseline.moves.nnz)
        for mass, tilt in zip(masses, tilts, strict=True):
            log_weight = (mass - np.logaddexp(*masses))[baseline.source]
            if values.size:
                values += baseline.moves.data * np.exp(
                    log_weight + log_ratios(baseline, tilt.potential)
                )
        values = np.maximum(values, np.minimum(baseline.moves.data, 1e-300))
        if not baseline.continuous:
            values /= baseline.row_sums(values)[baseline.source]
        return Chain(baseline.with_values(values), baseline.continuous).matrix()


def _best_mixture(tilts: list[Tilt], budget: float) -> Mixture:
    within = [tilt for tilt in tilts if tilt.rate <= budget]
    beyond = [tilt for tilt in tilts if tilt.rate > budget]
    mixtures = [Mixture(tilt, tilt, 0.0) for tilt in within]
    mixtures += [
        Mixture(a, b, (budget - a.rate) / (b.rate - a.rate)) for a, b in product(within, beyond)
    ]
    return max(mixtures, key=lambda mixture: mixture.mean)


def _next_multiplier(tilts: list[Tilt], mixture: Mixture, budget: float, stalled: bool) -> float:
    within, beyond = mixture.within, mixture.beyond
    if stalled and mixture.share > 0:
        # The slope of the chord: it lands at once on a kink in λ.
        return (beyond.rate - within.rate) / (beyond.mean - within.mean)
    before, last = tilts[-2:]
    power = 2.0
    if min(before.rate, before.multiplier, last.rate) > 0 and before.multiplier != last.multiplier:
        power = math.log(last.rate / before.rate) / math.log(last.multiplier / before.multiplier)
    if last.rate <= 0 or last.multiplier <= 0 or power <= 0:
        return math.nan
    return last.multiplier * math.exp(np.clip(math.log(budget / last.rate) / power, -4, 4))


def _likeliest_paths(chain: Chain, f: np.ndarray, tilt: Tilt) -> tuple[float, np.ndarray]:
    """Follow each state's likeliest move. Return the mean round the cycle, and sums above it."""
    home, ratios = np.argmax(tilt.log_law), log_ratios(chain, tilt.potential)
    likeliest = np.lexsort((ratios + np.log(chain.moves.data), chain.source))
    following = chain.target[likeliest[chain.moves.indptr[1:] - 1]]
    first, sums = following[home], np.stack([f, np.ones(f.size)])
    following[home], sums[:, home] = home, 0
    for _ in range(f.size.bit_length()):
        sums, following = sums + sums[:, following], following[following]
    if (following != home).any():
        return tilt.mean, tilt.potential / tilt.multiplier
    mean = (f[home] + sums[0, first]) / (1 + sums[1, first])
    return mean, sums[0] - mean * sums[1]


def _cycle_bound(chain: Chain, f: np.ndarray, tilt: Tilt) -> float:
    """Bound the mean of f round any cycle, which in discrete time bounds every alternative.

    Any potential gives such a bound. Bellman-Ford sweeps make it exact, if `tilt` already runs
    round the best cycle; the multiplier would have to grow without limit to show as much.
    """
    mean, potential = _likeliest_paths(chain, f, tilt)
    for _ in range(MAX_SWEEPS):
        gains = f + np.maximum.reduceat(chain.change(potential), chain.moves.indptr[:-1])
        if gains.max() <= mean + ABSOLUTE_TOLERANCE * (1 + np.abs(potential).max()):
            break
        potential = potential + np.maximum(gains - mean, 0)
    return float(gains.max())


def _search(
    equilibrium: Equilibrium, f: np.ndarray, budget: float, start: Tilt
) -> tuple[float, Mixture]:
    """Maximise the mean of `f`, which has mean zero and range one."""
    chain, plan = equilibrium.chain, equilibrium.elimination
    tilts, upper = [start], float(f.max())
    variance = equilibrium.asymptotic_variance(f)
    # c is the Lagrange multiplier of `tilting`. No value below the budget bounds anything.
    c = max(budget, min(math.sqrt(2 * budget / max(variance, 1e-300)), 4 * chain.leaving.max()))
    gap = min(upper, 2 * budget / c)
    too_low, too_high, stalls = 0.0, math.inf, 0
    for _ in range(MAX_MULTIPLIERS):
        # Early multipliers are far from the best, and need not be solved closely.
        loose = 1e-3 * gap * min(1.0, 10 * gap / upper)
        accuracy = c * max(loose, RELATIVE_TOLERANCE * gap / 100, ABSOLUTE_TOLERANCE / 10)
        best = max(tilts, key=lambda tilt: tilt.objective(c))
        if plan is None:
            try:
                growth, tilt = tilt_by_iteration(chain, f, c, best, accuracy)
            except NotConvergedError:
                if len(tilts) == 1:
                    raise
                break
        else:
            growth, tilt = tilt_by_elimination(chain, plan, f, c, best, accuracy)
        upper = min(upper, (growth + budget) / c)
        tilts.append(tilt)
        mixture = _best_mixture(tilts, budget)
        if not chain.continuous and mixture.share == 0 and tilt.multiplier > 100:
            upper = min(upper, _cycle_bound(chain, f, tilt))
        gap, previous = upper - mixture.mean, gap
        stalls = stalls + 1 if gap > 0.9 * previous else 0
        if gap <= RELATIVE_TOLERANCE * upper + ABSOLUTE_TOLERANCE or (
            stalls > 2 and gap <= LARGEST_GAP * upper
        ):
            break
        too_low, too_high = (c, too_high) if tilt.rate <= budget else (too_low, c)
        last, c = c, _next_multiplier(tilts, mixture, budget, stalled=gap > previous / 4)
        if not too_low < c < too_high:
            c = (
                _next_multiplier(tilts, mixture, budget, stalled=True)
                if mixture.share > 0
                else 10 * last
            )
        if plan is None and not chain.continuous:
            c = min(c, 3 * max(last, 1.0))  # Iteration needs a start from nearby.
    if not abs(gap) <= LARGEST_GAP:
        raise NotConvergedError
    return max(upper, mixture.mean), mixture


def largest_mean(equilibrium: Equilibrium, f: np.ndarray, budget: float) -> tuple[float, Mixture]:
    """Return the upper bound on an alternative's stationary mean, and a chain that attains it."""
    baseline = Tilt(0.0, np.zeros(f.size), equilibrium.log_law, mean=0.0, rate=0.0)
    mean, span = equilibrium.mean(f), float(np.ptp(f))
    if budget == 0 or mean == f.max():
        return mean, Mixture(baseline, baseline, 0.0)
    chain, scaled = equilibrium.chain, equilibrium.centred(f) / span
    holding_costs = np.where(f == f.max(), -chain.log_staying, np.inf)
    # Iteration is slow to reach this limit, since the tilts on the way are full of traps.
    if equilibrium.elimination is None and holding_costs.min() <= budget:
        held = holding_tilt(chain, scaled, int(holding_costs.argmin()))
        return float(f.max()), Mixture(held, held, 0.0)
    try:
        shift, mixture = _search(equilibrium, scaled, budget, baseline)
    except NotConvergedError:
        equilibrium.switch_to_elimination()
        shift, mixture = _search(equilibrium, scaled, budget, baseline)
    return float(f.max() if shift >= scaled.max() else min(mean + span * shift, f.max())), mixture
