"""The compiled log density and gradient, against formulas."""

import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.optimization import freeze_model
from scipy import stats

from pymc_unbiased.core.target import LOG_PRIOR, LOWER, POINT
from pymc_unbiased.model.reading import read_conditional


def evaluated(problem, routine, point):
    state = np.zeros(problem.target.state_size)
    state[POINT : POINT + len(point)] = point
    problem.routines.compiled[routine](state, state)
    return state[LOG_PRIOR] + state[LOWER], state[POINT + len(point) :][: len(point)]


@pytest.mark.parametrize("far", [-100.0, 100.0])
def test_gradients_far_out_on_the_log_odds_scale(far):
    with pm.Model() as model:
        pm.Binomial("y", 5, pm.Beta("p", 0.05, 0.1), observed=2)
        pm.Kumaraswamy("q", 0.5, 0.25)
    height, slope = evaluated(read_conditional(model, model.value_vars), "gradient", [far, far])
    assert np.isfinite(height)
    np.testing.assert_allclose(slope, [2.05, 0.5] if far < 0 else [-3.1, -0.25])


def test_uniform_priors_are_normal_as_scores_even_with_random_bounds_in_a_frozen_model():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("low", 0, pm.Uniform("high", 1, 3)), observed=0.0)
    frozen = freeze_model(model)
    frozen.logp(vars=frozen.basic_RVs, sum=False)
    problem = read_conditional(frozen, frozen.value_vars, gradient=False, probit=True)
    low = (1 + 2 * stats.norm.cdf(0.3)) * stats.norm.cdf(-1.2)
    expected = stats.norm.logpdf([0.3, -1.2, low]).sum()
    assert evaluated(problem, "density", [0.3, -1.2])[0] == pytest.approx(expected)
