"""Every move keeps the posterior, alone or coupled, and a pair that has met stays together."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_unbiased.core import kernel_spec as moves
from pymc_unbiased.core.jit.functions import entry
from pymc_unbiased.core.kernel_spec import Gaussian, KernelSpec, move
from pymc_unbiased.core.target import LOWER, POINT, UPPER, points
from pymc_unbiased.core.transport import IDENTITY, SHEAR, WARP, one_layer
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.iteration import iterate
from pymc_unbiased.kernels.sampler import Sampler, current
from pymc_unbiased.kernels.vectors import copy
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.tuning.pilots import Pilots

DRAWS, ITERATIONS = 10_000, 3
SHARES = [0.5, 0.2, 0.3]
LABELS, COUNTS = {"first": 0, "last": 6}, {"first": 6, "last": 8}
TRANSPORT = one_layer(SHEAR, [1], hub=0, pivot=2, origin=0.3, center=0.2, power=0.6).after(
    one_layer(WARP, [0], center=0.4, width=0.8, left=0.7, right=0.1)
)
MOVES = {
    "one step": move(moves.TRAJECTORY, step=0.9, angle=0.9, jitter=0.2, refinements=4),
    "trajectory": move(moves.TRAJECTORY, step=0.5, angle=1.5, jitter=0.2),
    "refined": move(moves.TRAJECTORY, step=1.5, angle=3.0, jitter=0.2, refinements=6),
    "pcn": move(moves.CRANK_NICOLSON, step=0.8, jitter=0.3),
    "walk": move(moves.RANDOM_WALK, step=0.7, jitter=1.0),
    "one coordinate": move(moves.COORDINATES, step=1.0, exclusive=1),
    "independence": move(moves.INDEPENDENCE, degrees=3),
    "coordinates": move(moves.COORDINATES, step=1.0),
    "gibbs": move(moves.GIBBS, **LABELS),
    "labels": move(moves.LABELS, **LABELS),
    "bounded integer": move(moves.INTEGER, **LABELS),
    "integer": move(moves.INTEGER, **COUNTS),
    "transfer": move(moves.TRANSFER, **COUNTS),
    "linked label": move(moves.LINKED, first=0, last=0),
    "linked count": move(moves.LINKED, first=6, last=3),
}
SHIFTS = [np.array([[0, 0, 0], [0.1, 0, -0.3], [0, 0.2, -0.6], [0, 0, 0.1], [0.1, 0, 0.3]])]
CONTINUOUS = list(MOVES)[:8]


@pytest.fixture(scope="module")
def problem():
    """A funnel with labels and counts, all without data, so that exact draws are easy."""
    with pm.Model() as model:
        spread = pm.Gamma("spread", 2, 1)
        pm.Normal("x", 0, spread)
        shift = pm.Normal("shift")
        labels = pm.Categorical("labels", SHARES, shape=6)
        pm.Poisson("counts", pm.math.exp(1 + shift / 2 + 0.3 * labels[:2]))
    return read_model(model).problem


def exact_draws(rng, count=DRAWS):
    spread, shift = rng.gamma(2, size=count), rng.normal(size=count)
    labels = rng.choice(3, (count, 6), p=SHARES)
    counts = rng.poisson(np.exp(1 + shift[:, None] / 2 + 0.3 * labels[:, :2]))
    return np.column_stack([np.log(spread), rng.normal(0, spread), shift, labels, counts])


@entry
def advance_each(sampler, pairs, chains):
    for row in range(len(pairs)):
        pair = pairs[row]
        for chain in range(2):
            copy(pair[chain], current(sampler, chain))
        for _ in range(ITERATIONS):
            iterate(sampler, chains, chains == 2, 0.0)
        for chain in range(2):
            copy(current(sampler, chain), pair[chain])


def advance(problem, row, first, second, chains, transport=IDENTITY, spoil=None):
    rotated = np.linalg.qr(np.arange(9.0).reshape(3, 3) ** 2)[0]
    gaussians = [
        Gaussian(np.array([0.3, 0, 0]), np.array([0.8, 1.5, 1]), rotated[:2], np.array([1.4, 0.7])),
        Gaussian.diagonal(np.array([-1.0, 0.2, 0.5]), np.array([1, 0.3, 1])),
    ]
    spec = KernelSpec.build([row], problem.sites, gaussians, [0.7, 0.3], transport, SHIFTS)
    pilots = Pilots(Run(problem))
    pairs = np.stack([pilots.evaluate(at, transport) for at in (first, second)], axis=1)
    if spoil:
        spoil(pairs)
    advance_each(Sampler(problem.target, spec, np.random.default_rng(1)), pairs, chains)
    return points(pairs, problem.layout.size).transpose(1, 0, 2)


def distance(first, second):
    """Return the largest two-sample z over moments that tie the coordinates together."""

    def features(at):
        scaled = at[:, 1] * np.exp(-at[:, 0])
        return np.column_stack(
            [at, np.tanh(at) ** 2, np.tanh(scaled) ** 2, at[:, [2, 3]] * at[:, -2:], at[:, 0] < -1]
        )

    return abs(stats.ttest_ind(features(first), features(second)).statistic).max()


CASES = [(name, IDENTITY) for name in MOVES] + [(name, TRANSPORT) for name in CONTINUOUS]
IDS = [name + " under a transport" * len(transport.layers[:1]) for name, transport in CASES]


@pytest.mark.parametrize(("name", "transport"), CASES, ids=IDS)
def test_the_posterior_is_kept(problem, name, transport):
    rng = np.random.default_rng(0)
    start = exact_draws(rng)
    moved, _ = advance(problem, MOVES[name], start, start, 1, transport)
    assert (moved != start).any(axis=1).mean() > 0.3
    assert distance(moved, exact_draws(rng)) < 4.5


def test_a_move_that_cheats_on_acceptance_fails_that_test(problem):
    def understate_the_start(pairs):
        pairs[..., [LOWER, UPPER]] -= 5

    rng = np.random.default_rng(0)
    start = exact_draws(rng)
    moved, _ = advance(problem, MOVES["walk"], start, start, 1, spoil=understate_the_start)
    assert distance(moved, exact_draws(rng)) > 4.5


@pytest.mark.parametrize(("name", "transport"), CASES, ids=IDS)
def test_each_coupled_chain_moves_as_it_would_alone(problem, name, transport):
    first = np.tile([0.5, 1.0, 0.3, 0, 1, 2, 0, 1, 2, 4, 2], (DRAWS, 1))
    second = np.tile([-0.4, -0.2, -0.6, 2, 0, 2, 1, 1, 0, 1, 3], (DRAWS, 1))
    coupled = advance(problem, MOVES[name], first, second, 2, transport)
    for start, together in zip((first, second), coupled, strict=True):
        alone, _ = advance(problem, MOVES[name], start, start, 1, transport)
        varies = alone.std(axis=0) > 1e-12
        np.testing.assert_allclose(together[:, ~varies], alone[:, ~varies], atol=1e-9)
        for power in (1, 2):
            found = stats.ttest_ind(*(np.tanh(x[:, varies]) ** power for x in (together, alone)))
            assert abs(found.statistic).max() < 4.5


@pytest.mark.parametrize(("name", "transport"), CASES, ids=IDS)
def test_chains_that_have_met_stay_together(problem, name, transport):
    start = exact_draws(np.random.default_rng(0), 2000)
    np.testing.assert_array_equal(*advance(problem, MOVES[name], start, start, 2, transport))


@pytest.mark.parametrize("name", ["one step", "pcn", "walk", "independence"])
def test_single_steps_meet_exactly(problem, name):
    first = exact_draws(np.random.default_rng(0), 2000)
    second = first + np.eye(first.shape[1])[2] * 0.2
    first, second = advance(problem, MOVES[name], first, second, 2)
    assert (first == second).all(axis=1).mean() > 0.4


def test_a_state_holds_the_models_own_point_under_a_transport(problem):
    at = exact_draws(np.random.default_rng(0), 100)
    plain, transported = (
        Pilots(Run(problem)).evaluate(at, transport) for transport in (IDENTITY, TRANSPORT)
    )
    np.testing.assert_allclose(transported[:, POINT : POINT + at.shape[1]], at, atol=1e-9)
    np.testing.assert_allclose(transported[:, :3], plain[:, :3], atol=1e-7)
