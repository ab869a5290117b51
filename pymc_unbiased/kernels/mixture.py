"""The fitted mixture, with one component for each mode, and which of them shapes a local move."""

import math

import numpy as np

from pymc_unbiased.core.jit.functions import inner
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.kernel_spec import TABLED_VALUES
from pymc_unbiased.core.target import LOG_PRIOR, POINT
from pymc_unbiased.kernels.sampler import OFFSET, Sampler, current, position, proposal
from pymc_unbiased.kernels.vectors import dot, normalise, whiten

# A histogram of many values covers only those that were seen, so it is mixed with a logistic law.
LOGISTIC_SHARE = 0.02


@lazy
def log_integer_law(sampler: Sampler, component: int, state: np.ndarray) -> float:
    """Return the log probability of a state's integers under a component's histograms."""
    histograms, bins, total = sampler.histograms[component], sampler.bins[component], 0.0
    for index in range(len(sampler.sites)):
        # A site that takes a remainder has bins of no width, and no law of its own.
        if bins[index, 1]:
            site, chance = sampler.sites[index], 0.0
            place = (state[POINT + site.coordinate] - bins[index, 0]) // bins[index, 1]
            if 0 <= place < histograms.shape[1]:
                chance = histograms[index, int(place)] / bins[index, 1]
            if site.upper - site.lower >= TABLED_VALUES:
                gap = abs(state[POINT + site.coordinate] - site.center)
                far, near = math.exp((gap + 0.5) / site.scale), math.exp((gap - 0.5) / site.scale)
                chance += LOGISTIC_SHARE * (1 / (1 + near) - 1 / (1 + far) - chance)
            total += math.log(chance)
    for group in range(len(sampler.totals)):
        if shortfall(sampler, group, state):
            return -np.inf
    return total


@inner
def draw_integer(sampler: Sampler, component: int, index: int) -> float:
    """Draw one site from the law of `log_integer_law`, which may leave its bounds."""
    site, uniform = sampler.sites[index], sampler.rng.random()
    if site.upper - site.lower >= TABLED_VALUES and sampler.rng.random() < LOGISTIC_SHARE:
        return np.rint(site.center + site.scale * math.log(uniform / (1 - uniform)))
    place, bins = (
        pick(sampler.histograms[component, index], uniform),
        sampler.bins[component, index],
    )
    return bins[0] + place * bins[1] + int(sampler.rng.random() * bins[1])


@inner
def shortfall(sampler: Sampler, group: int, state: np.ndarray) -> float:
    """Return what a group of sites lacks of its fixed total."""
    left = sampler.totals[group, 3]
    for index in range(int(sampler.totals[group, 0]), int(sampler.totals[group, 1])):
        left -= state[POINT + sampler.sites[index].coordinate]
    return left


@inner
def log_mixture(sampler: Sampler, state: np.ndarray, degrees: float, integers: bool) -> float:
    """Return the log density up to a constant, and leave each component's `responsibility`.

    The components are Student's t laws or, with no `degrees`, Gaussians.
    """
    white, terms = sampler.vectors[OFFSET], sampler.responsibility
    for component in range(len(terms)):
        whiten(sampler, component, position(sampler, state), sampler.center[component], white)
        fall = dot(white, white)
        if degrees:
            fall = (degrees + len(white)) * math.log1p(fall / degrees)
        term = math.log(sampler.weight[component]) - sampler.log_volume[component] - fall / 2
        terms[component] = term + (log_integer_law(sampler, component, state) if integers else 0.0)
    return normalise(terms)


@inner
def pick(shares: np.ndarray, uniform: float) -> int:
    """Return an index with these probabilities."""
    index, left = 0, uniform - shares[0]
    while left >= 0 and index + 1 < len(shares):
        index += 1
        left -= shares[index]
    return index


@inner
def choose_components(sampler: Sampler, chains: int) -> None:
    """Give each chain's local move a Gaussian, drawn by its responsibility for the state."""
    sampler.component[0] = sampler.component[1] = 0
    if len(sampler.weight) > 1:
        uniform = sampler.rng.random()
        for chain in range(chains):
            _weigh(sampler, current(sampler, chain))
            sampler.component[chain] = component = pick(sampler.responsibility, uniform)
            sampler.log_choice[chain] = math.log(sampler.responsibility[component])


@inner
def correct_for_choice(sampler: Sampler, chains: int) -> None:
    """The reverse move would have had to draw the same Gaussian."""
    for chain in range(chains * (len(sampler.weight) > 1)):
        if proposal(sampler, chain)[LOG_PRIOR] > -np.inf:
            _weigh(sampler, proposal(sampler, chain))
            share = sampler.responsibility[sampler.component[chain]]
            sampler.log_ratio[chain] += math.log(share) - sampler.log_choice[chain]


@inner
def _weigh(sampler: Sampler, state: np.ndarray) -> None:
    log_mixture(sampler, state, 4.0 + sampler.center.shape[1], np.bool_(False))


@inner
def in_one_mode(sampler: Sampler, chains: int) -> bool:
    return chains == 2 and sampler.component[0] == sampler.component[1]
