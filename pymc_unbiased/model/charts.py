"""Coordinates in which a prior's parts are independent, where PyMC's own make a funnel.

A point holds these in place of PyMC's values, and `PointLayout` converts between the two.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.transforms import CholeskyCovPacked
from pymc.logprob.transforms import SimplexTransform, Transform
from pytensor.graph import Variable

from pymc_unbiased.core.layout import Field, Layout


class Chart(Transform):
    """A transform that stands in for PyMC's."""

    @abstractmethod
    def inward(self, theirs: np.ndarray) -> np.ndarray:
        """Convert PyMC's values to a point's."""

    @abstractmethod
    def outward(self, ours: np.ndarray) -> np.ndarray:
        """Convert a point's values to PyMC's."""

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        raise NotImplementedError("Values come in by PyMC's transform, and then `inward`.")


class StickBreaking(Chart):
    """The log-odds of each share against all later ones, which any Dirichlet makes independent."""

    name, ndim_supp = "simplex", 1

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.exp(self._log_shares(value))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return self._log_shares(value).sum(axis=-1)

    def _log_shares(self, value: Variable) -> Variable:
        left = -pt.cumsum(pt.softplus(value), axis=-1)
        return pt.minimum(pt.concatenate([left + value, left[..., -1:]], axis=-1), 0)

    def inward(self, theirs: np.ndarray) -> np.ndarray:
        logs = np.concatenate([theirs, -theirs.sum(axis=-1, keepdims=True)], axis=-1)
        return theirs - np.logaddexp.accumulate(logs[..., :0:-1], axis=-1)[..., ::-1]

    def outward(self, ours: np.ndarray) -> np.ndarray:
        left = -np.logaddexp(0, ours).cumsum(axis=-1)
        logs = np.concatenate([left + ours, left[..., -1:]], axis=-1)
        return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]


class ScalesAndCorrelations(Chart):
    """A packed Cholesky factor, as log scales and the Fisher z of each partial correlation.

    An LKJ prior makes these independent (Lewandowski, Kurowicka and Joe 2009).
    """

    name, ndim_supp = "cholesky-cov-packed", 1

    def __init__(self, size: int) -> None:
        self.rows, self.columns = np.tril_indices(math.isqrt(2 * size))
        self.is_diagonal = self.rows == self.columns
        # For each entry, where its row begins and ends.
        self.first = np.arange(size) - self.columns
        self.last = self.first + self.rows

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        cosines = pt.where(self.is_diagonal, 1, pt.tanh(value))
        return cosines * pt.exp(self._log_lengths(value))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        logs = self._log_lengths(value) + self._log_sines(value)
        return pt.where(self.is_diagonal, value, logs).sum(axis=-1)

    def log_prior(self, value: Variable, eta: Variable, scales: Variable) -> Variable:
        """Return the LKJ density in this chart. PyMC's loses a small scale beside a large one."""
        logs, off = value[np.flatnonzero(self.is_diagonal)], np.flatnonzero(~self.is_diagonal)
        shapes = eta + (self.rows[-1] - 1 - self.columns[off]) / 2
        constants = pt.gammaln(shapes + 0.5) - pt.gammaln(shapes) - math.log(math.pi) / 2
        correlations = 2 * shapes * self._log_sines(value)[off] + constants
        return (pm.logp(scales, pt.exp(logs), warn_rvs=False) + logs).sum() + correlations.sum()

    def _log_sines(self, value: Variable) -> Variable:
        return ~self.is_diagonal * (math.log(2) - value - pt.softplus(-2 * value))

    def _log_lengths(self, value: Variable) -> Variable:
        """Return the log length of each row from each entry on."""
        before = pt.cumsum(sines := self._log_sines(value), axis=-1) - sines
        return value[..., self.last] + before - before[..., self.first]

    def inward(self, theirs: np.ndarray) -> np.ndarray:
        size = self.rows[-1] + 1
        logs = np.full((*theirs.shape[:-1], size, size + 1), -np.inf)
        with np.errstate(divide="ignore"):
            logs[..., self.rows, self.columns] = np.where(
                self.is_diagonal, theirs, np.log(abs(theirs))
            )
        lengths = np.logaddexp.accumulate(2 * logs[..., ::-1], axis=-1)[..., ::-1] / 2
        rest = lengths[..., self.rows, self.columns + ~self.is_diagonal]
        scores = np.arcsinh(theirs * np.exp(-rest))
        return np.where(self.is_diagonal, lengths[..., self.rows, 0], scores)

    def outward(self, ours: np.ndarray) -> np.ndarray:
        sines = ~self.is_diagonal * (math.log(2) - np.logaddexp(ours, -ours))
        before = sines.cumsum(axis=-1) - sines
        lengths = ours[..., self.last] + before - before[..., self.first]
        return np.where(self.is_diagonal, lengths, np.tanh(ours) * np.exp(lengths))


def multivariate_charts(model: Any, shapes: Mapping[Variable, tuple[int, ...]]) -> dict[str, Chart]:
    """Choose a chart, by name, for each of these value variables that has one."""
    charts: dict[str, Chart] = {}
    for value, shape in shapes.items():
        kind = type(model.rvs_to_transforms[model.values_to_rvs[value]])
        if kind is SimplexTransform and shape[-1] > 1:
            charts[value.name] = StickBreaking()
        elif kind is CholeskyCovPacked:
            charts[value.name] = ScalesAndCorrelations(shape[-1])
    return charts


def factor_terms(model: Any) -> dict[Variable, Variable]:
    """Return the log density of each LKJ factor that is in our chart."""
    terms = {}
    for rv in model.free_RVs:
        chart = model.rvs_to_transforms[rv]
        if isinstance(chart, ScalesAndCorrelations) and isinstance(rv.owner.op, _LKJCholeskyCovRV):
            term = chart.log_prior(model.rvs_to_values[rv], *rv.owner.inputs[-2:])
            (terms[rv],) = model.replace_rvs_by_values([term])
    return terms


def charted_view(model: Any, charts: Mapping[str, Chart]) -> Any:
    """Return a model with the same variables and data, whose named values are in these charts."""
    view = object.__new__(type(model))
    # The state leaves out a frozen model's cached graphs, which hold its own transforms.
    view.__dict__.update(model.__getstate__())
    view.rvs_to_transforms = model.rvs_to_transforms | {
        rv: charts[name]
        for rv in model.free_RVs
        if (name := model.rvs_to_values[rv].name) in charts
    }
    return view


class PointLayout(Layout):
    """The layout of a point, which takes and gives PyMC's values and holds them in `charts`."""

    def __init__(self, fields: Iterable[Field], charts: Mapping[str, Chart]) -> None:
        super().__init__(fields)
        self.charts = dict(charts)

    def inward(self, name: str, value: ArrayLike) -> ArrayLike:
        chart = self.charts.get(name)
        if chart is None:
            return value
        return chart.inward(np.reshape(value, self.fields[name].shape).astype(float))

    def flatten(self, values: Mapping[str, ArrayLike]) -> np.ndarray:
        return super().flatten({name: self.inward(name, values[name]) for name in self.fields})

    def parts(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Cut a point into its fields, on the point's own scale."""
        return super().split(flat)

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        values = self.parts(flat)
        return values | {name: chart.outward(values[name]) for name, chart in self.charts.items()}
