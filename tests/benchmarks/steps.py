"""What the steps, the model terms and `pmu.problems` cost, on a small and a large input.

    python -m tests.benchmarks.steps [steps] [terms] [problems] [reading]

It prints a table for each study, in CPU time. Run it twice, so that the caches are warm.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pymc_unbiased as pmu
from pymc_unbiased.model.reading import read_model

SIZES, TUNE, SECONDS_TO_MEASURE = (5, 5000), 100, 0.05


def timed(function):
    began = time.process_time()
    result = function()
    return time.process_time() - began, result


def microseconds(function):
    """The least of three means, each over enough calls to be measured."""
    function()
    calls = 1 + int(SECONDS_TO_MEASURE / max(timed(function)[0], 1e-5))
    return (
        1e6 * min(timeit.repeat(function, timer=time.process_time, number=calls, repeat=3)) / calls
    )


def table(headings, rows):
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for label, figures in rows:
        shown = (f"{float(f'{x:.2g}'):,.10g}" for x in figures)
        print(f"| {label} | {' | '.join(shown)} |", flush=True)
    print()


def at_both_sizes(title, columns, cases, measure):
    headings = [title, *(f"{column} ({size:,})" for size in SIZES for column in columns)]
    table(
        headings, ((k, [x for n in SIZES for x in measure(case, n)]) for k, case in cases.items())
    )


def plain(u):
    pm.Normal("y", u.sum() / u.type.shape[0] ** 0.5, observed=1.0)


def step_costs(make, size, term=plain):
    """Seconds to set a step up and to tune it, then µs and evaluations for a draw."""
    with pm.Model() as model:
        building, _ = timed(partial(term, pm.Normal("u", shape=size)))
    point, counts = model.initial_point(), []

    def set_up():
        step = make(model=model)
        step.setup_chain(np.random.default_rng(0), TUNE, 0)
        return step

    def draw():
        nonlocal point
        point, (stats,) = step.step(point)
        counts.append(stats.get("n_evaluations", 1))

    setting_up, step = timed(set_up)
    tuning, _ = timed(lambda: [draw() for _ in range(TUNE)])
    step.stop_tuning()
    counts.clear()
    return building + setting_up, tuning, microseconds(draw), np.mean(counts)


def one_proposal(model):
    """Left alone, `pm.Metropolis` makes a proposal for each coordinate in every draw."""
    step = pm.Metropolis(model=model)
    step.elemwise_update = False
    step.step(model.initial_point())  # It compiles on first use.
    return step


def scaled_sum(u):
    return np.array(u.sum() / len(u) ** 0.5)


def bracketed_sum(u, level):
    return float(scaled_sum(u)), 1e-3 / 4**level


def bracketed_misfit(u, level):
    height = -(float(scaled_sum(u) - 1) ** 2) / 2
    return height - 1e-3 / 4**level, height + 1e-3 / 4**level


def through(wrap):
    return lambda u: pm.Normal("y", wrap(u), observed=1.0)


COLUMNS = ("Set-up, s", "Tuning, s", "Draw, µs", "Evaluations")
STEPS = {
    "`pm.Metropolis`": one_proposal,
    "`PCN`": pmu.PCN,
    '`PCN(reference="prior")`': partial(pmu.PCN, reference="prior"),
    "`CoupledIndependence`": pmu.CoupledIndependence,
    '`CoupledIndependence(proposal="prior")`': partial(pmu.CoupledIndependence, proposal="prior"),
    "`ExactMH`": pmu.ExactMH,
    "`Langevin`": pmu.Langevin,
    "`RandomizedHMC`": pmu.RandomizedHMC,
    "`BouncyParticle`": partial(pmu.BouncyParticle, hessian_bound=2),
    "`ZigZag`": partial(pmu.ZigZag, hessian_bound=2),
}
TERMS = {
    "`pytensor.wrap_py`, `pm.Metropolis`": (
        one_proposal,
        through(pytensor.wrap_py([pt.dvector], [pt.dscalar])(scaled_sum)),
    ),
    "`Solver`, `PCN`": (pmu.PCN, through(partial(pmu.Solver, "total", scaled_sum))),
    "`BracketedNormal`, `ExactMH`": (
        pmu.ExactMH,
        partial(pmu.BracketedNormal, "y", bracketed_sum, sigma=1, observed=1.0),
    ),
    "`BracketedPotential`, `ExactMH`": (
        pmu.ExactMH,
        partial(pmu.BracketedPotential, "y", bracketed_misfit),
    ),
}
PROBLEMS = {
    "`KarhunenLoeve`": lambda flow, u: partial(pmu.problems.KarhunenLoeve, len(u)),
    "`field.at`, 9 points": lambda flow, u: partial(flow.field.at, u, flow.points),
    "`field.on_mesh`": lambda flow, u: partial(flow.field.on_mesh, u, len(u)),
    "`Groundwater`": lambda flow, u: partial(pmu.problems.Groundwater, flow.field, flow.points),
    "`flow.on_mesh`, a solve": lambda flow, u: partial(flow.on_mesh(len(u)), u),
    "`flow.bracketed`": lambda flow, u: partial(flow.bracketed, u, 0),
    "`flow.exact`": lambda flow, u: partial(flow.exact, u),
}


def problem_costs(case, size):
    field = pmu.problems.KarhunenLoeve(size)
    flow = pmu.problems.Groundwater(field, np.arange(1, 10) / 10, coarsest=size)
    return [microseconds(case(flow, np.random.default_rng(0).normal(size=size)))]


def hierarchy():
    effects = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", pm.Deterministic("effects", effects), 10, observed=np.arange(8.0))


def solver():
    u = pm.Uniform("u", -1, 1, shape=4)
    pm.Normal("y", pmu.Solver("f", np.tanh, u), pm.HalfNormal("noise"), observed=np.zeros(4))


def scalars():
    parts = [(pm.Normal if i % 2 else pm.HalfNormal)(f"x{i}") for i in range(300)]
    pm.Normal("y", pt.stack(parts), observed=np.ones(300))


def rows():
    rng = np.random.default_rng(0)
    design, group = rng.normal(size=(100_000, 10)), rng.integers(100, size=100_000)
    odds = (
        design @ pm.Normal("b", shape=10) + pm.Normal("a", 0, pm.HalfNormal("s"), shape=100)[group]
    )
    pm.Bernoulli("y", logit_p=odds, observed=rng.random(100_000) < 0.5)


def scan():
    arguments = pm.Normal("shocks", shape=5000), pt.zeros(()), pm.Beta("a", 2, 2)
    path = pytensor.scan(lambda e, x, a: a * pt.tanh(x) + e, *arguments, return_updates=False)
    pm.Normal("y", path, observed=np.zeros(5000))


MODELS = {
    "A hierarchy of 10 unknowns": hierarchy,
    "A `Solver` of 4 unknowns": solver,
    "300 scalar variables": scalars,
    "100,000 observations": rows,
    "A scan of 5,000 steps": scan,
}


def read_here(label):
    with pm.Model() as model:
        MODELS[label]()
    reading, found = timed(partial(read_model, model))
    print(reading, timed(lambda: found.problem.target)[0])


def reading_costs(label):
    """Seconds to read a model, and to compile it with empty caches and then with warm ones."""
    command = [sys.executable, "-m", __spec__.name, label]
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        cold, warm = (subprocess.check_output(command, env=os.environ | caches) for _ in range(2))
    return [float(x) for x in (*cold.split(), warm.split()[1])]


STUDIES = {
    "steps": lambda: at_both_sizes("Step", COLUMNS, STEPS, step_costs),
    "terms": lambda: at_both_sizes(
        "Term and step", COLUMNS[:3], TERMS, lambda case, n: step_costs(case[0], n, case[1])[:3]
    ),
    "problems": lambda: at_both_sizes("Call", ["µs"], PROBLEMS, problem_costs),
    "reading": lambda: table(
        ["Model", "Reading, s", "Compiling, cold, s", "Compiling, warm, s"],
        ((label, reading_costs(label)) for label in MODELS),
    ),
}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Numba will use object mode")
    for name in sys.argv[1:] or STUDIES:
        read_here(name) if name in MODELS else STUDIES[name]()
