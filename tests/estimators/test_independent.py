"""The coupled independence sampler, on weighted laws whose means are exact."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.estimators.independent import Batches, coupled_means, independence_chain

VALUES, WEIGHTS = np.array([0.0, 1.0, 5.0, -2.0]), np.array([0.0, 1.0, 6.0, 0.5])
MEAN = WEIGHTS @ VALUES / WEIGHTS.sum()


def sampler(rng, weights=WEIGHTS, values=VALUES):
    def batches(count):
        drawn = rng.integers(len(weights), size=count)
        with np.errstate(divide="ignore"):
            return [Batches(np.log(weights[drawn]), values[drawn, None])]

    return batches


def error(values):
    return abs(values.mean() - MEAN) / (values.std() / np.sqrt(len(values)))


@pytest.mark.parametrize("patience", [1, 2])
@np.errstate(invalid="ignore")
def test_single_proposals_with_very_uneven_weights_are_unbiased(patience):
    rng = np.random.default_rng(0)
    assert error(coupled_means(sampler(rng), 200_000, 1000, rng, patience)[0][0]) < 4


@np.errstate(invalid="ignore")
def test_keeping_only_the_pairs_that_met_at_once_is_biased():
    rng = np.random.default_rng(0)
    (values,), times = coupled_means(sampler(rng), 200_000, 1000, rng)
    assert error(values[times == 0]) > 20


@np.errstate(invalid="ignore")
def test_a_pair_is_never_dropped():
    rng = np.random.default_rng(0)
    with pytest.raises(UnreliableChainsError, match="max_meeting_time"):
        coupled_means(sampler(rng), 1000, 2, rng)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=5), st.floats(-1e3, 1e3))
def test_a_constant_is_exact_whatever_the_weights(weights, constant):
    rng = np.random.default_rng(0)
    batches = sampler(rng, np.array(weights), np.full(len(weights), constant))
    np.testing.assert_allclose(coupled_means(batches, 20, 10_000, rng)[0], constant)


@np.errstate(divide="ignore")
def test_a_chain_on_proposals_follows_their_weights():
    rng = np.random.default_rng(0)
    drawn = rng.integers(4, size=100_000)
    visited = VALUES[drawn[independence_chain(np.log(WEIGHTS[drawn]), rng)]]
    assert error(visited.reshape(100, -1).mean(axis=1)) < 4
