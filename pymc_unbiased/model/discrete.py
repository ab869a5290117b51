"""What the kernels need to know about a model's integer variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.target import SITE

# Updating all sites together pays only for a variable with many sites and few values.
FEWEST_SCORED_SITES, MOST_SCORED_VALUES = 6, 64


def _range(rv: Variable) -> tuple[Any, Any]:
    """Return expressions for a variable's least and greatest values, as far as they are known."""
    op = rv.owner.op
    match getattr(op, "name", None):
        case "bernoulli":
            return 0, 1
        case "categorical":
            return 0, op.dist_params(rv.owner)[0].shape[-1] - 1
        case "binomial" | "beta_binomial":
            return 0, op.dist_params(rv.owner)[0]
        case "discrete_uniform":
            return tuple(op.dist_params(rv.owner))
    return (0, 1) if rv.dtype == "bool" else (-np.inf, np.inf)


def read_sites(
    model: Any, values: Sequence[Variable], layout: Layout, point: Mapping[Variable, np.ndarray]
) -> np.ndarray:
    """Describe every element of the integer value variables `values`."""
    tables = [np.empty(0, SITE)]
    for number, value in enumerate(values):
        shape = layout.fields[value.name].shape
        table = np.zeros(layout.fields[value.name].size, SITE)
        table["coordinate"], table["variable"] = layout.indices([value.name]), number
        table["center"], table["scale"] = point[value].ravel(), 1.0
        limits = model.replace_rvs_by_values(
            [pt.as_tensor(limit) for limit in _range(model.values_to_rvs[value])]
        )
        at_start = graphs.evaluate(limits, point)
        for side, limit, found, unknown in zip(
            ("lower", "upper"), limits, at_start, (-np.inf, np.inf), strict=True
        ):
            moves = graphs.can_jump(limit.astype("int64"), list(point))
            table[side] = unknown if moves else np.broadcast_to(found, shape).ravel()
        ranges = np.unique(table[["lower", "upper"]])
        table["scored"] = (
            len(table) >= FEWEST_SCORED_SITES
            and len(ranges) == 1
            and ranges[0]["upper"] - ranges[0]["lower"] < MOST_SCORED_VALUES
        )
        tables.append(table)
    return np.concatenate(tables)


def site_score(
    value: Variable, terms: Sequence[Variable], point: Mapping[Variable, np.ndarray]
) -> Variable:
    """Add up, for each element of `value`, the log density terms that line up with it."""
    shape = point[value].shape
    related = [graphs.tensor(term) for term in terms if graphs.depends_on(term, [value])]
    score = pt.zeros(shape)
    for term, found in zip(related, graphs.evaluate(related, point), strict=True):
        if found.shape[: len(shape)] == shape:
            score += term.sum(axis=tuple(range(len(shape), found.ndim)))
    return score
