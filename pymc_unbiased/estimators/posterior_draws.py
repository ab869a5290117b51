"""Ordinary chains of the frozen kernel, for the `posterior` group."""

from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.kernel_spec import KernelSpec
from pymc_unbiased.core.target import Problem, log_densities
from pymc_unbiased.execution.run import Run
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.survey import CHAINS

# The most values that are stored, and the most numbers of a chain's states that are held at once.
MOST_DRAWN_VALUES, MOST_HELD = 1_000_000_000, 2**20


class Draws(NamedTuple):
    level: int
    values: np.ndarray  # (chain, draw, quantity)
    log_density: np.ndarray


def check_draws(problem: Problem, draws: int) -> None:
    if CHAINS * draws * problem.quantities.size > MOST_DRAWN_VALUES:
        raise InvalidInputError(
            f"`draws`={draws:,} would store more than {MOST_DRAWN_VALUES:,} values. "
            "Lower it, or choose fewer `var_names`."
        )


def extend_draws(
    run: Run, spec: KernelSpec, states: np.ndarray, thin: int, begun: Draws, draws: int
) -> Draws:
    """Run chains on from `states` until each has `draws` draws."""
    pilots, values, logps = Pilots(run, phase="Draws"), [begun.values], [begun.log_density]
    stretch = max(1, MOST_HELD // states.shape[-1])
    for done in range(begun.values.shape[1], draws, stretch):
        trace = pilots.advance(spec, states, min(stretch, draws - done), thin)
        values.append(quantities_at(run.shared, trace.states))
        logps.append(log_densities(trace.states))
        states = trace.last
    return Draws(begun.level, np.concatenate(values, axis=1), np.concatenate(logps, axis=1))
