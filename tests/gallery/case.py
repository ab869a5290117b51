"""A model together with the answer that an estimator must give on it."""

from dataclasses import dataclass, field

import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable


@dataclass(frozen=True)
class Case:
    model: pm.Model
    # Exact posterior means, keyed by the name of a free variable, Deterministic or quantity.
    means: dict[str, ArrayLike]
    quantities: dict[str, TensorVariable] = field(default_factory=dict)
    # Whether a refusal is as acceptable as the right answer.
    may_refuse: bool = False
    # The name that the error must mention, where there is no answer.
    culprit: str | None = None
