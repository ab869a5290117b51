"""Steps on a circle, among many modes, and where the gradient is NaN."""

from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_unbiased as pmu
from tests.gallery import CASES

STEPS = [
    pmu.PCN,
    partial(pmu.PCN, step_size=0.5),
    pmu.CoupledIndependence,
    pmu.ExactMH,
    pmu.Langevin,
    pmu.RandomizedHMC,
    partial(pmu.BouncyParticle, hessian_bound=20),
    partial(pmu.ZigZag, hessian_bound=20),
]
MU, KAPPA = np.array([2.8, 4.0, -1.0]), np.array([20, 10, 0.3])


def sample(model, step, **options):
    with model:
        options |= {"chains": 2, "cores": 1, "random_seed": 0, "quiet": True}
        return pm.sample(step=step(), **options).posterior


def errors(draws, exact):
    return abs(draws.mean(("chain", "draw")) - exact) / az.mcse(draws)


@pytest.fixture(scope="module")
def circle():
    with pm.Model() as model:
        pm.VonMises("angle", MU, KAPPA)
    return model


@pytest.mark.parametrize("step", STEPS)
def test_a_step_crosses_the_cut_from_any_start(circle, step):
    starts = [{"angle": [-3.1, 0.9, 7.0]}, {"angle": [40.0, 4.0, -4.0]}]
    angle = sample(circle, step, draws=3000, initvals=starts)["angle"]
    for wave in (np.sin, np.cos):
        assert errors(wave(angle), special.i1(KAPPA) / special.i0(KAPPA) * wave(MU)).max() < 4.5
        assert az.ess(wave(angle)).min() > 100


@pytest.mark.parametrize("name", ["power_of_zero", "root_behind_a_switch", "distance_to_itself"])
@pytest.mark.parametrize("step", [pmu.Langevin, pmu.RandomizedHMC])
def test_trajectories_are_right_where_the_gradient_is_nan(name, step):
    case = CASES[name]()
    posterior = sample(case.model, step)
    for variable, mean in case.means.items():
        assert errors(posterior[variable], mean).max() < 4.5
        assert az.ess(posterior[variable]).min() > 300


@pytest.mark.parametrize("step", [pmu.BouncyParticle, pmu.ZigZag])
def test_thinning_names_the_variable_whose_gradient_is_nan(step):
    with pytest.raises(pmu.ModelError, match=r"gradient in (a_logodds|b_log)__ is NaN"):
        sample(CASES["power_of_zero"]().model, partial(step, hessian_bound=1e4))


@pytest.mark.slow
def test_a_step_does_not_settle_for_one_of_countless_modes():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 2, shape=12) ** 2, 0.3, observed=np.full(12, 4.0))
    with pytest.raises(pmu.UnreliableEstimateError, match="still finding more"):
        sample(model, pmu.RandomizedHMC, tune=5000, draws=10)
