"""The settings that suit a kind of increment. None of them can bias the estimate."""

import math
from typing import NamedTuple

FEWEST_REPLICATES = 100
FEWEST_TAIL_DRAWS = 200


class TruncationSettings(NamedTuple):
    """The defaults are for increments of which nothing is known."""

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
