"""Fewer rows give the same density and gradient, to as many digits."""

from fractions import Fraction

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.graph import ancestors
from xarray import DataArray

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.jit.functions import run_rows
from pymc_unbiased.core.target import LOWER, POINT
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.rows import condensed

ROWS, RNG = 200, np.random.default_rng(0)
X, Y = RNG.normal(size=(ROWS, 3)), RNG.normal(size=ROWS)
GROUP, FLAG, COUNT = (RNG.integers(n, size=ROWS) for n in (5, 2, 3))
DUMMIES = np.eye(3)[COUNT]


def normal(mean, sigma=1.5):
    return pm.Normal("y", mean, sigma, observed=pm.Data("seen", Y))


# Each takes a scalar, 3 slopes, 5 effects and a scale.
SHORTER = {
    "constant": lambda a, b, u, s: normal(a, s),
    "regression": lambda a, b, u, s: normal(a + pm.Data("x", X) @ b, s),
    "transposed": lambda a, b, u, s: normal(b @ X.T - 2 * a * pt.dot(X, b**2), s),
    "by_column": lambda a, b, u, s: normal(X[:, 0] - (b[0] * X[:, 1] * X[:, 2] - b[1] * FLAG)),
    "weighted": lambda a, b, u, s: normal(X[:, 0] * (X @ b)),
    "groups": lambda a, b, u, s: normal(pm.Deterministic("m", s * u[GROUP - 2] + X @ b), s),
    "varying_slope": lambda a, b, u, s: normal(pt.exp(u[GROUP] * FLAG) + a * X[:, 0], s),
    "slopes": lambda a, b, u, s: normal(a + u[GROUP] - (b[0] + s * u[GROUP] ** 2) * X[:, 0], s),
    "as_bambi": lambda a, b, u, s: normal(X @ b + u[GROUP] * np.ones(ROWS, int) + u[GROUP] * Y),
    "crossed_slopes": lambda a, b, u, s: normal(a * u[GROUP] * X[:, 0] * FLAG + b[COUNT] * X[:, 1]),
    "matrix_of_slopes": lambda a, b, u, s: normal((pt.outer(u, b)[GROUP] * X).sum(1), s),
    "lone_rows": lambda a, b, u, s: normal(u[np.minimum(np.arange(ROWS), 4)] * X[:, 0]),
    "table": lambda a, b, u, s: normal(pt.outer(u, b)[GROUP, 1] + pt.outer(u, b)[GROUP][:, 2]),
    "centred": lambda a, b, u, s: normal(u[GROUP] - u[GROUP].mean()),
    "logistic": lambda a, b, u, s: pm.Bernoulli("y", logit_p=u[GROUP] + DUMMIES @ b, observed=FLAG),
    "summed": lambda a, b, u, s: pm.Poisson("y", pt.exp((DUMMIES * b).sum(1)), observed=GROUP),
    "spreads": lambda a, b, u, s: pm.Normal("y", a, pt.exp(u[GROUP]), observed=COUNT),
    "counts": lambda a, b, u, s: pm.NegativeBinomial("y", mu=s, alpha=a**2, observed=COUNT),
    "censored": lambda a, b, u, s: pm.Censored(
        "y", pm.Normal.dist(a, s), lower=0, upper=2, observed=COUNT
    ),
    "dims": lambda a, b, u, s: pmd.Normal(
        "y", pmd.as_xtensor(X @ b, dims=("row",)), observed=DataArray(Y, dims="row")
    ),
}
LOOKED_UP = {
    "overdispersed": lambda a, b, u, s: pm.NegativeBinomial(
        "y", mu=pt.exp(X @ b), alpha=s, observed=COUNT
    ),
    "spread_by_group": lambda a, b, u, s: pm.StudentT("y", nu=u[GROUP], mu=a, observed=Y),
}
AS_LONG = {
    "curved": lambda a, b, u, s: normal(pt.exp(X @ b)),
    "curved_slope": lambda a, b, u, s: normal(pt.exp(u[GROUP] * X[:, 0]) * X[:, 1]),
    "many_slopes": lambda a, b, u, s: normal(pt.tile(u, 16)[np.arange(ROWS) % 80] * X[:, 0]),
    "own_spreads": lambda a, b, u, s: normal(X @ b, s * np.exp(X[:, 0])),
    "running": lambda a, b, u, s: normal(pt.cumsum(u[GROUP])),
    "reversed": lambda a, b, u, s: normal(u[GROUP][::-1]),
    "masked": lambda a, b, u, s: normal(pt.tile(u, 80)[np.arange(400) % 2 == 0]),
    "random_design": lambda a, b, u, s: normal(pt.exp(a * X) @ b),
    "robust": lambda a, b, u, s: pm.StudentT("y", nu=4, mu=a, sigma=s, observed=Y),
}


