"""Running pilot chains on a run's workers, and counting what they cost."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.jit.functions import run_rows
from pymc_unbiased.core.jit.lazy import lazy_seconds
from pymc_unbiased.core.kernel_spec import Gaussian, KernelSpec
from pymc_unbiased.core.target import Problem, log_densities, points, positions
from pymc_unbiased.core.transport import IDENTITY, Transport
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.kernels.chains import NO_NOTES, evaluate_states, run_chain, run_lagged_pairs
from pymc_unbiased.kernels.iteration import NOISE_TERMS
from pymc_unbiased.kernels.quasi_newton import find_optima
from pymc_unbiased.kernels.sampler import EVALUATIONS, TALLY_SIZE, Sampler, evaluator
from pymc_unbiased.kernels.transport import inverse
from pymc_unbiased.tuning.evaluation import NO_ROWS, evaluate_widely, idle_sampler

# Tuning takes the middle of a bracket for the log-likelihood, once it is this narrow.
NARROW, FINITE, MOST_REFINEMENTS = 4.0, np.finfo(float).max, 12
# A bracket this narrow mostly settles a chain's decision, or a proposal's weight.
DECIDED, WEIGHED, LEVEL_DRAWS = 0.5, 0.03, 5
LONG_WAIT = 15  # seconds


class Trace(NamedTuple):
    """What chains did. Every array has the chains along its first axis."""

    states: np.ndarray
    sums: np.ndarray  # each row's mean terms; see `accumulate`
    moves: np.ndarray  # as adapted by the end
    tally: np.ndarray
    tries: np.ndarray
    successes: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, sampler: Sampler, states: np.ndarray, sums: np.ndarray = NO_ROWS) -> Self:
        """Return what one chain did, with no axis of chains."""
        return cls(states, sums, *(getattr(sampler, name) for name in cls._fields[2:]))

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

    def __init__(
        self, run: Run, budget: float = math.inf, phase: str = "Tuning", *, strict: bool = True
    ) -> None:
        """Unless `strict`, the budget only guides how much is tried."""
        self.run, self.budget, self.phase, self._strict = run, budget, phase, strict
        self.problem: Problem = run.shared
        self.tally = np.zeros(TALLY_SIZE, np.int64)
        self.recentrings = self.factors = 0  # fits tried so far; see `reparameterise`
        self._streams, self._began = 0, time.monotonic() - lazy_seconds()
        # If finite, solves are spared: the search for modes walks from so many starts at most, and
        # runs no chain to weigh a mode.
        self.walks = math.inf
        self.effort = 1.0  # the share of its usual length that each fixed stage gets
        self.parts = 1  # into which each long task is cut, so that more workers can share it
        self.starts = 0  # from which modes were sought
        self.levels = np.empty(0)  # at which brackets start, once `choose_levels` has found them

    @property
    def spent(self) -> int:
        return int(self.tally[EVALUATIONS])

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def forecast(self, evaluations: float, reason: str, stage: str = "Tuning's next stage") -> None:
        """Tell the user if so many evaluations will be a long wait, or are over the budget."""
        self.require(evaluations, reason)
        each = (time.monotonic() - lazy_seconds() - self._began) / max(self.spent, 1)
        if (seconds := each * evaluations) > LONG_WAIT:
            wait = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
            self.run.note(
                f"{stage} will take about {wait}: {reason}, at {1e3 * each:.2g} ms an evaluation."
            )

    def rng(self) -> np.random.Generator:
        self._streams += 1
        return stream(self.run.seed, self.phase, self._streams)

    def advance(
        self,
        specs: KernelSpec | Sequence[KernelSpec],
        states: np.ndarray,
        rows: int,
        thin: int = 1,
        *,
        adaptation: float = 0.0,
        with_sums: bool = False,
    ) -> Trace:
        """Run a chain from each of `states`, under one kernel or one each."""
        each = [specs] * len(states) if isinstance(specs, KernelSpec) else specs
        self.require(len(states) * rows * thin)
        tasks = [
            (spec, state, self.rng(), rows, thin, adaptation, with_sums)
            for spec, state in zip(each, states, strict=True)
        ]
        chains = self.run.map(self.phase, _run_one, tasks, record=Trace)
        # Each chain is let go as it is copied, since they can be a run's largest arrays.
        trace = Trace(*(np.empty((len(tasks), *x.shape), x.dtype) for x in chains[0]))
        while chains:
            for whole, part in zip(trace, chains.pop(), strict=True):
                whole[len(chains)] = part
        self.charge(trace.tally.sum(axis=0))
        return trace

    def charge(self, tally: np.ndarray) -> None:
        self.tally += tally
        self.require(0)

    def require(self, evaluations: float, reason: str = "") -> None:
        """Refuse now if tuning needs so many more evaluations, and the budget lacks them."""
        if self._strict and evaluations > self.left:
            raise InvalidInputError(
                f"`max_evaluations`={self.budget:,.0f} is too few. Tuning has spent "
                f"{self.spent:,}, and no replicate can run yet{reason and ': '}{reason}. "
                f"Raise it to {3 * (self.spent + evaluations):,.0f} or more."
            )

    def evaluate(self, at: np.ndarray, transport: Transport = IDENTITY) -> np.ndarray:
        """Return the evaluated states at the model's points `at`, for kernels that use
        `transport`."""
        target = self.problem.target
        states = np.zeros((len(at), target.state_size))
        points(states, target.dimension)[:] = at
        moved = positions(states, self.problem, transport)
        moved[:] = inverse(transport, points(states, moved.shape[1]), moved, self.problem)[0]
        return self.solve(states, transport)

    def solve(self, states: np.ndarray, transport: Transport = IDENTITY) -> np.ndarray:
        """Return evaluated copies of states."""
        if not len(self.levels):
            return self.narrow(states, NARROW, transport)
        states = states.copy()
        states[:, self.problem.records.first_levels] = self.levels
        return self.narrow(states, FINITE, transport)

    def narrow(
        self, states: np.ndarray, width: float, transport: Transport = IDENTITY
    ) -> np.ndarray:
        """Return evaluated copies of states, whose brackets are refined towards `width`."""
        options = transport, MOST_REFINEMENTS, width
        found = evaluate_widely(self.run, self.phase, states, self.parts, options)
        self.charge(found.tally)
        return found.states

    def choose_levels(self, state: np.ndarray, gaussian: Gaussian) -> None:
        """Start brackets from now on where draws from a fit to the posterior seldom need more."""
        states, size = np.zeros((LEVEL_DRAWS, len(state))), self.problem.layout.size
        noise = self.rng().standard_normal((LEVEL_DRAWS, self.problem.continuous))
        points(states, size)[:] = points(state, size)
        points(states, noise.shape[1])[1:] = gaussian.center + gaussian.colour(noise[1:])
        states = self.narrow(states, WEIGHED if self.walks < math.inf else DECIDED)
        levels = states[log_densities(states) > -np.inf][:, self.problem.records.next_levels] - 1
        if len(levels):
            self.levels = np.median(levels, axis=0) // 1

    def transported(self, states: np.ndarray, transport: Transport) -> np.ndarray:
        return self.evaluate(points(states, self.problem.layout.size), transport)

    def with_model_gradients(self, states: np.ndarray) -> np.ndarray:
        """Return copies of states from under a transport, with the model's own gradients."""
        states = states.copy()
        run_rows(self.problem.target.gradient, states, states)
        self.charge(len(states) * (np.arange(TALLY_SIZE) == EVALUATIONS))
        return states


