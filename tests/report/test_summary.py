import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import pymc_unbiased as pmu
from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.report.result import build_result


@pytest.fixture(scope="module")
def sampled():
    rng = np.random.default_rng(0)
    posterior = {
        "mu": rng.normal(size=(4, 1000)),
        "theta": rng.normal(size=(4, 1000, 2, 3)),
        "count": rng.poisson(3, size=(4, 1000)),
    }
    return az.from_dict(
        {"posterior": posterior}, coords={"school": ["<b>", "Choate"]}, dims={"theta": ["school"]}
    )


def estimated(groups=None, error=1e-9):
    replicates = np.array([[1234.56789012345 - error], [1234.56789012345 + error]])
    return build_result(Layout([Field("mu", ())]), replicates, {}, {}, groups=groups)


@pytest.mark.parametrize("kind", ["eti", "hdi"])
def test_plain_draws_agree_with_arviz(sampled, kind):
    with az.rc_context({"stats.ci_kind": kind}):
        ours = pmu.summary(sampled, ci_prob=0.9)
        theirs = az.summary(sampled, ci_prob=0.9, round_to="none")
    shared = ["mean", "mcse", "sd", f"{kind}90_lb", f"{kind}90_ub", "mcse_sd"]
    assert list(ours.columns) == [*shared, "mcse_lb", "mcse_ub"]
    theirs = theirs.rename(columns={"mcse_mean": "mcse"})[shared]
    pd.testing.assert_frame_equal(pd.DataFrame(ours)[shared], theirs, rtol=1e-3, check_names=False)


def test_unbiased_figures_replace_those_of_the_draws(sampled):
    fit = estimated({"posterior": sampled.posterior.to_dataset()})
    table = pmu.summary(fit)
    assert list(table.index) == ["mu"]
    assert table.loc["mu", "mean"] == float(fit["estimate"]["mu"])
    assert table.loc["mu", "mcse"] == float(fit["mcse"]["mu"])
    assert table.loc["mu", "sd"] == pytest.approx(1, abs=0.05)
    assert pmu.summary(fit, "count").loc["count", "mean"] == sampled.posterior["count"].mean()


def test_a_small_error_and_the_digits_it_supports_are_shown():
    table = pmu.summary(estimated())
    assert list(table.columns) == ["mean", "mcse"]
    for text in (repr(table), table._repr_html_(), table.to_string(), repr(table.loc[["mu"]])):
        assert "1234.5678901235" in text or "1234.5678901234" in text
        assert "1.0e-09" in text


def test_labels_stay_text_in_html(sampled):
    assert "theta[&lt;b&gt;, 0]" in pmu.summary(sampled)._repr_html_()


def test_events_are_probabilities_and_an_unseen_one_has_an_error(sampled):
    mu = sampled.posterior["mu"]
    assert pmu.summary(mu > 0).loc["mu", "mean"] == (mu > 0).mean()
    for dtype in bool, int:
        assert pmu.summary((mu > 10).astype(dtype)).loc["mu", "mcse"] >= 1 / mu.size


def test_errors_do_not_depend_on_units():
    walk = np.random.default_rng(1).normal(size=(4, 500)).cumsum(axis=1)
    assert 1e20 * pmu.summary(1e-20 * walk)["mcse"].item() == pytest.approx(
        pmu.summary(walk)["mcse"].item()
    )


def test_var_names_can_exclude(sampled):
    assert list(pmu.summary(sampled, "~theta").index) == ["mu", "count"]


@pytest.mark.parametrize(
    "arguments", [{"var_names": "nu"}, {"var_names": []}, {"group": "prior"}, {"ci_prob": 89}]
)
def test_bad_arguments_are_refused(sampled, arguments):
    with pytest.raises(pmu.InvalidInputError):
        pmu.summary(sampled, **arguments)


@pytest.mark.parametrize("kind", ["eti", "hdi"])
def test_the_error_bars_of_correlated_draws_cover(kind):
    noise = np.random.default_rng(0).normal(size=(4, 1100, 400))
    draws = signal.lfilter([0.8], [1, -0.6], noise, axis=1)[:, 100:]
    with az.rc_context({"stats.ci_kind": kind}):
        table = pmu.summary(draws, ci_prob=0.9)
    exact = [1, *stats.norm.ppf([0.05, 0.95])]
    gaps = table[["sd", f"{kind}90_lb", f"{kind}90_ub"]].to_numpy() - exact
    covered = abs(gaps) < 1.96 * table[["mcse_sd", "mcse_lb", "mcse_ub"]].to_numpy()
    assert abs(covered.mean(axis=0) - 0.95).max() < 3.5 * np.sqrt(0.95 * 0.05 / 400)


def test_each_figure_has_the_digits_of_its_own_error(sampled):
    mu = sampled.posterior["mu"]
    draws = {"mu": 1000 + mu, "fixed": 1234567.891 + 0 * mu, "rounded": (0.1 + mu) + (0.6 - mu)}
    rows = [line.split()[1:] for line in repr(pmu.summary(draws)).splitlines()[1:]]
    assert [len(x.partition(".")[2]) for x in rows[0]] == [3] * 8
    assert rows[1] == ["1234567.891", "0", "0", "1234567.891", "1234567.891", "0", "0", "0"]
    assert rows[2] == ["0.7", "0", "0", "0.7", "0.7", "0", "0", "0"]


def test_the_table_says_which_columns_are_unbiased(sampled):
    table = pmu.summary(estimated({"posterior": sampled.posterior.to_dataset()}))
    assert table.attrs["unbiased"] == ["mean"]
    assert "Only `mean` is unbiased" in repr(table)
    assert "unbiased" not in repr(pmu.summary(sampled))
