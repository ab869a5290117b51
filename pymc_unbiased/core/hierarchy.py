"""A sequence of ever finer posteriors, as estimators see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from pymc_unbiased.core.errors import UnbiasedError, UnreliableChainsError
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.target import Problem


class Hierarchy(Protocol):
    """Builds each level once in a process, when it is first asked for. It pickles."""

    finest_level: int | None

    def problem(self, level: int) -> Problem: ...

    def prior(self, level: int) -> Gaussian:
        """Return a Gaussian near the prior of the continuous coordinates."""
        ...


def embedding(coarse: Layout, fine: Layout) -> np.ndarray:
    """Return where each coarse coordinate lies in a fine point, whose variables may be longer."""
    return np.concatenate([fine.slices[x.name].start + np.arange(x.size) for x in coarse])


@contextmanager
def at_level(hierarchy: Hierarchy, level: int) -> Iterator[None]:
    """Name the level in any error, if there is more than one."""
    try:
        yield
    except UnbiasedError as error:
        if hierarchy.finest_level != 0 and f"level {level}" not in str(error).lower():
            error.args = (f"At level {level}: {error}",)
        if isinstance(error, UnreliableChainsError):
            error.level = level
        raise
    except Exception as error:
        if hierarchy.finest_level != 0:
            error.add_note(f"This happened in the model of level {level}.")
        raise
