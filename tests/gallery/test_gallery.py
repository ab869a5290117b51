"""One seed of every model in the gallery; `tests.benchmarks.gallery` runs twenty."""

import pytest
from scipy import stats

import pymc_unbiased as pmu
from tests.gallery import CASES, REFUSED

pytestmark = pytest.mark.filterwarnings("ignore:Data in .* contains missing values")


@pytest.mark.parametrize("name", CASES)
def test_default_settings_recover_the_exact_means(name):
    case = CASES[name]()
    fit = case.estimate(seed=0)
    errors = case.errors(fit)
    assert abs(errors).max() < max(4.5, stats.t.isf(1e-4 / len(errors), 127))
    assert fit.attrs["ess"] > 0.4 * 2500


@pytest.mark.parametrize("name", REFUSED)
def test_a_mean_that_does_not_exist_is_refused_with_the_run_attached(name):
    case = REFUSED[name]()
    with pytest.raises(pmu.UnreliableEstimateError, match=case.culprit or "improper") as refusal:
        case.estimate(seed=0)
    assert set(refusal.value.result.posterior) >= {rv.name for rv in case.model.free_RVs}


def test_a_mode_in_a_funnels_neck_is_usually_found():
    case = CASES["outlying_group"]()
    assert sum(case.estimate(seed).attrs["modes"] == 2 for seed in range(1, 6)) >= 3


@pytest.mark.parametrize(
    ("name", "count"), [("small_basin", 2), ("label_switching", 6), ("thirty_two_modes", 32)]
)
def test_every_mode_is_found_and_counted_once(name, count):
    case = CASES[name]()
    assert [case.estimate(seed, draws=0).attrs["modes"] for seed in (1, 2)] == [count, count]


def test_a_shear_makes_a_hidden_funnel_cheap():
    fit = CASES["hidden_funnel"]().estimate(1)
    assert fit.attrs["evaluations"] < 50 * fit.attrs["ess"]  # about 300 times, without one


def test_annealed_jumps_serve_only_where_pairs_need_them():
    assert CASES["dice_with_a_known_total"]().estimate(1).attrs["temperatures"] > 1
    assert CASES["simplex_and_zero_sum"]().estimate(1).attrs["temperatures"] == 0


def test_leaving_out_the_named_quantity_lets_the_rest_through():
    case = REFUSED["infinite_quantity"]()
    fit = case.estimate(seed=0, quantities={"survival": case.quantities["survival"]})
    assert abs(fit.estimate["survival"] - 3 / 4) < 4 * fit.mcse["survival"]
