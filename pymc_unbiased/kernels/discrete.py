"""Moves of integer coordinates, each maximally coupled."""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import call, inner
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.kernel_spec import TABLED_VALUES
from pymc_unbiased.core.target import POINT
from pymc_unbiased.kernels.acceptance import decide, evaluate, evaluate_proposals, log_density
from pymc_unbiased.kernels.proposals import coincides
from pymc_unbiased.kernels.sampler import Sampler, current, position, proposal
from pymc_unbiased.kernels.vectors import add, copy, normalise


@inner
def _choose(uniform: float, weights: np.ndarray, taken: np.ndarray, share: float) -> int:
    """Choose in proportion to the excess of `weights` over `share` times `taken`."""
    total = 0.0
    for index in range(len(weights)):
        total += max(weights[index] - share * taken[index], 0.0)
    left, choice = uniform * total, 0
    for index in range(len(weights)):
        excess = weights[index] - share * taken[index]
        if excess > 0 and left >= 0:
            left, choice = left - excess, index
    return choice


@inner
def _choose_pair(sampler: Sampler, start: int, count: int, chains: int) -> tuple[int, int]:
    """Draw from each chain's probabilities, so that the two agree as often as they can."""
    first = sampler.weights[0][start : start + count]
    second = sampler.weights[1][start : start + count]
    choice = _choose(sampler.rng.random(), first, first, 0.0)
    if chains == 1 or sampler.rng.random() * first[choice] <= second[choice] * (1 + 1e-14):
        return choice, choice
    return choice, _choose(sampler.rng.random(), second, first, 1.0)


@lazy
def gibbs(sampler: Sampler, site: Any, chains: int) -> None:
    """Draw one site from its full conditional, by trying every value."""
    place, count = POINT + site.coordinate, int(site.upper - site.lower) + 1
    for chain in range(chains):
        old, new = current(sampler, chain), proposal(sampler, chain)
        weights = sampler.weights[chain][:count]
        copy(old, new)
        for index in range(count):
            if site.lower + index == old[place]:
                weights[index] = log_density(old)
            else:
                new[place] = site.lower + index
                evaluate(sampler, new)
                weights[index] = log_density(new)
        normalise(weights)
    choices = _choose_pair(sampler, np.int64(0), count, chains)
    for chain in range(chains):
        value, new = site.lower + choices[chain], proposal(sampler, chain)
        if value != current(sampler, chain)[place]:
            if value != new[place]:
                new[place] = value
                evaluate(sampler, new)
            sampler.slot[chain] ^= 1
        sampler.acceptance[chain], sampler.runner_up[chain] = 1.0, 0.0


@lazy
def relabel(sampler: Sampler, move: Any, chains: int) -> None:
    """Propose all of a variable's sites at once, each from its own terms of the density.

    If the sites are independent given the rest, this is Gibbs sampling at a cost that does not
    grow with their number. If not, the acceptance rule keeps it exact.
    """
    sites = sampler.sites[move.first : move.last]
    lower, count = sites[0].lower, int(sites[0].upper - sites[0].lower) + 1
    for chain in range(chains):
        new, weights = proposal(sampler, chain), sampler.weights[chain]
        copy(current(sampler, chain), new)
        for value in range(count):
            for index in range(len(sites)):
                new[POINT + sites[index].coordinate] = lower + value
            call(sampler.site_scores, new, sampler.values)
            for index in range(len(sites)):
                weights[index * count + value] = sampler.values[move.first + index]
        for index in range(len(sites)):
            normalise(weights[index * count : (index + 1) * count])
        sampler.log_ratio[chain] = 0.0
    for index in range(len(sites)):
        place, start = POINT + sites[index].coordinate, index * count
        choices = _choose_pair(sampler, start, count, chains)
        for chain in range(chains):
            was, weights = int(current(sampler, chain)[place] - lower), sampler.weights[chain]
            proposal(sampler, chain)[place] = lower + choices[chain]
            if was != choices[chain]:
                odds = weights[start + was] / weights[start + choices[chain]]
                sampler.log_ratio[chain] += math.log(odds)
    evaluate_proposals(sampler, chains)
    decide(sampler, chains)


