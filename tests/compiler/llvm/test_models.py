"""Log densities and gradients against PyTensor's own, near the mode and far out of range."""

import numpy as np
import pymc as pm
import pytest

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.routine import Routine
from pymc_unbiased.model.reading import read_model
from tests.benchmarks.models import FURTHER_MODELS


def constrained():
    """Without transforms, most points fail a parameter check."""
    y = np.random.default_rng(0).normal(size=20)
    with pm.Model() as model:
        scale = pm.HalfNormal("scale", default_transform=None)
        p = pm.Beta("p", 2, 2, default_transform=None)
        pm.StudentT("y", nu=4 * scale, sigma=scale, observed=y)
        pm.Bernoulli("sign", p ** abs(y), observed=y > 0)
    return model


def mixtures():
    y = np.random.default_rng(0).normal(size=20)
    with pm.Model() as model:
        centres = pm.Normal("centres", shape=3)
        pm.NormalMixture("y", pm.Dirichlet("weights", np.ones(3)), centres, sigma=1, observed=y)
        pm.TruncatedNormal("size", centres[0] * y, 1, lower=0, observed=abs(y))
    return model


@pytest.mark.parametrize("build", [constrained, mixtures, *FURTHER_MODELS])
@pytest.mark.slow
def test_fused_code_agrees_with_pytensor(build):
    problem = read_model(build(), recentre=True).problem
    assert problem.backend == "fused"
    inputs, outputs = problem.sources, problem.routines.outputs["gradient"]
    interpreter = graphs.interpret(list(inputs), [x for x, _, _ in outputs], stable=True)
    stock = Routine(inputs, outputs, backend="pytensor") if build is constrained else None
    points = [
        {x: np.full(x.type.shape, far) for x in inputs} for far in (-1.5, 800, np.inf, np.nan)
    ]
    for point in [*problem.routines.probes.around(), *points]:
        found = problem.routines.compiled["gradient"].at(point)
        expected = stock.at(point) if stock else interpreter(*point.values())
        found, expected = (np.concatenate(x, axis=None) for x in (found, expected))
        np.testing.assert_allclose(found[:3], expected[:3], rtol=1e-11)
        if stock or np.isfinite(expected[:3]).all():
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
