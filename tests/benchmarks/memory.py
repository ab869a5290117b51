"""Peak memory and CPU time of a default call on a model of many skewed variables.

python -m tests.benchmarks.memory [DIMENSION]
"""

import resource
import sys

import numpy as np
import pymc as pm

import pymc_unbiased as pmu
from tests.benchmarks.efficiency import cpu_seconds


def main():
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    with pm.Model():
        counts = np.random.default_rng(0).poisson(5, size)
        pm.Poisson("y", pm.Gamma("rate", 5, 1, shape=size), observed=counts)
        _, seconds = cpu_seconds(pmu.estimate, random_seed=0, cores=1, progressbar=False)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"{size:,} dimensions: {megabytes:,.0f} MB at the peak, {seconds:.1f} s")


if __name__ == "__main__":
    main()