@inner
def _change(sampler: Sampler, chain: int, site: Any, value: float) -> None:
    """Put `value` in the proposal. One out of range is refused unseen: it may be an index."""
    if site.lower <= value <= site.upper and abs(value) < 2.0**53:
        proposal(sampler, chain)[POINT + site.coordinate] = value
    else:
        sampler.log_ratio[chain] = -np.inf


@inner
def _log_cell(site: Any, value: float) -> float:
    """Return the log probability that the site's Cauchy proposal rounds to `value`."""
    standard = (value - site.center) / site.scale
    return math.log(math.atan2(1 / site.scale, 1 + standard**2 - 0.25 / site.scale**2))


@lazy
def step_integer(sampler: Sampler, site: Any, chains: int, link: int) -> None:
    """Propose one site, by a rounded Cauchy draw or a rounded normal step of random scale.

    Unless `link` is negative, the continuous coordinates follow by the shifts at that row.
    """
    place, noise = POINT + site.coordinate, sampler.rng.standard_normal()
    independent = sampler.rng.random() < 0.5
    scale = (0.5 + site.scale) * math.exp(sampler.rng.standard_normal())
    if link >= 0:
        # A shift follows a curved ridge only so far.
        scale = max(scale * math.exp(-2 * sampler.rng.random()), min(scale, 1.0))
    start = current(sampler, np.int64(0))[place]
    value = start + np.rint(scale * noise)
    if independent:
        value = np.rint(site.center + site.scale * noise / sampler.rng.standard_normal())
    for chain in range(chains):
        was = current(sampler, chain)[place]
        copy(current(sampler, chain), proposal(sampler, chain))
        sampler.log_ratio[chain] = 0.0
        if independent:
            sampler.log_ratio[chain] = _log_cell(site, was) - _log_cell(site, value)
        elif chain == 1 and not coincides(sampler, (start - was) / scale, noise):
            value = was - np.rint(scale * noise)
        _change(sampler, chain, site, value)
        if link >= 0 and sampler.log_ratio[chain] > -np.inf:
            point = position(sampler, proposal(sampler, chain))
            if site.upper - site.lower < TABLED_VALUES:
                add(1.0, sampler.shifts[link + int(value - site.lower)], point)
                add(-1.0, sampler.shifts[link + int(was - site.lower)], point)
            else:
                add(value - was, sampler.shifts[link], point)
                add(math.asinh(value) - math.asinh(was), sampler.shifts[link + 1], point)
    evaluate_proposals(sampler, chains)
    decide(sampler, chains)


@lazy
def transfer(sampler: Sampler, move: Any, chains: int) -> None:
    """Move an amount from one site to another, for variables whose total is held fixed."""
    count = move.last - move.first
    first = int(sampler.rng.random() * count)
    second = (first + 1 + int(sampler.rng.random() * (count - 1))) % count
    giver, taker = sampler.sites[move.first + first], sampler.sites[move.first + second]
    scale, noise = 0.7 + min(giver.scale, taker.scale), sampler.rng.standard_normal()
    amount, place = np.rint(scale * noise), POINT + taker.coordinate
    for chain in range(chains):
        old = current(sampler, chain)
        if chain == 1:
            shift = current(sampler, np.int64(0))[place] - old[place]
            amount = amount + shift if coincides(sampler, shift / scale, noise) else -amount
        copy(old, proposal(sampler, chain))
        sampler.log_ratio[chain] = 0.0
        _change(sampler, chain, taker, old[place] + amount)
        _change(sampler, chain, giver, old[POINT + giver.coordinate] - amount)
    evaluate_proposals(sampler, chains)
    decide(sampler, chains)
