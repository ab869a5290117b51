import numpy as np
import pymc as pm
import pytest

import pymc_unbiased as pmu
from pymc_unbiased.problems import KarhunenLoeve


@pytest.mark.parametrize(("modes", "cells"), [(3, 1), (5, 64), (300, 512), (4096, 37), (900, 450)])
def test_mesh_values_are_the_series_even_when_modes_alias(modes, cells):
    field = KarhunenLoeve(modes, decay=0.8, amplitude=2)
    u = np.random.default_rng(0).normal(size=modes)
    midpoints, k = (np.arange(cells) + 0.5) / cells, np.arange(1, modes + 1)
    expected = np.cos(np.pi * np.outer(midpoints, k)) @ (2 * u * k**-0.8)
    np.testing.assert_allclose(field.on_mesh(u, cells), expected, atol=1e-10)
    np.testing.assert_allclose(field.at(list(u), midpoints), expected, atol=1e-10)


@pytest.mark.parametrize(("law", "variance"), [("gaussian", 1), ("uniform", 1 / 3)])
def test_field_in_a_model_has_the_variance_of_its_series(law, variance):
    field = KarhunenLoeve(16, decay=1, law=law)
    with pm.Model():
        curve = field.at(field.coefficients("u"), [0.0])
    draws = pm.draw(curve, 4000, random_seed=0, mode="FAST_COMPILE")
    expected = variance * (field.weights**2).sum()
    assert draws.var() == pytest.approx(expected, rel=4 * np.sqrt(2 / 4000))


@pytest.mark.parametrize(
    "call",
    [
        lambda: KarhunenLoeve(0),
        lambda: KarhunenLoeve(4, decay=-1),
        lambda: KarhunenLoeve(4, law="cauchy"),
        lambda: KarhunenLoeve(4).at(np.ones(5), [0.5]),
        lambda: KarhunenLoeve(4).at(np.ones(4), ["left"]),
        lambda: KarhunenLoeve(2**20).at(np.ones(2**20), np.linspace(0, 1, 1000)),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(pmu.InvalidInputError):
        call()


def test_tensors_and_wrong_dims_are_refused():
    field = pmu.problems.KarhunenLoeve(4)
    with pm.Model(coords={"well": list("abc")}):
        with pytest.raises(pmu.InvalidInputError, match="3 labels"):
            field.coefficients("u", dims="well")
        with pytest.raises(pmu.InvalidInputError, match=r"tensor.*Solver"):
            field.on_mesh(field.coefficients("u"), 8)
