"""Arguments are taken in any numeric form, or refused by name."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_unbiased.core import checks
from pymc_unbiased.core.errors import InvalidInputError

NUMBERS = [
    checks.finite_number,
    checks.whole_number,
    checks.positive_number,
    checks.non_negative_number,
]


@pytest.mark.parametrize("check", NUMBERS)
def test_a_number_may_come_in_any_form(check):
    for value in (3, 3.0, np.int8(3), np.array(3.0), xr.DataArray(3)):
        found = check("n", value)
        assert found == 3
        assert type(found) is (int if check is checks.whole_number else float)
    for value in (True, "3", None, [3], 3j, np.nan, np.inf):
        with pytest.raises(InvalidInputError, match="`n` must be"):
            check("n", value)


@settings(derandomize=True, deadline=None)
@given(st.integers(-12, 12).map(lambda n: n / 2))
def test_exactly_the_numbers_in_range_are_taken(value):
    cases = [
        (checks.whole_number, (1, 4), value in (1, 2, 3, 4)),
        (checks.positive_number, (4,), 0 < value <= 4),
        (checks.non_negative_number, (), value >= 0),
    ]
    for check, limits, is_valid in cases:
        if is_valid:
            assert check("n", value, *limits) == value
        else:
            with pytest.raises(InvalidInputError):
                check("n", value, *limits)


@pytest.mark.parametrize(
    "value", [[1, 2], np.array([1.0, 2.0]), pd.Series([1, 2]), [Decimal(1), Decimal(2)]]
)
def test_an_array_is_a_fresh_one_of_floats(value):
    found = checks.real_array("x", value)
    np.testing.assert_array_equal(found, [1.0, 2.0], strict=True)
    assert not np.shares_memory(found, value)


@pytest.mark.parametrize(
    "value", [["1"], [1j], [None], [[1], [1, 2]], [np.nan], np.ma.masked_equal([1, 2], 2)]
)
def test_an_array_with_anything_but_real_numbers_is_refused(value):
    with pytest.raises(InvalidInputError, match="`x` must be made of real numbers"):
        checks.real_array("x", value, finite=False)


def test_infinity_is_taken_only_on_request():
    assert checks.real_array("x", np.inf, finite=False) == np.inf
    with pytest.raises(InvalidInputError, match="must be finite"):
        checks.real_array("x", np.inf)


def test_a_wrong_choice_lists_the_right_ones():
    assert checks.one_of("side", "low", ["low", "high"]) == "low"
    for value in ("Low", ["low"], None):
        with pytest.raises(InvalidInputError, match="`side` must be one of 'low', 'high'"):
            checks.one_of("side", value, {"low": 0, "high": 1})
