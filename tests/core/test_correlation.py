"""A correlation in banded storage acts as its dense matrix does."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_unbiased.core.correlation import Correlation

LENGTHS = st.lists(st.integers(1, 4), min_size=1, max_size=7)


def build(lengths):
    """Return a correlation and its dense inverse factor."""
    rng, size = np.random.default_rng(0), len(lengths)
    lengths = np.minimum(lengths, np.arange(1, size + 1))
    distance = np.subtract.outer(np.arange(size), np.arange(size))
    stored = (distance >= 0) & (distance < lengths[:, None])
    dense = stored * rng.uniform(0.5, 1, (size, size)) if lengths.max() > 1 else np.eye(size)
    return Correlation.join([(lengths, dense[stored])]), dense


@settings(derandomize=True, deadline=None, max_examples=40)
@given(LENGTHS)
def test_products_match_the_dense_matrix(lengths):
    correlation, dense = build(lengths)
    for inverse, transposed in itertools.product([False, True], repeat=2):
        matrix, vectors = dense if inverse else np.linalg.inv(dense), np.eye(len(dense))
        found = correlation.apply(vectors, inverse=inverse, transposed=transposed)
        np.testing.assert_allclose(found, matrix if transposed else matrix.T, atol=1e-10)
        np.testing.assert_array_equal(vectors, np.eye(len(dense)))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(LENGTHS)
def test_a_coordinate_is_alone_if_its_precision_has_no_other_entry(lengths):
    correlation, dense = build(lengths)
    expected = np.count_nonzero(dense.T @ dense, axis=1) == 1
    np.testing.assert_array_equal(correlation.alone(len(dense)), expected)
