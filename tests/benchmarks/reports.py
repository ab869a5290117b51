"""Time every report, bound and plot on a small and a large input, beside a peer.

``python -m tests.benchmarks.reports [draws] [markov]`` prints a table of CPU times for each part:
the calls that read draws, and those of `pmu.markov`.
"""

import sys
import tracemalloc
import warnings
from functools import cache, partial

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_unbiased as pmu
from pymc_unbiased import explicit, markov
from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.report.result import build_result
from tests.benchmarks.efficiency import cpu_seconds
from tests.benchmarks.markov import perron_root
from tests.benchmarks.misspecification import normal_chains
from tests.bounds.markov import examples as ex

RNG, KL = np.random.default_rng(0), 0.05
QUIET = {"random_seed": 1, "progressbar": False}


def posterior(**draws):
    return az.from_dict({"posterior": draws})


def elements(count):
    return posterior(x=normal_chains(RNG, count, 0.5))


def variables(count):
    return posterior(**{f"x{n}": RNG.normal(size=(4, 1000)) for n in range(count)})


def pair(draws):
    x, y = RNG.normal(size=(2, 4, draws // 4))
    return posterior(x=x, y=(x + y) / 2)


def meetings(count):
    times, attrs = {"meeting_time": RNG.geometric(0.05, count)}, {"lag": 40, "burn_in": 40}
    return build_result(Layout([Field("x", ())]), np.zeros((count, 1)), times, attrs)


def levels(count):
    return pmu.debias(lambda level, rng: rng.normal() / 2**level, replicates=count, **QUIET)


@cache
def normal_model(sd):
    with pm.Model() as model:
        pm.Normal("seen", pm.Normal("x", 0, sd) + pm.Normal("y"), 10, observed=np.zeros(10))
    return model


@cache
def bracketed_model():
    field = pmu.problems.KarhunenLoeve(4, amplitude=0.5, law="uniform")
    flow = pmu.problems.Groundwater(field, points=[0.25, 0.5])
    with pm.Model() as model:
        u = field.coefficients("u")
        pmu.BracketedNormal("y", flow.bracketed, u, sigma=0.01, observed=[0.08, 0.13])
    return model


def coefficients(draws):
    return posterior(u=RNG.uniform(-1, 1, (4, draws // 4, 4)))


def rendered(plot, *arguments, **options):
    def call(data):
        plot(data, *arguments, backend="matplotlib", **options).get_viz("figure").canvas.draw()
        plt.close("all")

    return call


def bounds(statistic, **options):
    return partial(pmu.misspecification_bounds, kl=KL, statistic=statistic, **options)


def log_densities(data):
    pm.stats.compute_log_likelihood(data.copy(), model=normal_model(1), progressbar=False)


def chain(states):
    matrix = ex.normalised(ex.tangle(states))
    return matrix, RNG.random(states)


def on_chain(function, *arguments):
    return lambda data: function(*data, *arguments)


def certify(half_width):
    with pm.Model():
        x = pm.Normal("x", shape=10)
        markov.certify(x > 0, convexity=1, hessian_bound=1, half_width=half_width, **QUIET)


SUMMARY = "`az.summary`", az.summary
DIST = "`az.plot_dist`", rendered(az.plot_dist)
ALONE = None, None
# Each group: what is counted, its maker, the two sizes, the peer, and the calls.
DRAWS = [
    ("elements", elements, (10, 10_000), SUMMARY, {
        "`summary`": lambda data: repr(pmu.summary(data)),
        "`summary(kl=)`": partial(pmu.summary, kl=KL),
        "bounds on means": bounds("mean"),
    }),
    ("variables", variables, (10, 300), SUMMARY, {
        "`summary(kl=)`": partial(pmu.summary, kl=KL),
        "bounds on means": bounds("mean"),
    }),
    ("draws", pair, (4000, 1_000_000), SUMMARY, {
        "`summary(kl=)`": partial(pmu.summary, kl=KL),
        "bounds on means": bounds("mean"),
        "on probabilities": lambda data: bounds("probability")(data.posterior.dataset > 1),
        "on quantiles": bounds("quantile", prob=0.9),
        "on variances or sds": bounds("variance"),
        "on a correlation": bounds("correlation"),
        "on `risk_sensitive`": bounds("risk_sensitive"),
        "`kl_to_reach`": partial(pmu.kl_to_reach, value=0.3),
        "`worst_case_weights`": lambda data: pmu.worst_case_weights(data.posterior["x"], KL),
    }),
    ("draws", pair, (4000, 100_000), ("`compute_log_likelihood`", log_densities), {
        "`kl_between`": lambda data: pmu.kl_between(data, normal_model(1), normal_model(0.9)),
    }),
    ("draws", pair, (4000, 1_000_000), DIST, {
        "`plot_bounds`": rendered(pmu.plot_bounds),
        "`plot_worst_case`": rendered(pmu.plot_worst_case, KL),
    }),
    ("panels", elements, (4, 40), DIST, {
        "`plot_bounds`": rendered(pmu.plot_bounds),
        "`plot_worst_case`": rendered(pmu.plot_worst_case, KL),
    }),
    ("rows", elements, (10, 100), ("`az.plot_forest`", rendered(az.plot_forest, combined=True)), {
        "`plot_errors`": rendered(pmu.plot_errors, KL),
    }),
    ("pairs", meetings, (1000, 1_000_000), ALONE, {
        "`plot_meeting_times`": rendered(pmu.plot_meeting_times),
        "`plot_total_variation`": rendered(pmu.plot_total_variation),
    }),
    ("replicates", levels, (1000, 100_000), ALONE, {
        "`level_summary`": pmu.level_summary,
        "`plot_levels`": rendered(pmu.plot_levels),
    }),
    ("draws", coefficients, (4000, 1_000_000), ALONE, {
        "`refinement_summary`": lambda data: pmu.refinement_summary(data, bracketed_model()),
    }),
    ("calls", range, (1, 100), ALONE, {
        "`explicit.from_cgf`, the slowest form": lambda calls: [
            explicit.from_cgf(KL, lambda c: c * c / 2) for _ in calls
        ],
    }),
]  # fmt: skip
MARKOV = [
    ("states", chain, (100, 100_000), ("`eigs`", on_chain(perron_root)), {
        "`stationary_distribution`": lambda data: markov.stationary_distribution(data[0]),
        "`entropy_rate`": lambda data: markov.entropy_rate(data[0], data[0]),
        "`asymptotic_variance`": on_chain(markov.asymptotic_variance),
        "`linearized_bounds`": on_chain(markov.linearized_bounds, 0.01),
        "`steady_state_bounds`": on_chain(markov.steady_state_bounds, 0.01),
        "`worst_case_chain`": on_chain(markov.worst_case_chain, 0.01),
        "`poincare_constant`": lambda data: markov.poincare_constant(data[0]),
        "`poincare_bounds`": on_chain(markov.poincare_bounds, 0.01),
        "`chain_guarantee`": on_chain(markov.chain_guarantee),
    }),
    ("values", RNG.random, (1000, 100_000), ALONE, {
        "`log_sobolev_bounds`": lambda f: markov.log_sobolev_bounds(
            f, 0.01, constant=1, probabilities=f / f.sum()
        ),
        "`diffusion_entropy_rate`": partial(markov.diffusion_entropy_rate, np.sin, abs, noise=1),
    }),
    ("half-width", float, (0.1, 0.04), ALONE, {"`certify`, 10 dimensions": certify}),
]  # fmt: skip


def timings(call, inputs):
    call(inputs[0])  # Imports and compilation.
    return [cpu_seconds(call, data)[1] for data in inputs]


def print_table(groups):
    print("| Call | Small and large input | Small, ms | Large, s | Times the peer's | Peer |")
    print("|---|---|---|---|---|---|")
    for unit, make, sizes, (peer_name, peer), calls in groups:
        inputs = [make(size) for size in sizes]
        theirs = peer and timings(peer, inputs)
        shared = f"{unit}: {sizes[0]:,} and {sizes[1]:,}", peer_name or ""
        for name, call in calls.items():
            small, large = timings(call, inputs)
            ratios = f"{small / theirs[0]:.2g} and {large / theirs[1]:.2g}" if peer else ""
            cells = name, shared[0], f"{1000 * small:,.0f}", f"{large:.2f}", ratios, shared[1]
            print("|", " | ".join(cells), "|", flush=True)
            shared = "", ""
    print()


def peak_share(call, data):
    tracemalloc.start()
    call(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / data.posterior["x"].nbytes


def print_memory():
    wide, long = (peak_share(bounds("mean"), data) for data in (elements(500), pair(1_000_000)))
    print(
        f"Bounds on means take extra memory of {wide:.0%} of the input for 500 elements, and "
        f"{long:.0f} times one\nelement's draws for a million draws.\n"
    )


if __name__ == "__main__":
    plt.switch_backend("agg")
    warnings.simplefilter("ignore", FutureWarning)  # The peers' own.
    parts = sys.argv[1:] or ("draws", "markov")
    if "draws" in parts:
        print_table(DRAWS)
        print_memory()
    if "markov" in parts:
        print_table(MARKOV)
