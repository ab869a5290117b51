"""A cheaper gradient for a normal vector whose covariance is unknown, as in a Gaussian process.

It is (a a' - inverse) / 2, with a = inverse @ residual. Differentiating through the Cholesky
factor gives the same, for over twice the arithmetic.
"""

from collections.abc import Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Variable
from pytensor.graph.basic import equal_computations
from pytensor.tensor.linalg import MatrixInverse
from pytensor.tensor.math import Dot

from pymc_unbiased.compiler import graphs


def normal_terms(model: Any) -> dict[Variable, Variable]:
    """Return the log density of each observed vector that gains from that gradient."""
    terms = {}
    for rv in model.observed_RVs:
        if isinstance(rv.owner.op, pm.MvNormal.rv_type) and rv.ndim == 1:
            mean, covariance = rv.owner.op.dist_params(rv.owner)
            if graphs.depends_on(covariance, model.free_RVs) and not _is_factored(covariance):
                given = model.replace_rvs_by_values([model.rvs_to_values[rv] - mean, covariance])
                terms[rv] = _log_density(*given)
    return terms


def _is_factored(covariance: Variable) -> bool:
    """Return whether it came as `chol` or `tau`, which PyTensor already handles well."""
    op = covariance.owner.op if covariance.owner else None
    if isinstance(op := getattr(op, "core_op", op), Dot):
        factor, other = covariance.owner.inputs
        return equal_computations([factor.mT], [other])
    return isinstance(op, MatrixInverse)


def _log_density(residual: Variable, covariance: Variable) -> Variable:
    inputs = [residual.type(), covariance.type()]
    value = pm.logp(pm.MvNormal.dist(pt.zeros_like(inputs[0]), inputs[1]), inputs[0])
    return OpFromGraph(inputs, [value], inline=True, pullback=_pull_back)(residual, covariance)


def _pull_back(
    inputs: Sequence[Variable], _: Any, cotangents: Sequence[Variable]
) -> list[Variable]:
    residual, covariance = inputs
    factor, size = (pt.linalg.cholesky(covariance), True), covariance.shape[0]
    solved = pt.linalg.cho_solve(factor, residual, b_ndim=1)
    doubled = solved[:, None] * solved - pt.linalg.cho_solve(factor, pt.eye(size), b_ndim=2)
    # Only the lower triangle is read, so it takes the upper one's share too.
    shares = pt.tri(size) - pt.eye(size) / 2
    return [-cotangents[0] * solved, cotangents[0] * shares * doubled]
