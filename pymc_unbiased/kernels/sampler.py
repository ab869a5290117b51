"""Everything that a running chain, or a coupled pair of chains, reads and writes."""

import threading
from collections import namedtuple
from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.correction import register
from pymc_unbiased.core.jit.functions import inner, view
from pymc_unbiased.core.jit.packed_struct import PackedStruct
from pymc_unbiased.core.kernel_spec import DELAYED, GIBBS, LABELS, Gaussian, KernelSpec
from pymc_unbiased.core.target import POINT, Problem, Target

# Entries of `tally`: evaluations, those that gave NaN, the finest level asked for, trajectories
# that were unstable at the finest step, and evaluations by coarse solvers, which count apart.
EVALUATIONS, FAILURES, FINEST_LEVEL, UNSTABLE, COARSE_EVALUATIONS, TALLY_SIZE = range(6)
# Rows of `states` after each chain's two, and of `vectors`.
REVERSED, SHIFTED, PATH, ORIGIN, STATE_COUNT = 4, 5, 6, 8, 10
NOISE, COLOURED, VELOCITY, ACCELERATION, OFFSET, WHITENED, VECTOR_COUNT = 0, 2, 4, 5, 6, 7, 8


class Workspace(NamedTuple):
    rng: np.random.Generator
    states: np.ndarray  # chain c uses rows 2c and 2c + 1
    slot: np.ndarray  # which of them is current; the other holds the proposal
    vectors: np.ndarray  # NOISE and COLOURED have a row for each chain
    log_ratio: np.ndarray  # each chain's reverse over forward proposal density
    acceptance: np.ndarray  # of each chain's last move
    runner_up: np.ndarray  # the probability of the outcome that the last move did not choose
    component: np.ndarray  # the Gaussian that shapes each chain's move
    noise_counts: np.ndarray  # whether the last move's noise serves as a control variate
    responsibility: np.ndarray  # each Gaussian's share of the mixture's density at some state
    log_choice: np.ndarray  # the log of that share, for each chain's Gaussian
    path_ratios: np.ndarray  # log posterior over reference, along the last two annealed paths
    path_acceptance: np.ndarray  # their continuous and discrete moves' tries and successes
    widening: np.ndarray  # the factor of the move in progress
    last_trajectory: np.ndarray  # the first chain's steps along it, and whether it diverged
    smoothness: np.ndarray  # the acceptance that step size adaptation should see, or NaN
    weights: np.ndarray  # each chain's probabilities for discrete moves
    values: np.ndarray  # the output of `quantities` or `site_scores`
    notes: np.ndarray  # for the transport
    routine_inputs: np.ndarray  # for its layers that run the model's routines, or keep a point
    entries: np.ndarray  # of its factor, and the gradient in them
    position_start: int
    window: np.ndarray  # angles are kept within half a turn of this, so that fits see no cut
    last_differenced: np.ndarray  # the last coordinate to need a finite difference, or -1
    tally: np.ndarray
    tries: np.ndarray  # of each move, by the first chain
    successes: np.ndarray  # the sum of their acceptance probabilities
    distances: np.ndarray  # and of the squared whitened distances expected, while adapting
    uniform: np.ndarray  # of the last decision
    velocity: np.ndarray  # of a move that keeps one
    burning_in: np.ndarray  # whether lagged chains are in a burn-in, which recurs at every lag
    delayed: int  # the index of that move, or the number of moves
    level: np.ndarray  # at which states are now evaluated: 0 or, in a subchain, the next
    coarse_level: float
    coarse_density: np.ndarray  # its log, where each chain's subchain began


_NAMES = Target._fields + KernelSpec._fields + Workspace._fields
_Fields: Any = namedtuple("_Fields", _NAMES)  # type: ignore[misc]


