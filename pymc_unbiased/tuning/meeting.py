"""Make pairs meet soon: as the kernel is, with a shorter trajectory, or by annealed jumps.

Shared momentum draws a pair together only where trajectories are not chaotic. The three ways are
tried with ever more effort, until none could beat the run's least expected cost.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.kernel_spec import KernelSpec
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import Problem
from pymc_unbiased.kernels.chains import NO_NOTES, run_lagged_pairs
from pymc_unbiased.kernels.iteration import NOISE_TERMS
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.annealing import jump_cost, lengthen_path
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.moves import specify
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.survey import Survey

# Pairs in a trial. If neither of the first two meets, the rest are not run.
FIRST_PAIRS, PAIRS = 2, 8
# A run pays for about this many mean meeting times, in its burn-ins and its second chains.
MEETINGS = 300
# No other way is tried if pairs meet within this many iterations, or this share of the run's.
QUICK, SMALL_SHARE = 32, 1 / 1200
GROWTH = 3
# A trial that gives an annealed jump less than this chance of a meeting says too little.
LEAST_CHANCE = 0.03
# Halving a trajectory for good makes each effective draw about this much dearer.
SHORTENING_LOSS = 3.0


class Option(NamedTuple):
    cost: float  # of the run, in evaluations
    kernel: Kernel


class Pair(NamedTuple):
    meeting_time: np.ndarray  # -1 if it did not meet
    tally: np.ndarray


def tune_meeting(pilots: Pilots, kernel: Kernel, found: Survey, request: Request) -> Kernel:
    """Return the kernel that makes the run cheapest, given a survey of one much like it."""
    if kernel.bracketed or kernel.choice.from_prior or request.method != "lagged":
        return kernel
    rows = found.states.reshape(-1, found.states.shape[-1])
    iterations, cost = request.target_ess * found.autocorrelation_time, found.cost
    limit, annealed = max(QUICK, int(SMALL_SHARE * iterations)), kernel
    best, plain = Option(math.inf, kernel), [kernel]
    # Only a burn-in needs the shorter trajectory, if it is ours to make long enough.
    is_free = request.burn_in is None and request.lag is None
    shorter = kernel.but(shortens=True) if is_free else kernel.but(angle=kernel.angle / 2)
    while True:
        for candidate in plain[:]:
            share = 1 if candidate is kernel or kernel.subchain else 0.5
            time = _meeting_time(pilots, candidate, rows, int(limit / share)) * share
            if time < math.inf:
                loss = 1 if candidate is kernel or is_free else SHORTENING_LOSS
                total = cost * (loss * iterations + MEETINGS * time)
                option = Option(total, candidate.but(meeting_cost=cost * time))
                best = min(best, option, key=lambda x: x.cost)
                plain = [x for x in plain if x is not candidate]
        if annealed is kernel and best.cost < math.inf:
            return best.kernel
        if annealed is kernel and kernel.steps >= 4:
            plain.append(shorter)
        # A path that is longer than this could not repay its cost.
        longest = min(limit * cost / 2, best.cost / MEETINGS / 8, pilots.left / 200)
        annealed, chance = lengthen_path(pilots, annealed, rows, longest)
        if chance > LEAST_CHANCE:
            best = min(best, _with_jumps(annealed, chance, iterations, cost), key=lambda x: x.cost)
        is_spent = limit * GROWTH > request.limit or 40 * limit * cost > pilots.left
        if is_spent or cost * (iterations + MEETINGS * limit) > best.cost:
            return best.kernel
        limit *= GROWTH
        pilots.forecast(
            12 * limit * cost, f"pairs of chains take over {limit // GROWTH:,} iterations to meet"
        )


def _with_jumps(kernel: Kernel, chance: float, iterations: float, cost: float) -> Option:
    """Jump as often as balances the jumps' cost against that of waiting for one."""
    price = jump_cost(kernel)
    rate = min(math.sqrt(cost * MEETINGS / (chance * price * iterations)), 1.0)
    each, time = cost + rate * price, 1 / (rate * chance)
    kernel = kernel.but(annealed=max(rate, kernel.annealed), meeting_cost=each * time)
    return Option(each * (iterations + MEETINGS * time), kernel)


def _meeting_time(pilots: Pilots, kernel: Kernel, rows: np.ndarray, limit: int) -> float:
    """Return the mean meeting time, or infinity if pairs often take longer than `limit`."""
    times, spec = np.empty(0), specify(kernel)
    for count in (FIRST_PAIRS, PAIRS - FIRST_PAIRS):
        tasks = [(pilots.rng().choice(rows, PAIRS), pilots.rng()) for _ in range(count)]
        pairs = pilots.run.map(pilots.phase, _try_pair, tasks, common=(spec, limit), record=Pair)
        pilots.charge(np.sum([pair.tally for pair in pairs], axis=0))
        times = np.append(times, [pair.meeting_time for pair in pairs])
        if (times < 0).sum() > 1:
            return math.inf
    return float(np.where(times < 0, 2 * limit, times).mean())


def _try_pair(
    problem: Problem, spec: KernelSpec, limit: int, starts: np.ndarray, rng: np.random.Generator
) -> Pair:
    sampler, time = Sampler(problem.target, spec, rng), np.array([-1])
    sums = np.zeros((1, problem.estimated + NOISE_TERMS * problem.continuous))
    run_lagged_pairs(sampler, starts, 0, 1, 1, limit, sums, time, np.array([0]), NO_NOTES)
    return Pair(time, sampler.tally)