def quantities_at(problem: Problem, states: np.ndarray) -> np.ndarray:
    """Return the quantities of evaluated states, along the last axis."""
    rows = np.require(states.reshape(-1, states.shape[-1]), requirements=["C", "W"])
    values = np.empty((len(rows), problem.quantities.size))
    if len(rows):
        evaluate_states(evaluator(problem), rows, values)
    return values.reshape(*states.shape[:-1], problem.quantities.size)


def load_kernels(problem: Problem) -> None:
    """Compile the model and the kernels' main loops now, so that forked workers inherit them."""
    sampler, counts = idle_sampler(problem), np.empty(0, np.int64)
    evaluate_states(sampler, NO_ROWS, NO_ROWS)
    run_rows(0, NO_ROWS, NO_ROWS)
    run_chain(sampler, 1, 1, 0.0, sampler.states[:1].copy(), NO_ROWS)  # An iteration of no moves.
    if problem.follows_gradient:
        find_optima(sampler, NO_ROWS, np.empty(0), np.empty((2, 0, 0)), counts)
    run_lagged_pairs(sampler, NO_ROWS, 0, 1, 1, 1, NO_ROWS, counts, counts, NO_NOTES)


def _run_one(
    problem: Problem,
    spec: KernelSpec,
    state: np.ndarray,
    rng: np.random.Generator,
    rows: int,
    thin: int,
    adaptation: float,
    with_sums: bool,
) -> Trace:
    sampler = Sampler(problem.target, spec, rng)
    sampler.state()[:] = state
    states = np.empty((rows, len(state)))
    sums = np.zeros((rows * with_sums, problem.estimated + NOISE_TERMS * problem.continuous))
    run_chain(sampler, 1, thin, adaptation, states, sums)
    return Trace.of(sampler, states, sums)
