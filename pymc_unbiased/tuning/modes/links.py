"""Integers that the continuous coordinates follow so closely that neither can move alone.

A link is a shift of the continuous coordinates that goes with a change of one site: a row for
each value of a site with few, or for a site with many, a row per unit of the value and a row per
unit of its inverse hyperbolic sine, which follows a rate on the log scale.
"""

import numpy as np

from pymc_unbiased.core.kernel_spec import TABLED_VALUES
from pymc_unbiased.core.target import Problem, log_densities, points
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes.geometry import switches
from pymc_unbiased.tuning.modes.optimise import LocalFit, contenders, optimise
from pymc_unbiased.tuning.pilots import Pilots

MOST_PROBES, MOST_LINKS = 24, 8
# A value matters if its log mass is within this of the best, and needs a link if the continuous
# coordinates must move by this many standard deviations.
WITHIN, FAR = 12.0, 3.0
# A wide site is linked if it explains this share of some coordinate's variance.
EXPLAINED = 0.8


def unseen_neighbours(problem: Problem, states: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Return the point `base` with one site changed, for each tabled value that `states` lack."""
    seen, neighbours = points(states, problem.layout.size), []
    for site in problem.sites[problem.sites["upper"] - problem.sites["lower"] < TABLED_VALUES]:
        values = np.arange(site["lower"], site["upper"] + 1)
        for value in np.setdiff1d(values, seen[..., site["coordinate"]]):
            neighbours.append((site["coordinate"], value))
    chosen = neighbours[:: 1 + len(neighbours) // 512]
    at = np.tile(base, (len(chosen), 1))
    for row, (coordinate, value) in zip(at, chosen, strict=True):
        row[coordinate] = value
    return at


def probe_values(
    pilots: Pilots, kernel: Kernel, best: LocalFit
) -> tuple[dict[int, np.ndarray], list[LocalFit]]:
    """Hold a site at a value that the best pilot never took, and let the rest climb.

    Return the links that this finds, and pilots at the values that turn out to matter.
    """
    problem = pilots.problem
    size, base = problem.continuous, points(best.states[-1], problem.layout.size)
    if not size or problem.bracketed or not (problem.follows_gradient or size <= 8):
        return {}, []
    starts = pilots.evaluate(unseen_neighbours(problem, best.states, base))
    starts = starts[np.argsort(-log_densities(starts), kind="stable")]
    drops = log_densities(best.states[-1]) - log_densities(starts)
    starts = starts[np.isfinite(drops) & (drops > FAR**2 / 2)]
    most = int(min(MOST_PROBES, pilots.left / (2000 if problem.follows_gradient else 20_000)))
    if not len(starts) or not most:
        return {}, []
    starts = starts[np.unique(np.linspace(0, len(starts) - 1, most).astype(int))]
    held = Kernel(kernel.gaussians, kernel.sites[:0], uses_gradient=True)
    found = contenders(problem, optimise(pilots, held, np.vstack([best.states[-1:], starts])), [])
    changes = [np.flatnonzero(points(x.states[-1], len(base))[size:] != base[size:]) for x in found]
    home = next((x for x, changed in zip(found, changes, strict=True) if not len(changed)), best)
    links: dict[int, np.ndarray] = {}
    pilots_there = []
    for local_fit, changed in zip(found, changes, strict=True):
        if not len(changed) or local_fit.log_mass < home.log_mass - WITHIN:
            continue
        pilots_there.append(local_fit)
        shift = points(local_fit.settled.mean(axis=0) - home.settled.mean(axis=0), size)
        # What is within the noise of two short runs is better left out.
        shift *= abs(shift) > FAR * np.minimum(home.gaussian.spread, local_fit.gaussian.spread)
        if shift.any() and not switches(pilots, home, local_fit).any():
            site = kernel.sites[index := int(changed[0])]
            rows = np.zeros((int(site["upper"] - site["lower"]) + 1, size))
            value = points(local_fit.states[-1], len(base))[site["coordinate"]]
            links.setdefault(index, rows)[int(value - site["lower"])] = shift
    return links, pilots_there


def refit_links(kernel: Kernel, at: np.ndarray, rows: np.ndarray) -> tuple[Kernel, np.ndarray]:
    """Link wide sites by regression, and return the positions `at` less what all links explain."""
    values = points(rows, kernel.sites["coordinate"].max() + 1)[:, kernel.sites["coordinate"]]
    is_wide = kernel.sites["upper"] - kernel.sites["lower"] >= TABLED_VALUES
    links = {site: table for site, table in kernel.links.items() if not is_wide[site]}
    left = at.copy()
    for site, table in links.items():
        offsets = table[(values[:, site] - kernel.sites["lower"][site]).astype(int)]
        left -= offsets - offsets.mean(axis=0)
    (wide,) = np.nonzero(is_wide & (values.std(axis=0) > 2))
    features = np.hstack([values[:, wide], np.arcsinh(values[:, wide])])
    features -= features.mean(axis=0)
    for _ in range(min(MOST_LINKS, len(wide))):
        slopes = features.T @ left / (features**2).sum(axis=0)[:, None]
        shares = np.nan_to_num(slopes**2 * features.var(axis=0)[:, None] / left.var(axis=0))
        best = int(shares.max(axis=1).argmax())
        if shares[best].max() < EXPLAINED:
            break
        slope, (row, site) = slopes[best] * (shares[best] > 0.1), divmod(best, len(wide))
        links.setdefault(int(wide[site]), np.zeros((2, len(slope))))[row] += slope
        left -= features[:, [best]] * slope
    return kernel.but(links=links), left
