"""The compiled loops behind one increment: across chain lengths, and across levels.

The gap between two levels' means is the mean of a function of two independent chains, one on
each level. Offer to swap their points, and accept with Barker's probability p. That keeps both
posteriors, so the fine quantity less the coarse one, averaged over swapping and not swapping, has
the gap as its mean. As the levels agree, p tends to 1/2 and the two outcomes cancel.

Every loop starts from the samplers' current states.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.jit.functions import call, entry, inner
from pymc_unbiased.core.target import LOG_PRIOR, LOWER, POINT, SEED
from pymc_unbiased.kernels.acceptance import evaluate_point
from pymc_unbiased.kernels.chains import correction_weight, set_phase
from pymc_unbiased.kernels.iteration import accumulate, iterate
from pymc_unbiased.kernels.sampler import REVERSED, Sampler, current, same_point
from pymc_unbiased.kernels.vectors import add, copy

# Beyond these log odds, for or against, no swap is offered: quantities may overflow there.
LONGEST_ODDS = 30.0


class Swap(NamedTuple):
    shared: np.ndarray  # where each coarse coordinate lies in the fine point
    thin: int  # iterations of each chain in one step


@inner
def _together(sampler: Sampler) -> bool:
    return same_point(sampler, current(sampler, np.int64(0)), current(sampler, np.int64(1)))


@inner
def _advance(sampler: Sampler, iterations: int, coupled: bool, meet: bool) -> None:
    """Move the first chain, and with it the second if `coupled`."""
    for _ in range(iterations):
        merged = coupled and _together(sampler)
        iterate(sampler, 1 + (coupled and not merged), meet, 0.0)
        if merged:
            copy(current(sampler, np.int64(0)), current(sampler, np.int64(1)))


@inner
def _add_gap(
    fine: Sampler,
    coarse: Sampler,
    fine_state: np.ndarray,
    coarse_state: np.ndarray,
    weight: float,
    sums: np.ndarray,
) -> None:
    coarse_state[SEED] = fine_state[SEED]
    call(fine.quantities, fine_state, fine.values)
    call(coarse.quantities, coarse_state, coarse.values)
    add(-1.0, coarse.values, fine.values[: len(sums)])
    add(weight, fine.values, sums)


@inner
def _log_ratio(first: np.ndarray, second: np.ndarray) -> float:
    """Compare densities in the models' own coordinates, since their transports may differ."""
    return (first[LOG_PRIOR] - second[LOG_PRIOR]) + (first[LOWER] - second[LOWER])


@inner
def _add_swap(
    fine: Sampler, coarse: Sampler, swap: Swap, chain: int, weight: float, sums: np.ndarray
) -> None:
    """Coordinates that only the fine level has stay as they are."""
    x, y = current(fine, chain), current(coarse, chain)
    new_x, new_y = fine.states[REVERSED], coarse.states[REVERSED]
    copy(x, new_x)
    copy(y, new_y)
    for index in range(len(swap.shared)):
        new_x[POINT + swap.shared[index]] = y[POINT + index]
        new_y[POINT + index] = x[POINT + swap.shared[index]]
    probability = 0.0
    evaluate_point(coarse, coarse.density, new_y, 0.0)
    if new_y[LOG_PRIOR] > -np.inf:
        evaluate_point(fine, fine.density, new_x, 0.0)
        odds = _log_ratio(new_x, y) - _log_ratio(x, new_y)
        if abs(odds) < LONGEST_ODDS:
            probability = 1 / (1 + math.exp(-odds))
            _add_gap(fine, coarse, new_x, new_y, weight * probability, sums)
    _add_gap(fine, coarse, x, y, weight * (1 - probability), sums)


@entry
def run_lagged_swaps(
    fine: Sampler,
    coarse: Sampler,
    swap: Swap,
    burn_in: int,
    lag: int,
    length: int,
    limit: int,
    sums: np.ndarray,
) -> int:
    """Add an unbiased gap between two levels to `sums`, from a lagged pair on each.

    Times are in steps. Returns when both pairs had met, or -1 if that is later than `limit`.
    """
    time, met, last = np.int64(0).item(), -1, burn_in + length - 1
    while met < 0 or time <= last:
        coupled = met < 0 and time >= lag
        if coupled and _together(fine) and _together(coarse):
            met = time - lag
            continue
        if coupled and time - lag >= limit:
            break
        set_phase(fine, time, burn_in, lag)
        set_phase(coarse, time, burn_in, lag)
        _advance(fine, swap.thin, coupled, coupled)
        _advance(coarse, swap.thin, coupled, coupled)
        correction = correction_weight(time, burn_in, lag, last) if coupled else 0
        weight = correction + (burn_in <= time <= last)
        if weight != 0:
            _add_swap(fine, coarse, swap, np.int64(0), weight / length, sums)
        if correction != 0:
            _add_swap(fine, coarse, swap, np.int64(1), -correction / length, sums)
        time += 1
    return met


@entry
def run_top_and_bottom(
    fine: Sampler,
    coarse: Sampler,
    swap: Swap,
    lead: int,
    coupled: bool,
    burn_in: int,
    length: int,
    sums: np.ndarray,
) -> None:
    """Add the top chain's average over `length` steps to `sums`, less the bottom's if `coupled`.

    The top chain first makes `lead` steps alone, and then both make `burn_in` on shared noise.
    The average is of the gap between two levels or, if `swap` shares nothing, of the terms of
    `fine` alone.
    """
    across = len(swap.shared) > 0
    for time in range(-lead, burn_in + length):
        both = coupled and time >= 0
        if both and _together(fine) and (not across or _together(coarse)):
            return
        _advance(fine, swap.thin, both, np.bool_(False))
        if across:
            _advance(coarse, swap.thin, both, np.bool_(False))
        for chain in range((1 + both) * (time >= burn_in)):
            weight = (1 - 2 * chain) / length
            if across:
                _add_swap(fine, coarse, swap, chain, weight, sums)
            else:
                accumulate(fine, chain, weight, sums)
