"""A model together with the answer that an estimator must give on it."""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

import pymc_unbiased as pmu


@dataclass(frozen=True)
class Case:
    model: pm.Model
    # Exact posterior means, keyed by the name of a free variable, Deterministic or quantity.
    means: dict[str, ArrayLike]
    quantities: dict[str, TensorVariable] = field(default_factory=dict)
    var_names: list[str] | None = None
    # The name that the error must mention, where there is no answer.
    culprit: str | None = None

    def estimate(self, seed, **options):
        """Run `estimate` on one core, with default settings but for `options`."""
        asked = {"var_names": self.var_names, "quantities": self.quantities}
        options = asked | {"cores": 1, "progressbar": False} | options
        return pmu.estimate(self.model, random_seed=seed, **options)

    def errors(self, fit):
        """Return each element's distance from its exact mean, in standard errors."""
        return np.concatenate(
            [
                np.ravel((fit.estimate[name].values - mean) / fit.mcse[name].values)
                for name, mean in self.means.items()
            ]
        )
