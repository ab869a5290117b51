"""Log densities and gradients against PyTensor's own, near the mode and far out of range."""

import numpy as np
import pymc as pm
import pytest

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.routine import Routine
from pymc_unbiased.compiler.verification import run_at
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
def test_one_kernel_agrees_with_pytensor(build):
    problem = read_model(build(), recentre=True).problem
    assert problem.backend == "kernels"
    inputs, outputs = problem.sources, problem._outputs["gradient"]
    interpreter = graphs.interpret(list(inputs), [x for x, _, _ in outputs], stable=True)
    stock = Routine(inputs, outputs, kernels=False) if build is constrained else None
    points = [
        {x: np.full(x.type.shape, far) for x in inputs} for far in (-1.5, 800, np.inf, np.nan)
    ]
    for point in [*problem.probes(), *points]:
        found = run_at(problem._routines["gradient"], inputs, outputs, point)
        expected = run_at(stock, inputs, outputs, point) if stock else interpreter(*point.values())
        found, expected = (np.concatenate(x, axis=None) for x in (found, expected))
        np.testing.assert_allclose(found[:3], expected[:3], rtol=1e-11)
        if stock or np.isfinite(expected[:3]).all():
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
