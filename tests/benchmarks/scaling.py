"""Speed-ups, checkpoints and a simulated cluster: ``python -m tests.benchmarks.scaling``.

The first two parts compare wall times, so they need a quiet machine with two cores.
"""

import argparse
import heapq
import math
import signal
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

import pymc_unbiased as pmu
from pymc_unbiased.execution import dispatch
from pymc_unbiased.execution.checkpoint import Checkpoint
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.sampler import EVALUATIONS
from tests.execution.processes import after, interrupt, local_client

QUIET = {"random_seed": 1, "progressbar": False}
WORKERS = (10, 100, 1_000, 10_000)


def eight_schools():
    """The coaching experiments of Rubin (1981)."""
    with pm.Model() as model:
        effects = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
        errors = [15, 10, 16, 11, 9, 11, 10, 18]
        pm.Normal("y", effects, errors, observed=[28, 8, -3, 7, -1, 1, 18, 12])
    return model


def euler_increment(level, rng):
    """A solver in plain Python: x' = a·x on [0, 1], for a random a."""
    slope = rng.normal()

    def solve(steps):
        x = 1.0
        for _ in range(steps):
            x += slope * x / steps
        return x

    return solve(4000 << level) - (solve(2000 << level) if level else 0)


def timed(call, **options):
    start = time.perf_counter()
    return call(**options), time.perf_counter() - start


def sized(call, name, size, seconds):
    """Return the call with the size that takes about `seconds` on one core."""
    call(cores=1, **{name: size})
    while (spent := timed(call, cores=1, **{name: size})[1]) < seconds / 12:
        size *= 3
    larger = timed(call, cores=1, **{name: 2 * size})[1]
    size += size * max(seconds - spent, 0) / max(larger - spent, spent / 4)
    return partial(call, **{name: int(size)})


def jobs(seconds):
    compiled = partial(pmu.estimate, eight_schools(), **QUIET)
    python = partial(pmu.debias, euler_increment, **QUIET)
    return {
        "`estimate`, compiled": sized(compiled, "replicates", 3000, seconds),
        "`debias`, Python solver": sized(python, "replicates", 1000, seconds),
    }


def speed_ups(seconds, folder):
    print("| Job | One core | `cores=2` | Two Dask workers |")
    with local_client(folder) as client:
        for name, call in jobs(seconds).items():
            # Importing PyMC and filling the compilers' caches belong to starting a cluster.
            call(executor=client, replicates=100)
            expected, serial = timed(call, cores=1)
            cells = []
            for options in ({"cores": 2}, {"executor": client}):
                fit, spent = timed(call, **options)
                xr.testing.assert_equal(fit, expected)
                cells.append(f"{serial / spent:.2f}×")
            print(f"| {name} | {serial:.0f} s | {' | '.join(cells)} |", flush=True)


def checkpoints(seconds, folder):
    print("| Job | Replicates | Added wall time | Time in writes | Writing, per replicate |")
    write, writing = Checkpoint.write, []
    for name, call in jobs(seconds / 2).items():
        for count in (call.keywords["replicates"] // 10, call.keywords["replicates"]):
            run = partial(call, cores=1, replicates=count)
            writing.clear()
            with mock.patch.object(
                Checkpoint, "write", lambda self: writing.append(timed(partial(write, self))[1])
            ):
                saving = timed(run, checkpoint=Path(tempfile.mkdtemp(dir=folder)) / "run")[1]
            print(
                f"| {name} | {count:,} | {saving / timed(run)[1] - 1:+.1%} | "
                f"{sum(writing) / saving:.2%} | {1e6 * sum(writing) / count:.1f} µs |",
                flush=True,
            )


def kills(seconds, folder):
    """Kill one run 20 times, and compare the time of all attempts with that of a whole run."""
    rng = np.random.default_rng(0)
    for number, (name, call) in enumerate(jobs(seconds).items()):
        expected, whole = timed(call, cores=2)
        resume = partial(call, cores=2, checkpoint=Path(folder) / f"killed {number}")
        start = time.perf_counter()
        codes = [
            interrupt(resume, signal.SIGKILL, after(delay))
            for delay in rng.uniform(0, whole / 8, 20)
        ]
        xr.testing.assert_equal(resume(), expected)
        killed = codes.count(-signal.SIGKILL)
        assert killed + codes.count(0) == 20
        lost = (time.perf_counter() - start - whole) / 20
        print(f"{name}: same result after {killed} kills, each costing {lost:.1f} s", flush=True)


def makespan(durations, workers):
    """Hand out batches as the dispatcher does, one at a time, to the worker that is free first."""
    free, clock, done, typical = [0.0] * workers, 0.0, 0, math.inf
    while done < len(durations):
        size = dispatch.batch_size(typical, len(durations) - done, workers)
        clock += dispatch.SECONDS_TO_SEND
        heapq.heapreplace(free, max(free[0], clock) + durations[done : done + size].sum())
        done += size
        if typical == math.inf and (clock > durations[0] or done >= 2 * workers):
            typical = max(durations.mean(), 1e-9)
    return max(free)


def simulation(seconds, folder):
    import nutpie

    model, stages, run_map = eight_schools(), [], Run.map

    def recording(self, *arguments, **options):
        results = run_map(self, *arguments, **options)
        tallies = [r["tally"][0] if isinstance(r, dict) else r.tally for r in results]
        stages.append(np.array([tally[EVALUATIONS] for tally in tallies]))
        return results

    with mock.patch.object(Run, "map", recording):
        fit = pmu.estimate(model, target_ess=int(seconds / 60 * 1e6), cores=1, **QUIET)
    unshared = max(fit.attrs["evaluations"] - sum(stage.sum() for stage in stages), 0)

    compiled = nutpie.compile_pymc_model(model)
    nuts = nutpie.sample(compiled, draws=5000, chains=4, cores=1, seed=1, progress_bar=False)
    ess = min(values.min().item() for values in az.ess(nuts, method="mean").data_vars.values())
    warm_up = nuts["warmup_sample_stats"]["n_steps"].sum("draw").mean().item()
    sampling = nuts["sample_stats"]["n_steps"].sum().item() / ess * fit.attrs["ess"]

    replicates = fit["replicates"].sizes["replicate"]
    print(f"Simulated, for an ESS of {fit.attrs['ess']:,.0f} from {replicates:,} replicates")
    path = unshared + sum(stage.max() for stage in stages[:-1])
    print(f"Gradients in sequence: tuning {path:,}, longest block {stages[-1].max():,}")
    print("| One gradient | Sampler |", " | ".join(f"{count:,}" for count in WORKERS), "|")
    for price in (1e-4, 1e-2):
        ours = [price * unshared + sum(makespan(price * s, n) for s in stages) for n in WORKERS]
        theirs = [price * (warm_up + sampling / count) for count in WORKERS]
        for name, row in [("`estimate`", ours), ("Parallel NUTS", theirs)]:
            print(f"| {1000 * price:g} ms | {name} |", " | ".join(f"{t:,.1f} s" for t in row), "|")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed_ups, checkpoints, kills, simulation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="length of a job on one core")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](arguments.seconds, scratch)
