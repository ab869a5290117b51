"""The direct gradient of a normal density is PyMC's own."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.target import gradients, log_densities
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.covariances import normal_terms
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.tuning.pilots import Pilots


def process(size, form="cov"):
    x = np.arange(size)
    with pm.Model() as model:
        level, height, noise = pm.Normal("level"), pm.Normal("height", 1), pm.Normal("noise", 1)
        # Only the lower triangle counts, so the rest may be anything.
        matrix = height * np.tril(0.6 ** abs(x - x[:, None])) + noise * np.eye(size)
        pm.MvNormal("y", level * x, **{form: matrix}, observed=pm.Data("seen", x % 3))
    return model


@pytest.mark.parametrize("size", [3, 20])
def test_the_density_and_gradient_are_pymcs(size):
    model, point = process(size), np.array([0.2, 0.8, 0.3])
    assert normal_terms(model)
    problem = cloudpickle.loads(cloudpickle.dumps(read_model(model).problem))
    pilots = Pilots(Run(problem))
    state, indefinite = pilots.with_model_gradients(pilots.evaluate(np.array([point, -point])))
    at = dict(zip(model.value_vars, point, strict=True))
    height, slope = graphs.evaluate([model.logp(), model.dlogp()], at)
    np.testing.assert_allclose(log_densities(state), height, rtol=1e-12)
    np.testing.assert_allclose(gradients(state, problem), slope, rtol=1e-10)
    assert not np.isfinite(log_densities(indefinite))


@pytest.mark.parametrize("form", ["chol", "tau"])
def test_a_factor_or_a_precision_is_left_alone(form):
    assert not normal_terms(process(3, form))
