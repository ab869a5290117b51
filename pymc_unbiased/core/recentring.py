"""Standardise random effects by their law given the other variables, which removes a funnel.

The law is what it would be if the prior were normal and the rest of the model gave each effect e
the log-likelihood ``pull * e - information * e**2 / 2``. Tuning fits that pair, the evidence, and
any evidence leaves the posterior exact. With none, the effect is non-centred; with much, centred.
"""

from typing import Any, NamedTuple

import numpy as np

NO_EVIDENCE = np.empty((2, 0))


class Frame(NamedTuple):
    """A variable x has this prior location and scale, and acts as e = factor * x + offset."""

    location: Any
    scale: Any
    factor: Any
    offset: Any


def conditional_law(frame: Frame, information: Any, pull: Any) -> tuple[Any, Any]:
    """Return the center and the width of x, from arrays or from symbolic tensors."""
    reach = frame.scale * frame.factor
    shrinkage = 1 / (1 + information * reach * reach)
    shift = frame.scale * reach * (pull - information * frame.offset)
    return (frame.location + shift) * shrinkage, frame.scale * np.sqrt(shrinkage)
