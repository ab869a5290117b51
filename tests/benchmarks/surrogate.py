"""Solves and coverage with a surrogate: ``python -m tests.benchmarks.surrogate [seeds]``."""

import sys
import warnings
from unittest import mock

import numpy as np

import pymc_unbiased as pmu
from pymc_unbiased.execution import worker
from pymc_unbiased.execution.run import Run
from tests.surrogate_problems import KINK, PLATEAU, RIDGE, TWO_MODES, smooth

QUIET = {"cores": 1, "progressbar": False}


def longest_sequence(model, solver, **options):
    """Count the solves that would run one after another if every task had its own worker."""
    spared, tasks, timed, run_map = [], [], worker.timed, Run.map

    def count_task(*arguments):
        before, result = solver.calls, timed(*arguments)
        tasks.append(solver.calls - before)
        return result

    def count_map(*arguments, **keywords):
        tasks.clear()
        results = run_map(*arguments, **keywords)
        spared.append(sum(tasks) - max(tasks, default=0))
        return results

    solver.calls = 0
    with mock.patch.object(worker, "timed", count_task), mock.patch.object(Run, "map", count_map):
        pmu.estimate(model, **options)
    return solver.calls - sum(spared)


def solves(seeds):
    print("call, parameters, median and most solves, median and least ESS")
    for options in ({"draws": 0}, {"max_evaluations": 500}, {"draws": 0, "target_ess": 100}):
        for size in (5, 8):
            model, _ = smooth(size).model()
            fits = [pmu.estimate(model, random_seed=x, **options, **QUIET) for x in range(seeds)]
            count, ess = np.transpose([(x.attrs["evaluations"], x.attrs["ess"]) for x in fits])
            figures = np.median(count), count.max(), np.median(ess), ess.min()
            print(options, size, *(f"{x:,.0f}" for x in figures), flush=True)
    pair = smooth().model()
    depths = [longest_sequence(*pair, random_seed=x, **QUIET) for x in range(seeds)]
    print(f"longest sequence: median {np.median(depths):.0f}, most {max(depths)}")


def coverage(seeds):
    print("problem, coverage of 95% intervals, worst error in s.e., refused, median solves")
    cases = {
        "smooth": (smooth(), {}),
        "smooth, 500 solves": (smooth(), {"max_evaluations": 500}),
        "kink": (KINK, {}),
        "two modes": (TWO_MODES, {}),
        "curved ridge": (RIDGE, {}),
        "plateau": (PLATEAU, {}),
    }
    for name, (problem, options) in cases.items():
        (model, _), mean, rows, counts = problem.model(), problem.moments()[0], [], []
        for seed in range(seeds):
            try:
                fit = pmu.estimate(
                    model, var_names="x", draws=0, random_seed=seed, **options, **QUIET
                )
            except pmu.UnbiasedError:
                continue
            rows.append(abs(fit.estimate["x"].values - mean) / fit.mcse["x"].values)
            counts.append(fit.attrs["evaluations"])
        covered, refused = np.mean(np.less(rows, 1.96)), seeds - len(rows)
        print(
            f"{name}, {covered:.1%}, {np.max(rows):.1f}, {refused}, {np.median(counts):.0f}",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    solves(20)
    coverage(int(sys.argv[1]) if sys.argv[1:] else 500)
