"""Fit the annealed jump: its laws for the integers, its temperatures and its steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.kernel_spec import MOVE, TABLED_VALUES, Annealing, KernelSpec
from pymc_unbiased.core.target import Problem, points, positions
from pymc_unbiased.kernels.chains import run_chain
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.evaluation import NO_ROWS
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel
from pymc_unbiased.tuning.modes.geometry import nearest
from pymc_unbiased.tuning.moves import annealed_jump, specify
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.rounds import FEWEST_DRAWS

# Trial jumps: at least so many, and more while they cost under so many evaluations.
PATHS, MOST_PATHS, CHEAP_TRIAL = 8, 64, 512
# A path is long enough when a pair would meet this often. Longer ones cost more for each meeting.
GOOD_CHANCE = 0.25
# The backward paths' log weights then exceed the forward ones' by about this much.
GOOD_GAP = 1.5
# The acceptance rates along a path: with a gradient, without, and of integers.
GRADIENT_GOAL, PLAIN_GOAL, INTEGER_GOAL = 0.88, 0.4, 0.5
PSEUDO_COUNT = 0.25  # spread over each histogram


class Paths(NamedTuple):
    ratios: np.ndarray  # (path, direction, temperature); NaN where a path did not get to
    acceptance: np.ndarray
    tally: np.ndarray

    def log_weights(self, kernel: Kernel) -> np.ndarray:
        """Return those of the forward paths, then of the backward ones."""
        return (self.ratios @ np.diff(kernel.annealing.temperatures)).T


def lengthen_path(
    pilots: Pilots, kernel: Kernel, rows: np.ndarray, longest: float
) -> tuple[Kernel, float]:
    """Add temperatures, up to `longest`, until a pair would often meet. Return that chance too."""
    kernel = fit_reference(pilots.problem, kernel, by_mode(pilots.problem, kernel, rows))
    while True:
        length = len(kernel.annealing.temperatures) - 1
        count = int(np.clip(CHEAP_TRIAL / length / PATHS, 1, MOST_PATHS / PATHS))
        paths = try_paths(pilots, kernel, rows, count)
        forward, backward = paths.log_weights(kernel)
        gaps = backward - forward
        chance, gap = _meeting_chance(forward, backward), np.median(np.nan_to_num(gaps, nan=1e9))
        if chance >= GOOD_CHANCE or 1.5 * length > longest:
            return kernel, chance
        growth = np.clip(gap / GOOD_GAP, 1.5, 4)
        kernel = lengthened(kernel, paths, math.ceil(min(growth * length, longest)))


def by_mode(problem: Problem, kernel: Kernel, rows: np.ndarray) -> list[np.ndarray]:
    owners = nearest(kernel.gaussians, positions(rows, problem, kernel.transport))
    return [rows[owners == mode] for mode in range(len(kernel.gaussians))]


def try_paths(pilots: Pilots, kernel: Kernel, rows: np.ndarray, count: int) -> Paths:
    """Run `count` jumps in each of `PATHS` tasks, from random ones of the states `rows`."""
    tasks = [(pilots.rng().choice(rows, count), pilots.rng()) for _ in range(PATHS)]
    spec = only_jumps(kernel)
    parts = pilots.run.map(pilots.phase, _try_jumps, tasks, common=(spec,), record=Paths)
    ratios, acceptance, tally = zip(*parts, strict=True)
    paths = Paths(np.concatenate(ratios)[..., :-1], np.sum(acceptance, 0), np.sum(tally, 0))
    pilots.charge(paths.tally)
    return paths


def lengthened(kernel: Kernel, paths: Paths, length: int) -> Kernel:
    """Fit so many temperatures, and the steps between them, to the kernel's trial paths."""
    betas = _respaced(kernel.annealing.temperatures, paths.ratios, length)
    annealing = kernel.annealing._replace(temperatures=betas)
    return kernel.but(annealing=annealing, path_steps=_adapted(kernel, paths.acceptance))


def jump_cost(kernel: Kernel) -> int:
    """Return the evaluations that one chain's annealed jump takes."""
    return 2 * (len(kernel.annealing.temperatures) - 1)


def only_jumps(kernel: Kernel) -> KernelSpec:
    jump = annealed_jump(kernel.but(annealed=1.0))
    return specify(kernel)._replace(moves=np.array([jump], MOVE))


def _try_jumps(
    problem: Problem, spec: KernelSpec, states: np.ndarray, rng: np.random.Generator
) -> Paths:
    sampler, ratios = Sampler(problem.target, spec, rng), []
    for state in states:
        sampler.state()[:], sampler.path_ratios[:] = state, np.nan
        run_chain(sampler, 1, 1, 0.0, np.empty((1, len(state))), NO_ROWS)
        ratios.append(sampler.path_ratios.copy())
    return Paths(np.array(ratios), sampler.path_acceptance, sampler.tally)


