"""`estimate` beside nutpie, on means and on second moments.

    python -m tests.benchmarks.speed --posteriordb PATH [--cmdstan PATH] [--seeds N] [MODEL ...]

nutpie makes 4 x 10,000 draws with each of its two adaptations, and the better one counts. We are
asked for five times the ESS that it got. Tuning is timed and compilation is not. "Spread" is the
standard deviation of our estimates over the seeds, in reported standard errors. ESS per gradient
leaves out what a gradient costs; it counts tuning, and each of our evaluations as a gradient.

With `--cmdstan`, the folder of CmdStan's makefile, models that have a Stan program also run there,
with the better of a diagonal and a dense metric. Its time includes writing the draws.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import nutpie
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import pymc_unbiased as pmu
from tests.benchmarks.cmdstan import DATA, cmdstan_runs
from tests.benchmarks.efficiency import cpu_seconds, our_runs, worst_ess
from tests.benchmarks.selection import chosen_models, model_parser

ADAPTATIONS, SIZE = ("diag", "low_rank"), {"chains": 4, "draws": 10_000}
COLUMNS = (
    "Model | Moment | ESS/s: nutpie | ours | ratio | spread | ESS/gradient: nutpie | ours | ratio "
    "| ESS/s: CmdStan | ours over it"
)


class Peer(NamedTuple):
    per_second: float
    ess: float
    variance: np.ndarray
    per_gradient: float


def nutpie_runs(model, names):
    """Yield the draws, CPU seconds and gradients of a run with each adaptation."""
    compiled = nutpie.compile_pymc_model(model, var_names=names)
    for adaptation in ADAPTATIONS:
        options = SIZE | {"cores": 1, "seed": 0, "progress_bar": False, "save_warmup": True}
        trace, seconds = cpu_seconds(nutpie.sample, compiled, adaptation=adaptation, **options)
        steps = trace.sample_stats["n_steps"].sum() + trace.warmup_sample_stats["n_steps"].sum()
        yield trace.posterior.to_dataset()[names], seconds, int(steps)


def best(runs, power):
    """Return the most efficient run's figures for a moment, and any run's best ESS per gradient."""
    peers = []
    for draws, seconds, gradients in runs:
        ess, variance = worst_ess(draws**power)
        peers.append(Peer(ess / seconds, ess, variance, ess / gradients))
    fastest = max(peers, key=lambda peer: peer.per_second)
    return fastest._replace(per_gradient=max(peer.per_gradient for peer in peers))


def compare(name, model, arguments):
    """Print a row for each moment, and return its ratios to nutpie per second and per gradient."""
    names = [rv.name for rv in model.free_RVs]
    squares = {f"{rv.name} squared": rv**2 for rv in model.free_RVs}
    requests = [(names, {"var_names": names}), (squares, {"var_names": [], "quantities": squares})]
    stan_runs, ratios = [], []
    if arguments.cmdstan and name in DATA:
        data = DATA[name](arguments.posteriordb)
        stan_runs = list(cmdstan_runs(arguments.cmdstan, name, data, names, **SIZE))
    runs = list(nutpie_runs(model, names))
    for power, (estimated, options) in enumerate(requests, 1):
        peer, seeds = best(runs, power), range(arguments.seeds)
        try:
            ours, spread, yields = our_runs(
                model, estimated, peer.variance, seeds, target_ess=5 * peer.ess, **options
            )
        except pmu.UnreliableEstimateError as refusal:
            print(f"{name}: {refusal}")
            ours, spread, yields = [np.nan], np.nan, [np.nan]
        ours, yields, rival = gmean(ours), gmean(yields), "| "
        ratios.append((ours / peer.per_second, yields / peer.per_gradient))
        if stan_runs:
            stan = best(stan_runs, power)
            # The two programs must state the same posterior.
            np.testing.assert_allclose(stan.variance, peer.variance, rtol=0.5)
            rival = f"{stan.per_second:,.0f} | {ours / stan.per_second:.1f}"
        print(
            f"| {name} | {power} | {peer.per_second:,.0f} | {ours:,.0f} | {ratios[-1][0]:.1f} "
            f"| {spread:.2f} | {peer.per_gradient:.3g} | {yields:.3g} | {ratios[-1][1]:.2f} "
            f"| {rival} |",
            flush=True,
        )
    return ratios


def main():
    parser = model_parser(__doc__, seeds=3)
    parser.add_argument("--cmdstan", type=Path, help="a CmdStan installation")
    arguments = parser.parse_args()
    print(f"| {COLUMNS} |")
    with threadpool_limits(1):
        ratios = np.array([compare(*each, arguments) for each in chosen_models(arguments)])
    for unit, found in zip(("second", "gradient"), np.moveaxis(ratios, 2, 0), strict=True):
        means, least = gmean(found, nan_policy="omit").round(1), np.nanmin(found, axis=0).round(1)
        print(f"Per {unit}: geometric means {means}, least {least}, of those not refused")


if __name__ == "__main__":
    main()
