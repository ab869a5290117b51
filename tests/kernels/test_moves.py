"""Every move keeps the posterior, alone or coupled, and a pair that has met stays together."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_unbiased.core import kernel_spec as moves
from pymc_unbiased.core.jit.functions import entry
from pymc_unbiased.core.kernel_spec import Annealing, Gaussian, KernelSpec, move
from pymc_unbiased.core.target import LOWER, POINT, UPPER, points
from pymc_unbiased.core.transport import IDENTITY, SHEAR, WARP, one_layer
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.acceptance import decide
from pymc_unbiased.kernels.annealing import BACKWARD, propose_annealed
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
ROTATED = np.linalg.qr(np.arange(9.0).reshape(3, 3) ** 2)[0]
GAUSSIANS = [
    Gaussian(np.array([0.3, 0, 0]), np.array([0.8, 1.5, 1]), ROTATED[:2], np.array([1.4, 0.7])),
    Gaussian.diagonal(np.array([-1.0, 0.2, 0.5]), np.array([1, 0.3, 1])),
]
APART = np.array(
    [[0.5, 1.0, 0.3, 0, 1, 2, 0, 1, 2, 4, 2], [-0.4, -0.2, -0.6, 2, 0, 2, 1, 1, 0, 1, 3]]
)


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
    spec = KernelSpec.build([row], problem.sites, GAUSSIANS, [0.7, 0.3], transport, SHIFTS)
    return advance_under(problem, spec, first, second, chains, spoil)


def advance_under(problem, spec, first, second, chains, spoil=None, loop=advance_each):
    pilots = Pilots(Run(problem))
    pairs = np.stack([pilots.evaluate(at, spec.transport) for at in (first, second)], axis=1)
    if spoil:
        spoil(pairs)
    loop(Sampler(problem.target, spec, np.random.default_rng(1)), pairs, chains)
    return points(pairs, problem.layout.size).transpose(1, 0, 2)


def distance(first, second, test=stats.ttest_ind):
    """Return the largest two-sample z over moments that tie the coordinates together."""

    def features(at):
        scaled = at[:, 1] * np.exp(-at[:, 0])
        ties = [np.tanh(scaled) ** 2, at[:, [2, 3]] * at[:, -2:], (at == 0).sum(axis=1)]
        return np.column_stack([at, np.tanh(at) ** 2, at[:, 0] < -1, *ties])

    first, second = features(first), features(second)
    varies = (first - second).std(axis=0) > 1e-12
    return abs(test(first[:, varies], second[:, varies]).statistic).max()


def assert_faithful(run, apart, count=DRAWS):
    """Compare each chain of a coupled pair with a chain that starts there alone."""
    starts = np.repeat(apart[:, None], count, axis=1)
    for start, together in zip(starts, run(*starts, 2), strict=True):
        alone, _ = run(start, start, 1)
        varies = alone.std(axis=0) > 1e-12
        np.testing.assert_allclose(together[:, ~varies], alone[:, ~varies], atol=1e-9)
        for power in (1, 2):
            found = stats.ttest_ind(*(np.tanh(x[:, varies]) ** power for x in (together, alone)))
            assert abs(found.statistic).max() < 4.5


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
    assert_faithful(partial(advance, problem, MOVES[name], transport=transport), APART)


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


# The annealed jump. Its references fit poorly, so that a wrong weight shows.

BETAS = np.array([0, 0.15, 0.3, 0.45, 0.6, 0.8, 1])
OFF_CENTER = np.array([0.5, 0.5, -0.6])
TOTAL, TOTAL_SHARES = 12, [0.2, 0.5, 0.3]
JUMPS = {
    "continuous": {"integers": False},
    "continuous without a gradient": {"integers": False, "rate": np.inf},
    "continuous under a transport": {"integers": False, "transport": TRANSPORT},
    "continuous with two components": {"integers": False, "components": 2},
    "mixed": {},
    "mixed without a gradient": {"rate": np.inf},
    "mixed with two components": {"components": 2},
    "discrete": {"discrete": True},
    "discrete with two components": {"discrete": True, "components": 2},
    "fixed total": {"discrete": True, "total": True},
    "fixed total with two components": {"discrete": True, "total": True, "components": 2},
}


@pytest.fixture(scope="module")
def discrete_problem():
    with pm.Model() as model:
        labels = pm.Categorical("labels", SHARES, shape=2)
        pm.Poisson("counts", 1 + 2 * labels)
        pm.Multinomial("parts", TOTAL, TOTAL_SHARES)
    return read_model(model).problem


def discrete_draws(rng, count=DRAWS):
    labels = rng.choice(3, (count, 2), p=SHARES)
    parts = rng.multinomial(TOTAL, TOTAL_SHARES, count)
    return np.column_stack([labels, rng.poisson(1 + 2 * labels), parts]).astype(float)


def poor_reference(sites, components, total):
    """Tilt labels the wrong way, and bin counts coarsely, with the largest ones left out."""
    histograms, bins = np.zeros((2, len(sites), 4)), np.zeros((2, len(sites), 2))
    is_label = sites["upper"] == 2
    histograms[:, is_label] = [[[0.22, 0.43, 0.35, 0]], [[0.4, 0.15, 0.45, 0]]]
    histograms[:, ~is_label] = [[[0.3, 0.35, 0.25, 0.1]], [[0.2, 0.4, 0.4, 0]]]
    bins[..., 1] = np.where(is_label, 1, [[3], [2]])
    totals = np.array([[4.0, 7, 5, TOTAL]])[: int(total)]
    bins[:, totals[:, 2].astype(int), 1] = 0
    return Annealing(BETAS, histograms[:components], bins[:components], totals)


class Jump:
    """One of `JUMPS`, with exact draws of its target. Sites that it lacks stay as they are."""

    def __init__(
        self,
        problem,
        discrete_problem,
        *,
        discrete=False,
        integers=True,
        total=False,
        components=1,
        rate=1.0,
        transport=IDENTITY,
    ):
        self.problem = discrete_problem if discrete else problem
        self.draws = discrete_draws if discrete else exact_draws
        self.apart = APART
        sites = self.problem.sites[: None if integers else 0]
        gaussians = [x._replace(center=x.center + OFF_CENTER) for x in GAUSSIANS]
        if discrete:
            sites, gaussians = sites[: None if total else 4], [Gaussian.standard(0)] * 2
            self.apart = np.array([[0.0, 2, 1, 4, 2, 6, 4], [1, 0, 3, 0, 0, 7, 5]])
        self.spec = KernelSpec.build(
            [move(moves.ANNEALED, step=0.7, angle=0.5, rate=rate)],
            sites,
            gaussians[:components],
            [0.7, 0.3] if components == 2 else [1.0],
            transport,
            annealing=poor_reference(sites, components, total),
        )
        self.run = partial(advance_under, self.problem, self.spec)

    def alike(self, first, second):
        """Return a pair of points, or of arrays of them, that differ only in what moves."""
        moved = np.arange(first.shape[-1]) < self.problem.continuous + len(self.spec.sites)
        return np.array([first, np.where(moved, second, first)])

    def drift(self, loop=advance_each):
        """Return the share of exact draws that moved, and how far their moments did."""
        start = self.draws(np.random.default_rng(0))
        moved, _ = self.run(start, start, 1, loop=loop)
        return (moved != start).any(axis=1).mean(), distance(moved, start, stats.ttest_rel)


@pytest.fixture(params=JUMPS)
def jump(request, problem, discrete_problem):
    return Jump(problem, discrete_problem, **JUMPS[request.param])


@entry
def jump_with_no_backward_path(sampler, pairs, chains):
    """Weigh the chain's state by the posterior over the reference there, in place of its path."""
    betas, ratios, first = sampler.temperatures, sampler.path_ratios[BACKWARD], np.int64(0)
    for row in range(len(pairs)):
        copy(pairs[row, 0], current(sampler, first))
        for _ in range(ITERATIONS):
            propose_annealed(sampler, sampler.moves[0], chains)
            for stage in range(len(betas) - 1):
                excess = ratios[stage] - ratios[len(betas) - 2]
                sampler.log_ratio[0] += (betas[stage + 1] - betas[stage]) * excess
            decide(sampler, chains)
        copy(current(sampler, first), pairs[row, 0])


def test_an_annealed_jump_keeps_the_posterior(jump):
    moved, drift = jump.drift()
    assert moved > 0.2
    assert drift < 4.5


def test_an_annealed_jump_with_no_backward_path_fails_that_test(jump):
    assert jump.drift(jump_with_no_backward_path)[1] > 4.5


def test_each_chain_makes_annealed_jumps_as_it_would_alone(jump):
    assert_faithful(jump.run, jump.alike(*jump.apart), DRAWS // 4)


def test_annealed_jumps_bring_distant_chains_together_and_keep_them_so(jump):
    rng = np.random.default_rng(0)
    first, second = jump.alike(jump.draws(rng, 500), jump.draws(rng, 500))
    assert np.equal(*jump.run(first, second, 2)).all(axis=1).mean() > 0.05
    np.testing.assert_array_equal(*jump.run(first, first, 2))
