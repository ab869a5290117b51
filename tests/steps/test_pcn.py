import functools

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.linalg import block_diag

import pymc_unbiased as pmu
from tests.steps.inverse_problems import (
    Counted,
    blur,
    deconvolution,
    effective_sizes,
    errors_in_mcse,
    groundwater,
    linear_posterior,
    lynx_and_hare,
    sample,
    total,
)

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}
LIMIT = 4.5


def gaussian_priors():
    """Add one variable of each Gaussian kind, and return their values, means and covariances."""
    covariance = np.array([[1.0, 0.7, 0.2], [0.7, 2.0, -0.5], [0.2, -0.5, 1.5]])
    mean, steps, places = np.array([1.0, -2.0, 3.0]), np.arange(4), np.linspace(0, 1, 3)[:, None]
    kernel = pm.gp.cov.ExpQuad(1, 0.5)
    walk = 4 + 0.25 * np.minimum.outer(steps, steps)
    start = pm.Normal.dist(1, 2)
    smooth = np.exp(-2 * (places - places.T) ** 2) + 1e-6 * np.eye(3)
    return [
        (pm.Normal("normal", [5, -3], [2, 0.5]), [5, -3], np.diag([4, 0.25])),
        (pm.MvNormal("cov", mean, cov=covariance), mean, covariance),
        (pm.MvNormal("chol", mean, chol=np.linalg.cholesky(covariance)), mean, covariance),
        (
            pm.MvNormal("tau", mean, tau=np.linalg.inv(covariance), shape=(2, 3)),
            np.tile(mean, 2),
            np.kron(np.eye(2), covariance),
        ),
        (
            pm.GaussianRandomWalk("walk", 0.3, 0.5, init_dist=start, shape=(2, 4)),
            np.tile(1 + 0.3 * steps, 2),
            np.kron(np.eye(2), walk),
        ),
        (pt.log(pm.LogNormal("positive", 2, 0.5)), [2], [[0.25]]),
        (pm.gp.Latent(cov_func=kernel).prior("gp", places, reparameterize=False), [0] * 3, smooth),
    ]


