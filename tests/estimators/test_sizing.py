"""The rule that sizes every run."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_unbiased as pmu
from pymc_unbiased.estimators.sizing import count_replicates

USUAL = {"enough": 128, "fewest": 20, "cost": 10, "spent": 500, "numbers": 3}


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.floats(0, 1e6), st.floats(1000, 1e8))
def test_a_run_meets_its_target_unless_the_cost_forbids_it(for_target, max_cost):
    free, wanted = count_replicates(None, for_target, max_cost=math.inf, **USUAL)
    assert free == max(wanted, 128) >= for_target
    held, _ = count_replicates(None, for_target, max_cost=max_cost, **USUAL)
    assert 500 + 10 * held <= max_cost
    assert held == free or 500 + 10 * held > 0.9 * max_cost


def test_a_given_count_is_kept_and_a_hopeless_cost_is_refused():
    assert count_replicates(2, 1e6, max_cost=math.inf, **USUAL) == (2, 2)
    with pytest.raises(pmu.InvalidInputError, match=r"Raise it to 2\.3 times"):
        count_replicates(None, 10, max_cost=600, **USUAL)