def _meeting_chance(forward: np.ndarray, backward: np.ndarray) -> float:
    """Pair every forward path's log weight with every two backward ones'."""
    backward = np.nan_to_num(backward[np.isfinite(forward)], nan=np.inf)
    worse = np.maximum.outer(backward, backward)[np.triu_indices(len(backward), 1)]
    chances = np.exp(np.minimum(forward[:, None] - worse, 0))
    return float(np.nan_to_num(chances).mean()) if len(worse) else 0.0


def _respaced(betas: np.ndarray, ratios: np.ndarray, length: int) -> np.ndarray:
    """Return temperatures at which each step adds the same variance to the log weight."""
    ratios = ratios.reshape(-1, len(betas) - 1)
    ratios = ratios[np.isfinite(ratios).all(axis=1)]
    if len(ratios) < 4:
        return np.linspace(0, 1, length + 1) ** 2
    spread = np.ptp(np.quantile(ratios, [0.15, 0.85], axis=0), axis=0) / 2 + 1e-3
    # The variance may fall as 1 / β², so intervals are measured and cut on a log scale.
    least = min(1 / spread[0], 1.0)
    logs = np.log(betas + least)
    per_log = spread * (betas[:-1] + least)
    lengths = np.sqrt(per_log * np.append(per_log[1:], per_log[-1])) * np.diff(logs)
    total = np.cumsum([0, *(lengths + lengths.mean() / 4)])
    result = np.exp(np.interp(np.linspace(0, total[-1], length + 1), total, logs)) - least
    return np.concatenate([[0.0], result[1:-1].clip(1e-300, 1), [1.0]])


def _adapted(kernel: Kernel, counts: np.ndarray) -> tuple[float, float]:
    """Scale each step by the root of its rejections' ratio to the goal."""
    goals = np.array([GRADIENT_GOAL if kernel.direct.uses_gradient else PLAIN_GOAL, INTEGER_GOAL])
    tries, successes = counts.T
    rates = (successes + 4 * goals) / (tries + 4)
    step, share = kernel.path_steps * np.sqrt((1 - goals) / (1 - rates) * rates / goals).clip(
        0.3, 2
    )
    return min(step, QUARTER_TURN), float(np.clip(share, 0.5 / max(len(kernel.sites), 1), 1))


def fit_reference(problem: Problem, kernel: Kernel, groups: Sequence[np.ndarray]) -> Kernel:
    """Fit each mode's histograms to its states, and give a kernel that has none a shortest path."""
    old, sites = kernel.annealing, kernel.sites
    values = [points(rows, problem.layout.size)[:, sites["coordinate"]] for rows in groups]
    totals = _fixed_totals(problem, sites, np.vstack(values))
    histograms = np.zeros((len(values), len(sites), TABLED_VALUES))
    bins = np.zeros((len(values), len(sites), 2))
    is_tabled = sites["upper"] - sites["lower"] < TABLED_VALUES
    for mode, own in enumerate(values if len(sites) else ()):
        if len(own) < FEWEST_DRAWS and mode < len(old.histograms) and old.bins[mode, :, 1].all():
            histograms[mode], bins[mode] = old.histograms[mode], old.bins[mode]
            continue
        own = own if len(own) else np.vstack(values)
        low = np.where(is_tabled, sites["lower"], own.min(axis=0))
        span = np.where(is_tabled, sites["upper"], own.max(axis=0)) - low
        width = span // TABLED_VALUES + 1
        np.add.at(histograms[mode], (np.arange(len(sites)), ((own - low) // width).astype(int)), 1)
        is_used = np.arange(TABLED_VALUES) <= (span // width)[:, None]
        histograms[mode] += PSEUDO_COUNT * is_used / is_used.sum(axis=1, keepdims=True)
        histograms[mode] /= len(own) + PSEUDO_COUNT
        bins[mode] = np.column_stack([low, width])
    bins[:, totals[:, 2].astype(int), 1] = 0
    if not len(betas := old.temperatures):
        step = 0.7 * kernel.step if kernel.uses_gradient else kernel.step
        betas, kernel = np.array([0.0, 1.0]), kernel.but(path_steps=(step, 0.5))
    return kernel.but(annealing=Annealing(betas, histograms, bins, totals))


def _fixed_totals(problem: Problem, sites: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Find the runs of sites along a variable's last axis whose sum alone never changed."""
    totals = []
    for field in problem.layout:
        own = np.flatnonzero(np.isin(sites["coordinate"], problem.layout.indices([field.name])))
        for group in own.reshape(-1, field.shape[-1]) if len(own) > 1 else ():
            spread, sums = values[:, group].std(axis=0), values[:, group].sum(axis=1)
            if spread.any() and not np.ptp(sums):
                totals.append((group[0], group[-1] + 1, group[spread.argmax()], sums[0]))
    return np.array(totals, float).reshape(-1, 4)
