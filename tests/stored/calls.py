"""The calls whose results and checkpoints are stored here. Never change one: add another.

python -m tests.stored.calls    writes the files of the present format version anew
"""

import shutil
from functools import cache, partial
from pathlib import Path

import pymc as pm

import pymc_unbiased as pmu
from pymc_unbiased.execution.checkpoint import FORMAT_VERSION

FOLDER = Path(__file__).parent
QUIET = {"random_seed": 1, "cores": 1, "progressbar": False}


def groups():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        effect = pm.Normal("effect", 0, pm.Gamma("spread", 4, 4), dims="group")
        pm.Normal("y", effect, 1, observed=[1.5, -0.5], dims="group")
    return model


def interest(level):
    with pm.Model() as model:
        steps = 2 ** (level + 2)
        growth = (1 + pm.math.tanh(pm.Normal("rate")) / steps) ** steps
        pm.Normal("y", growth, 0.5, observed=1.5)
    return model


def events(join="all", **options):
    model = groups()
    quantities = {"far": getattr(model["effect"] > 2.1, join)()}
    return pmu.estimate(model, quantities=quantities, draws=200, **QUIET, **options)


@cache
def solved_interest(level, power=1):
    steps = 2 ** (level + 2)
    with pm.Model() as model:
        rate = pm.Uniform("rate", -1, 1)
        growth = pmu.Solver("growth", lambda x: (1 + x / steps**power) ** steps, rate)
        pm.Normal("y", growth, 0.5, observed=1.5)
    return model


def increment(level, rng):
    return rng.normal(1, 1) / 4**level


CALLS = {
    "estimate": lambda **options: pmu.estimate(groups(), draws=20, **QUIET, **options),
    "multilevel": partial(pmu.estimate_multilevel, interest, finest_level=1, draws=20, **QUIET),
    "debias": partial(pmu.debias, increment, **QUIET),
    "events": events,
    "solver_levels": partial(pmu.estimate_multilevel, solved_interest, draws=20, **QUIET),
}
REPLICATES = 200


if __name__ == "__main__":
    folder = FOLDER / f"format_{FORMAT_VERSION}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, call in CALLS.items():
        fit = call(replicates=REPLICATES, checkpoint=folder / f"{name}.checkpoint")
        fit.to_netcdf(folder / f"{name}.nc")