class Sampler(PackedStruct):
    """A target, a kernel and a workspace, with all their fields as attributes."""

    def __init__(self, target: Target, spec: KernelSpec, rng: np.random.Generator) -> None:
        size = spec.center.shape[1]
        coarse_level, correction = register(spec.correction)
        workspace = Workspace(
            rng=rng,
            states=np.zeros((STATE_COUNT, target.state_size)),
            slot=np.array([0, 2]),
            vectors=np.zeros((VECTOR_COUNT, size)),
            log_ratio=np.zeros(2),
            acceptance=np.zeros(2),
            runner_up=np.zeros(2),
            component=np.zeros(2, np.int64),
            noise_counts=np.zeros(1, np.int64),
            responsibility=np.zeros(len(spec.weight)),
            log_choice=np.zeros(2),
            path_ratios=np.zeros((2, len(spec.temperatures))),
            path_acceptance=np.zeros((2, 2)),
            widening=np.ones(1),
            last_trajectory=np.zeros(2),
            smoothness=np.zeros(1),
            weights=np.zeros((2, _table_size(spec))),
            values=np.zeros(max(target.quantity_count, len(spec.sites))),
            notes=np.zeros((len(spec.elements), 2)),
            routine_inputs=spec.transport.routine_inputs(POINT + target.dimension + size),
            entries=np.zeros((2, spec.table.shape[1])),
            position_start=target.state_size - size if len(spec.layers) else POINT,
            window=(spec.center.min(axis=0) + spec.center.max(axis=0)) / 2,
            last_differenced=np.array([-1]),
            tally=np.zeros(TALLY_SIZE, np.int64),
            tries=np.zeros(len(spec.moves)),
            successes=np.zeros(len(spec.moves)),
            distances=np.zeros(len(spec.moves)),
            uniform=np.zeros(1),
            velocity=np.zeros(size),
            burning_in=np.zeros(1, np.int64),
            delayed=[*spec.moves["kind"].tolist(), DELAYED].index(DELAYED),
            level=np.zeros(1),
            coarse_level=float(coarse_level),
            coarse_density=np.zeros(2),
        )
        # Adaptation changes the moves, and arrays that came from another process are read-only.
        spec = spec._replace(moves=spec.moves.copy(), correction=correction)
        arrays = [array if array.flags.writeable else array.copy() for array in spec]
        super().__init__(_Fields._make([*target, *arrays, *workspace]))

    def state(self, chain: int = 0) -> np.ndarray:
        """Return a view of a chain's current state."""
        return self.states[self.slot[chain]]


_KEPT = threading.local()


def evaluator(problem: Problem) -> Sampler:
    """Return this thread's sampler for evaluating states, which is valid until the next call.

    It has no moves and no transport. Building one costs far more than a quick solve.
    """
    target, size = problem.target, problem.continuous
    key = [size, *(x.tobytes() if isinstance(x, np.ndarray) else x for x in target)]
    if key != getattr(_KEPT, "key", None):
        spec = KernelSpec.build([], problem.sites, [Gaussian.standard(size)])
        _KEPT.sampler, _KEPT.key = Sampler(target, spec, np.random.default_rng(0)), key
    return _KEPT.sampler


def _table_size(spec: KernelSpec) -> int:
    size = 0
    for kind, first, last, *_ in spec.moves.tolist():
        if kind in (GIBBS, LABELS):
            sites = spec.sites[first:last]
            values = int((sites["upper"] - sites["lower"]).max()) + 1
            size = max(size, values * (len(sites) if kind == LABELS else 1))
    return size


@view
def current(sampler: Sampler, chain: int) -> np.ndarray:
    return sampler.states[sampler.slot[chain]]


@view
def proposal(sampler: Sampler, chain: int) -> np.ndarray:
    return sampler.states[sampler.slot[chain] ^ 1]


@view
def position(sampler: Sampler, state: np.ndarray) -> np.ndarray:
    """Return a view of the continuous coordinates that move."""
    return state[sampler.position_start : sampler.position_start + sampler.center.shape[1]]


@view
def force(sampler: Sampler, state: np.ndarray) -> np.ndarray:
    """Return a view of the gradient in those coordinates."""
    start = POINT + sampler.dimension
    return state[start : start + sampler.center.shape[1]]


@inner
def same_point(sampler: Sampler, first: np.ndarray, second: np.ndarray) -> bool:
    for start, count in (
        (np.int64(POINT), sampler.dimension),
        (sampler.position_start, sampler.center.shape[1]),
    ):
        for index in range(start, start + count):
            if first[index] != second[index]:
                return False
    return True
