"""Peak memory and CPU time of a default call on a model of many skewed variables.

python -m tests.benchmarks.memory [DIMENSION]
"""

import resource
import sys

import numpy as np
import pymc as pm

import pymc_unbiased as pmu
from tests.benchmarks.efficiency import cpu_seconds


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main():
    imported = peak_megabytes()
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    with pm.Model():
        counts = np.random.default_rng(0).poisson(5, size)
        pm.Poisson("y", pm.Gamma("rate", 5, 1, shape=size), observed=counts)
        fit, seconds = cpu_seconds(pmu.estimate, random_seed=0, cores=1, progressbar=False)
    print(
        f"{size:,} dimensions: {peak_megabytes() - imported:,.0f} MB at the peak beyond imports, "
        f"for a result of {fit.nbytes / 1e6:,.0f} MB, in {seconds:.1f} s"
    )


if __name__ == "__main__":
    main()
