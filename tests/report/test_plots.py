import io

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest

import pymc_unbiased as pmu
from pymc_unbiased.bounds.draws.total_variation import total_variation_bound
from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.report.result import build_result

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(4, 1000))
MARKUP = "$a^$<b>"
DRAWS = az.from_dict(
    {"posterior": {"theta": np.stack([NORMAL, np.exp(3 * NORMAL)], -1), "never": NORMAL > 9}},
    coords={"site": [MARKUP, "heavy"]},
    dims={"theta": ["site"]},
)


def fit_with(times, **attrs):
    attrs = {"lag": 5, "burn_in": 5, "start": "pilot"} | attrs
    replicates = np.zeros((len(times), 1))
    return build_result(Layout([Field("x", ())]), replicates, {"meeting_time": times}, attrs)


FIT = fit_with(RNG.geometric(0.2, 1000) - 1)
PLOTS = {
    "bounds": lambda **options: pmu.plot_bounds(DRAWS, reference=0, **options),
    "errors": lambda **options: pmu.plot_errors(DRAWS, 0.1, **options),
    "worst_case": lambda **options: pmu.plot_worst_case(DRAWS, 0.1, **options),
    "priors": lambda **options: pmu.plot_prior_sensitivity(DRAWS, 0.1, reference=0, **options),
    "meeting_times": lambda **options: pmu.plot_meeting_times(FIT, **options),
    "total_variation": lambda **options: pmu.plot_total_variation(FIT, **options),
    "instant meetings": lambda **options: pmu.plot_meeting_times(fit_with([0, 0]), **options),
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", PLOTS)
def test_matplotlib_renders_with_labels_as_text(name):
    image = io.BytesIO()
    # The label is invalid as mathematics, so this raises if it is not escaped.
    PLOTS[name](backend="matplotlib").get_viz("figure").savefig(image, format="png", dpi=40)
    assert image.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", PLOTS)
def test_plotly_renders_with_labels_as_text(name):
    figure = PLOTS[name](backend="plotly").get_viz("figure")
    assert figure.data
    assert figure.to_html(include_plotlyjs=False)
    assert "<b>" not in str(figure.layout.to_plotly_json())


def test_the_curves_are_the_bounds_and_stop_where_unsupported():
    budgets = [0, 0.1, 8]
    plot = pmu.plot_bounds(
        DRAWS, budgets, var_names="theta", coords={"site": MARKUP}, backend="matplotlib"
    )
    upper = plot.viz["bound"]["index"].item()[1].get_ydata()
    expected = pmu.misspecification_bounds(NORMAL, budgets)["bounds"]["x"].sel(bound="upper")
    np.testing.assert_allclose(upper, [*expected[:2], np.nan])


@pytest.mark.parametrize("name", ["bounds", "errors", "worst_case", "priors"])
def test_plots_state_both_limits_and_follow_them(name):
    options = {"var_names": "theta", "coords": {"site": MARKUP}, "perturb": "never"}
    plot = PLOTS[name](max_ratio=7, backend="matplotlib", **options)
    (axes,) = plot.get_viz("figure").axes
    assert "KL" in axes.get_xlabel() + axes.get_title()
    assert "density ratio ≤ 7" in axes.get_xlabel() + axes.get_title()


def test_the_ranked_bars_are_the_table_even_for_a_selection():
    other = np.random.default_rng(1).normal(size=NORMAL.shape)
    draws = {"a": np.stack([NORMAL, other], -1), "b": other**3, "f": 3 * NORMAL + other}
    table = pmu.prior_sensitivity(draws, 0.1, var_names="f", perturb=["b", "a"])
    plot = pmu.plot_prior_sensitivity(
        draws, 0.1, var_names="f", perturb=["b", "a"], coords={"a_dim_0": 1}, backend="matplotlib"
    )
    (axes,) = plot.get_viz("figure").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["(everything)", "a", "b"]
    ends = plot.viz["prior"]["index"].item().get_xdata().reshape(2, 3)[:, :2]
    np.testing.assert_allclose(ends, table[["worst_lb", "worst_ub"]][1:])


def test_an_unsupported_worst_case_is_named_and_not_drawn():
    plot = PLOTS["worst_case"](backend="matplotlib")
    assert plot.get_viz("upper", "index", panel="theta[heavy]") is None
    assert "upper: beyond" in plot.get_viz("plot", panel="theta[heavy]").get_title()


def test_visuals_and_aesthetics_follow_arviz():
    plot = PLOTS["bounds"](
        backend="none",
        visuals={"mcse": False, "reference": {"color": "red"}},
        aes={"color": ["panel"]},
        aes_by_visuals={"estimate": ["color"]},
    )
    assert "mcse" not in plot.viz.children
    assert {line["color"] for line in plot.viz["reference"]["index"].values} == {"red"}
    assert len({line["color"] for line in plot.viz["estimate"]["index"].values}) == 3
    assert PLOTS["bounds"](plot_collection=plot) is plot


@pytest.mark.parametrize(("start", "words"), [("pilot", "pilot draws"), ("initvals", "initvals")])
def test_total_variation_names_its_start(start, words):
    plot = pmu.plot_total_variation(fit_with([0, 3, 9], start=start), backend="matplotlib")
    assert words in plot.get_viz("plot").get_title()
    assert "enough" not in plot.viz.children


def test_total_variation_of_a_chain_that_regenerates():
    # A chain that redraws from its target with probability 0.2, started at a point, is 0.8**t
    # away. With a long lag its pair meets at the first shared redraw, and the bound is sharp.
    times, iterations = np.random.default_rng(1).geometric(0.2, 20_000), np.arange(1, 15)
    bound, error = total_variation_bound(times, 1000, iterations)
    assert np.all(np.abs(bound - 0.8**iterations) < 4 * error)
    bound, error = total_variation_bound(times, 2, iterations)
    assert np.all(np.abs(bound - 0.8**iterations / (1 - 0.8**2)) < 4 * error)


@pytest.mark.parametrize(
    "call",
    [
        lambda: pmu.plot_meeting_times(DRAWS),
        lambda: pmu.plot_total_variation(FIT, tolerance=0),
        lambda: pmu.plot_bounds(DRAWS, coords={"site": "nowhere"}),
        lambda: pmu.plot_bounds(np.zeros((1, 10, 1000))),
        lambda: pmu.plot_errors(np.zeros((1, 10, 301)), 0.1),
        lambda: pmu.plot_worst_case(DRAWS, 0.1, bound="top"),
        lambda: pmu.plot_worst_case(DRAWS, 0.1, visuals={"curve": False}),
        lambda: pmu.plot_errors(DRAWS, 0.1, backend="paper"),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(pmu.InvalidInputError):
        call()


@pytest.mark.parametrize("plot", [pmu.plot_meeting_times, pmu.plot_total_variation])
@pytest.mark.parametrize("times", [[0, 0], [1, 1, 2], [3, 40, 1234]])
def test_iterations_are_ticked_at_whole_numbers(plot, times):
    figure = plot(fit_with(times), backend="matplotlib").viz["figure"].item()
    for axes in figure.axes:
        assert len(axes.get_xticks()) > 0
        assert all(tick == int(tick) for tick in axes.get_xticks())
