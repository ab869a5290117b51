"""Wall time of a default `estimate()` beside a default `pm.sample()`, which uses nutpie.

    python -m tests.benchmarks.latency --posteriordb PATH [--cold] [MODEL ...]

Each call is the first in a new process, and includes compilation. With `--cold` the compilers'
caches are empty, as after installing; otherwise an untimed call fills them first.
"""

import os
import subprocess
import sys
import tempfile
import time

import pymc as pm

import pymc_unbiased as pmu
from tests.benchmarks.selection import chosen_models, model_parser

CALLS = {
    "estimate": lambda model: pmu.estimate(model, random_seed=0, progressbar=False),
    "sample": lambda model: pm.sample(model=model, random_seed=0, progressbar=False),
}


def seconds(arguments, name, call):
    command = [sys.executable, "-m", __spec__.name, name, f"--call={call}"]
    command.append(f"--posteriordb={arguments.posteriordb}")
    with tempfile.TemporaryDirectory() as folder:
        empty = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        environment = os.environ | (empty if arguments.cold else {})
        for _ in range(1 if arguments.cold else 2):
            done = subprocess.run(command, env=environment, capture_output=True, check=True)
    return float(done.stdout.split()[-1])


def main():
    parser = model_parser(__doc__, seeds=1)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--call", choices=CALLS, help="time this one call here")
    arguments = parser.parse_args()
    for name, model in chosen_models(arguments):
        if arguments.call:
            began = time.perf_counter()
            CALLS[arguments.call](model)
            print(time.perf_counter() - began)
        else:
            ours, theirs = (seconds(arguments, name, call) for call in CALLS)
            print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
