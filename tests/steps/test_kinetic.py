"""Langevin, RandomizedHMC, BouncyParticle and ZigZag under `pm.sample`."""

import functools
import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_unbiased as pmu
from pymc_unbiased.bounds.mixing import standard_error
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.kernels.particle_settings import Particle
from tests.steps import skewed

PARTICLES = [pmu.BouncyParticle, pmu.ZigZag]
STEPS = {
    "langevin": pmu.Langevin,
    "randomized_hmc": pmu.RandomizedHMC,
    **{x.name: functools.partial(x, hessian_bound=skewed.HESSIAN_BOUND) for x in PARTICLES},
}
every_step = pytest.mark.parametrize("make", STEPS.values(), ids=list(STEPS))
every_particle = pytest.mark.parametrize("particle", PARTICLES)


@pytest.fixture(scope="module")
def model():
    return skewed.mixed()


def sample(model, step, draws=200, **options):
    defaults = {"tune": 300, "chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    return pm.sample(
        draws, step=step, model=model, compute_convergence_checks=False, **defaults | options
    )


@every_step
def test_moments_are_exact(model, make):
    idata = sample(model, make(model=model), 15_000)
    assert abs(skewed.moment_errors(idata.posterior)).max() < 4
    assert standard_error(idata.posterior["beta"].values[..., 1]) < 0.015
    assert idata.sample_stats["n_evaluations"].mean() < 40


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("langevin", {"step_size": 1.2, "friction": 0.2, "duration": 1.0}),
        ("randomized_hmc", {"step_size": 1.5, "refresh_rate": 0.3, "duration": 1.0}),
        ("bouncy_particle", {"refresh_rate": 0.3, "duration": 3.0}),
        ("zig_zag", {"refresh_rate": 0, "duration": 3.0}),
    ],
)
def test_given_settings_are_exact_with_no_tuning(model, name, options):
    idata = sample(model, STEPS[name](model=model, **options), 15_000, tune=0)
    assert abs(skewed.moment_errors(idata.posterior)).max() < 4
    assert (idata.sample_stats["duration"] == options["duration"]).all()


class Overheated(pmu.Langevin):
    def advance(self):
        self.sampler.velocity *= 1.5
        return super().advance()


class Undertimed(pmu.ZigZag):
    def rebuild(self):
        super().rebuild()
        self.particle = self.particle._replace(reach=self.particle.reach / 30)


def test_the_moments_expose_wrong_samplers(model):
    for step in (
        Overheated(model=model),
        Undertimed(model=model, hessian_bound=skewed.HESSIAN_BOUND),
    ):
        assert abs(skewed.moment_errors(sample(model, step, 15_000).posterior)).max() > 4


@pytest.mark.slow
def test_steps_share_a_model_in_any_order_and_follow_its_data():
    with pm.Model() as model:
        switch = pm.Bernoulli("switch", 0.3)
        a = pm.Normal("a", pm.Data("origin", 0.0) + switch)
        b = pm.Normal("b", a, shape=2)
        c = pm.Logistic("c", b.sum(), 2)
        pairs = [(pmu.RandomizedHMC([c, a]), pmu.ZigZag([b], hessian_bound=1.25))]
        pairs.append((pmu.BouncyParticle([c, a], hessian_bound=3), pmu.Langevin([b])))
        flip = pm.BinaryGibbsMetropolis([switch])
    for origin, steps in itertools.product((0.0, 5.0), pairs):
        pm.set_data({"origin": origin}, model=model)
        found, mean = sample(model, [*steps, flip], 2500).posterior, origin + 0.3
        for series, exact in [
            (found["switch"], 0.3),
            (found["a"], mean),
            (found["c"], 2 * mean),
            ((found["b"][..., 1] - found["a"]) ** 2, 1),
        ]:
            assert abs(series.mean() - exact) < 4 * standard_error(series.values)


@every_step
def test_draws_depend_only_on_the_seed(model, make):
    step = make(model=model)
    first = sample(model, step).posterior
    assert not np.array_equal(first["beta"][0], first["beta"][1])
    assert first.equals(sample(model, step).posterior)
    assert first.equals(sample(model, step, cores=2, mp_ctx="fork").posterior)


@pytest.mark.slow
def test_spawned_chains_give_the_same_draws(model):
    step = STEPS["zig_zag"](model=model)
    spawned = sample(model, step, cores=2, mp_ctx="spawn", progressbar=True)
    assert spawned.posterior.equals(sample(model, step).posterior)


@every_step
def test_a_saved_state_resumes_the_chain(model, make):
    def walk(point, count):
        for _ in range(count):
            point, _ = step.step(point)
        return point

    step = make(model=model)
    step.setup_chain(np.random.default_rng(0), 200, 0)
    middle = walk(model.initial_point(), 60)
    saved = step.sampling_state
    end = walk(middle, 60)
    step.sampling_state = saved
    np.testing.assert_equal(walk(middle, 60), end)


