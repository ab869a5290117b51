"""What a randomly truncated estimator hands to the report."""

from typing import NamedTuple

import numpy as np


class Truncated(NamedTuple):
    """A finished run or, with a `refusal`, as much of one as exists."""

    replicates: np.ndarray  # (replicate, quantity); no rows if the pilot refused
    mcse: np.ndarray
    stats: dict[str, np.ndarray]  # by replicate
    levels: dict[str, np.ndarray]  # by level
    seconds: np.ndarray  # measured time of one draw, by level
    attrs: dict[str, int | float | str]
    refusal: str | None = None
