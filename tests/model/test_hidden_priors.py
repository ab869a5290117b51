"""Variables whose prior is not in their `logp`, and their innocent neighbours."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.logprob.abstract import _logprob
from pytensor.tensor.random.op import RandomVariable

import pymc_unbiased as pmu
from pymc_unbiased.model.reading import read_conditional

DATA = np.array([0.3, 1.2, 0.8])
STEPS = [getattr(pmu, name) for name in pmu.__all__ if hasattr(getattr(pmu, name), "stop_tuning")]


class Forest(RandomVariable):
    """Like pymc-bart's variable: only a step method of its own would know the prior."""

    name, signature, dtype = "forest", "()->()", "float64"

    @classmethod
    def rng_fn(cls, rng, mean, size):
        return rng.normal(mean, size=size)


_logprob.register(Forest)(lambda op, values, *inputs, **options: pt.zeros_like(values[0]))


def forest():
    _, rv = Forest()(0, size=3, rng=pt.random.shared_rng(seed=0), return_next_rng=True)
    return pm.modelcontext(None).register_rv(rv, "f", initval=np.zeros(3))


def sampler(mean, rng, size):
    return rng.normal(mean, size=size)


def custom(logp, mean=0.0, **options):
    return pm.CustomDist("f", mean, logp=logp, shape=3, **options)


def zeros(value, mean):
    return pt.zeros(value.shape)


def symbolic(mean, size):
    return pm.Normal.dist(mean, size=size)


HIDDEN = {
    "own class": forest,
    "zeros": lambda: custom(zeros, random=sampler),
    "times zero": lambda: custom(lambda value, mean: 0 * value - mean, random=sampler),
    "symbolic": lambda: custom(zeros, dist=symbolic),
    "flat parent": lambda: custom(zeros, pm.Flat("mean"), random=sampler),
}
ORDINARY = {
    "flat": lambda: pm.Flat("f", shape=3),
    "half flat": lambda: pm.HalfFlat("f", shape=3),
    "uniform": lambda: pm.Uniform("f", -5, 5, shape=3),
    "missing": lambda: pm.MvNormal("f", 0, np.eye(3), observed=np.array([0.1, np.nan, 0.4])),
    "custom": lambda: custom(lambda value, mean: -((value - mean) ** 2) / 2, random=sampler),
    "custom flat": lambda: custom(zeros),
    "custom box": lambda: custom(lambda x, _: pt.switch(abs(x) < 5, 0, -np.inf), random=sampler),
    "derived": lambda: custom(None, pm.Normal("mean"), dist=symbolic),
}


def regression(prior):
    with pm.Model() as model:
        pm.Normal("y", prior() + pm.Normal("shift"), 1, observed=DATA)
    return model


@pytest.mark.parametrize("name", HIDDEN)
def test_estimate_refuses_a_hidden_prior_by_name(name):
    with pytest.raises(pmu.ModelError, match="prior of 'f' is not in its `logp`"):
        pmu.estimate(regression(HIDDEN[name]), cores=1, progressbar=False)


@pytest.mark.parametrize("step", STEPS)
def test_a_step_refuses_to_move_it(step):
    options = {"hessian_bound": 9} if step in (pmu.BouncyParticle, pmu.ZigZag) else {}
    with regression(forest) as model, pytest.raises(pmu.ModelError, match="prior of 'f'"):
        pm.sample(5, tune=5, step=step([model["f"]], **options), chains=1, progressbar=False)


def test_a_step_moves_the_other_variables():
    model = regression(forest)
    step, point, draws = pmu.PCN([model["shift"]], model=model), model.initial_point(), []
    step.setup_chain(np.random.default_rng(0), 0, 4000)
    for _ in range(4000):
        point, _ = step.step(point)
        draws.append(point["shift"])
    batches = np.reshape(draws, (20, -1)).mean(axis=1)
    assert abs(batches.mean() - DATA.sum() / 4) < 4 * batches.std(ddof=1) / np.sqrt(20)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_priors_are_read(name):
    model = regression(ORDINARY[name])
    assert set(read_conditional(model, model.value_vars).moved) == set(model.value_vars)
