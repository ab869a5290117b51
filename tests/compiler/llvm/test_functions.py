"""The vector functions against NumPy's extended precision and SciPy."""

import math

import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from pymc_unbiased.compiler.routine import Routine

SIZE = 1003
EDGES = [0, 5e-324, 1e-310, 2.0**-1022, 1e-17, 0.5, 1, 2, 10, 37, 709.78, 709.79, 745.1, 745.2]
EDGES += [2.0**53, 1e300, np.finfo(float).max, np.inf, np.nan]
EDGES += [-x for x in EDGES]


def extended(function):
    return lambda *arrays: function(*(x.astype(np.longdouble) for x in arrays)).astype(float)


def log1mexp(x):
    return np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


def erfcx(x):
    """Below zero, SciPy's rounds the square before it takes the exponential."""
    return np.where(x < 0, 2 * extended(lambda x: np.exp(x * x))(x), 0) + np.where(
        x < 0, -1, 1
    ) * special.erfcx(abs(x))


# The function, its reference, the error allowed in units of the last place, and the
# magnitude below which that unit stops shrinking.
CASES = {
    "exp": (pt.exp, extended(np.exp), 1, 0),
    "expm1": (pt.expm1, extended(np.expm1), 2, 0),
    "log": (pt.log, extended(np.log), 1, 0),
    "log1p": (pt.log1p, extended(np.log1p), 2, 0),
    "tanh": (pt.tanh, extended(np.tanh), 3, 0),
    "sigmoid": (pt.sigmoid, extended(sigmoid), 3, 0),
    "softplus": (pt.softplus, extended(lambda x: np.logaddexp(x, 0)), 3, 0),
    "log1mexp": (pt.log1mexp, extended(log1mexp), 3, 0),
    # SciPy's own errors are as large as ours. Numbers below 1e-300 have their own test.
    "erf": (pt.erf, special.erf, 4, 0),
    "erfc": (pt.erfc, np.vectorize(math.erfc, [float]), 8, 0),
    "erfcx": (pt.erfcx, erfcx, 10, 0),
    "gammaln": (pt.gammaln, special.gammaln, 8, 1),
    "digamma": (pt.digamma, special.digamma, 8, 4),
}


@pytest.fixture(scope="module")
def evaluate():
    x, y = pt.vector(shape=(SIZE,)), pt.vector(shape=(SIZE,))
    outputs = {name: case[0](x) for name, case in CASES.items()} | {"pow": x**y}
    places = [(output, row * SIZE, SIZE) for row, output in enumerate(outputs.values())]
    routine = Routine({x: 0, y: SIZE}, places)
    assert routine.backend == "fused"

    def evaluate(name, x, y=1.0):
        results = np.zeros((len(outputs), SIZE))
        routine(np.array([np.resize(x, SIZE), np.resize(y, SIZE)], float), results)
        return results[list(outputs).index(name)][: len(x)]

    return evaluate


def assert_within(actual, expected, ulps, floor=0):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    unit = np.spacing(np.clip(abs(expected[finite]), floor, 1.7e308))
    assert np.all(abs(actual[finite] - expected[finite]) <= ulps * unit)


def check(evaluate, name, values):
    x = np.array(values, float)
    _, reference, ulps, floor = CASES[name]
    if name in ("gammaln", "digamma"):
        x = x[~(x < 1e-300)]
    with np.errstate(all="ignore"):
        assert_within(evaluate(name, x), reference(x), ulps, floor)


@pytest.mark.parametrize("name", CASES)
def test_special_values(evaluate, name):
    check(evaluate, name, EDGES)


@pytest.mark.parametrize("name", CASES)
def test_accuracy_at_every_scale(evaluate, name):
    rng = np.random.default_rng(0)
    for scale in [1e-300, 1e-16, 1e-8, 1e-3, 0.3, 1, 3, 12, 50, 750, 1e10, 1e300]:
        check(evaluate, name, rng.uniform(-scale, scale, SIZE))
        check(evaluate, name, 1 + rng.uniform(-scale, scale, SIZE))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.floats(), min_size=1, max_size=20))
def test_any_double(evaluate, values):
    for name in CASES:
        check(evaluate, name, values)


def test_gamma_functions_at_their_limits(evaluate):
    x = np.array([0, 5e-324, 1, 2])
    np.testing.assert_allclose(evaluate("gammaln", x), [np.inf, -np.log(5e-324), 0, 0], rtol=1e-15)
    np.testing.assert_array_equal(evaluate("digamma", x[:2]), -np.inf)
    x = np.append(-np.geomspace(1e-9, 1e3, 50), [-1, -2, -1e20])
    np.testing.assert_allclose(evaluate("gammaln", x), special.gammaln(x), rtol=1e-12)
    np.testing.assert_allclose(evaluate("digamma", x), special.digamma(x), rtol=1e-12)


def test_powers(evaluate):
    rng = np.random.default_rng(1)
    pairs = [[a.ravel() for a in np.meshgrid(EDGES, part)] for part in np.array_split(EDGES, 2)]
    for spread, exponent in [(1, 2), (1, 16), (700, 1), (40, 16), (3, 200)]:
        base = np.exp(rng.uniform(-spread, spread, SIZE))
        pairs.append((base, rng.uniform(-exponent, exponent, SIZE)))
    for x, y in pairs:
        with np.errstate(all="ignore"):
            assert_within(evaluate("pow", x, y), extended(np.power)(x, y), 3)
