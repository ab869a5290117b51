"""Coordinates in which a uniform prior is exactly standard normal.

Kernels that keep a Gaussian then work equally well with any number of uniform modes. In PyMC's
logistic coordinates, each further mode would lower their acceptance rate.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph import Variable
from pytensor.tensor.random.basic import UniformRV
from scipy.special import log_expit, log_ndtr, ndtri_exp

from pymc_unbiased.model.charts import Chart, charted_view

_VIEWS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class NormalScores(Chart):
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

    def inward(self, theirs: np.ndarray) -> np.ndarray:
        return -np.sign(theirs) * ndtri_exp(log_expit(-abs(theirs)))

    def outward(self, ours: np.ndarray) -> np.ndarray:
        return np.asarray(log_ndtr(ours) - log_ndtr(-ours))


NORMAL_SCORES = NormalScores()


def with_normal_scores(model: Any) -> Any:
    """Return a view of the model in which all uniform priors use them; the same view each time."""
    uniform = uniform_names(model, model.value_vars)
    if not uniform:
        return model
    view = _VIEWS.setdefault(model, object.__new__(type(model)))
    view.__dict__ = charted_view(model, dict.fromkeys(uniform, NORMAL_SCORES)).__dict__
    return view


def uniform_names(model: Any, values: Iterable[Variable]) -> list[str]:
    """Name the values that are the log-odds of a uniform variable's place between its bounds."""
    return [value.name for value in values if _is_plain_uniform(model, model.values_to_rvs[value])]


def _is_plain_uniform(model: Any, rv: Variable) -> bool:
    """A transform of the user's own may cut the prior further, so it must stay."""
    transform = model.rvs_to_transforms[rv]
    if not (isinstance(rv.owner.op, UniformRV) and isinstance(transform, IntervalTransform)):
        return False
    return list(transform.args_fn(*rv.owner.inputs)) == rv.owner.inputs[-2:]
