"""`estimate` beside nutpie, on means and on second moments.

    python -m tests.benchmarks.speed --posteriordb PATH [--seeds N] [MODEL ...]

nutpie makes 4 x 10,000 draws with each of its two adaptations, and the better one counts. We are
asked for five times the ESS that it got. Tuning is timed and compilation is not. "Spread" is the
standard deviation of our estimates over the seeds, in reported standard errors.
"""

import numpy as np
import nutpie
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import pymc_unbiased as pmu
from tests.benchmarks.efficiency import cpu_seconds, our_runs, worst_ess
from tests.benchmarks.selection import chosen_models, model_parser

ADAPTATIONS = ("diag", "low_rank")


def nutpie_runs(model, names):
    """Return, for means and then second moments, the better run's efficiency, ESS and variances."""
    compiled, runs = nutpie.compile_pymc_model(model, var_names=names), []
    for adaptation in ADAPTATIONS:
        options = {"draws": 10_000, "chains": 4, "cores": 1, "seed": 0, "progress_bar": False}
        trace, seconds = cpu_seconds(nutpie.sample, compiled, adaptation=adaptation, **options)
        draws = trace.posterior.to_dataset()[names]
        measured = [worst_ess(draws**power) for power in (1, 2)]
        runs.append([(ess / seconds, ess, variance) for ess, variance in measured])
    return [max(each, key=lambda run: run[0]) for each in zip(*runs, strict=True)]


def compare(name, model, seeds):
    names = [rv.name for rv in model.free_RVs]
    squares = {f"{rv.name} squared": rv**2 for rv in model.free_RVs}
    requests = [(names, {"var_names": names}), (squares, {"var_names": [], "quantities": squares})]
    cells, ratios = [name], []
    for (theirs, ess, variance), (estimated, options) in zip(
        nutpie_runs(model, names), requests, strict=True
    ):
        try:
            ours, spread = our_runs(
                model, estimated, variance, seeds, target_ess=5 * ess, **options
            )
        except pmu.UnreliableEstimateError as refusal:
            print(f"{name}: {refusal}")
            ours, spread = [np.nan], np.nan
        ratios.append(gmean(ours) / theirs)
        cells += [f"{theirs:,.0f}", f"{gmean(ours):,.0f}", f"{ratios[-1]:.1f}", f"{spread:.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return ratios


def main():
    arguments = model_parser(__doc__, seeds=3).parse_args()
    print("| Model | nutpie | ours | ratio | spread | nutpie, squares | ours | ratio | spread |")
    with threadpool_limits(1):
        ratios = [compare(*each, range(arguments.seeds)) for each in chosen_models(arguments)]
    means, least = gmean(ratios, nan_policy="omit"), np.nanmin(ratios, axis=0)
    print(f"Geometric means {means.round(1)}, least {least.round(1)}, of those not refused")


if __name__ == "__main__":
    main()
