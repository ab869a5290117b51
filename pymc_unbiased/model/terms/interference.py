"""Noticing a solver whose parallel calls spoil each other, as through a file with a fixed name."""

import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

# Two solves of one point may differ by this share of the largest output, as warm starts make them.
TOLERANCE = 1e-4
REMEDY = (
    "If it writes to a file with a fixed name, parallel solves overwrite each other. Give each "
    "solve its own `tempfile.TemporaryDirectory()`, or pass `cores=1`."
)

_calls: Counter[int] = Counter()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_calls.clear)


def in_worker() -> bool:
    return multiprocessing.parent_process() is not None


def is_due(function: Any) -> bool:
    """Return whether to repeat this call: a worker's first, second, fourth, eighth and so on."""
    _calls[id(function)] += 1
    return _calls[id(function)].bit_count() == 1


def agree(first: Any, second: Any) -> bool:
    """Compare two results. What is not made of numbers is left to the checks of a result."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return all(agree(x, second.get(key)) for key, x in first.items())
    if isinstance(first, tuple) and isinstance(second, tuple):
        return all(map(agree, first, second))
    try:
        first, second = np.broadcast_arrays(np.asarray(first, float), np.asarray(second, float))
    except (TypeError, ValueError):
        return True
    allowed = TOLERANCE * abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=allowed, equal_nan=True)
