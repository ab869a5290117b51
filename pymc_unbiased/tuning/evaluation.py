"""Evaluating many independent points: in one call of a batched solver, or across the workers."""

import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian, KernelSpec
from pymc_unbiased.core.target import Problem
from pymc_unbiased.core.transport import IDENTITY, Transport
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.chains import evaluate_states, refine_states
from pymc_unbiased.kernels.sampler import Sampler, evaluator

NO_ROWS = np.empty((0, 0))
# The most tasks that solves are shared among, and the most points in a call of a batched solver.
MOST_TASKS, BATCH = 256, 256


class Evaluated(NamedTuple):
    states: np.ndarray
    tally: np.ndarray


def evaluate_widely(
    run: Run, phase: str, states: np.ndarray, parts: int, options: tuple[Transport, int, float]
) -> Evaluated:
    """Do as `evaluate` does, sharing solves among the workers, and else at most so many `parts`."""
    problem, batches = run.shared, math.ceil(len(states) / BATCH)
    count = batches if problem.batched else min(len(states), MOST_TASKS)
    count = count if problem.calls_python else min(batches, parts)
    if len(states) < 2 or (count < 2 and not problem.calls_python):
        return evaluate(problem, *options, states)
    tasks = [(part,) for part in np.array_split(states, count)]
    done = run.map(phase, evaluate, tasks, common=options, record=Evaluated)
    found, tallies = zip(*done, strict=True)
    return Evaluated(np.concatenate(found), np.sum(tallies, axis=0))


def evaluate(
    problem: Problem, transport: Transport, refinements: int, width: float, states: np.ndarray
) -> Evaluated:
    """Evaluate copies of states, and refine their brackets so often while wider than `width`."""
    states = np.array(states)
    sampler = idle_sampler(problem, transport) if len(transport.layers) else evaluator(problem)
    problem.records.solve_batches(states, lambda: evaluate_states(sampler, states, NO_ROWS))
    sampler.tally[:] = 0
    evaluate_states(sampler, states, NO_ROWS)
    if problem.bracketed:
        refine_states(sampler, states, refinements, width)
    return Evaluated(states, sampler.tally.copy())


def idle_sampler(
    problem: Problem, transport: Transport = IDENTITY, rng: np.random.Generator | None = None
) -> Sampler:
    """Return a sampler with no moves, which serves to evaluate states."""
    unit = Gaussian.standard(problem.continuous)
    spec = KernelSpec.build([], problem.sites, [unit], transport=transport)
    return Sampler(problem.target, spec, np.random.default_rng(0) if rng is None else rng)
