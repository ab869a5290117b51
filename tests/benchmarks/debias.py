"""Coverage, rate and efficiency of `debias`: ``python -m tests.benchmarks.debias [SEEDS]``."""

import sys
from functools import partial

import numpy as np

import pymc_unbiased as pmu
from pymc_unbiased.estimators.truncation.laws import SCHEMES
from tests.estimators.truncation import sequences

debias = partial(pmu.debias, cores=1, progressbar=False)


def coverage(seeds):
    print("| Increments | Refused | 95% intervals that cover |")
    many = seeds * 20 // 3
    cases = {f"Halving, {many:,} seeds": (sequences.halving, 2, None, many)}
    for decay, name, law in [
        (1.5, "squared norm", None),
        (1.25, "cosine", None),
        (1.25, "size", None),
        (1.1, "size", 2**-1.1),
        (1.05, "size", 2**-1.05),
    ]:
        label = f"Series, a = {decay}, {name}" + (", own law" if law else "")
        cases[label] = (*sequences.karhunen_loeve(decay, name), law, seeds)
    for label, (draw, mean, _) in sequences.TAILS.items():
        cases[label] = (sequences.with_tail(draw), mean * 4 / 3, None, seeds)
    cases["Pareto, index 1.8"] = (sequences.with_tail(lambda r: r.pareto(1.8)), 5 / 3, None, seeds)
    for label, (increment, limit, law, count) in cases.items():
        errors, mcses = [], []
        for seed in range(count):
            try:
                fit = debias(increment, replicates=1000, law=law, random_seed=seed)
            except pmu.UnbiasedError:
                continue
            errors.append(fit["estimate"]["value"].item() - limit)
            mcses.append(fit["mcse"]["value"].item())
        covered = np.mean(np.abs(errors) < 1.96 * np.array(mcses))
        print(f"| {label} | {1 - len(errors) / count:.0%} | {covered:.1%} |", flush=True)


def slope(seeds):
    points = []
    for replicates in (100, 1_000, 10_000, 100_000):
        fits = (debias(sequences.halving, replicates=replicates, random_seed=s) for s in seeds)
        rows = [(f["replicate_stats"]["cost"].sum(), f["estimate"]["value"] - 2) for f in fits]
        costs, errors = np.array(rows).T
        points.append((costs.mean(), np.sqrt(np.mean(errors**2))))
    print(f"Slope of error against the replicates' cost: {np.polyfit(*np.log(points).T, 1)[0]:.2f}")


def efficiency(seeds):
    print("Variance × cost over the best geometric law's, median and worst:", *SCHEMES)
    for name, (means, sds, costs) in sequences.PROFILES.items():
        cells = []
        for scheme in SCHEMES:
            run = partial(debias, sequences.gaussian(means, sds), scheme=scheme, cost=costs.item)
            laws = (sequences.law_of(run(replicates=2, random_seed=s), len(means)) for s in seeds)
            ours = [sequences.inefficiency(law, means, sds, costs, scheme) for law in laws]
            ratios = ours / sequences.best_geometric(means, sds, costs, scheme)
            cells.append(f"{np.median(ratios):.2f}, {ratios.max():.2f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    efficiency(range(count // 6))
    coverage(count)
    slope(range(count // 6))
