"""Coordinates in which a uniform prior is exactly standard normal.

Kernels that keep a Gaussian then work equally well with any number of uniform modes. In PyMC's
logistic coordinates, each further mode would lower their acceptance rate.
"""

import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.graph import Variable
from pytensor.tensor.random.basic import UniformRV
from scipy.special import log_expit, log_ndtr, ndtri_exp

from pymc_unbiased.core.layout import Field, Layout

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
    """Return a view of the model in which all uniform priors use them; the same view each time."""
    uniform = uniform_names(model, model.value_vars)
    if not uniform:
        return model
    view = _VIEWS.setdefault(model, object.__new__(type(model)))
    view.__dict__ = scored_view(model, uniform).__dict__
    return view


def scored_view(model: Any, names: Collection[str]) -> Any:
    """Return a model with the same variables and data, in which the named values are scores."""
    view = object.__new__(type(model))
    scored = [rv for rv in model.free_RVs if model.rvs_to_values[rv].name in names]
    # The state leaves out a frozen model's cached graphs, which hold its own transforms.
    view.__dict__.update(model.__getstate__())
    view.rvs_to_transforms = model.rvs_to_transforms | dict.fromkeys(scored, NORMAL_SCORES)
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


def to_log_odds(score: np.ndarray) -> np.ndarray:
    return np.asarray(log_ndtr(score) - log_ndtr(-score))


def to_score(odds: np.ndarray) -> np.ndarray:
    return -np.sign(odds) * ndtri_exp(log_expit(-abs(odds)))


class PointLayout(Layout):
    """The layout of a point that holds normal scores for PyMC's `scored` values."""

    def __init__(self, fields: Iterable[Field], scored: Collection[str]) -> None:
        super().__init__(fields)
        self.scored = tuple(scored)

    def flatten(self, values: Mapping[str, ArrayLike]) -> np.ndarray:
        scores = {name: to_score(np.asarray(values[name], float)) for name in self.scored}
        return super().flatten({**values, **scores})

    def parts(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Cut a point into its fields, on the point's own scale."""
        return super().split(flat)

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        values = self.parts(flat)
        return values | {name: to_log_odds(values[name]) for name in self.scored}
