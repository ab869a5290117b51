"""Reading Gaussian priors from a model, on the scale of its value variables."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from pymc.distributions.timeseries import RandomWalkRV
from pymc.logprob.transforms import LogTransform
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.model.normal_scores import NORMAL_SCORES


class Block(NamedTuple):
    """One variable's prior: flat means and deviations, and its rows of a `Correlation`."""

    center: np.ndarray
    scale: np.ndarray
    lengths: np.ndarray
    links: np.ndarray


class GaussianPrior(NamedTuple):
    parameters: list[Variable]
    build: Callable[..., Block]  # from the variable's shape and the parameters' values


def gaussian_prior(model: Any, rv: Variable) -> GaussianPrior | None:
    """Describe the prior of a free variable's value, if it is Gaussian."""
    transform, name = model.rvs_to_transforms[rv], _name(rv)
    if name == "lognormal" and getattr(transform, "name", None) == LogTransform.name:
        return GaussianPrior(_parameters(rv), independent)
    if transform is NORMAL_SCORES:
        return GaussianPrior([], lambda shape: independent(shape, 0.0, 1.0))
    if transform is not None:
        return None
    if name in ("normal", "multivariate_normal"):
        return GaussianPrior(_parameters(rv), independent if name == "normal" else _dense)
    if isinstance(rv.owner.op, RandomWalkRV):
        first, steps = rv.owner.inputs[:2]
        if _name(first) == _name(steps) == "normal":
            return GaussianPrior(_parameters(first) + _parameters(steps), _walk)
    return None


def _name(rv: Variable) -> str | None:
    op = getattr(rv.owner, "op", None)
    return getattr(getattr(op, "core_op", op), "name", None)


def _parameters(rv: Variable) -> list[Variable]:
    """Return the last two inputs, with the axes of a `pymc.dims` variable in its own order."""
    given: Sequence[Any] = rv.owner.inputs[-2:]
    if hasattr(rv, "dims") and _name(rv) != "multivariate_normal":
        given = [
            x.expand_dims([dim for dim in rv.dims if dim not in x.dims]).transpose(*rv.dims)
            for x in given
        ]
    return [graphs.tensor(x) for x in given]


def independent(shape: tuple[int, ...], mean: Any, deviation: Any) -> Block:
    center, scale = (np.broadcast_to(x, shape).ravel() for x in (mean, deviation))
    return Block(center, scale, np.ones(len(center), np.int64), np.ones(len(center)))


def _dense(shape: tuple[int, ...], mean: np.ndarray, covariance: np.ndarray) -> Block:
    size = shape[-1]
    factor = np.linalg.cholesky(covariance)
    scale = np.linalg.norm(factor, axis=-1)
    inverses = [
        scipy.linalg.solve_triangular(each, np.eye(size), lower=True, check_finite=False)
        for each in (factor / scale[..., None]).reshape(-1, size, size)
    ]
    inverse = np.broadcast_to(np.reshape(inverses, factor.shape), (*shape, size))
    kept = np.logical_or.accumulate(inverse != 0, axis=-1) & np.tri(size, dtype=bool)
    block = independent(shape, mean, scale)
    return block._replace(lengths=kept.sum(axis=-1).ravel(), links=inverse[kept])


def _walk(shape: tuple[int, ...], start: Any, spread: Any, drift: Any, jump: Any) -> Block:
    """PyMC lays the parameters out with time first, and the walk with time last."""

    def by_time(first: Any, later: Any) -> np.ndarray:
        parts = [(first, 1), (later, shape[-1] - 1)]
        joined = np.concatenate([np.broadcast_to(x, (count, *shape[:-1])) for x, count in parts])
        return np.moveaxis(joined, 0, -1)

    jumps = by_time(spread, jump).astype(float)
    scale = np.sqrt((jumps**2).cumsum(axis=-1))
    links = np.stack([-np.roll(scale, 1, axis=-1) / jumps, scale / jumps], axis=-1)
    kept = np.ones(links.shape, bool)
    kept[..., 0, 0] = False
    center = by_time(start, drift).cumsum(axis=-1)
    return Block(center.ravel(), scale.ravel(), kept.sum(axis=-1).ravel(), links[kept])
