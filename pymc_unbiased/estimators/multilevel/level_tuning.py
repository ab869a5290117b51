"""Tune level after level, until the posterior has stopped moving."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pymc_unbiased.core.hierarchy import Hierarchy, at_level
from pymc_unbiased.core.plan import from_arrays, to_arrays
from pymc_unbiased.estimators.multilevel.base import DEEPEST, Base, choose_base
from pymc_unbiased.estimators.multilevel.contraction import plan_contraction
from pymc_unbiased.estimators.multilevel.increments import TelescopingSum
from pymc_unbiased.estimators.multilevel.plateaus import NEAR, look_deeper
from pymc_unbiased.estimators.multilevel.tuned_levels import Chains, LevelRun, TunedLevel
from pymc_unbiased.estimators.planning import Surveyor, make_plan
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.tuning.mixing import pooled_variance
from pymc_unbiased.tuning.pilots import Pilots, quantities_at

# So many levels are always compared, and a finest one too if it is at most so much dearer.
FEWEST_LEVELS, AFFORDABLE = 4, 64
# A tuned level keeps so many draws. The pilot across levels sizes the run, so a level is planned
# as for a short one.
KEPT_DRAWS, PLANNED_REPLICATES = 64, 64
# A level inherits a coarser one's tuning if reweighting its draws leaves this share effective.
OVERLAP = 0.4
# Tuning gives up on levels that have come no nearer to each other this many times in a row.
PATIENCE = 3
# A plateau is looked for this many levels ahead, and tuning goes on as far past its end.
AHEAD = 2
# With the gaps, an effective draw costs at least about this many evaluations. A level is not tuned
# for more draws than `max_evaluations` can buy.
PRICE_OF_A_DRAW = 20


class Reweighting(NamedTuple):
    """How a level looks from a tuned level's draws, by importance sampling."""

    overlap: float  # the effective share of the draws
    distance: float  # the spread of the log ratio of their densities
    variance: np.ndarray  # of each quantity


def tune_levels(
    run: Run, survey: Surveyor, blank: TelescopingSum, spent: float, may_skip: bool
) -> tuple[TelescopingSum, int, np.ndarray, float]:
    """Tune the levels of a sum and, if it `may_skip` some, choose its base.

    Also returns the deepest level compared, the quantities' variances there, and all `spent`.
    """
    cost = blank.cost
    hierarchy: Hierarchy = run.shared
    finest, least = hierarchy.finest_level, FEWEST_LEVELS - 1
    if finest is not None and (finest < least or cost(finest) <= AFFORDABLE * cost(0)):
        least = finest
    tuned: list[TunedLevel] = []
    distances = [math.inf]
    for level in itertools.count():
        with at_level(hierarchy, level), np.errstate(all="ignore"):
            seen = None
            if tuned:
                seen = _reweight(hierarchy, tuned[-1], level, stream(run.seed, "probe", level))
                spent += KEPT_DRAWS * cost(level)
                variance = seen.variance
            inherits = seen is not None and seen.overlap >= OVERLAP
            if not inherits:
                tuned.append(_tune(run, survey, blank, level, spent))
                spent += tuned[-1].sizing.spent * cost(level)
                variance = tuned[-1].sizing.variance
                distances += [] if seen is None else [seen.distance]
        is_stalled = len(distances) > PATIENCE + 1 and distances[-1] > distances[-PATIENCE - 1] / 2
        terms = blank._replace(tuned=tuple(tuned))
        if level == finest or (level >= least and (inherits or is_stalled or level >= DEEPEST)):
            end, _, paid = look_deeper(run, terms, level, level, AHEAD)
            spent += paid
            if end is None or (finest is None and cost(end) > NEAR * cost(0)):
                break
            least = end + AHEAD
    if not (may_skip and level):
        return terms, level, variance, spent
    stored = run.remember("base", lambda: to_arrays(choose_base(run, terms, variance, level)))
    base = from_arrays(Base, stored)
    spent += base.cost
    tuned = [x for x in tuned if x.level >= base.level]
    if not tuned or tuned[0].level > base.level:
        with at_level(hierarchy, base.level), np.errstate(all="ignore"):
            tuned.insert(0, _tune(run, survey, blank, base.level, spent))
        spent += tuned[0].sizing.spent * cost(base.level)
    return blank._replace(tuned=tuple(tuned)), base.reached, variance, spent


def _tune(
    run: Run, survey: Surveyor, terms: TelescopingSum, level: int, spent: float
) -> TunedLevel:
    left = (terms.request.max_evaluations * terms.cost(0) - spent) / terms.cost(level)
    request = terms.request._replace(max_evaluations=left)

    def tune() -> Arrays:
        pilots = Pilots(LevelRun(run, level), left)
        target_ess = min(request.target_ess, left / PRICE_OF_A_DRAW)
        found, starts = survey(pilots, level, request._replace(draws=0, target_ess=target_ess))
        planner = make_plan if request.method == "lagged" else plan_contraction
        short = request._replace(replicates=PLANNED_REPLICATES)
        plan, sizing = planner(pilots, found, short, starts)
        states = found.states.reshape(-1, found.states.shape[-1])
        draws = states[np.linspace(0, len(states) - 1, KEPT_DRAWS).astype(int)]
        return to_arrays(TunedLevel(level, plan, sizing, draws, found.thin, found.cost))

    return from_arrays(TunedLevel, run.remember(f"tuning of level {level}", tune))


def _reweight(
    hierarchy: Hierarchy, tuned: TunedLevel, level: int, rng: np.random.Generator
) -> Reweighting:
    chains = Chains(hierarchy, tuned, level, rng)
    states, ratios = chains.lift_all(tuned.draws)
    alive = np.isfinite(ratios)
    if alive.sum() < 2:
        return Reweighting(0.0, math.inf, tuned.sizing.variance)
    before, after = (
        pooled_variance(quantities_at(problem, at[None, alive])[..., : problem.estimated])
        for problem, at in (
            (hierarchy.problem(tuned.level), tuned.draws),
            (chains.problem, states),
        )
    )
    known = tuned.sizing.variance
    variance = np.where((before > 0) & (after > 0), known * after / before, np.fmax(known, after))
    overlap = 1 / (len(ratios) * (softmax(ratios[alive]) ** 2).sum())
    return Reweighting(overlap, float(ratios[alive].std()), variance)
