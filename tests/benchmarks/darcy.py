"""The Darcy benchmark: ``python -m tests.benchmarks.darcy nutpie|vjp|coarse|none [options]``.

Each run saves its means and their errors in `--folder`, and compares them with nutpie's there. An
interrupted run resumes from its checkpoint, and then only its `evaluations` count every solve.
"""

import argparse
import time
from pathlib import Path

import arviz as az
import numpy as np

import pymc_unbiased as pmu
from examples.darcy_flow import MEASURED, NOISE, Flow, darcy_model


def by_nutpie(flow, options):
    from nutpie import sample
    from nutpie.compiled_pyfunc import from_pyfunc

    def density(u):
        misfit = (MEASURED - flow(u.reshape(8, 8))) / NOISE
        slope = flow.vjp(u.reshape(8, 8), misfit / NOISE).ravel() - (u - 4) / 4
        return -((misfit**2).sum() + ((u - 4) ** 2).sum() / 4) / 2, slope

    def expander(*seeds):
        return lambda u: {"u": u.copy()}

    model = from_pyfunc(64, lambda: density, expander, [np.dtype(float)], [(64,)], ["u"])
    settings = {"chains": 1, "cores": 1, "seed": options.seed, "progress_bar": False}
    draws = sample(model, draws=options.draws, tune=500, **settings).posterior.to_dataset()
    size = float(az.ess(draws, method="mean")["u"].min())
    return draws["u"].mean(("chain", "draw")), az.mcse(draws)["u"], size, flow.solves


def by_estimate(flow, options):
    coarse, given = Flow(options.cells // 2), {}
    if options.run != "none":
        given["vjp"] = flow.vjp
    if options.run == "coarse":
        given |= {"coarse": coarse, "coarse_vjp": coarse.vjp}
    fit = pmu.estimate(
        darcy_model(flow, **given),
        target_ess=options.target_ess,
        random_seed=options.seed,
        cores=1,
        checkpoint=options.folder / f"{options.run}_{options.cells}_{options.seed}.checkpoint",
        progressbar=False,
    )
    print(fit.attrs, f"counted {flow.solves:,} solves and {coarse.solves:,} coarse ones")
    return fit.estimate["u"], fit.mcse["u"], fit.attrs["ess"], fit.attrs["evaluations"]


def compare(mean, error, references):
    """Weigh nutpie's runs alike, since weights from their own errors would favour the narrow."""
    means, errors = np.moveaxis([np.load(path) for path in references], 1, 0)
    z = (mean - means.mean(axis=0)) / np.sqrt(error**2 + (errors**2).mean(axis=0) / len(means))
    print(f"against nutpie: rms z {np.sqrt((z**2).mean()):.2f}, largest {abs(z).max():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=["nutpie", "vjp", "coarse", "none"])
    for name, default in {"cells": 32, "target-ess": 10_000, "draws": 4000, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--folder", type=Path, required=True)
    options, started = parser.parse_args(), time.process_time()
    options.folder.mkdir(exist_ok=True)
    method = by_nutpie if options.run == "nutpie" else by_estimate
    mean, error, size, solves = method(Flow(options.cells), options)
    seconds = time.process_time() - started
    print(f"ESS {size:,.0f} from {solves:,} solves: {size / solves:.4f} each, in {seconds:.0f} s")
    found = np.reshape([mean, error], (2, 64))
    np.save(options.folder / f"{options.run}_{options.cells}_{options.seed}.npy", found)
    if method is by_estimate and (paths := [*options.folder.glob(f"nutpie_{options.cells}_*")]):
        compare(*found, paths)
