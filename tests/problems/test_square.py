import math
import pickle

import numpy as np
import pymc as pm
import pytest
import skfem
from skfem.helpers import dot, grad

import pymc_unbiased as pmu
from pymc_unbiased.problems import Groundwater, KarhunenLoeve

WELLS = [(0.3, 0.6), (0.75, 0.25), (0.0, 0.9)]
UNIFORM = KarhunenLoeve(8, amplitude=0.6, law="uniform", dimensions=2)
LOGNORMAL = KarhunenLoeve(20, decay=1.5, dimensions=2)
WHOLE = KarhunenLoeve(math.inf, decay=2.6, amplitude=0.7, law="uniform", dimensions=2, leading=3)


def draw(field, rng):
    if field.law == "gaussian":
        return rng.normal(size=field.leading)
    return np.append(
        rng.uniform(-1, 1, field.leading), rng.integers(2**48, size=+field.is_infinite)
    )


def test_modes_are_in_order_of_frequency():
    field, (x, y) = KarhunenLoeve(7, amplitude=2, dimensions=2), (0.2, 0.7)
    pairs = [(1, 0), (0, 1), (1, 1), (2, 0), (0, 2), (2, 1), (1, 2)]
    waves = [math.cos(i * math.pi * x) * math.cos(j * math.pi * y) for i, j in pairs]
    np.testing.assert_allclose(field.at(np.eye(7), (x, y))[:, 0], 2 / np.arange(1, 8) ** 2 * waves)
    u = np.arange(7)
    assert field.on_mesh(u, 5)[1, 3] == pytest.approx(field.at(u, [(0.3, 0.7)])[0])


def test_a_manufactured_solution_is_found_and_bracketed():
    # With a = 1 + cos(πx) / 2, this recharge gives p = sin(πx) sin(2πy).
    def recharge(x, y):
        return (
            np.pi**2 * (5 * np.sin(np.pi * x) + 1.5 * np.sin(2 * np.pi * x)) * np.sin(2 * np.pi * y)
        )

    field = KarhunenLoeve(1, amplitude=0.5, law="uniform", dimensions=2)
    sizes = 6.5 * np.pi**2 * (2 * np.pi) ** np.arange(7)
    flow = Groundwater(field, WELLS, source=recharge, source_bounds=sizes, radius=0.15)
    roots, weights = np.polynomial.legendre.leggauss(80)
    axis = (roots + 1) / 2
    across, along = (
        weights * np.exp(-(((axis - x[:, None]) / 0.15) ** 2) / 2) for x in flow.points.T
    )
    truth = across @ np.sin(np.pi * axis) * (along @ np.sin(2 * np.pi * axis))
    truth /= across.sum(axis=1) * along.sum(axis=1)
    heads, bounds = np.array([flow.bracketed([1], level) for level in range(4)]).swapaxes(0, 1)
    errors = abs(heads - truth)
    assert np.all(errors < bounds)
    assert np.all(errors.max(axis=1)[:-1] > 30 * errors.max(axis=1)[1:])
    assert np.all(bounds[:-1] > 30 * bounds[1:])


def test_assembly_is_that_of_scikit_fem():
    u, (x0, y0) = draw(LOGNORMAL, np.random.default_rng(0)), WELLS[0]
    mesh = skfem.MeshQuad.init_tensor(*[np.linspace(0, 1, 6)] * 2)
    basis = skfem.Basis(mesh, skfem.ElementQuadP(3), intorder=15)
    x, y = np.asarray(basis.global_coordinates())
    a = np.exp(LOGNORMAL.at(u, np.column_stack([x.ravel(), y.ravel()]))).reshape(x.shape)
    weights = np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / 0.02)
    matrix = skfem.BilinearForm(lambda p, v, _: a * dot(grad(p), grad(v))).assemble(basis)
    load = skfem.LinearForm(lambda v, _: (1 + x) * v).assemble(basis)
    head = basis.interpolate(skfem.solve(*skfem.condense(matrix, load, D=basis.get_dofs())))
    found = Groundwater(LOGNORMAL, WELLS, source=lambda x, y: 1 + x).on_mesh(5)(u)
    assert found[0] == pytest.approx(np.average(head, weights=weights * basis.dx), rel=1e-9)


