import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.distributions.transforms import ordered
from pytensor.compile import Mode

import pymc_unbiased as pmu
from pymc_unbiased.model.ranges import ranges

INF = np.inf
CASES = {
    "normal": (lambda: pm.Normal("x"), -INF, INF),
    "no transform": (lambda: pm.HalfNormal("x", default_transform=None), 0, INF),
    "by element": (lambda: pm.Uniform("x", [0, 10], pm.Data("top", [1, 20])), [0, 10], [1, 20]),
    "random edge": (lambda: pm.Uniform("x", 0, 2 - pm.Beta("b", 1, 1)), 0, 2),
    "ordered": (lambda: pm.Gamma("x", 1, 1, shape=2, transform=ordered), 0, INF),
    "Pareto": (lambda: pm.Pareto("x", 2, 3), 3, INF),
    "simplex": (lambda: pm.Dirichlet("x", [1, 1]), 0, 1),
    "binomial": (lambda: pm.Binomial("x", 7, 0.5), 0, 7),
    "categorical": (lambda: pm.Categorical("x", [0.2, 0.3, 0.5]), 0, 2),
    "discrete uniform": (lambda: pm.DiscreteUniform("x", 2, 5), 2, 5),
    "truncated count": (lambda: pm.Truncated("x", pm.Poisson.dist(2), 1, 9), 1, 9),
    "mixture": (lambda: pm.Mixture("x", [0.5, 0.5], pm.HalfNormal.dist([1, 2])), 0, INF),
    "fresh draw": (lambda: pm.Beta.dist(1, 1), 0, 1),
    "prediction": (lambda: pmu.predictive(pm.Poisson("y", pm.HalfFlat("x"), observed=2)), 0, INF),
    "sigmoid": (lambda: pm.math.sigmoid(pm.Normal("x")), 0, 1),
    "by hand": (lambda: 1 / (1 + pt.exp(-pm.Normal("x"))), 0, 1),
    "probit": (lambda: pm.math.invprobit(pm.Normal("x")), 0, 1),
    "softmax": (lambda: pm.math.softmax(pm.Normal("x", shape=3))[0], 0, 1),
    "precision": (lambda: pm.HalfCauchy("x", 1) ** -2, 0, INF),
    "norm": (lambda: pt.sqrt((pm.Normal("x", shape=2) ** 2).sum()), 0, INF),
    "outer": (lambda: pm.Uniform("x", 0, [1, 2])[:, None] * [1, 3], 0, [[1, 3], [2, 6]]),
    "named dims": (lambda: 2 * pmd.math.sigmoid(pmd.HalfNormal("x")), 1, 2),
    "named edges": (lambda: pmd.Uniform("x", 1, 2), 1, 2),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_known_supports(name):
    build, low, high = CASES[name]
    with pm.Model() as model:
        ((found_low, found_high),) = ranges(model, [build()])
    assert np.all(found_low == low)
    assert np.all(found_high == high)


UNARY = [
    pt.exp, pt.log, pt.log1p, pt.sqrt, pt.abs, pt.sqr, pt.neg, pt.reciprocal, pt.sigmoid, pt.tanh,
    pt.softplus, pt.erfc, pt.sin, pt.floor, pt.cumsum, lambda x: x**2, lambda x: x**3,
    lambda x: x**-2, lambda x: x[::-1], lambda x: x.sum() + 0 * x, lambda x: x - x.max(),
    lambda x: pt.clip(x, -1, 2), lambda x: pt.tanh(x).astype("int64") * 1.0,
]  # fmt: skip
BINARY = [
    pt.add, pt.sub, pt.mul, pt.true_div, pt.maximum, pt.minimum, pt.pow,
    lambda x, y: pt.switch(x > y, x, 2 * y), lambda x, y: pt.stack([x, y], axis=1).T[0],
]  # fmt: skip
with pm.Model() as MODEL:
    LEAVES = [
        pm.Normal("any", shape=2),
        pm.HalfNormal("positive", shape=2),
        pm.Uniform("boxed", [-2, 0], [-1, 3]),
        pm.Uniform("straddling", -1, 0.5, shape=2),
    ]
POINTS = pm.draw(LEAVES, 30, random_seed=0, mode="FAST_COMPILE")
expressions = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.builds(lambda f, x: f(x), st.sampled_from(UNARY), inner)
        | st.builds(lambda f, x, y: f(x, y), st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(expressions)
def test_every_value_lies_in_the_interval(expression):
    ((low, high),) = ranges(MODEL, [expression])
    evaluate = pytensor.function(
        LEAVES, expression, mode=Mode("py", None), on_unused_input="ignore"
    )
    with np.errstate(all="ignore"):
        values = np.array([evaluate(*point) for point in zip(*POINTS, strict=True)])
    assert not np.any(np.isfinite(values) & ((values < low - 1e-9) | (values > high + 1e-9)))
