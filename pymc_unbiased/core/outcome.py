"""What an estimator hands to the report."""

from typing import NamedTuple

import numpy as np


class Outcome(NamedTuple):
    """A finished run or, with a `refusal`, as much of one as exists."""

    replicates: np.ndarray  # (replicate, quantity); no rows if a pilot refused
    mcse: np.ndarray
    stats: dict[str, np.ndarray]  # by replicate
    levels: dict[str, np.ndarray]  # by level; empty without random truncation
    attrs: dict[str, int | float | str]
    refusal: str | None = None
    wanted: int = 0  # the replicates that the target alone called for
    sd: np.ndarray | None = None  # two rows: each posterior sd, and its standard error
