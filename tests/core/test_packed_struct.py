"""Compiled code sees a packed struct's fields, and shares its arrays and its generator."""

from typing import NamedTuple

import numba
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_unbiased.core.jit.packed_struct import PackedStruct


class Fields(NamedTuple):
    row: int
    scale: float
    table: np.ndarray
    rng: np.random.Generator


@numba.njit
def fill(struct):
    struct.table[struct.row, 1] = struct.scale * struct.rng.random()


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 2), st.floats(-1e6, 1e6), st.sampled_from("CF"))
def test_compiled_code_writes_to_the_callers_memory(row, scale, order):
    table, expected = np.zeros((3, 2), order=order), np.zeros((3, 2))
    struct = PackedStruct(Fields(row, scale, table, np.random.default_rng(1)))
    first, second = np.random.default_rng(1).random(2)
    fill(struct)
    expected[row, 1] = scale * first
    np.testing.assert_array_equal(table, expected)
    assert struct.table is table
    assert struct.rng.random() == second
