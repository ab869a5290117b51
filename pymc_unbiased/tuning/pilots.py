"""Running pilot chains on a run's workers, and counting what they cost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.chart import IDENTITY, Chart
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.jit import run_rows
from pymc_unbiased.core.sweep import Gaussian, Sweep
from pymc_unbiased.core.target import Problem, points, positions
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.kernels.chains import evaluate_states, refine_states, run_chain, run_lagged_pairs
from pymc_unbiased.kernels.iteration import NOISE_TERMS
from pymc_unbiased.kernels.sampler import EVALUATIONS, TALLY_SIZE, Sampler
from pymc_unbiased.tuning.frames import standardised
from pymc_unbiased.tuning.straighten import unchart

NO_ROWS = np.empty((0, 0))
# Tuning takes the middle of a bracket for the log-likelihood, once it is this narrow.
NARROW, MOST_REFINEMENTS = 4.0, 12


class Trace(NamedTuple):
    """What chains did. Every array has the chains along its first axis."""

    states: np.ndarray
    sums: np.ndarray  # each row's mean terms; see `accumulate`
    moves: np.ndarray  # as adapted by the end
    tally: np.ndarray
    tries: np.ndarray
    successes: np.ndarray

    @property
    def last(self) -> np.ndarray:
        return self.states[:, -1].copy()

    @property
    def settled(self) -> np.ndarray:
        """Each chain's states, less its first eighth."""
        return self.states[:, self.states.shape[1] // 8 :]

    def settled_rows(self) -> np.ndarray:
        return self.settled.reshape(-1, self.states.shape[-1])

    @property
    def evaluations(self) -> int:
        return int(self.tally[:, EVALUATIONS].sum())

    def acceptance(self, index: int) -> float:
        """Return the mean acceptance probability of a move, or NaN if it was never tried."""
        tries = self.tries[:, index].sum()
        return float(self.successes[:, index].sum() / tries) if tries else math.nan


class Pilots:
    """Advances chains, each time with fresh random streams, within a budget of evaluations."""

    def __init__(self, run: Run, budget: float = math.inf, phase: str = "Tuning") -> None:
        self.run, self.budget, self.phase = run, budget, phase
        self.problem: Problem = run.shared
        self.tally = np.zeros(TALLY_SIZE, np.int64)
        self._streams = 0

    @property
    def spent(self) -> int:
        return int(self.tally[EVALUATIONS])

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def rng(self) -> np.random.Generator:
        self._streams += 1
        return stream(self.run.seed, self.phase, self._streams)

    def advance(
        self,
        sweeps: Sweep | Sequence[Sweep],
        states: np.ndarray,
        rows: int,
        thin: int = 1,
        *,
        adaptation: float = 0.0,
        with_sums: bool = False,
    ) -> Trace:
        """Run a chain from each of `states`, under one sweep or one each."""
        each = [sweeps] * len(states) if isinstance(sweeps, Sweep) else sweeps
        tasks = [
            (sweep, state, self.rng(), rows, thin, adaptation, with_sums)
            for sweep, state in zip(each, states, strict=True)
        ]
        chains = self.run.map(self.phase, _run_one, tasks, record=Trace)
        trace = Trace(*(np.stack(part) for part in zip(*chains, strict=True)))
        self.charge(trace.tally.sum(axis=0))
        return trace

    def charge(self, tally: np.ndarray) -> None:
        self.tally += tally
        if self.spent > self.budget:
            raise InvalidInputError(
                f"Tuning used up `max_evaluations`={self.budget:,.0f} before any replicate could "
                f"run. Raise it to {4 * self.spent:,} or more."
            )

    def evaluate(self, at: np.ndarray, chart: Chart = IDENTITY) -> np.ndarray:
        """Return the evaluated states at the model's points `at`, for kernels that use `chart`."""
        target = self.problem.target
        states = np.zeros((len(at), target.state_size))
        points(states, target.dimension)[:] = at
        moved = positions(states, self.problem, chart)
        inside = (
            standardised(self.problem, states, chart.evidence) if chart.evidence.size else states
        )
        moved[:] = unchart(chart, points(inside, self.problem.continuous), moved)[0]
        sampler = idle_sampler(self.problem, chart)
        evaluate_states(sampler, states, NO_ROWS)
        if self.problem.bracketed:
            refine_states(sampler, states, MOST_REFINEMENTS, NARROW)
        self.charge(sampler.tally)
        return states

    def recharted(self, states: np.ndarray, chart: Chart) -> np.ndarray:
        return self.evaluate(points(states, self.problem.layout.size), chart)

    def with_model_gradients(self, states: np.ndarray) -> np.ndarray:
        """Return copies of states from under a chart, with the model's own gradients."""
        states = states.copy()
        run_rows(self.problem.target.gradient, states, states)
        self.charge(len(states) * (np.arange(TALLY_SIZE) == EVALUATIONS))
        return states


def quantities_at(problem: Problem, states: np.ndarray) -> np.ndarray:
    """Return the quantities of evaluated states, along the last axis."""
    rows = np.require(states.reshape(-1, states.shape[-1]), requirements=["C", "W"])
    values = np.empty((len(rows), problem.quantities.size))
    if len(rows):
        evaluate_states(idle_sampler(problem), rows, values)
    return values.reshape(*states.shape[:-1], problem.quantities.size)


def load_kernels(problem: Problem) -> None:
    """Compile the model and the kernels now, so that forked workers inherit them."""
    sampler, counts = idle_sampler(problem), np.empty(0, np.int64)
    evaluate_states(sampler, NO_ROWS, NO_ROWS)
    unchart(IDENTITY, NO_ROWS, NO_ROWS)
    run_rows(0, NO_ROWS, NO_ROWS)
    run_chain(sampler, 1, 0.0, NO_ROWS, NO_ROWS)
    run_lagged_pairs(sampler, NO_ROWS, 0, 1, 1, 1, NO_ROWS, counts, counts)


def idle_sampler(
    problem: Problem, chart: Chart = IDENTITY, rng: np.random.Generator | None = None
) -> Sampler:
    """Return a sampler with no moves, which serves to evaluate states."""
    unit = Gaussian.standard(problem.continuous)
    sweep = Sweep.build([], problem.sites, [unit], chart=chart)
    return Sampler(problem.target, sweep, np.random.default_rng(0) if rng is None else rng)


def _run_one(
    problem: Problem,
    sweep: Sweep,
    state: np.ndarray,
    rng: np.random.Generator,
    rows: int,
    thin: int,
    adaptation: float,
    with_sums: bool,
) -> Trace:
    sampler = Sampler(problem.target, sweep, rng)
    sampler.state()[:] = state
    states = np.empty((rows, len(state)))
    sums = np.zeros((rows * with_sums, problem.estimated + NOISE_TERMS * problem.continuous))
    run_chain(sampler, thin, adaptation, states, sums)
    return Trace(states, sums, sampler.moves, sampler.tally, sampler.tries, sampler.successes)
