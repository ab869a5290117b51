"""Accuracy, coverage and cost of `estimate_multilevel`.

Run ``python -m tests.benchmarks.multilevel [references|coverage|slope|saving]``. Costs are in
evaluations of level 0, and count tuning and the pilot unless a line says otherwise.
"""

import functools
import itertools
import sys

import numpy as np

import pymc_unbiased as pmu
from tests.estimators.multilevel import hierarchies as cases
from tests.estimators.multilevel.checks import QUIET, largest_error

METHODS = ("lagged", "truncation")


def run(levels, seed=0, **options):
    return pmu.estimate_multilevel(levels, **QUIET | {"random_seed": seed} | options)


def references():
    """Compare with independent answers, and show how far off level 0 is."""
    problems = {
        "Euler": (cases.growth, {"u": cases.growth_mean()}, None),
        "series": (cases.series, cases.series_means(), None),
        **{
            f"groundwater, {law}": (
                functools.partial(cases.groundwater, law),
                cases.groundwater_means(law, 17),
                None,
            )
            for law in cases.AQUIFERS
        },
        "epidemic": (cases.epidemic, cases.epidemic_means(5), 5),
    }
    for name, (levels, means, finest) in problems.items():
        print(f"{name}: level 0 is {largest_error(run(levels, finest_level=0), means):.0f} SE off")
        for method in METHODS:
            fit = run(levels, method=method, finest_level=finest)
            print(
                f"  {method}: {largest_error(fit, means):.1f} SE off, "
                f"shrink rate {fit.attrs['shrink_rate']:.1f}, cost {fit.attrs['evaluations']:.2g}"
            )


def coverage(seeds=1000):
    for method in METHODS:
        errors, sizes = [], []
        for seed in range(seeds):
            try:
                fit = run(cases.growth, seed, method=method)
            except pmu.UnreliableEstimateError as error:
                print(f"  seed {seed}: {error}")
                continue
            errors.append(largest_error(fit, {"u": cases.growth_mean()}))
            sizes.append(fit.attrs["ess"])
        print(
            f"{method}: {np.mean(np.less(errors, 1.96)):.1%} of {len(errors)} intervals cover, "
            f"the worst is {max(errors):.1f} SE off, and {np.mean(np.less(sizes, 2500)):.0%} fall "
            "short of `target_ess`"
        )


def slope(seeds=40):
    """Fit the root mean square error against the replicates' cost, over three decades."""
    costs, errors = [], []
    for count in (10, 100, 1000, 10_000):
        fits = [run(cases.growth, seed + count, replicates=count) for seed in range(seeds)]
        costs.append(np.mean([fit.replicate_stats["cost"].sum() for fit in fits]))
        misses = [float(fit.estimate["u"]) - cases.growth_mean() for fit in fits]
        errors.append(np.sqrt(np.mean(np.square(misses))))
        scores = np.divide(misses, [float(fit.mcse["u"]) for fit in fits])
        print(
            f"{count} replicates: cost {costs[-1]:.2g}, error {errors[-1]:.2g}, "
            f"in standard errors {scores.mean():.2f} ± {scores.std():.2f}"
        )
    print(f"slope {np.polyfit(np.log(costs), np.log(errors), 1)[0]:.2f}")


def saving(seeds=5):
    """Compare with `estimate` on whichever one level reaches the same error most cheaply."""

    @functools.cache
    def work(level):
        fit = pmu.estimate(cases.growth(level), target_ess=1e5, **QUIET)
        return float(fit.mcse["u"] ** 2 * fit.replicate_stats["cost"].sum()) * 2**level

    def one_level(error):
        biases = ((n, abs(cases.growth_mean(n) - cases.growth_mean())) for n in itertools.count())
        usable = itertools.islice(((n, bias) for n, bias in biases if bias < error), 3)
        return min((work(n) / (error**2 - bias**2), n) for n, bias in usable)

    for target in (1e4, 1e5, 1e6, 1e7):
        fits = [run(cases.growth, seed, target_ess=target) for seed in range(seeds)]
        error = np.sqrt(np.mean([fit.mcse["u"] ** 2 for fit in fits]))
        cost = np.mean([fit.attrs["evaluations"] for fit in fits])
        single, level = one_level(error)
        print(
            f"error {error:.1e}: cost {cost:.2g}, against {single:.2g} on level {level}, "
            f"a factor of {single / cost:.1f}"
        )


if __name__ == "__main__":
    studies = {study.__name__: study for study in (references, coverage, slope, saving)}
    for name in sys.argv[1:] or studies:
        studies[name]()
