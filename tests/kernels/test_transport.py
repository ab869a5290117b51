"""Every kind of layer, alone or composed, is a change of variables with consistent maps."""

import functools

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_unbiased.core.target import LOG_JACOBIAN, gradients, log_densities, points, positions
from pymc_unbiased.core.transport import FACTOR, NONE, RECENTRING, SHEAR, WARP, Transport, one_layer
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.chains import differentiate_states
from pymc_unbiased.kernels.transport import inverse
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.tuning.evaluation import idle_sampler
from pymc_unbiased.tuning.pilots import Pilots

SIZE, STEP, KINDS = 7, 1e-6, [SHEAR, WARP, RECENTRING]
quick = settings(derandomize=True, deadline=None, max_examples=20)
every_kind = pytest.mark.parametrize(
    "kind", [*KINDS, FACTOR], ids=["shear", "warp", "recentring", "factor"]
)
cases = given(others=st.lists(st.sampled_from(KINDS), max_size=2), seed=st.integers(0, 2**32))


@pytest.fixture(scope="module")
def problem():
    with pm.Model() as model:
        level, spread = pm.Normal("level"), pm.LogNormal("spread")
        pm.Normal("y", level + spread * pm.Normal("z", shape=3), 0.5, observed=[1.0, -2, 0.5])
        pm.Normal("w", pm.Normal("x", level, spread, shape=2), 0.5, observed=[3.0, 0])
        pm.Normal("v", level + pm.Bernoulli("switch", 0.5), observed=1.0)
    return read_model(model, recentre=True).problem


def random_factor(hubs, places, rng):
    """Its hubs often level off, and one coordinate has two rows."""
    a, b, c, d = places
    layer = one_layer(
        FACTOR, [*hubs, a, b, c, d, a], links=[0, 0, 0, 1, 2, 1, 3], center=0.1, width=0.7,
        left=-0.8, right=0.5, power=[0, 0.4, 0, 0, 0, 0, 0],
    )  # fmt: skip
    layer.layers["hubs"] = 2
    terms = np.array([[NONE] * 3, [0, NONE, NONE], [0, 1, NONE], [1, 1, 1]])
    neighbours = np.array([a, a, b, c, b, c, d], np.uint32)
    return layer._replace(neighbours=neighbours, terms=terms, table=rng.normal(0, 0.1, (4, 17)))


def random_layer(problem, kind, rng):
    if kind == RECENTRING:
        precision, shift = rng.gamma(2, size=5), rng.normal(size=5)
        return one_layer(kind, np.concatenate(problem.effects), precision=precision, shift=shift)
    hub, pivot, *places = rng.permutation(SIZE)[:6]
    if kind == FACTOR:
        return random_factor([hub, pivot], places, rng)
    center = rng.normal(0, 0.5, 4)
    if kind == WARP:
        left, right = rng.uniform(0, 0.7, (2, 4))
        return one_layer(kind, places, center=center, width=1 + left, left=left, right=right)
    pivot, power = rng.choice([pivot, NONE]), rng.choice([-0.3, 0.2], 4)
    return one_layer(kind, places, hub, pivot, rng.normal(), center=center, power=power)


def random_case(problem, kinds, seed):
    """Return layers from the model's side inwards, their composition, and a row of a position."""
    rng = np.random.default_rng(seed)
    layers = [random_layer(problem, kind, rng) for kind in kinds]
    return layers, functools.reduce(Transport.after, layers), rng.uniform(-1, 1, (1, SIZE))


def evaluated(problem, transport, at):
    states = np.zeros((len(at), problem.target.state_size))
    positions(states, problem, transport)[:] = at
    differentiate_states(idle_sampler(problem, transport), states)
    return states


@every_kind
@quick
@cases
def test_the_inverse_undoes_the_forward_map(problem, kind, others, seed):
    _, transport, position = random_case(problem, [kind, *others], seed)
    state = evaluated(problem, transport, position)
    model = Pilots(Run(problem)).with_model_gradients(state)
    found, pulled = inverse(transport, points(model, SIZE), gradients(model, problem), problem)
    np.testing.assert_allclose(found, position, atol=1e-8)
    np.testing.assert_allclose(pulled, gradients(state, problem), rtol=1e-6, atol=1e-6)


@every_kind
@quick
@cases
def test_the_pullback_and_the_log_jacobian_match_differences(problem, kind, others, seed):
    _, transport, position = random_case(problem, [kind, *others], seed)
    (state,) = evaluated(problem, transport, position)
    above, below = (
        evaluated(problem, transport, position + step * np.eye(SIZE)) for step in (STEP, -STEP)
    )
    rates = (above - below) / (2 * STEP)
    jacobian, gradient = points(rates, SIZE), log_densities(rates) + rates[:, LOG_JACOBIAN]
    np.testing.assert_allclose(state[LOG_JACOBIAN], np.linalg.slogdet(jacobian)[1], atol=1e-6)
    np.testing.assert_allclose(gradients(state, problem), gradient, rtol=1e-5, atol=1e-5)


@every_kind
@quick
@cases
def test_a_composition_applies_its_layers_in_turn(problem, kind, others, seed):
    layers, transport, at = random_case(problem, [*others, kind], seed)
    whole, log_jacobian = evaluated(problem, transport, at), 0.0
    for layer in reversed(layers):
        state = evaluated(problem, layer, at)
        at, log_jacobian = points(state, SIZE), log_jacobian + state[:, LOG_JACOBIAN]
    np.testing.assert_allclose(points(whole, SIZE), at, atol=1e-12)
    np.testing.assert_allclose(whole[:, LOG_JACOBIAN], log_jacobian, atol=1e-12)
