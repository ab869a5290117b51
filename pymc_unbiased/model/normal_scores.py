"""Coordinates in which a uniform prior is exactly standard normal.

Kernels that keep a Gaussian then work equally well with any number of uniform modes. In PyMC's
logistic coordinates, each further mode would lower their acceptance rate.
"""

import weakref
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.graph import Variable
from pytensor.tensor.random.basic import UniformRV

_VIEWS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class NormalScores(Transform):
    """The normal quantile of a value's place between the last two inputs of its variable."""

    name = "interval"
    ndim_supp = 0

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        lower, upper = inputs[-2:]
        return np.sqrt(2) * pt.erfinv(2 * (value - lower) / (upper - lower) - 1)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        lower, upper = inputs[-2:]
        return pt.minimum(lower + (upper - lower) * pt.erfc(-value / np.sqrt(2)) / 2, upper)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        lower, upper = inputs[-2:]
        return pt.log(upper - lower) - (value**2 + np.log(2 * np.pi)) / 2


NORMAL_SCORES = NormalScores()


def with_normal_scores(model: Any) -> Any:
    """Return a view of the model, which shares its data, in which uniform priors use them."""
    uniform = [rv for rv in model.free_RVs if _is_plain_uniform(rv, model.rvs_to_transforms[rv])]
    if not uniform:
        return model
    # The same view is returned each time, so that its compiled code is found again.
    view = _VIEWS.setdefault(model, object.__new__(type(model)))
    view.__dict__.update(model.__dict__)
    view.rvs_to_transforms = model.rvs_to_transforms | dict.fromkeys(uniform, NORMAL_SCORES)
    return view


def _is_plain_uniform(rv: Variable, transform: Any) -> bool:
    """A transform of the user's own may cut the prior further, so it must stay."""
    if not (isinstance(rv.owner.op, UniformRV) and isinstance(transform, IntervalTransform)):
        return False
    return list(transform.args_fn(*rv.owner.inputs)) == rv.owner.inputs[-2:]
