"""Free variables whose log density, read as a density on the line, is not their law."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import _HurdleRV
from pymc.logprob.transforms import CircularTransform
from pytensor.graph import Variable, ancestors

from pymc_unbiased.core.errors import ModelError

ATOMIC = CensoredRV | DiracDeltaRV | _HurdleRV


def refuse_point_masses(rvs: Sequence[Variable], all_rvs: Collection[Variable]) -> None:
    """Refuse a continuous variable with a point mass, on which no chain would ever land."""
    for rv in rvs:
        parts = ancestors([rv], blockers=[other for other in all_rvs if other is not rv])
        own = [x for x in parts if x.owner and (x is rv or x not in all_rvs)]
        if rv.dtype.startswith("float") and any(isinstance(x.owner.op, ATOMIC) for x in own):
            raise ModelError(
                f"The free variable {rv.name!r} is continuous but has a point mass, as censored "
                "and hurdle variables do, and chains would miss that mass. Sample the uncensored "
                "variable, or a Bernoulli indicator, and make this one a Deterministic. If it "
                "holds missing data, leave those rows out."
            )


def one_turn(
    model: Any, moved: Sequence[Variable], terms: Mapping[Variable, Variable]
) -> dict[Variable, Variable]:
    """Return the terms of moved angles, held to one turn: PyMC repeats them along the line."""
    return {
        rv: pt.switch(abs(model.rvs_to_values[rv]) <= np.pi, terms[rv], -np.inf)
        for rv in map(model.values_to_rvs.get, moved)
        if isinstance(model.rvs_to_transforms[rv], CircularTransform)
    }
