"""Delayed acceptance keeps the posterior under a bad coarse solver and a bad correction."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from pymc_unbiased.core import kernel_spec as kinds
from pymc_unbiased.core.correction import register
from pymc_unbiased.core.jit.functions import run_rows
from pymc_unbiased.core.kernel_spec import Gaussian, KernelSpec, move
from pymc_unbiased.core.target import LEVEL, gradients, log_densities, points
from pymc_unbiased.core.transport import IDENTITY, WARP, one_layer
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.sampler import COARSE_EVALUATIONS, EVALUATIONS
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.tuning.pilots import Pilots
from tests.coarse_models import Bent, bent_model, exact_draws
from tests.kernels.test_moves import advance_under, assert_faithful

DRAWS = 2000
TRUE, COARSE = Bent(), Bent(slope=0.2, wave=0.3, fails_above=1.0)
GAUSSIAN = Gaussian.diagonal(np.array([-0.2, 0.3]), np.array([0.5, 0.5]))
SUBCHAINS = {
    "walks": [
        move(kinds.COORDINATES, step=1.0),
        move(kinds.INDEPENDENCE, 0.3, degrees=4, exclusive=1),
        move(kinds.CRANK_NICOLSON, 0.7, step=0.6, exclusive=1),
    ],
    "trajectories": [
        move(kinds.RANDOM_WALK, 0.3, step=0.7),
        move(kinds.TRAJECTORY, step=0.6, angle=0.6, refinements=2),
    ],
}
WARPED = one_layer(WARP, [0], center=0.0, width=0.8, left=0.7, right=0.1)


@pytest.fixture(scope="module")
def problem():
    return read_model(bent_model(TRUE, COARSE, ["vjp", "coarse_vjp"])).problem


def delayed(problem, subchain, transport=IDENTITY, sweeps=1, **settings):
    table = [move(kinds.DELAYED, first=sweeps, **settings), *subchain]
    spec = KernelSpec.build(table, problem.sites, [GAUSSIAN], transport=transport)
    shape = 2, 3, problem.target.state_size
    return spec._replace(correction=0.15 * np.random.default_rng(0).normal(size=shape))


def features(at):
    return np.column_stack([at, at**2, at.prod(axis=1), np.sin(4 * at), np.cos(4 * at)])


def errors(problem, spec):
    """Return the largest z against invariance and against reversibility, from exact draws."""
    start = exact_draws(np.random.default_rng(0), DRAWS)
    end, _ = advance_under(problem, spec, start, start, 1)
    assert (end != start).any(axis=1).mean() > 0.4
    flow = start[:, 0] * end[:, 1] - start[:, 1] * end[:, 0]
    changes = np.column_stack([features(end) - features(start), flow])
    return abs(stats.ttest_1samp(changes, 0).statistic).max()


@pytest.mark.parametrize(("name", "transport"), [("walks", IDENTITY), ("trajectories", WARPED)])
def test_the_posterior_is_kept(problem, name, transport):
    assert errors(problem, delayed(problem, SUBCHAINS[name], transport)) < 4


def test_a_wrong_rule_is_noticed(problem):
    assert errors(problem, delayed(problem, SUBCHAINS["walks"], optimises=1)) > 8


@pytest.mark.parametrize("name", SUBCHAINS)
def test_each_chain_of_a_pair_moves_as_it_would_alone(problem, name):
    run = partial(advance_under, problem, delayed(problem, SUBCHAINS[name]))
    apart = np.array([[-0.1, 0.5], [-0.6, 0.3]])
    assert_faithful(run, apart, 500)
    assert np.equal(*run(*np.repeat(apart[:, None], 100, axis=1), 2)).all(axis=1).any()


def test_one_true_solve_decides_and_none_if_the_subchain_stood_still(problem):
    pilots = Pilots(Run(problem, random_seed=0))
    start = pilots.evaluate(np.array([[0.0, 0.5]]))
    for step, solves in ((1e-3, 20), (1e6, 0)):
        TRUE.solves = TRUE.adjoints = COARSE.solves = 0
        spec = delayed(problem, [move(kinds.RANDOM_WALK, step=step)], sweeps=5)
        (tally,) = pilots.advance(spec, start, 20).tally
        assert (TRUE.solves, TRUE.adjoints) == (tally[EVALUATIONS], 0) == (solves, 0)
        assert 100 < COARSE.solves <= tally[COARSE_EVALUATIONS] == 120


def test_the_corrected_gradient_is_that_of_the_corrected_density(problem):
    level, _held = register(delayed(problem, []).correction)
    states = np.zeros((3, problem.target.state_size))
    states[:, LEVEL], points(states, 2)[:] = level, [0.3, -0.2] + 1e-6 * np.eye(3, 2, -1)
    run_rows(problem.target.gradient, states, states)
    logps = log_densities(states)
    np.testing.assert_allclose(gradients(states, problem)[0], (logps[1:] - logps[0]) / 1e-6, 1e-4)
