"""Try many starts cheaply, to find the few that may lead to a mode that is not yet known."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from pymc_unbiased.core.kernel_spec import Gaussian, KernelSpec
from pymc_unbiased.core.target import LOG_PRIOR, POINT, Problem, log_densities, points
from pymc_unbiased.kernels.quasi_newton import MEMORY, NEW_OPTIMUM, find_optima
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.modes.geometry import VALLEY, nearest
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.modes.separation import NEGLIGIBLE_MASS
from pymc_unbiased.tuning.pilots import Pilots

# PyMC draws from a prior slowly. So a few draws fit a normal, whose draws at these widths, so many
# for each start, are evaluated and resampled.
WIDTHS, CANDIDATES = np.array([0.8, 1.1, 1.5, 2.2]), 5
# This share of the starts are the candidates of highest density, which favours small basins that
# hold much mass. The rest follow the prior.
HIGHEST_SHARE = 0.15
TASK_STARTS, MOST_WEIGHED, MOST_SCREENED, WIDTH_TRIALS = 128, 256, 32, 3
WALK = np.array([0.0, 0.15, 0.3, 0.45, 0.6, 0.8])


class Optima(NamedTuple):
    states: np.ndarray
    tally: np.ndarray


class Region(NamedTuple):
    """The coordinates that starts differ in, a normal fit to their prior, and its draws."""

    free: np.ndarray
    prior: Gaussian
    draws: np.ndarray

    @classmethod
    def of(cls, free: np.ndarray, draws: np.ndarray) -> Self:
        """Fit states by their quantiles, as a vague prior gives a few wild ones."""
        low, middle, high = np.quantile(draws[:, POINT + free], [0.12, 0.5, 0.88], axis=0)
        prior = Gaussian.diagonal(middle, np.where(high > low, (high - low) / 2.35, 1.0))
        return cls(free, prior, draws[:, POINT + free])


def screened_coordinates(problem: Problem) -> np.ndarray:
    """Return those of the smallest continuous variables. Starts hold the rest at the best mode."""
    layout = problem.layout
    fields = [x for x in layout if layout.slices[x.name].stop <= problem.continuous]
    fields.sort(key=lambda field: field.size)
    count = np.searchsorted(np.cumsum([x.size for x in fields]), MOST_SCREENED, side="right")
    return np.sort(layout.indices(x.name for x in fields[:count]))


def new_optima(
    pilots: Pilots, known: Sequence[LocalFit], region: Region, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Optimise from `count` starts. Return the new optima that may hold mass, and their widths."""
    problem, (free, prior, _), rng = pilots.problem, region, pilots.rng()
    log_proposal, at = _candidates(problem, known, region, CANDIDATES * count, rng)
    states = pilots.evaluate(at)
    keys = states[:, LOG_PRIOR] - log_proposal + rng.gumbel(size=len(at))
    keys[np.argsort(-log_densities(states))[: int(HIGHEST_SHARE * count)]] += 1e6
    chosen = np.argsort(-keys, kind="stable")[:count]
    starts = states[chosen[np.isfinite(keys[chosen])]]
    if len(known) > 2:
        # Modes come in patterns, which go on beyond the prior's bulk.
        at = at[: count // 4]
        centers = np.array([fit.gaussian.center[free] for fit in known])
        base, head, tail = rng.choice(centers, (3, len(at)))
        at[:, free] = base + rng.random((len(at), 1)) ** 3 * (head - tail)
        starts = np.vstack([starts, pilots.evaluate(at)])
        starts = starts[np.isfinite(log_densities(starts))]
    scale = np.zeros(problem.continuous)
    scale[free] = prior.scale
    spec = KernelSpec.build([], problem.sites, [x.gaussian for x in known], np.ones(len(known)))
    tasks = [(part,) for part in np.array_split(starts, 1 + count // TASK_STARTS)]
    parts = pilots.run.map(pilots.phase, _optimise, tasks, common=(spec, scale), record=Optima)
    pilots.charge(np.sum([part.tally for part in parts], axis=0))
    optima = np.concatenate([part.states for part in parts])
    # Even if it were as wide as the prior, a much lower optimum would not matter.
    held = np.log(known[0].gaussian.spread[scale == 0]).sum()
    least = max(fit.log_mass for fit in known) - held - NEGLIGIBLE_MASS
    optima = optima[log_densities(optima) + prior.log_volume > least]
    cells = np.rint(optima[:, POINT + free] / prior.scale * 1e3)
    optima = optima[np.unique(cells, axis=0, return_index=True)[1]]
    optima = rng.permutation(optima)[: MOST_WEIGHED // (1 + len(scale) // 100) + 4 * len(known)]
    widths = _conditional_widths(pilots, optima, region)
    # Such widths understate a correlated mode, as the peak's density overstates a typical one.
    masses = log_densities(optima) + np.log(widths).sum(axis=1)
    best = masses[np.isfinite(masses)].max(initial=-np.inf)
    least = max(least, best - 2 * NEGLIGIBLE_MASS - len(free))
    kept: list[int] = []
    for row in np.argsort(-masses)[: np.count_nonzero(masses > least)]:
        gaps = (optima[kept] - optima[row])[:, POINT + free] / widths[kept]
        kept += [row] * bool(np.all((gaps**2).sum(axis=1) > 4))
    scales = np.tile(known[0].gaussian.scale, (len(kept), 1))
    scales[:, free] = widths[kept]
    return optima[kept], scales


def beyond_valleys(
    pilots: Pilots, known: Sequence[LocalFit], region: Region, count: int, most: int
) -> np.ndarray:
    """Walk straight from `count` starts to known modes. Return the `most` that meet a valley.

    Without a gradient that costs far less than optimising, and shows which starts deserve it.
    """
    problem, size = pilots.problem, pilots.problem.continuous
    far = _candidates(problem, known, region, count, pilots.rng())[1][:, :size]
    homes = np.array([points(fit.states[-1], problem.layout.size) for fit in known])
    paths = np.repeat(homes[nearest([x.gaussian for x in known], far), None], len(WALK), axis=1)
    paths[..., :size] = far[:, None] + WALK[:, None] * (paths[..., :size] - far[:, None])
    states = pilots.evaluate(paths.reshape(-1, homes.shape[1])).reshape(count, len(WALK), -1)
    logps = log_densities(states)
    later_lows = np.minimum.accumulate(logps[:, ::-1], axis=1)[:, ::-1]
    banks = np.where(logps > later_lows + VALLEY, logps, -np.inf)
    best = np.argsort(-banks.max(axis=1), kind="stable")[:most]
    best = best[np.isfinite(banks[best].max(axis=1))]
    return states[best, banks[best].argmax(axis=1)]


def _candidates(
    problem: Problem,
    known: Sequence[LocalFit],
    region: Region,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log densities with which points are drawn around the prior, and the points."""
    # A solver can take hours at a wild point.
    widths, size = WIDTHS[:2] if problem.calls_python else WIDTHS, len(region.free)
    noise = rng.choice(widths, (count, 1)) * rng.standard_normal((count, size))
    at = np.tile(points(known[0].states[-1], problem.layout.size), (count, 1))
    at[:, region.free] = region.prior.center + region.prior.scale * noise
    squares = (noise**2).sum(axis=1, keepdims=True)
    log_proposal = logsumexp(-squares / (2 * widths**2) - size * np.log(widths), axis=1)
    # The normal knows nothing of a prior's own modes, so its draws are always among the starts.
    own = region.draws[: count // (2 * CANDIDATES)]
    at[: len(own), region.free], log_proposal[: len(own)] = own, -1e6
    return log_proposal, at


def _optimise(problem: Problem, spec: KernelSpec, scale: np.ndarray, starts: np.ndarray) -> Optima:
    sampler = Sampler(problem.target, spec, np.random.default_rng(0))
    states, outcomes = np.array(starts), np.empty(len(starts), np.int64)
    find_optima(sampler, states, np.array(scale), np.zeros((2, MEMORY, len(scale) + 2)), outcomes)
    return Optima(states[outcomes == NEW_OPTIMUM], sampler.tally)


def _conditional_widths(pilots: Pilots, optima: np.ndarray, region: Region) -> np.ndarray:
    """Return how far each coordinate alone can move before the log density has fallen by a half."""
    widest, dimension = region.prior.scale, pilots.problem.layout.size
    widths = np.tile(widest / 100, (len(optima), 1))
    axes = region.free[:, None] == np.arange(dimension)
    centers, peaks = points(optima, dimension)[:, None], log_densities(optima)[:, None]
    for _ in range(WIDTH_TRIALS):
        steps = widths[..., None] * axes  # (optimum, free coordinate, coordinate)
        sides = pilots.evaluate(np.reshape([centers + steps, centers - steps], (-1, dimension)))
        falls = peaks - log_densities(sides).reshape(2, *widths.shape).mean(axis=0)
        # A normal's log density falls as the square of the distance.
        widths = np.minimum(widths * np.clip(2 * falls, 1e-4, 1e8) ** -0.5, widest)
    return widths
