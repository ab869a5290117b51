import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import exprel

import pymc_unbiased as pmu
from pymc_unbiased import explicit
from pymc_unbiased.bounds.events import renyi_probability_bound

COIN = {"mean": 0.2, "support": (0, 1)}


def test_normal():
    exact = pytest.approx((-0.8944272, 0.8944272))
    assert explicit.sub_gaussian(0.1, mean=0, scale=2) == exact
    assert explicit.from_cgf(0.1, lambda c: 2 * c**2) == exact
    assert explicit.small_kl_approximation(0.1, mean=0, sd=2) == exact


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("log", [math.log, np.log])
def test_exponential_in_any_unit(unit, log):
    found = explicit.from_cgf(0.1, lambda c: -log(1 - unit * c))
    assert np.divide(found, unit) == pytest.approx((1 - 0.3831832, 1.5162212))


def test_a_formula_is_not_followed_past_its_pole():
    assert explicit.from_cgf(2, lambda c: c**2 / (2 * (1 - 3 * abs(c)))) == pytest.approx((-8, 8))


def test_a_heavy_tail_is_unbounded_and_no_budget_leaves_the_mean():
    assert explicit.from_cgf(0.1, lambda c: math.inf if c > 0 else c**2)[1] == math.inf
    assert explicit.from_cgf(0, lambda c: -math.log(1 - c)) == pytest.approx((1, 1))


def test_bernoulli():
    assert explicit.event(0.1, probability=0.2) == pytest.approx((0.04621205, 0.3952107))
    assert explicit.event(1.609438, probability=0.2) == (0, 1)
    assert explicit.event(1.6, probability=0.2)[1] < 1
    assert explicit.hoeffding(0.1, **COIN) == pytest.approx((0, 0.4236068))
    assert explicit.bernstein(0.1, sd=0.4, **COIN)[1] == pytest.approx(0.4055521)
    assert explicit.bennett(0.1, sd=0.4, **COIN)[1] == pytest.approx(0.4039269)


def test_rare_events():
    assert explicit.event(0.1, probability=1e-6)[1] == pytest.approx(0.01191648)
    # Hölder's inequality gives the looser constants here and below.
    assert np.log(explicit.event(renyi={2: 0.1}, probability=1e-6)[1]) < -6.857755
    budgets = {order: order / 8 for order in np.arange(1.5, 20, 0.02)}
    found = explicit.event(renyi=budgets, probability=stats.norm.sf(4))
    assert -12.761075 < np.log(found[0]) < stats.norm.logsf(4.5)
    assert stats.norm.logsf(3.5) < np.log(found[1]) < -8.209128


@pytest.mark.parametrize("probability", [1e-200, 1e-6, 0.004, 0.5, 0.99])
@pytest.mark.parametrize("budget", [0, 1e-6, 0.03, 5, math.inf])
def test_a_renyi_budget_of_order_two_is_a_chi_square_ball(probability, budget):
    shift = math.sqrt(probability * (1 - probability) * math.expm1(budget))
    found = explicit.event(renyi={2: (budget, math.inf)}, probability=probability)
    exact = max(probability - shift, 0), min(probability + shift, 1)
    assert found == pytest.approx(exact, rel=1e-6, abs=0)


@pytest.mark.parametrize("budgets", [{3: (0.02, math.inf)}, {1.5: (math.inf, 0.02)}])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_renyi_bound_carries_the_error_of_its_probability(budgets, sign):
    below, at, above = (
        renyi_probability_bound(0.2 + step, budgets, sign) for step in (-1e-5, 0, 1e-5)
    )
    assert at[1] == pytest.approx((above[0] - below[0]) / 2e-5, rel=1e-5)


def test_each_renyi_side_uses_its_own_direction():
    both = explicit.event(renyi={2: 0.1}, probability=1e-3)
    assert explicit.event(renyi={2: (0.1, math.inf)}, probability=1e-3) == (0, both[1])


@pytest.mark.parametrize("form", [explicit.bernstein, explicit.bennett])
def test_a_side_with_no_edge_is_infinite(form):
    lower, upper = form(0.1, mean=1, sd=1, support=(0, None))
    assert 0 < lower <= 1 - 0.3831832
    assert upper == math.inf
    assert form(0, mean=1, sd=1, support=(0, None)) == (1, 1)


def test_the_expansion_has_the_right_order_on_both_sides():
    exact = explicit.from_cgf(1e-4, lambda c: -math.log(1 - c))
    found = explicit.small_kl_approximation(1e-4, mean=1, sd=1, skewness=2)
    assert found == pytest.approx(exact, abs=1e-6)


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-30, 1 - 1e-6), st.floats(1e-12, 50))
def test_the_theorems_contain_the_sharp_range(p, kl):
    constants = {"mean": p, "support": (0, 1)}
    sd = math.sqrt(p * (1 - p))
    sharp, bennett = explicit.event(kl, probability=p), explicit.bennett(kl, sd=sd, **constants)
    for inner, outer in [
        (sharp, bennett),
        (bennett, explicit.bernstein(kl, sd=sd, **constants)),
        (sharp, explicit.hoeffding(kl, **constants)),
    ]:
        assert outer[0] - 1e-9 <= inner[0] <= p <= inner[1] <= outer[1] + 1e-9


@pytest.mark.parametrize(
    "call",
    [
        lambda: explicit.hoeffding(-1, **COIN),
        lambda: explicit.hoeffding(0.1, mean=2, support=(0, 1)),
        lambda: explicit.bennett(0.1, sd=-1, **COIN),
        lambda: explicit.from_cgf(0.1, math.exp),
        lambda: explicit.event(0.1, probability=2),
        lambda: explicit.event(probability=0.5),
        lambda: explicit.event(renyi={1: 0.1}, probability=0.5),
    ],
)
def test_senseless_constants_are_refused(call):
    with pytest.raises(pmu.InvalidInputError):
        call()


def test_a_cumulant_function_may_be_undefined_at_zero_but_must_keep_its_digits():
    naive = pmu.explicit.from_cgf(0.1, lambda c: np.log(np.expm1(c) / c))
    assert naive == pytest.approx(pmu.explicit.from_cgf(0.1, lambda c: np.log(exprel(c))))
    assert naive.lower == pytest.approx(1 - naive.upper)
    with pytest.raises(pmu.InvalidInputError, match="expm1"):
        pmu.explicit.from_cgf(0.1, lambda c: np.log((np.exp(c) - 1) / c))
