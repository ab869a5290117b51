"""A posterior as kernels see it: compiled routines that act on flat states.

A state is one float64 vector: a header, the point, the gradient there, and whatever else the
model caches with an evaluation. Copying the vector copies all that is known about the point.
The point starts with the continuous coordinates to be moved; integers are held as floats.
Under a `Transport`, the state ends with those coordinates as the kernels see them, and the gradient
is theirs too; the point is always the model's.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.transport import Transport

# The header. The log-likelihood lies in [LOWER, UPPER], which is one number for most models.
# SEED fixes the quantities' own random draws, and every iteration renews it.
LOG_PRIOR, LOWER, UPPER, LEVEL, HAS_GRADIENT, LOG_JACOBIAN, SEED = range(7)
# Then, in a state that was recorded as a draw, what its iteration did. See `note_iteration`.
ENERGY, DIVERGING, ACCEPTANCE, STEPS, POINT = range(7, 12)

SITE = np.dtype(
    [
        ("coordinate", np.int64),
        ("variable", np.int64),
        ("scored", np.int64),  # whether `Target.site_scores` covers it
        ("lower", np.float64),
        ("upper", np.float64),
        ("center", np.float64),  # of the fitted proposal, as is the scale
        ("scale", np.float64),
    ]
)


class Target(NamedTuple):
    """Addresses of a model's routines in this process, 0 for one that it lacks, and its sizes.

    Every routine reads a state and writes to an array; see `core.jit.call`.
    """

    support: int  # writes a LOG_PRIOR that is not finite where nothing else may be evaluated
    density: int  # reads LEVEL, and writes the rest of the evaluation into the state
    gradient: int  # the same, and the gradient too
    quantities: int
    site_scores: int  # each discrete site's own terms of the log density
    dimension: int
    state_size: int
    quantity_count: int
    differenced: np.ndarray  # continuous coordinates that `gradient` leaves out
    angles: np.ndarray  # continuous coordinates in which the density repeats every 2π
    prior: int = 0  # draws the moved coordinates anew, seeded by LOWER and UPPER
    frames: int = 0  # these three are described in `model.recentring`
    recentre: int = 0
    recentre_gradient: int = 0
    reads_seed: int = 0  # not a routine: whether `quantities` does


class Records(Protocol):
    """The results of a model's Python functions, which states keep."""

    # For each bracket, where a state holds the level that it starts from, and its next one.
    first_levels: np.ndarray
    next_levels: np.ndarray

    def outputs(self, states: np.ndarray) -> np.ndarray:
        """Return the results in evaluated states end to end, with the middle of a bracket."""

    def give(self, states: np.ndarray, outputs: np.ndarray) -> None:
        """Make rows of `outputs` stand for the results when the states are evaluated."""

    def solve_batches(self, states: np.ndarray, evaluate: Callable[[], None]) -> None:
        """Solve with batched solvers, so that to `evaluate` the states then calls none of them."""


class Problem(Protocol):
    """What tuning and estimators know of a model. It pickles, and compiles again on arrival."""

    start: np.ndarray  # the model's initial point
    quantities: Layout
    estimated: int  # how many leading quantities are estimated; the rest are only drawn
    stepped: np.ndarray  # the estimated quantities that can jump or kink
    events: np.ndarray  # those known to jump by 1: booleans and free integers
    quantities_call_python: bool
    continuous: int  # how many leading coordinates are continuous and moved
    sites: np.ndarray  # the discrete coordinates that are moved
    effects: list[np.ndarray]  # the coordinates of each variable that can be recentred
    hubs: np.ndarray  # those that a sparse factor follows, such as scales
    angles: np.ndarray
    follows_gradient: bool
    follows_coarse_gradient: bool
    # For each coarse solver: where a state holds its inputs and results, and the latter.
    coarse_records: list[tuple[slice, slice]]
    calls_python: bool
    solves_apart: bool  # whether it does, and needs to only for its `records`
    bracketed: bool
    flat_priors: dict[str, str]  # the variables that have one, by their values' names

    @property
    def layout(self) -> Layout:
        """That of the point."""

    @property
    def records(self) -> Records: ...

    @property
    def batched(self) -> bool:
        """Whether a solver takes many points in one call."""

    @property
    def work(self) -> float:
        """About how many instructions an evaluation takes; infinite if it calls Python."""

    @property
    def costly(self) -> bool:
        """Whether evaluations are worth saving, as judged from the model and never by a clock."""

    @property
    def target(self) -> Target: ...

    def vast_shape(self, states: np.ndarray) -> str | None:
        """Name a variable whose density is about to lose its precision at one of the states."""

    def branch_jumps(self, state: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Return how far branches can move the estimated `elements`, or NaN if that is unknown."""


def log_densities(states: np.ndarray) -> np.ndarray:
    return states[..., LOG_PRIOR] + (states[..., LOWER] + states[..., UPPER]) / 2


def points(states: np.ndarray, count: int) -> np.ndarray:
    """Return a view of the first `count` coordinates."""
    return states[..., POINT : POINT + count]


def positions(states: np.ndarray, problem: Problem, transport: Transport) -> np.ndarray:
    """Return a view of the continuous coordinates that the kernels move in."""
    if len(transport.layers):
        return states[..., -problem.continuous :]
    return points(states, problem.continuous)


def gradients(states: np.ndarray, problem: Problem) -> np.ndarray:
    start = POINT + problem.layout.size
    return states[..., start : start + problem.continuous]
