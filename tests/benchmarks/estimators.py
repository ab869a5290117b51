"""CPU time of the truncated estimators, checkpoints and saved results, each beside a peer.

``python -m tests.benchmarks.estimators`` prints them as one table.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import pymc_unbiased as pmu
from tests.benchmarks.scaling import eight_schools
from tests.estimators.multilevel import hierarchies as cases
from tests.estimators.truncation.sequences import halving

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}
FINEST_LEVEL = 6


def timed(call):
    """Return a call's result and its least CPU time. The first call may have to compile."""
    times = []
    while len(times) < 2 or (len(times) < 4 and sum(times) < 1):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return result, min(times)


def field(width):
    return lambda level, rng: rng.normal(1, 1, width) / 2**level


def beside_a_loop(increment, replicates, **options):
    fit, ours = timed(partial(pmu.debias, increment, replicates=replicates, **QUIET | options))

    def loop():
        rng, total = np.random.default_rng(0), 0.0
        for level, draws in pmu.level_summary(fit)["draws"].items():
            for _ in range(draws):
                total += increment(level, rng)

    return ours, timed(loop)[1], "a loop that sums the same draws"


def multilevel(levels, target_ess):
    options = QUIET | {"target_ess": target_ess}
    ours = timed(partial(pmu.estimate_multilevel, levels, finest_level=FINEST_LEVEL, **options))[1]
    theirs = timed(lambda: pmu.estimate(levels(FINEST_LEVEL), **options))[1]
    return ours, theirs, "`estimate` on the finest level"


def truncation(model, target_ess):
    call = partial(pmu.estimate, model, target_ess=target_ess, **QUIET)
    return timed(partial(call, method="truncation"))[1], timed(call)[1], '`method="lagged"`'


def storage(call):
    """Yield the cost of saving a checkpoint, of resuming it when finished, and of netCDF."""
    fit, unsaved = timed(partial(call, **QUIET))
    arrays = [array.values for node in fit.subtree for array in node.dataset.variables.values()]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run"
        resume = partial(call, checkpoint=path, **QUIET)
        saving = timed(lambda: path.unlink(missing_ok=True) or resume())[1]
        yield "with a checkpoint", saving, unsaved, "none"
        yield "resumed when finished", timed(resume)[1], unsaved, "running again"
        netcdf = timed(partial(fit.to_netcdf, path.with_suffix(".nc")))[1]
        yield "`to_netcdf`", netcdf, timed(partial(np.savez, path, *arrays))[1], "`np.savez`"


def rows():
    schools, flow = eight_schools(), partial(cases.groundwater, "gaussian")
    uncached = partial(cases.groundwater.__wrapped__, "gaussian")
    counts, widths, targets = (50_000, 500_000), (1_000, 10_000), (2_500, 25_000)
    coupled = partial(beside_a_loop, halving, scheme="coupled_sum")
    for name, sizes, measure in [
        ("`debias`, {:,} replicates", counts, partial(beside_a_loop, halving)),
        ("`debias`, coupled sum, {:,} replicates", counts, coupled),
        ("`debias`, {:,} elements", widths, lambda width: beside_a_loop(field(width), 1000)),
        ("Multilevel, Euler, ESS {:,}", targets, partial(multilevel, cases.growth)),
        ("Multilevel, groundwater, ESS {:,}", targets, partial(multilevel, flow)),
        ("The same with compiling, ESS {:,}", targets[:1], partial(multilevel, uncached)),
        ("Truncation, eight schools, ESS {:,}", targets, partial(truncation, schools)),
    ]:
        for size in sizes:
            yield name.format(size), *measure(size)
    for name, call in [
        *(
            (f"`debias`, {n:,} replicates", partial(pmu.debias, halving, replicates=n))
            for n in counts
        ),
        *(
            (f"`debias`, {n:,} elements", partial(pmu.debias, field(n), replicates=1000))
            for n in widths
        ),
        *(
            (f"`estimate`, {n:,} replicates", partial(pmu.estimate, schools, replicates=n))
            for n in (1_000, 10_000)
        ),
    ]:
        for task, *measured in storage(call):
            yield f"{name}, {task}", *measured


if __name__ == "__main__":
    print("| Job | Seconds | Peer | Its seconds | Ratio |\n|---|---|---|---|---|")
    for name, ours, theirs, peer in rows():
        print(f"| {name} | {ours:.3f} | {peer} | {theirs:.3f} | {ours / theirs:.2f} |", flush=True)
