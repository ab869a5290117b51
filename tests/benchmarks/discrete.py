"""`estimate` beside `pm.sample` with its default steps, on models with discrete variables.

    python -m tests.benchmarks.discrete

`pm.sample` makes 4 x 2,500 draws, timed from the end of its compilation. We are asked for five
times the ESS that it got, or the default if that is more.
"""

import time

import pymc as pm
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from tests.benchmarks.discrete_models import MODELS
from tests.benchmarks.efficiency import our_runs, worst_ess


def compare(model):
    names, stamps = [rv.name for rv in model.free_RVs], []
    trace = pm.sample(
        2500,
        chains=4,
        cores=1,
        model=model,
        random_seed=0,
        progressbar=False,
        compute_convergence_checks=False,
        callback=lambda **_: stamps.append(time.process_time()),
    )
    ess, variance = worst_ess(trace.posterior.to_dataset()[names])
    theirs = ess / (stamps[-1] - stamps[10])
    request = {"var_names": names, "target_ess": max(5 * ess, 2500)}
    return theirs, gmean(our_runs(model, names, variance, range(4), **request)[0])


def main():
    print("| Model | pm.sample | ours | ratio |")
    for build in MODELS:
        with threadpool_limits(1):
            theirs, ours = compare(build())
        print(
            f"| {build.__name__} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.0f} |", flush=True
        )


if __name__ == "__main__":
    main()
