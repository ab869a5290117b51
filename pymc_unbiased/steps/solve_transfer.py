"""Carrying a draw's solves from the process that samples to the process that records.

With several cores PyMC computes Deterministics in the parent, which sees only the point and the
pickled stats, and would otherwise solve again.
"""

import weakref
from typing import Any, Self

import numpy as np

from pymc_unbiased.model.terms.records import Records

# The records of each step in this process, by a token that the step's copies share.
RECIPIENTS: weakref.WeakValueDictionary[bytes, Records] = weakref.WeakValueDictionary()


class SolveTransfer(int):
    """A stat that publishes its records wherever it is unpickled, and arrives as a plain int."""

    cargo: tuple[bytes, np.ndarray]

    def __new__(cls, value: int, token: bytes, records: np.ndarray) -> Self:
        courier = super().__new__(cls, value)
        courier.cargo = token, records
        return courier

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, (int(self), self.cargo[0], self.cargo[1].tobytes())


def _deliver(value: int, token: bytes, records: bytes) -> int:
    if (recipient := RECIPIENTS.get(token)) is not None:
        recipient.publish(np.frombuffer(records), False)
    return value
