"""PCN on black-box solvers: ``python -m tests.benchmarks.solvers [dimension|speed]``."""

import sys
import time
import tracemalloc

import numpy as np
import pymc as pm

import pymc_unbiased as pmu
from tests.steps.inverse_problems import deconvolution, effective_sizes, groundwater, sample, total

PROBLEMS = {"deconvolution": deconvolution, "groundwater": groundwater}


def dimension():
    print("problem, modes, acceptance, worst ESS per solve, meeting time, us per step, peak MB")
    for name, build in PROBLEMS.items():
        for modes in (64, 256, 1024, 4096):
            with build(modes):
                step = pmu.PCN()
                result = sample(step, 3000, 1000)
                point = {"u": result.posterior["u"].values[0, -1]}
                tracemalloc.start()
                step.step(point)
                peak = tracemalloc.get_traced_memory()[1] + sum(x.nbytes for x in step.spec)
                tracemalloc.stop()
                started = time.process_time()
                for _ in range(1000):
                    point, _ = step.step(point)
                each = (time.process_time() - started) * 1000
                fit = pmu.estimate(
                    var_names="prediction",
                    replicates=400,
                    length=1,
                    draws=0,
                    cores=1,
                    random_seed=1,
                    progressbar=False,
                )
            stats = result.sample_stats
            print(
                f"{name}, {modes}, {float(stats['acceptance_rate'].mean()):.2f}, "
                f"{worst_size(result) / int(stats['n_evaluations'].sum()):.2f}, "
                f"{float(fit.replicate_stats['meeting_time'].mean()):.2f}, {each:.0f}, "
                f"{(peak + step.sampler.states.nbytes) / 1e6:.2f}",
                flush=True,
            )


def worst_size(result):
    """A mode that never moved is worth one draw from each chain."""
    return np.nan_to_num(effective_sizes(result.posterior["u"]), nan=2.0).min()


def speed():
    print("problem, modes, sampler, seconds, worst ESS, ESS per second, solves")
    for name, build in PROBLEMS.items():
        for modes in (64, 1024):
            with build(modes):
                sweeps = 100_000 // modes
                runs = {
                    "PCN": (pmu.PCN(), 5000, 1000),
                    "Metropolis": (pm.Metropolis(), sweeps, sweeps // 2),
                    "DEMetropolisZ": (pm.DEMetropolisZ(), 30_000, 15_000),
                }
                rates = {}
                for label, (step, draws, tune) in runs.items():
                    sample(step, 1, 0, chains=1)
                    result = sample(step, draws, tune, var_names=["u"])
                    seconds, size = result.attrs["seconds"], worst_size(result)
                    solves = total(result, "n_evaluations") if label == "PCN" else ""
                    rates[label] = size / seconds
                    print(
                        f"{name}, {modes}, {label}, {seconds:.2f}, {size:.1f}, {rates[label]:.3g}, "
                        f"{solves}",
                        flush=True,
                    )
            print(f"  ratio to the better peer: {rates.pop('PCN') / max(rates.values()):.0f}")


if __name__ == "__main__":
    for study in sys.argv[1:] or ("dimension", "speed"):
        {"dimension": dimension, "speed": speed}[study]()
