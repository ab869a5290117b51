"""Drawing increments: for the pilot, and as blocks of replicates."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.errors import ModelError, UnbiasedError
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.estimators.truncation.laws import draw_levels
from pymc_unbiased.execution.run import Arrays, joined
from pymc_unbiased.execution.seeds import stream

PHASE = "replicates"
# Beyond this size, the moments that give the error bar would overflow.
LARGEST = 1e100
# Any odd number selects a stream of PCG64.
PATH_STREAM = 0x9E3779B97F4A7C15
FEWEST_REPLICATES = 100
FEWEST_TAIL_DRAWS = 200
BLOCKS_OF_A_SIZE = 8


class TruncationSettings(NamedTuple):
    """Settings that cannot bias the estimate. The defaults suit unknown increments."""

    # The draws at level 0 with which the pilot begins.
    pilot_draws: int = 256
    # The replicates in the first block, and the most in any.
    block_sizes: tuple[int, int] = (1, 1024)
    # Take the pilot's forecast of each mean from its increment, and add their sum back. A good
    # forecast makes it matter less which levels came up.
    centre: bool = False
    # The fewest replicates that a target for the standard error may call for.
    fewest: int = FEWEST_REPLICATES
    # Beyond the levels that the pilot measured well, the most by which the law's rate may exceed
    # the cost's.
    steepest: float = math.inf
    # The draws that a level needs before its tails are judged.
    tail_draws: int = FEWEST_TAIL_DRAWS
    # The most that further draws from a suspect tail may cost, as a multiple of the run.
    tail_effort: float = 20.0
    # Where levels agree exactly, the most that one further draw may cost, in first pilots of level
    # 0. Zero is for sources that can compare their levels more cheaply themselves.
    reach: int = 64
    scheme: str = "independent_sum"
    # The user's own law, from `tabulate_law`. By default the law is optimised.
    survival: np.ndarray | None = None


class Increments(NamedTuple):
    """A source of increments, which travels to the workers.

    ``draw(shared, plan, level, count, rng)`` returns `count` independent draws of the increment
    at `level`, as "value", shaped (count, layout.size). It may add "cost", what each draw really
    cost, counted without a clock, and other statistics shaped (count,). A replicate reports the
    sum of "evaluations" and of "failures", and the largest of any other. For the coupled sum
    it takes one more argument, which yields the generator of each draw in turn.
    """

    draw: Callable[..., Arrays]
    plan: Any
    layout: Layout
    finest_level: int | None = None
    measured_level: int = 0  # the pilot goes at least this deep
    prepare: Callable[[Any, Any, int], None] | None = None  # set-up for a level, which is not timed
    first_level: int = 0  # what users call level 0
    may_be_rare: bool = False  # it is random, and nothing else has judged how rare its values are
    has_limit: bool = True  # the user could stop at a `finest_level`, and has not


class Design(NamedTuple):
    """All that fixes the replicates of a seed."""

    increments: Increments
    scheme: str
    survival: np.ndarray
    block_sizes: tuple[int, int]

    def block_size(self, index: int) -> int:
        """Blocks grow, so that a short run has many and a long one spends little on each."""
        smallest, largest = self.block_sizes
        return min(smallest + index // BLOCKS_OF_A_SIZE, largest)

    def levels(self, seed: int, index: int) -> tuple[np.ndarray, np.random.Generator]:
        """Return a block's truncation levels, and the generator of its increments."""
        rng = stream(seed, PHASE, index)
        return draw_levels(self.survival, self.block_size(index), rng), rng


def pilot_chunk(
    shared: Any, increments: Increments, scheme: str, seed: int, level: int, start: int, stop: int
) -> Arrays:
    """Make draws `start` to `stop` of a level. Coupled draws with one number share a path."""
    paths = _paths(stream(seed, "pilot"), stop)[start:] if scheme == "coupled_sum" else None
    return draw_level(
        shared, increments, level, stop - start, stream(seed, "pilot", level, start), paths
    )


def replicate_block(shared: Any, design: Design, seed: int, phase: str, index: int) -> Arrays:
    """Return a block's unweighted increments, with the level and the replicate of each."""
    levels, rng = design.levels(seed, index)
    paths = _paths(rng, len(levels)) if design.scheme == "coupled_sum" else None
    parts = []
    for level in range(levels.max() + 1):
        (owners,) = np.nonzero(
            levels == level if design.scheme == "single_term" else levels >= level
        )
        if len(owners):
            own_paths = None if paths is None else paths[owners]
            part = draw_level(shared, design.increments, level, len(owners), rng, own_paths)
            parts.append({**part, "replicate": owners})
    return joined(parts)


def _paths(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return one 128-bit generator state for each path."""
    return rng.integers(2**64, size=(count, 2), dtype=np.uint64)


def draw_level(
    shared: Any,
    increments: Increments,
    level: int,
    count: int,
    rng: np.random.Generator,
    paths: np.ndarray | None = None,
) -> Arrays:
    """Return checked draws, independent or one on each of the `paths`."""
    shown = increments.first_level + level
    try:
        if increments.prepare is not None:
            increments.prepare(shared, increments.plan, level)
        start = time.perf_counter()
        along = () if paths is None else (_along(rng, paths),)
        drawn = increments.draw(shared, increments.plan, level, count, rng, *along)
    except MemoryError as error:
        raise UnbiasedError(
            f"Level {shown} does not fit in memory, and cannot be left out without bias. Use a "
            "`law` that falls faster, or a method that converges faster."
        ) from error
    except Exception as error:
        error.add_note(f"This happened at level {shown}, which cannot be left out without bias.")
        raise
    seconds = (time.perf_counter() - start) / count
    if not -LARGEST < drawn["value"].min() <= drawn["value"].max() < LARGEST:
        row, column = np.argwhere(~(np.abs(drawn["value"]) < LARGEST))[0]
        raise ModelError(
            f"The increment of `{increments.layout.label(column)}` at level {shown} was "
            f"{drawn['value'][row, column]}. It must be finite and below {LARGEST:g} at every "
            "level: no draw can be dropped without bias."
        )
    return {**drawn, "level": np.full(count, level), "seconds": np.full(count, seconds)}


def _along(rng: np.random.Generator, paths: np.ndarray) -> Iterator[np.random.Generator]:
    """Yield `rng` at the start of each path."""
    position, bits = {"state": 0, "inc": PATH_STREAM}, rng.bit_generator
    state = {"bit_generator": "PCG64", "state": position, "has_uint32": 0, "uinteger": 0}
    for high, low in paths.tolist():
        position["state"] = high << 64 | low
        bits.state = state
        yield rng
