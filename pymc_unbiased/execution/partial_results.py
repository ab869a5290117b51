"""Saved parts of an unfinished computation, such as the pilot chains of a tuning."""

import hashlib
import time
from typing import Any

import numpy as np

from pymc_unbiased.execution.checkpoint import PARTIAL, Arrays, Checkpoint
from pymc_unbiased.execution.worker import pack

# Results that come faster than this are cheaper to compute again than to write.
BYTES_PER_SECOND = 5e6


class PartialResults:
    """Records named by their inputs, since other settings may lead a tuning another way."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._start = time.monotonic()
        self._bytes_saved = 0

    @staticmethod
    def name(inputs: Any) -> str:
        return PARTIAL + _digest(inputs, {}).hex()

    def add(self, name: str, position: int, arrays: Arrays) -> None:
        size = self._bytes_saved + sum(array.nbytes for array in arrays.values())
        if size <= BYTES_PER_SECOND * (1 + time.monotonic() - self._start):
            self._checkpoint.add(name, position, arrays)
            self._bytes_saved = size


def _digest(value: Any, known: dict[int, bytes]) -> bytes:
    """Hash by content: a pickle also depends on which equal objects are the same object."""
    if id(value) not in known:
        if isinstance(value, tuple | list):
            content = b"".join(_digest(part, known) for part in value)
        elif isinstance(value, np.ndarray):
            # By field, since the padding between fields is arbitrary.
            fields = [value[name] for name in value.dtype.names or ()] or [value]
            content = repr(value.shape).encode() + b"".join(field.tobytes() for field in fields)
        elif isinstance(value, np.random.Generator):
            content = repr(value.bit_generator.state).encode()
        else:
            content = pack(value)
        known[id(value)] = hashlib.sha256(content).digest()
    return known[id(value)]
