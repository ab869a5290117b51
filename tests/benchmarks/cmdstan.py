"""CmdStan as a peer, on the models that have a program in `stan_programs`.

A program names its parameters as the PyMC model names its free variables.
"""

import json
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from tests.benchmarks.models import arma_series, load

PROGRAMS = Path(__file__).with_name("stan_programs")
METRICS, WARMUP = ("diag_e", "dense_e"), 1000
DATA = {
    "eight_schools": lambda root: load(root, "eight_schools"),
    "radon": lambda root: load(root, "radon_mn"),
    "garch": lambda root: load(root, "garch"),
    "arma": lambda _: {"T": len(arma_series()), "y": arma_series()},
}


def cmdstan_runs(cmdstan, name, data, names, chains, draws):
    """Yield the draws, CPU seconds and gradients of a run with each metric."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(shutil.copy(PROGRAMS / f"{name}.stan", folder)).with_suffix("")
        make = ["make", "STANCFLAGS=--O1", "STAN_NO_RANGE_CHECKS=true", program]
        subprocess.run(make, cwd=cmdstan, check=True, stdout=subprocess.DEVNULL)
        Path(folder, "data.json").write_text(json.dumps(data, default=np.ndarray.tolist))
        for metric in METRICS:
            command = (
                f"sample num_samples={draws} num_warmup={WARMUP} save_warmup=1 num_chains={chains} "
                f"algorithm=hmc metric={metric} data file=data.json random seed=1 output refresh=0"
            )
            began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run([program, *command.split()], cwd=folder, check=True, capture_output=True)
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - began
            tables = [pd.read_csv(path, comment="#") for path in Path(folder).glob("output*.csv")]
            kept = {
                x: (("chain", "draw", f"{x}_element"), [_columns(t, x)[WARMUP:] for t in tables])
                for x in names
            }
            yield xr.Dataset(kept), seconds, sum(t["n_leapfrog__"].sum() for t in tables)


def _columns(table, name):
    return table.filter(regex=rf"^{name}(\.\d+)?$").to_numpy()
