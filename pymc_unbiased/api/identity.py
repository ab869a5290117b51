"""Whether a checkpoint holds the work of this model and these settings."""

import functools
from typing import Any

import numpy as np
from scipy.special import log_expit

from pymc_unbiased.api.call import Call
from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.target import LOWER, POINT, UPPER, log_densities
from pymc_unbiased.execution.checkpoint import Checkpoint
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.digest import Digester
from pymc_unbiased.model.levels import Levels, OneLevel, compared_levels
from pymc_unbiased.model.reading import PreparedModel, in_pymc_coordinates
from pymc_unbiased.tuning.pilots import Pilots, quantities_at

# How far from the initial point Python functions are tried.
DISTANCES = (0.0, 0.1, 0.5, 1.0, 1.5, 2.0)
# Saved points at which a model is evaluated again: if it calls Python, and if not.
FEW, MANY = 4, 200
ROUNDING = 1e-6
COMPARED_LAW = 64  # levels of a user's law
# Where a point began in a state of format 1, and what it noted of each level.
FORMAT_1_POINT = 6
NOTED = ("model", "quantities", "step", "variables")


def call_facts(call: Call) -> dict[str, Any]:
    """Identify the models and settings that a checkpoint must match. The run's size may change."""
    levels, given, survival = call.levels, call.given_points(0), call.survival
    settings = ("draws", "burn_in", "lag", "length", "method")
    facts = {name: str(getattr(call.request, name)) for name in settings}
    facts["initvals"] = "" if given is None else given.tobytes().hex()
    compared = compared_levels(levels.finest_level)
    models = [_model_facts(levels.model(level), levels.prepared(level)) for level in compared]
    if call.is_plain:
        return models[0] | facts
    facts["finest_level"] = str(levels.finest_level)
    facts["cost"] = repr([call.cost(level) for level in compared])
    facts["law"] = "optimised" if survival is None else repr(survival[:COMPARED_LAW].tolist())
    return {f"{name} of level {n}": x for n in compared for name, x in models[n].items()} | facts


def _model_facts(model: Any, prepared: PreparedModel) -> dict[str, Any]:
    """Identify a model by its graph, and any Python functions in it by their values."""
    digester, choice = Digester(model), prepared.choice
    step = choice and (choice.independent, choice.from_prior, choice.step_size)
    facts: dict[str, Any] = {
        "graph and data": digester.of_model(),
        "graph of the quantities": digester.of(prepared.estimated),
        "variables": repr([(field.name, field.shape) for field in prepared.problem.quantities]),
        "step method": repr(step),
    }
    if digester.is_opaque:
        facts["values of Python functions"] = _at_fixed_points(in_pymc_coordinates(model, prepared))
    return facts


def recheck_models(levels: Levels | OneLevel, saved: Checkpoint) -> str | None:
    """Evaluate again in the posterior, where the graph does not vouch for the saved work."""
    is_first_format = saved.version == 1
    if not (is_first_format or saved.is_ours):
        return None
    if is_first_format and not saved.facts.keys() >= {*NOTED}:
        raise saved.damaged("a fact is missing")

    @functools.cache
    def as_saved(level: int) -> PreparedModel:
        prepared = levels.prepared(level)
        return in_pymc_coordinates(levels.model(level), prepared) if is_first_format else prepared

    for level in range(saved.facts["model"].count(";") + 1 if is_first_format else 0):
        if not _fits_format_1(saved, level, as_saved(level)):
            return f"the model, its quantities or its step at level {level}"
    for name in saved.names:
        if name.startswith(("tuning", "draws of level")):
            level = int(name.rpartition(" ")[2]) if " of level " in name else 0
            model, prepared = levels.model(level), as_saved(level)
            arrays, is_slow = saved.load(name)[0], prepared.problem.calls_python
            count = FEW if is_slow else MANY
            states = arrays.get("plan.starts") if is_first_format or is_slow else None
            draws = arrays.get("draws.values", arrays.get("values")) if is_first_format else None
            start = FORMAT_1_POINT if is_first_format else POINT
            if states is not None and not _fits_states(prepared, states, start, count):
                return "the log density at the saved draws"
            if draws is not None and not _fits_draws(model, prepared, draws, count):
                return "the quantities at the saved draws"
    return None


def _states_at(prepared: PreparedModel, points: np.ndarray) -> np.ndarray:
    with Run(prepared.problem) as run, np.errstate(all="ignore"):
        return Pilots(run).evaluate(points)


