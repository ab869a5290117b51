"""Levels that agree exactly may differ again, so deeper ones are compared at a few points."""

import math
from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.hierarchy import at_level
from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.core.target import points
from pymc_unbiased.estimators.multilevel.base import DEEPEST
from pymc_unbiased.estimators.multilevel.increments import TelescopingSum
from pymc_unbiased.estimators.multilevel.tuned_levels import Chains, TunedLevel
from pymc_unbiased.estimators.truncation.moments import FEWEST_EVENTS
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.tuning.pilots import quantities_at

POINTS = 8
# The dearest level, as a multiple of level 0, that is compared if the posteriors agree, and the
# dearest that is compared if only a quantity does, or that chains are sent to for a plateau's sake.
FAR, NEAR = 2**14, 2**10
# Rounding, as a share of a value's spread and of its size. Fine meshes magnify it.
OF_SPREAD, OF_SIZE = 1e-6, 1e-10
# A change that no replicate reaches goes into the error bar, up to this many standard deviations.
TOLERATED = 0.25


class Plateau(NamedTuple):
    end: int | None  # the next level that differs, if one was found
    shift: np.ndarray  # by quantity, about the most that the levels from there on move its mean
    cost: float


def look_deeper(run: Run, terms: TelescopingSum, first: int, known: int, ahead: int = 0) -> Plateau:
    """Follow whatever agrees with the level before, at any from `first` to ``known + ahead``.

    Only changes beyond the level `known` are reported.
    """
    finest = math.inf if terms.finest_level is None else terms.finest_level
    tuned = terms.tuned_at(max(first - 1, terms.base))
    variance, level = tuned.sizing.variance, max(first - 1, terms.base)
    if known >= finest:
        return Plateau(None, np.zeros(len(variance)), 0.0)
    seen = {level: _view(run, tuned, level)}
    may_be_flat = np.append(True, _may_depend_on_level(run.shared, tuned))
    is_flat, end = np.zeros_like(may_be_flat), None
    while level < known or (
        (is_flat.any() or level < known + ahead)
        and level < min(finest, DEEPEST)
        and terms.cost(level + 1) <= terms.cost(0) * (FAR if is_flat[0] else NEAR)
    ):
        try:
            seen[level + 1] = _view(run, tuned, level + 1)
        except ModelError:
            if is_flat[0]:
                raise
            break  # The posteriors show their convergence, and no replicate needs this level.
        level += 1
        differs = _differ(seen[level - 1], seen[level])
        if end is None and level > known and differs[is_flat].any():
            end = level
        is_flat |= may_be_flat & ~differs & (level <= known + ahead)
    change = np.sqrt(np.mean(_change(seen[min(known, level)], seen[level]) ** 2, axis=0)) * is_flat
    # By Cauchy and Schwarz, a mean moves by at most its spread times that of the log ratio.
    shift = np.where(end is None, 0, change[1:] + change[0] * np.sqrt(variance))
    return Plateau(end, shift, POINTS * sum(map(terms.cost, seen)))


def allow_for_plateaus(
    run: Run, terms: TelescopingSum, reached: int, variance: np.ndarray, outcome: Outcome
) -> Outcome:
    """Widen the error bars by what lies beyond the levels that a run drew, or refuse it."""
    known = int(outcome.levels["level"][outcome.levels["draws"] >= FEWEST_EVENTS][-1])
    end, shift, cost = look_deeper(run, terms, min(reached, known), known)
    refusal = None
    if (shift > np.maximum(outcome.mcse, TOLERATED * np.sqrt(variance))).any():
        refusal = (
            f"Some levels agree exactly, but level {end} differs again, by more than the error bar "
            "and too deep for the replicates to reach. Set `finest_level` to the level that you "
            "want, begin from a finer level 0, or interpolate where you now round to the mesh."
        )
    attrs = outcome.attrs | {"pilot_cost": float(outcome.attrs["pilot_cost"]) + cost}
    return outcome._replace(mcse=np.hypot(outcome.mcse, shift), attrs=attrs, refusal=refusal)


def _view(run: Run, tuned: TunedLevel, level: int) -> np.ndarray:
    """Return the log density ratio and then the quantities, at the same points on every level."""
    with at_level(run.shared, level), np.errstate(all="ignore"):
        chains = Chains(run.shared, tuned, level, stream(run.seed, "plateau"))
        states, ratios = chains.lift_all(_points(tuned))
        values = quantities_at(chains.problem, states)[:, : chains.problem.estimated]
    return np.nan_to_num(np.column_stack([ratios, values]), nan=-1e50, posinf=1e50, neginf=-1e50)


def _points(tuned: TunedLevel) -> np.ndarray:
    return tuned.draws[:: len(tuned.draws) // POINTS]


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A constant in the log density changes nothing."""
    change = after - before
    change[:, 0] -= np.median(change[:, 0])
    return change


def _differ(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    spread = np.append(1.0, before[:, 1:].std(axis=0))
    return (abs(_change(before, after)) > OF_SPREAD * spread + OF_SIZE * abs(before)).any(axis=0)


def _may_depend_on_level(levels: Any, tuned: TunedLevel) -> np.ndarray:
    """Free variables, and copies of their elements, are the same at every level by definition."""
    problem, names = levels.problem(tuned.level), {rv.name for rv in levels.model(0).free_RVs}
    values, slices = quantities_at(problem, _points(tuned)), problem.quantities.slices
    free = [values[:, slices[name]] for name in names.intersection(slices)]
    copied = np.hstack([points(_points(tuned), problem.layout.size), *free])
    is_copy = np.isin(values[:, : problem.estimated], copied).all(axis=0)
    return ~is_copy & (tuned.sizing.declined == 0)
