"""Whether a checkpoint holds the work of this model and these settings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_expit

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import LOWER, POINT, UPPER, log_densities
from pymc_unbiased.execution.checkpoint import Checkpoint
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.digest import Digester
from pymc_unbiased.model.reading import PreparedModel
from pymc_unbiased.tuning.pilots import Pilots, quantities_at

# How far from the initial point Python functions are tried.
DISTANCES = (0.0, 0.1, 0.5, 1.0, 1.5, 2.0)
# Saved points at which a model is evaluated again: if it calls Python, and if not.
FEW, MANY = 4, 200
ROUNDING = 1e-6
# What format 1 noted of each level.
NOTED = ("model", "quantities", "step", "variables")


def model_facts(model: Any, reading: PreparedModel) -> dict[str, Any]:
    """Identify a model by its graph, and any Python functions in it by their values."""
    digester, choice = Digester(model), reading.choice
    step = choice and (choice.independent, choice.from_prior, choice.step_size)
    facts: dict[str, Any] = {
        "graph and data": digester.of_model(),
        "graph of the quantities": digester.of(reading.estimated),
        "variables": repr([(field.name, field.shape) for field in reading.problem.quantities]),
        "step method": repr(step),
    }
    if digester.is_opaque:
        facts["values of Python functions"] = _at_fixed_points(reading)
    return facts


def settings_facts(request: Request, method: str, given: np.ndarray | None) -> dict[str, Any]:
    """Identify the settings that a checkpoint must match. The size of the run may change."""
    settings = {name: str(getattr(request, name)) for name in ("draws", "burn_in", "lag", "length")}
    return settings | {"method": method, "initvals": "" if given is None else given.tobytes().hex()}


def recheck_models(
    saved: Checkpoint, at_level: Callable[[int], tuple[Any, PreparedModel]]
) -> str | None:
    """Evaluate again in the posterior, where the graph does not vouch for the saved work."""
    is_first_format = saved.version == 1
    if not (is_first_format or saved.is_ours):
        return None
    if is_first_format and not saved.facts.keys() >= {*NOTED}:
        raise saved.damaged("a fact is missing")
    for level in range(saved.facts["model"].count(";") + 1 if is_first_format else 0):
        if not _fits_format_1(saved, level, at_level(level)[1]):
            return f"the model, its quantities or its step at level {level}"
    for name in saved.names:
        if name.startswith(("tuning", "draws of level")):
            model, reading = at_level(int(name.rpartition(" ")[2]) if " of level " in name else 0)
            arrays, is_slow = saved.load(name)[0], reading.problem.calls_python
            count = FEW if is_slow else MANY
            states = arrays.get("plan.starts") if is_first_format or is_slow else None
            draws = arrays.get("draws.values", arrays.get("values")) if is_first_format else None
            start = 6 if is_first_format else POINT
            if states is not None and not _fits_states(reading, states, start, count):
                return "the log density at the saved draws"
            if draws is not None and not _fits_draws(model, reading, draws, count):
                return "the quantities at the saved draws"
    return None


def _states_at(reading: PreparedModel, points: np.ndarray) -> np.ndarray:
    with Run(reading.problem) as run, np.errstate(all="ignore"):
        return Pilots(run).evaluate(points)


def _evaluate(reading: PreparedModel, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log densities, and the quantities where they are finite."""
    logps = log_densities(states := _states_at(reading, points))
    return logps, quantities_at(reading.problem, states[np.isfinite(logps)])


def _fits_states(reading: PreparedModel, states: np.ndarray, start: int, count: int) -> bool:
    """Evaluate states whose points begin at `start`. Brackets need only overlap."""
    states = states[:: -(-len(states) // count)]
    found = _states_at(reading, states[:, start : start + reading.problem.layout.size])
    before, slack = log_densities(states), sum(x[:, UPPER] - x[:, LOWER] for x in (states, found))
    now = log_densities(found)
    return bool((abs(now - before) <= slack / 2 + ROUNDING * (1 + abs(before))).all())


def _at_fixed_points(reading: PreparedModel) -> np.ndarray:
    """Return log densities on PyMC's scale and sums of quantities, near the initial point."""
    problem, rows = reading.problem, []
    for number, distance in enumerate(DISTANCES):
        moved = {}
        for place, (name, x) in enumerate(sorted(reading.starts.default.items())):
            shift = distance * np.sin(np.arange(x.size) + 2.4 * number + 1.7 * place)
            moved[name] = x + (shift if x.dtype.kind == "f" else shift.round()).reshape(x.shape)
        rows.append(problem.layout.flatten(moved))
    points, sites = np.array(rows), problem.sites
    points[:, sites["coordinate"]] = points[:, sites["coordinate"]].clip(
        sites["lower"], sites["upper"]
    )
    logps, values = _evaluate(reading, points)
    scores, odds = problem.layout.parts(points), problem.layout.split(points)
    for name in problem.layout.scored:
        change = log_expit(odds[name]) + log_expit(-odds[name])
        change += (scores[name] ** 2 + np.log(2 * np.pi)) / 2
        logps = logps + change.reshape(len(points), -1).sum(axis=1)
    # Unequal weights notice a change of order, or one that leaves a total alone.
    weights = 2 + np.sin(np.arange(values.shape[1]))
    return np.concatenate([logps, np.nan_to_num(values, posinf=0, neginf=0) @ weights])


def _fits_format_1(saved: Checkpoint, level: int, reading: PreparedModel) -> bool:
    """Compare with what format 1 noted at the initial point, and at one point near it."""
    noted = {x: saved.facts[x].split("; ")[level] for x in NOTED}
    problem = reading.problem
    estimated, *totals = map(float, noted["quantities"].split())
    if (
        noted["variables"] != repr([(field.name, field.shape) for field in problem.quantities])
        or (noted["step"] == "None") != (reading.choice is None)
        or estimated != problem.estimated
    ):
        return False
    center = problem.layout.flatten(reading.starts.default)
    near = center - np.random.default_rng(0).uniform(-2, 2, len(center))
    logps, values = _evaluate(reading, np.array([center] if len(problem.sites) else [center, near]))
    before = np.array(noted["model"].split(), float)[: len(logps)]
    return _close(before, logps) and _close(np.array(totals[: len(values)]), values.sum(axis=1))


def _fits_draws(model: Any, reading: PreparedModel, draws: np.ndarray, count: int) -> bool:
    """Derive the quantities from the free variables again, first where they were extreme."""
    layout, rows = reading.problem.quantities, draws.reshape(-1, draws.shape[-1])
    free = model.free_RVs
    derived = {
        name: graphs.tensor(x)
        for name, x in reading.estimated.items()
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
