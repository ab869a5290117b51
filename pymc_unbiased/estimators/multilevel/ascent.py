"""Tune level after level, until the posterior has stopped moving."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pymc_unbiased.core.hierarchy import Hierarchy, at_level
from pymc_unbiased.core.plan import from_arrays, to_arrays
from pymc_unbiased.estimators.multilevel.base import DEEPEST, Base, choose_base
from pymc_unbiased.estimators.multilevel.contraction import plan_contraction
from pymc_unbiased.estimators.multilevel.increments import Ladder
from pymc_unbiased.estimators.multilevel.level_run import LevelRun
from pymc_unbiased.estimators.multilevel.plateaus import NEAR, look_deeper
from pymc_unbiased.estimators.multilevel.tuned_levels import Chains, TunedLevel
from pymc_unbiased.estimators.planning import make_plan
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.tuning.mixing import pooled_variance
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.survey import Survey

# So many levels are always compared, and a finest one too if it is at most so much dearer.
FEWEST_LEVELS, AFFORDABLE = 4, 64
PROBES, SIZING_REPLICATES = 64, 16
# A level inherits a tuned level's tuning if reweighting the tuned level's draws leaves this
# share effective.
OVERLAP = 0.4
# Tuning gives up on levels that have come no nearer to each other this many times in a row.
PATIENCE = 3
# A plateau is looked for this many levels ahead, and tuning goes on as far past its end.
AHEAD = 2

type Surveyor = Callable[[Pilots, int], tuple[Survey, np.ndarray | None]]


class Probe(NamedTuple):
    """How a level looks from a tuned level's draws."""

    overlap: float
    distance: float  # the spread of the log ratio of their densities
    variance: np.ndarray  # of each quantity


class Ascent(NamedTuple):
    ladder: Ladder
    reached: int
    variance: np.ndarray  # of each quantity, at the level reached
    cost: float


def ascend(run: Run, survey: Surveyor, blank: Ladder, may_skip: bool) -> Ascent:
    """Give tuned levels to a ladder that has none, and if it `may_skip` levels, choose its base.

    `survey(pilots, level)` tunes a level, and evaluates the user's starts there.
    """
    cost = blank.cost
    hierarchy: Hierarchy = run.shared
    finest, least = hierarchy.finest_level, FEWEST_LEVELS - 1
    if finest is not None and (finest < least or cost(finest) <= AFFORDABLE * cost(0)):
        least = finest
    tuned_levels: list[TunedLevel] = []
    spent, distances = 0.0, [math.inf]
    for level in itertools.count():
        with at_level(hierarchy, level), np.errstate(all="ignore"):
            probe = None
            if tuned_levels:
                probe = _probe(hierarchy, tuned_levels[-1], level, stream(run.seed, "probe", level))
                spent += PROBES * cost(level)
                variance = probe.variance
            inherits = probe is not None and probe.overlap >= OVERLAP
            if not inherits:
                tuned_levels.append(_tuned(run, survey, blank, level, spent))
                spent += tuned_levels[-1].sizing.spent * cost(level)
                variance = tuned_levels[-1].sizing.variance
                distances += [] if probe is None else [probe.distance]
        is_stalled = len(distances) > PATIENCE + 1 and distances[-1] > distances[-PATIENCE - 1] / 2
        ladder = blank._replace(tuned_levels=tuple(tuned_levels))
        if level == finest or (level >= least and (inherits or is_stalled or level >= DEEPEST)):
            end, _, paid = look_deeper(run, ladder, level, level, AHEAD)
            spent += paid
            if end is None or (finest is None and cost(end) > NEAR * cost(0)):
                break
            least = end + AHEAD
    if not (may_skip and level):
        return Ascent(ladder, level, variance, spent)
    stored = run.remember("base", lambda: to_arrays(choose_base(run, ladder, variance, level)))
    base = from_arrays(Base, stored)
    spent += base.cost
    tuned_levels = [tuned_level for tuned_level in tuned_levels if tuned_level.level >= base.level]
    if not tuned_levels or tuned_levels[0].level > base.level:
        with at_level(hierarchy, base.level), np.errstate(all="ignore"):
            tuned_levels.insert(0, _tuned(run, survey, blank, base.level, spent))
        spent += tuned_levels[0].sizing.spent * cost(base.level)
    return Ascent(blank._replace(tuned_levels=tuple(tuned_levels)), base.reached, variance, spent)


def _tuned(run: Run, survey: Surveyor, ladder: Ladder, level: int, spent: float) -> TunedLevel:
    left = (ladder.request.budget * ladder.cost(0) - spent) / ladder.cost(level)
    request = ladder.request._replace(budget=left)

    def tune() -> Arrays:
        pilots = Pilots(LevelRun(run, level), request.budget)
        found, starts = survey(pilots, level)
        # The pilot across levels sizes the run, so a few replicates will do here.
        planner = make_plan if ladder.method == "lagged" else plan_contraction
        plan, sizing = planner(
            pilots, found, request._replace(replicates=4 * SIZING_REPLICATES), starts
        )
        states = found.states.reshape(-1, found.states.shape[-1])
        draws = states[np.linspace(0, len(states) - 1, PROBES).astype(int)]
        return to_arrays(TunedLevel(level, plan, sizing, draws, found.thin, found.cost))

    return from_arrays(TunedLevel, run.remember(f"tuning of level {level}", tune))


def _probe(
    hierarchy: Hierarchy, tuned_level: TunedLevel, level: int, rng: np.random.Generator
) -> Probe:
    chains = Chains(hierarchy, tuned_level, level, rng)
    states, ratios = chains.lift_all(tuned_level.draws)
    alive = np.isfinite(ratios)
    if alive.sum() < 2:
        return Probe(0.0, math.inf, tuned_level.sizing.variance)
    before, after = (
        pooled_variance(quantities_at(problem, at[None, alive])[..., : problem.estimated])
        for problem, at in (
            (hierarchy.problem(tuned_level.level), tuned_level.draws),
            (chains.problem, states),
        )
    )
    known = tuned_level.sizing.variance
    variance = np.where((before > 0) & (after > 0), known * after / before, np.fmax(known, after))
    overlap = 1 / (len(ratios) * (softmax(ratios[alive]) ** 2).sum())
    return Probe(overlap, float(ratios[alive].std()), variance)