def both_forms(likelihood):
    """Return the inputs, and the observed term as stated and as condensed."""
    with pm.Model(coords={"row": range(ROWS)}) as model:
        slopes, effects = pm.Normal("b", shape=3), pm.Normal("u", shape=5)
        y = likelihood(pm.Normal("a"), slopes, effects, pm.Normal("s", 1))
    inputs = {x: x.type() for x in model.value_vars}
    (term,) = graphs.freeze(model.logp(vars=[y], sum=False), inputs)
    return list(inputs.values()), term, condensed(term, inputs.values())


@pytest.mark.parametrize("name", SHORTER | LOOKED_UP)
def test_fewer_rows_give_the_same_density_and_gradient(name):
    inputs, term, short = both_forms((SHORTER | LOOKED_UP)[name])
    rng = np.random.default_rng(1)
    at = {x: np.asarray(rng.uniform(0.5, 1.5, x.type.shape)) for x in inputs}
    assert short is not term
    assert name in LOOKED_UP or graphs.evaluate([short], at)[0].size <= ROWS // 2
    expected, found = (
        graphs.evaluate([x.sum(), *pt.grad(x.sum(), inputs, disconnected_inputs="ignore")], at)
        for x in (term, short)
    )
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize("name", AS_LONG)
def test_rows_that_differ_are_all_kept(name):
    _, term, short = both_forms(AS_LONG[name])
    assert short is term


@pytest.mark.parametrize(
    "likelihood",
    [SHORTER["regression"], lambda a, b, u, s: pm.Poisson("y", u[GROUP], observed=COUNT)],
)
def test_parameters_are_still_checked_but_not_row_by_row(likelihood):
    inputs, _, short = both_forms(likelihood)
    assert graphs.evaluate([short.sum()], {x: -np.ones(x.type.shape) for x in inputs}) == [-np.inf]
    assert all(ROWS not in getattr(x.type, "shape", ()) for x in ancestors([short]))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.sampled_from([0, 1e6, 1e12]), st.sampled_from([1, 1e-6, 1e-12, 0]), st.booleans())
@pytest.mark.slow
def test_large_offsets_and_collinear_columns_cost_no_more_digits(offset, gap, grouped):
    x = np.column_stack([np.ones(ROWS), offset + X[:, 0], offset + X[:, 0] + gap * X[:, 1]])
    group, point = GROUP * grouped, np.r_[offset, 3e3, 1 - 3e3, X[:5, 2]]
    y = x @ point[:3] + point[3:][group] + Y
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Flat("b", shape=3) + pm.Flat("u", shape=5)[group], observed=y)
    assert_as_accurate(model, np.hstack([x, np.eye(5)[group]]), point, y, 5 * ROWS)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.sampled_from([0, 1e6, 1e12]), st.sampled_from([1, 1e-6, 1e-12, 0]))
@pytest.mark.slow
def test_nor_do_they_with_slopes_by_group(offset, gap):
    x = offset + np.column_stack([X[:, 0], X[:, 0] + gap * X[:, 1]])
    design = np.hstack([x[:, :1], *(np.eye(5)[GROUP] * column[:, None] for column in x.T)])
    point = np.r_[2.0, 3e3 + X[:5, 2], X[5:10, 2] - 3e3]
    y = design @ point + Y
    with pm.Model() as model:
        a, u, v = pm.Flat("a"), pm.Flat("u", shape=5), pm.Flat("v", shape=5)
        pm.Normal("y", a * x[:, 0] + u[GROUP] * x[:, 0] + v[GROUP] * x[:, 1], observed=y)
    assert_as_accurate(model, design, point, y, 8 * ROWS)


def assert_as_accurate(model, design, point, y, most_work):
    target = (compiled := CompiledModel(model, model.initial_point())).target
    state = np.zeros((1, target.state_size))
    state[0, POINT:][: len(point)] = point
    run_rows(target.gradient, state, state)
    exact = np.vectorize(Fraction)
    residual = (exact(y) - exact(design) @ exact(point)).astype(float)
    # The usual bound on a residual's rounding row by row, for its four terms.
    rounding = 4 * np.finfo(float).eps * (abs(design) @ abs(point) + abs(y))
    height = -(residual @ residual + ROWS * np.log(2 * np.pi)) / 2
    assert compiled.work < most_work
    assert abs(state[0, LOWER] - height) <= rounding @ (abs(residual) + rounding)
    errors = abs(state[0, POINT + len(point) :][: len(point)] - residual @ design)
    assert (errors <= rounding @ abs(design)).all()
