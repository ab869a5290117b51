"""How a bracket narrows, and how its cost grows, level by level."""

import functools
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.model.terms.records import Entry, Records
from pymc_unbiased.model.terms.refinement import INPUTS, KEEP, SOLVED, TRY

# Solving goes on until the function's own work outweighs the cost of calling it, but not to where
# rounding has taken over from the error bound.
FEWEST_LEVELS, MOST_LEVELS, LONG_ENOUGH, NARROWEST = 4, 24, 1e-3, 1e-7


class Profile(NamedTuple):
    """Arrays are (level, state)."""

    widths: np.ndarray  # of the term's log-likelihood, in nats
    seconds: np.ndarray


def profile(
    records: Records, entry: Entry, inputs: Mapping[Variable, int], states: np.ndarray
) -> Profile:
    """Solve one bracketed term again at evaluated states, from level 0.

    `inputs` holds the offset in a state of each of the density's inputs.
    """
    states, refine = states.copy(), functools.partial(entry.call.update, entry.call.settings)
    width = graphs.interpret(list(inputs), [records.width(entry)])
    own, arguments = states[:, entry.span], slice(INPUTS, entry.call.results.start)
    own[:, :INPUTS] = 0
    widths: list[list[float]] = []
    seconds: list[list[float]] = []
    for level in range(MOST_LEVELS):
        action, times = TRY if level else KEEP, []
        # The first solve at a level may build its mesh, and is not timed.
        refine(own[0].copy(), own[0, arguments].copy(), action)
        for record in own:
            started = time.process_time()
            record[:] = refine(record.copy(), record[arguments].copy(), action)
            times.append(time.process_time() - started)
        if (own[:, SOLVED] <= level).any():
            break
        seconds.append(times)
        widths.append([float(width(*graphs.unravel(inputs, x).values())[0]) for x in states])
        enough = np.median(times) > LONG_ENOUGH and np.mean(widths[-1]) < 0.1
        if level + 1 >= FEWEST_LEVELS and (enough or np.mean(widths[-1]) < NARROWEST):
            break
    return Profile(np.array(widths), np.array(seconds))