@pytest.mark.parametrize("field", [UNIFORM, LOGNORMAL, WHOLE])
@pytest.mark.slow
def test_brackets_hold_a_much_finer_solution_and_narrow_tenfold(field):
    flow, rng = Groundwater(field, WELLS, coarsest=1), np.random.default_rng(1)
    for _ in range(10):
        fine = flow.on_mesh(32)(u := draw(field, rng))
        heads, bounds = np.array([flow.bracketed(u, level) for level in range(5)]).swapaxes(0, 1)
        assert np.all(abs(heads - fine) < bounds)
        assert np.all(bounds[2:4] > 10 * bounds[3:])
        np.testing.assert_allclose(heads[3], flow.on_mesh(8)(u), rtol=1e-12)


def test_what_falls_between_the_gauss_points_is_bounded():
    ripple = KarhunenLoeve(900, decay=1e-9, amplitude=1e-3, law="uniform", dimensions=2)
    for flow, u in [
        (Groundwater(ripple, WELLS, coarsest=1), np.eye(900)[-1] * 500),
        (Groundwater(UNIFORM, WELLS, coarsest=1, radius=0.01), np.zeros(8)),
    ]:
        fine = flow.on_mesh(48)(u)
        for level in range(4):
            heads, bounds = flow.bracketed(u, level)
            assert np.all(abs(heads - fine) < bounds)


@pytest.mark.parametrize(
    "field", [UNIFORM, LOGNORMAL, KarhunenLoeve(40), KarhunenLoeve(7, amplitude=0.5, law="uniform")]
)
def test_the_adjoint_is_the_gradient(field):
    rng = np.random.default_rng(2)
    forward = Groundwater(field, WELLS if field.dimensions == 2 else [0.3, 0.6, 1]).on_mesh(5)
    u, weights = draw(field, rng), rng.normal(size=3)
    slopes = [
        weights @ (forward(u + step) - forward(u - step)) / 2e-5 for step in 1e-5 * np.eye(len(u))
    ]
    np.testing.assert_allclose(forward.vjp(u, weights), slopes, atol=1e-9)
    heads = forward(u)
    np.testing.assert_allclose(forward.vjp(u, weights), slopes, atol=1e-9)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(forward))(u), heads)
    with pm.Model():
        pmu.Solver("head", forward, field.coefficients("u"), vjp=forward.vjp)


def test_a_conductivity_that_is_not_positive_is_a_failed_solve():
    flow = Groundwater(UNIFORM, WELLS)
    assert np.isnan(flow.on_mesh(4)(np.full(8, -9))).all()
    assert np.isnan(flow.bracketed(np.full(8, -9), 0)[0]).all()


def test_a_bound_that_overflows_is_infinite():
    head, bound = Groundwater(LOGNORMAL, WELLS).bracketed(30 * np.eye(20)[0], 0)
    assert np.isfinite(head).all()
    assert np.all(bound == np.inf)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: KarhunenLoeve(4, dimensions=3), "`dimensions`"),
        (lambda: Groundwater(UNIFORM, [0.2, 0.5, 0.7]), "pairs"),
        (lambda: Groundwater(UNIFORM, WELLS, radius=0.001), "`radius`"),
        (lambda: Groundwater(UNIFORM, WELLS, radius=0.02).on_mesh(4), "fewer than 5"),
        (lambda: Groundwater(KarhunenLoeve(4), [0.5], radius=0.1), "two dimensions"),
        (lambda: Groundwater(UNIFORM, WELLS, source=np.add, source_bounds=(2, 1, 0)), "7 numbers"),
        (lambda: Groundwater(UNIFORM, WELLS, source=np.add).bracketed([0] * 8, 0), "source_bounds"),
        (lambda: Groundwater(UNIFORM, WELLS).bracketed([0] * 8, 7), "limit"),
        (lambda: Groundwater(UNIFORM, WELLS).on_mesh(2).vjp([0] * 8, [1]), "`weights`"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(pmu.InvalidInputError, match=words):
        call()
