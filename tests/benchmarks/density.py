"""Time the log density and its gradient in our fused code and under PyTensor's Numba mode.

    python -m tests.benchmarks.density POSTERIORDB_ROOT [MODEL ...]

Both are called from a Numba loop, as the samplers call them. For cold compile times, set
PYTENSOR_FLAGS=base_compiledir=EMPTY_FOLDER. Later models reuse what earlier ones compiled.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.routine import Routine
from pymc_unbiased.core.jit.functions import run_rows
from tests.benchmarks.models import FURTHER_MODELS, POSTERIORDB_MODELS

BATCH = 200


def density_graph(model):
    """The flat point, the log density and gradient at it, and its initial value."""
    logp = pm.pytensorf.rewrite_pregrad(model.logp())
    gradient = pt.concatenate([part.ravel() for part in pytensor.grad(logp, model.value_vars)])
    start = model.initial_point()
    outputs, point = pm.pytensorf.join_nonshared_inputs(start, [logp, gradient], model.value_vars)
    return point, outputs, np.concatenate([start[v.name].ravel() for v in model.value_vars])


def measure(point, outputs, value, backend):
    """Seconds to compile, microseconds for a call, and the results as one vector."""
    began = time.process_time()
    source = pt.dvector(shape=value.shape)
    logp, gradient = graphs.freeze(outputs, {point: source})
    routine = Routine({source: 0}, [(logp, 0, 1), (gradient, 1, value.size)], backend=backend)
    compiling = time.process_time() - began
    sources, results = np.tile(value, (BATCH, 1)), np.zeros((BATCH, 1 + value.size))

    def seconds(batches):
        began = time.process_time()
        for _ in range(batches):
            run_rows(routine.address, sources, results)
        return (time.process_time() - began) / (batches * BATCH)

    seconds(1)
    batches = 1 + int(0.03 / BATCH / seconds(1))
    return compiling, 1e6 * min(seconds(batches) for _ in range(5)), results[0]


def compare(name, model):
    point, outputs, start = density_graph(model)
    value = start + np.random.default_rng(0).normal(0, 0.1, start.size)
    ours, theirs = (measure(point, outputs, value, backend) for backend in ("fused", "pytensor"))
    difference = np.max(abs(ours[2] - theirs[2]) / (1 + abs(theirs[2])))
    print(
        f"| {name} | {theirs[1]:.3g} | {ours[1]:.3g} | {theirs[1] / ours[1]:.1f} "
        f"| {theirs[0]:.1f} | {ours[0]:.1f} | {difference:.0e} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    builders = {f.__name__: partial(f, arguments.root) for f in POSTERIORDB_MODELS}
    builders |= {f.__name__: f for f in FURTHER_MODELS}
    times = "Stock, µs | FusedOp, µs | Speed-up | Stock compile, s | FusedOp compile, s"
    print(f"| Model | {times} | Difference |")
    for name in arguments.names or builders:
        compare(name, builders[name]())


if __name__ == "__main__":
    main()