@pytest.fixture(scope="module")
def linear():
    """A linear solver on every kind of Gaussian prior, with its exact posterior."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        values, means, covariances = zip(*gaussian_priors(), strict=True)
        mean, covariance = np.concatenate(means), block_diag(*covariances)
        matrix = rng.standard_normal((3, len(mean))) / 3
        data, noise = matrix @ mean + [2, -1, 3], pm.Data("noise", 1.0)
        flat = pm.Deterministic("flat", pt.concatenate([x.ravel() for x in values]))
        pm.Normal("y", pmu.Solver("seen", matrix.__matmul__, flat), noise, observed=data)
    return model, linear_posterior(matrix, 1.0, data, mean, covariance), mean


@pytest.mark.parametrize(
    "step",
    [pmu.PCN, functools.partial(pmu.PCN, reference="prior", steps_per_draw=5)],
    ids=["fitted", "prior"],
)
@pytest.mark.slow
def test_linear_gaussian_posterior_is_recovered(linear, step):
    model, (mean, sd), prior_mean = linear
    with model:
        draws = sample(step(), 4000).posterior["flat"]
        fit = pmu.estimate(step=step, var_names="flat", draws=0, **QUIET)
    assert abs(errors_in_mcse(draws, mean, sd)).max() < LIMIT
    assert abs((fit.estimate["flat"] - mean) / fit.mcse["flat"]).max() < LIMIT
    # The same check tells the posterior from one with a tenth of the prior's mean left out.
    assert abs(errors_in_mcse(draws, mean - prior_mean / 10)).max() > 2 * LIMIT


def test_the_textbook_step_keeps_its_size_and_the_prior():
    with pm.Model():
        gaussian_priors()
        pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, 1.0)).prior("rotated", np.eye(3)[:, :1] * 0.5)
        basis = pm.gp.HSGP(
            m=[5], c=2.0, parametrization="centered", cov_func=pm.gp.cov.Matern32(1, 1)
        )
        basis.prior("series", np.linspace(0, 1, 4)[:, None])
        step = pmu.PCN(reference="prior", step_size=0.6)
    # With no data every proposal is accepted, which holds only if the prior was read exactly.
    step.setup_chain(np.random.default_rng(0), 100, 0)
    point = step.model.initial_point()
    for _ in range(100):
        point, (found,) = step.step(point)
        assert found["acceptance_rate"] == pytest.approx(1, abs=1e-6)
        assert (found["step_size"], found["n_evaluations"] <= 2) == (0.6, True)


def test_estimate_keeps_to_the_step_that_it_is_given(linear):
    with linear[0]:
        step = pmu.PCN(reference="prior", step_size=0.5)
        fit = pmu.estimate(step=step, replicates=20, var_names="flat", draws=0, **QUIET)
    assert np.sin(fit.attrs["step_size"]) == pytest.approx(0.5)
    # One proposal an iteration: a replicate costs its own iterations, and the second chain's.
    iterations = fit.attrs["burn_in"] + fit.attrs["length"]
    times = fit.replicate_stats["meeting_time"]
    assert (
        fit.replicate_stats["cost"] <= np.maximum(iterations, fit.attrs["lag"] + times) + times
    ).all()


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: pm.Uniform("u"), "'u'"),
        (lambda: pm.StudentT("u", 3, shape=2), "'u'"),
        (lambda: pm.Normal("u", shape=2, transform=pm.distributions.transforms.ordered), "'u'"),
        (lambda: pm.Normal("u", pm.Normal("level")), "'u' depends on 'level'"),
    ],
)
def test_the_prior_reference_refuses_other_priors(build, named):
    with pm.Model():
        build()
        with pytest.raises(pmu.ModelError, match=f'{named}.*reference="fitted"'):
            pmu.PCN(reference="prior")


@pytest.mark.parametrize(
    "options",
    [
        {"step_size": 0},
        {"step_size": 1.5},
        {"reference": "mode"},
        {"steps_per_draw": 0.5},
        {"vars": []},
    ],
)
def test_bad_options_are_refused(linear, options):
    with linear[0], pytest.raises(pmu.InvalidInputError, match=next(iter(options))):
        pmu.PCN(**options)


def test_estimate_refuses_steps_that_it_cannot_use(linear):
    with pm.Model():
        pm.Normal("other")
        foreign = pmu.PCN()
    with linear[0] as model:
        for step, message in (
            (pm.Metropolis, "pmu.PCN, pmu.CoupledIndependence or pmu.ExactMH"),
            (pmu.PCN([model["normal"]]), "leaves out 'cov'"),
            (foreign, "another model"),
        ):
            with pytest.raises(pmu.InvalidInputError, match=message):
                pmu.estimate(step=step)


@pytest.mark.parametrize("reference", ["fitted", "prior"])
@pytest.mark.slow
def test_hyperparameters_and_noise_that_another_step_moves(hierarchy, reference):
    model, forward, exact = hierarchy
    forward.calls = 0
    with model:
        others = pm.Slice([model["scale"], model["noise"]])
        result = sample(
            [others, pmu.PCN([model["u"]], reference=reference, steps_per_draw=1)], 2500, 300
        )
    for name, mean in exact.items():
        assert abs(errors_in_mcse(result.posterior[name], mean)).max() < LIMIT
    # The other step's many evaluations, and the chain's return to its own, cost no solve.
    assert forward.calls - total(result, "n_evaluations") <= 4
    assert (result.sample_stats["n_evaluations"] == 1).all()


@pytest.fixture(scope="module")
def hierarchy():
    matrix, data = blur(4, 6), np.array([1.9, 1.2, -0.1, -0.9, -0.4, -1.0])
    forward = Counted(matrix.__matmul__)
    with pm.Model() as model:
        scale, noise = pm.LogNormal("scale", 0, 0.5), pm.LogNormal("noise", -0.5, 0.5)
        u = pm.Normal("u", 0.5, scale, shape=4)
        pm.Normal("y", pmu.Solver("seen", forward, u), noise, observed=data)
    grid = [(a, b) for a in np.linspace(-2.5, 2.5, 41) for b in np.linspace(-3, 2, 41)]
    weights, means = [], []
    for a, b in grid:
        spread = np.exp(2 * a) * matrix @ matrix.T + np.exp(2 * b) * np.eye(6)
        evidence = stats.multivariate_normal.pdf(data, matrix.sum(axis=1) / 2, spread)
        weights.append(evidence * np.exp(-2 * a**2 - 2 * (b + 0.5) ** 2))
        mean, _ = linear_posterior(
            matrix, np.exp(b), data, np.full(4, 0.5), np.exp(2 * a) * np.eye(4)
        )
        means.append([np.exp(a), np.exp(b), *mean])
    average = np.average(means, axis=0, weights=weights)
    return model, forward, {"scale": average[0], "noise": average[1], "u": average[2:]}


@pytest.mark.slow
def test_one_step_can_own_the_whole_hierarchy(hierarchy):
    model, _, exact = hierarchy
    with model:
        result, fit = sample(pmu.PCN(), 4000), pmu.estimate(**QUIET)
    for name, mean in exact.items():
        assert abs(errors_in_mcse(result.posterior[name], mean)).max() < LIMIT
        assert abs((fit.estimate[name] - mean) / fit.mcse[name]).max() < LIMIT


@pytest.mark.parametrize(("build", "least"), [(deconvolution, 0.5), (groundwater, 0.2)])
@pytest.mark.slow
def test_efficiency_outlasts_refinement(build, least):
    rates, efficiencies = [], []
    for modes in (64, 1024):
        with build(modes):
            result = sample(pmu.PCN(), 3000, 1000, var_names=["u"])
        stats = result.sample_stats
        rates.append(float(stats["acceptance_rate"].mean()))
        efficiencies.append(
            effective_sizes(result.posterior["u"]).min() / stats["n_evaluations"].size
        )
        assert (stats["n_evaluations"] == 1).all()
        # A few Jacobians for each chain, which only Gauss-Newton gets by with.
        tuning = result.warmup_sample_stats["n_evaluations"].values
        assert tuning[tuning > 2].sum() < 2 * (200 + 4 * modes)
    assert min(efficiencies) > least
    assert max(rates) / min(rates) < 1.5
    assert max(efficiencies) / min(efficiencies) < 1.5


@pytest.mark.slow
def test_an_opaque_log_likelihood_with_hundreds_of_unknowns():
    matrix, rng = blur(200), np.random.default_rng(0)
    data = matrix @ rng.standard_normal(200) + 0.05 * rng.standard_normal(32)
    mean, sd = linear_posterior(matrix, 0.05, data, np.ones(200), np.eye(200))
    misfit = Counted(lambda u: np.asarray(-np.sum((matrix @ u - data) ** 2) / 0.005))
    with pm.Model():
        operation = pytensor.wrap_py([pt.dvector], [pt.dscalar])(lambda u: misfit(u))
        pm.Potential("misfit", operation(pm.Normal("u", 1, shape=200)))
        result, fit = sample(pmu.PCN()), pmu.estimate(draws=0, **QUIET)
    assert effective_sizes(result.posterior["u"]).min() > 500
    assert abs(errors_in_mcse(result.posterior["u"], mean, sd)).max() < LIMIT
    assert abs((fit.estimate["u"] - mean) / fit.mcse["u"]).max() < LIMIT
    assert fit.attrs["tuning_evaluations"] < 60_000


@pytest.mark.slow
def test_priors_that_are_not_gaussian():
    with pm.Model():
        flat, rates = pm.Uniform("flat", -1, 3, shape=300), pm.Gamma("rates", 8, 2, shape=30)
        first = pmu.Solver("first", lambda x, rates: [x[0], rates[0]], flat, rates)
        pm.Normal("y", first[0], 0.5, observed=3.0)
        pm.Poisson("counts", first[1], observed=[9, 11])
        draws = sample(pmu.PCN(), 3000).posterior
    cut = stats.truncnorm(-8, 0, 3, 0.5)
    means, sds = (
        np.append(cut.mean(), np.ones(299)),
        np.append(cut.std(), np.full(299, 4 / 12**0.5)),
    )
    assert abs(errors_in_mcse(draws["flat"], means, sds)).max() < LIMIT
    assert abs(errors_in_mcse(draws["rates"], np.append(7.0, np.full(29, 4.0)))).max() < LIMIT
    assert effective_sizes(draws["flat"]).min() > 300


def test_estimate_weighs_a_solvers_two_modes():
    with pm.Model():
        pm.Normal("y", pmu.Solver("square", np.square, pm.Normal("u", 0.3)), 0.1, observed=4.0)
        fit = pmu.estimate(var_names="u", **QUIET)
    grid = np.linspace(-3, 3, 20_001)
    mean = np.average(grid, weights=stats.norm.pdf(grid, 0.3) * stats.norm.pdf(grid**2, 4, 0.1))
    assert fit.attrs["modes"] == 2
    assert abs(fit.estimate["u"] - mean) < LIMIT * fit.mcse["u"]


@pytest.mark.slow
def test_every_chain_finds_the_cycle_of_lynx_and_hare():
    names = ["rates", "start", "noise"]
    with lynx_and_hare():
        result = sample(pmu.PCN(steps_per_draw=5), 3200, 1000, chains=4, var_names=names)
    assert total(result, "n_evaluations") < 100_000
    table = az.summary(result, kind="diagnostics", round_to="none")
    assert table["r_hat"].max() < 1.01
    assert table["ess_bulk"].min() > 1000


def test_an_exponential_tail_does_not_trap_coupled_chains():
    """The log of an offset that may be zero has such a tail. Unwidened jumps fail one run in 8."""
    times = np.linspace(0, 5, 20)
    counts = np.random.default_rng(0).poisson(30 * np.exp(-0.8 * times) + 1)
    with pm.Model():
        decay = pm.LogNormal("a", 3, 1) * pm.math.exp(-pm.LogNormal("k") * times)
        pm.Poisson("y", decay + pm.HalfFlat("c"), observed=counts)
        options = {"step": pmu.PCN, "draws": 0, "cores": 1, "progressbar": False}
        fits = [pmu.estimate(random_seed=seed, **options) for seed in range(16)]
    assert np.quantile([fit.attrs["ess"] for fit in fits], 0.25) > 2000
