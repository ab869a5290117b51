"""Coordinates in which uniform priors are standard normal, for kernels that rely on a Gaussian.

On PyMC's log-odds scale a uniform prior is logistic, and no Gaussian proposal keeps its
acceptance rate as such coordinates grow in number.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Variable
from pytensor.tensor.random.basic import UniformRV
from scipy.special import log_expit, log_ndtr, ndtri_exp

from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.model import graphs


def is_uniform(model: Any, value: Variable) -> bool:
    """Return whether this is the log-odds of a uniform variable's place between its bounds."""
    rv = model.values_to_rvs[value]
    if not isinstance(rv.owner.op, UniformRV) or value.dtype != "float64":
        return False
    limits = rv.owner.op.dist_params(rv.owner)
    if any(map(graphs.is_random, limits)):
        return False
    width = np.subtract(*graphs.evaluate(limits[::-1], {}))
    used, usual = model.rvs_to_transforms[rv], _default_transform(rv.owner.op, rv)
    # Each default is a new object, around the same function for the bounds.
    code = [getattr(getattr(x, "args_fn", None), "__code__", None) for x in (used, usual)]
    return code[0] == code[1] and bool(np.all((width > 0) & (width < np.inf)))


def log_odds(normal: Variable) -> Variable:
    return pt.log(pt.erfc(-normal / math.sqrt(2))) - pt.log(pt.erfc(normal / math.sqrt(2)))


def log_prior(normal: Variable) -> Variable:
    return -(normal**2 + math.log(2 * math.pi)) / 2


def to_log_odds(normal: np.ndarray) -> np.ndarray:
    return log_ndtr(normal) - log_ndtr(-normal)


def to_normal(odds: np.ndarray) -> np.ndarray:
    return -np.sign(odds) * ndtri_exp(log_expit(-abs(odds)))


class PointLayout(Layout):
    """The layout of a point, in which the `probit` fields differ from PyMC's values."""

    def __init__(self, fields: Iterable[Field], probit: Collection[str]) -> None:
        super().__init__(fields)
        self.probit = tuple(probit)

    def flatten(self, values: Mapping[str, ArrayLike]) -> np.ndarray:
        normal = {name: to_normal(np.asarray(values[name], float)) for name in self.probit}
        return super().flatten({**values, **normal})

    def parts(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Cut a point into its fields, on the point's own scale."""
        return super().split(flat)

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        values = self.parts(flat)
        return values | {name: np.asarray(to_log_odds(values[name])) for name in self.probit}