@every_step
def test_tuning_finds_a_distant_posterior(make, model):
    far = {"beta": np.array([300.0, -500.0]), "heavy": 40.0}
    idata = sample(model, make(model=model), 2000, tune=1000, initvals=far)
    assert abs(skewed.moment_errors(idata.posterior)).max() < 4


@every_particle
def test_a_bound_that_is_too_low_or_far_too_high_is_refused(model, particle):
    with pytest.raises(pmu.InvalidInputError, match="`hessian_bound` is violated"):
        sample(model, particle(model=model, hessian_bound=1.5))
    with pytest.raises(pmu.InvalidInputError, match="Tighten the bound"):
        sample(model, particle(model=model, hessian_bound=1e16))


@every_particle
def test_a_tight_bound_holds_through_any_whitening_and_a_hair_less_does_not(particle, scaled):
    idata = sample(scaled, particle(model=scaled, hessian_bound=1e6), 3000)
    squares = ((idata.posterior["x"].values - 1e4) / [1e-3, 2e-2]) ** 2
    for series in np.moveaxis(squares, -1, 0):
        assert abs(series.mean() - 1) < 4 * standard_error(series)
    with pytest.raises(pmu.InvalidInputError, match="is violated"):
        sample(scaled, particle(model=scaled, hessian_bound=0.999e6))


@pytest.fixture(scope="module")
def scaled():
    with pm.Model() as model:
        pm.Normal("x", 1e4, [1e-3, 2e-2])
    return model


@pytest.mark.parametrize(("height", "message"), [(0.1, "jumps"), (-np.inf, "not finite")])
def test_particles_refuse_what_a_gradient_cannot_see(height, message):
    with pm.Model() as model:
        pm.Potential("ledge", pt.switch(pm.Normal("x") > 1, height, 0.0))
    for particle in PARTICLES:
        with pytest.raises(pmu.UnbiasedError, match=message):
            sample(model, particle(model=model, hessian_bound=2), 1000)


def test_rounding_in_a_huge_likelihood_is_no_jump():
    counts = np.random.default_rng(0).binomial(10**9, 0.3, size=2000)
    with pm.Model() as model:
        pm.Binomial("y", 10**9, logit_p=pm.Flat("x"), observed=counts)
    rate = counts.mean() / 1e9
    for particle in PARTICLES:
        x = sample(model, particle(model=model, hessian_bound=5e11), 1000).posterior["x"].values
        assert abs(x.mean() - np.log(rate / (1 - rate))) < 4 * standard_error(x)


def test_an_improper_posterior_is_refused():
    with pm.Model() as model:
        pm.Normal("x")
        pm.Flat("lost")
    for make in STEPS.values():
        with pytest.raises(pmu.ModelError, match="along lost, so the posterior looks improper"):
            sample(model, make(model=model))


@pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
def opaque(x):
    return np.asarray(x, dtype="float64")


def test_models_without_a_gradient_are_refused():
    with pm.Model() as hidden:
        pm.Normal("y", opaque(pm.Normal("x")), observed=1.0)
    with pm.Model() as bracketed:
        pmu.BracketedPotential("y", lambda x, level: (-(0.5**level), 0.5**level), pm.Normal("x"))
    for make in STEPS.values():
        with pytest.raises(pmu.ModelError, match="has none in x"):
            sample(hidden, make(model=hidden))
        with pytest.raises(pmu.ModelError, match="ExactMH"):
            sample(bracketed, make(model=bracketed))


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (pmu.ZigZag, {}, "needs `hessian_bound`"),
        (pmu.ZigZag, {"hessian_bound": np.nan}, "hessian_bound"),
        (pmu.ZigZag, {"hessian_bound": 1, "refresh_rate": -1}, "refresh_rate"),
        (pmu.BouncyParticle, {"hessian_bound": 1, "refresh_rate": 0}, "refresh_rate"),
        (pmu.Langevin, {"friction": 0}, "friction"),
        (pmu.Langevin, {"step_size": 2}, "step_size"),
        (pmu.RandomizedHMC, {"duration": "long"}, "duration"),
        (pmu.RandomizedHMC, {"step_size": 1e-9}, "gradients for each draw"),
        (pmu.RandomizedHMC, {"refresh_rate": 1e9}, "gradients for each draw"),
    ],
)
def test_bad_settings_are_refused(model, step, options, message):
    with pytest.raises(pmu.InvalidInputError, match=message):
        step(model=model, **options)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 6), st.integers(0, 6), st.floats(0, 6), st.integers(0, 2**32))
def test_no_zig_zag_velocity_is_longer_than_the_reach(size, rank, range_, seed):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0][:rank]
    scale, stretch = (np.exp(range_ * rng.uniform(-1, 1, n)) for n in (size, len(basis)))
    gaussian = Gaussian(np.zeros(size), scale, basis, stretch)
    corners = gaussian.colour(np.array(list(itertools.product((-1.0, 1.0), repeat=size))))
    longest = np.linalg.norm(corners, axis=1).max()
    reach = Particle.in_model_units(gaussian, True, 0.0, 1.0).reach
    assert longest * (1 - 1e-9) <= reach <= 1.1 * np.sqrt(size) * longest