def _evaluate(prepared: PreparedModel, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log densities, and the quantities where they are finite."""
    logps = log_densities(states := _states_at(prepared, points))
    return logps, quantities_at(prepared.problem, states[np.isfinite(logps)])


def _fits_states(prepared: PreparedModel, states: np.ndarray, start: int, count: int) -> bool:
    """Evaluate states whose points begin at `start`. Brackets need only overlap."""
    states = states[:: -(-len(states) // count)]
    found = _states_at(prepared, states[:, start : start + prepared.problem.layout.size])
    before, slack = log_densities(states), sum(x[:, UPPER] - x[:, LOWER] for x in (states, found))
    now = log_densities(found)
    return bool((abs(now - before) <= slack / 2 + ROUNDING * (1 + abs(before))).all())


def _at_fixed_points(prepared: PreparedModel) -> np.ndarray:
    """Return log densities on PyMC's scale and sums of quantities, near the initial point."""
    problem, rows = prepared.problem, []
    for number, distance in enumerate(DISTANCES):
        moved = {}
        for place, (name, x) in enumerate(sorted(prepared.starts.default.items())):
            shift = distance * np.sin(np.arange(x.size) + 2.4 * number + 1.7 * place)
            moved[name] = x + (shift if x.dtype.kind == "f" else shift.round()).reshape(x.shape)
        rows.append(problem.layout.flatten(moved))
    points, sites = np.array(rows), problem.sites
    points[:, sites["coordinate"]] = points[:, sites["coordinate"]].clip(
        sites["lower"], sites["upper"]
    )
    logps, values = _evaluate(prepared, points)
    scores, odds = problem.layout.parts(points), problem.layout.split(points)
    for name in problem.layout.charts:
        change = log_expit(odds[name]) + log_expit(-odds[name])
        change += (scores[name] ** 2 + np.log(2 * np.pi)) / 2
        logps = logps + change.reshape(len(points), -1).sum(axis=1)
    # Unequal weights notice a change of order, or one that leaves a total alone.
    weights = 2 + np.sin(np.arange(values.shape[1]))
    return np.concatenate([logps, np.nan_to_num(values, posinf=0, neginf=0) @ weights])


def _fits_format_1(saved: Checkpoint, level: int, prepared: PreparedModel) -> bool:
    """Compare with what format 1 noted at the initial point, and at one point near it."""
    noted = {x: saved.facts[x].split("; ")[level] for x in NOTED}
    problem = prepared.problem
    estimated, *totals = map(float, noted["quantities"].split())
    if (
        noted["variables"] != repr([(field.name, field.shape) for field in problem.quantities])
        or (noted["step"] == "None") != (prepared.choice is None)
        or estimated != problem.estimated
    ):
        return False
    center = problem.start
    near = center - np.random.default_rng(0).uniform(-2, 2, len(center))
    logps, values = _evaluate(
        prepared, np.array([center] if len(problem.sites) else [center, near])
    )
    before = np.array(noted["model"].split(), float)[: len(logps)]
    return _close(before, logps) and _close(np.array(totals[: len(values)]), values.sum(axis=1))


def _fits_draws(model: Any, prepared: PreparedModel, draws: np.ndarray, count: int) -> bool:
    """Derive the quantities from the free variables again, first where they were extreme."""
    layout, rows = prepared.problem.quantities, draws.reshape(-1, draws.shape[-1])
    free = model.free_RVs
    derived = {
        name: graphs.tensor(x)
        for name, x in prepared.estimated.items()
        if x not in free and not graphs.depends_on(x, model.value_vars)
    }
    if not (derived and len(rows)):
        return True
    columns = layout.indices(derived)
    extremes = np.ravel([rows[:, columns].argmax(axis=0), rows[:, columns].argmin(axis=0)], "F")
    rows = rows[[*dict.fromkeys([*extremes, *range(len(rows))])][:count]]
    function = graphs.interpret(list(free), list(derived.values()))
    found = [
        np.concatenate([np.ravel(y) for y in function(*(at[x.name].astype(x.dtype) for x in free))])
        for at in map(layout.split, rows)
    ]
    return _close(rows[:, columns], np.array(found, float))


def _close(before: np.ndarray, now: np.ndarray) -> bool:
    size = abs(np.nan_to_num(before, posinf=0, neginf=0)).max(axis=0, initial=0)
    floor = ROUNDING * size if before.ndim > 1 else ROUNDING
    return before.shape == now.shape and np.allclose(before, now, ROUNDING, floor, equal_nan=True)
