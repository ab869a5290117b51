import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

import pymc_unbiased as pmu
from pymc_unbiased.problems import Groundwater, KarhunenLoeve

UNIFORM = KarhunenLoeve(4, amplitude=0.5, law="uniform")
U = [0.5, -0.5, 0.5, -0.5]


def wave(x):
    return np.sin(2 * np.pi * x) + 0.5


SOURCES = [{"source": -2}, {"source": wave, "source_bounds": (1.5, 2 * np.pi, 4 * np.pi**2)}]


def test_known_solution_and_bound():
    flow = Groundwater(UNIFORM, [0.5])
    head, bound = flow.bracketed(U, 0)
    np.testing.assert_allclose(flow.exact(U), 0.13096732, rtol=1e-7)
    np.testing.assert_allclose(head, 0.13082308, rtol=1e-7)
    np.testing.assert_allclose(bound, 0.005228828, rtol=1e-7)
    np.testing.assert_array_equal(flow.on_mesh(8)(U), head)


def test_reference_agrees_with_adaptive_quadrature():
    field, u = KarhunenLoeve(20, decay=1.2), np.random.default_rng(0).normal(size=20)

    def integral(function, end):
        return quad(lambda x: function(x) * np.exp(-field.at(u, x)[0]), 0, end, limit=200)[0]

    def inflow(x):
        return (1 - np.cos(2 * np.pi * x)) / (2 * np.pi) + x / 2

    flux = integral(inflow, 1) / integral(lambda x: 1, 1)
    points = [0.77, 0.0, 0.123, 1.0]
    expected = [integral(lambda x: flux - inflow(x), end) for end in points]
    found = Groundwater(field, points, source=wave).exact(u)
    np.testing.assert_allclose(found, expected, atol=1e-10)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    u=st.lists(st.floats(-1, 1), min_size=1, max_size=40),
    points=st.lists(st.floats(0, 1), min_size=1, max_size=5),
    decay=st.floats(1.1, 4),
    total=st.floats(0, 0.95, exclude_min=True, allow_subnormal=False),
    law=st.sampled_from(["uniform", "gaussian"]),
    source=st.sampled_from(SOURCES),
    coarsest=st.integers(1, 9),
)
def test_the_bound_is_never_violated(u, points, decay, total, law, source, coarsest):
    amplitude = total / KarhunenLoeve(len(u), decay=decay).weights.sum()
    amplitude *= 3 if law == "gaussian" else 1
    field = KarhunenLoeve(len(u), decay=decay, amplitude=amplitude, law=law)
    flow = Groundwater(field, points, coarsest=coarsest, **source)
    truth = flow.exact(u)
    for level in range(12):
        head, bound = flow.bracketed(u, level)
        assert np.all(abs(head - truth) <= bound)


def test_the_bound_has_little_to_spare_and_second_order():
    flow = Groundwater(UNIFORM, [1 / 16, 0.3])
    head, bound = flow.bracketed(np.zeros(4), 0)
    assert abs(head - flow.exact(np.zeros(4)))[0] > 0.99 * bound[0]
    ratio = flow.bracketed(U, 5)[1] / flow.bracketed(U, 6)[1]
    np.testing.assert_allclose(ratio, 4, rtol=0.25)


def test_lognormal_mesh_converges_and_pickles():
    flow = Groundwater(KarhunenLoeve(64), [0.25, 0.5])
    u = np.random.default_rng(1).normal(size=64)
    errors = [abs(flow.on_mesh(n)(u) - flow.exact(u)).max() for n in (512, 1024)]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)
    forward = flow.on_mesh(32)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(forward))(u), forward(u))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Groundwater(KarhunenLoeve(4, law="uniform"), [0.5]), "reach zero"),
        (lambda: Groundwater(4, [0.5]), "`field`"),
        (lambda: Groundwater(UNIFORM, [1.5]), "`points`"),
        (lambda: Groundwater(UNIFORM, [0.5], source=np.nan), "`source`"),
        (lambda: Groundwater(UNIFORM, [0.5], source=wave).bracketed(U, 0), "source_bounds"),
        (lambda: Groundwater(UNIFORM, [0.5], source=wave, source_bounds=(1, 9, 99)), "reaches"),
        (lambda: Groundwater(UNIFORM, [0.5]).bracketed(U, 40), "limit"),
        (lambda: Groundwater(UNIFORM, [0.5]).bracketed(U, -1), "`level`"),
        (lambda: Groundwater(UNIFORM, [0.5]).on_mesh(8)([1.0]), "4 modes"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(pmu.InvalidInputError, match=words):
        call()
