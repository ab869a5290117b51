"""Randomly truncated estimates for PyMC models, from tuning to the result."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_unbiased.api.identity import model_facts, recheck_models, settings_facts
from pymc_unbiased.api.stages import (
    Draws,
    chain_groups,
    check_draws,
    draws_at,
    estimated_layout,
    extend_draws,
    kernel_attrs,
    tune_and_survey,
    warn_of_budget,
)
from pymc_unbiased.core.declined import explained, named_refusal
from pymc_unbiased.core.errors import (
    InvalidInputError,
    UnreliableChainsError,
    UnreliableEstimateError,
)
from pymc_unbiased.core.hierarchy import at_level, embedding
from pymc_unbiased.core.plan import from_arrays, to_arrays
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.truncated import Truncated
from pymc_unbiased.estimators.error_bars import least_effective_size, standard_errors
from pymc_unbiased.estimators.multilevel.ascent import Ascent, ascend
from pymc_unbiased.estimators.multilevel.increments import (
    Ladder,
    draw_increments,
    load_loops,
    prepare,
)
from pymc_unbiased.estimators.multilevel.level_run import LevelRun
from pymc_unbiased.estimators.multilevel.plateaus import allow_for_plateaus
from pymc_unbiased.estimators.multilevel.tuned_levels import Chains, tuned_at_or_below
from pymc_unbiased.estimators.truncation import Increments, TruncationSettings, truncate
from pymc_unbiased.estimators.truncation.costs import checked_cost
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.levels import Levels, OneLevel, compared_levels
from pymc_unbiased.model.reading import data_groups
from pymc_unbiased.model.starts import read_initvals
from pymc_unbiased.report.levels import build_truncated_result
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.survey import CHAINS, Survey

# Gaps between levels are products of two draws, so a pilot tends to understate their variance.
MARGIN = 1.25
SETTINGS = TruncationSettings(
    pilot_draws=64,
    block_sizes=(16, 256),
    centre=True,
    # Gaps are skewed, so a normal interval needs this many replicates.
    fewest=400,
    # A slower source of error may hide behind the one that the pilot saw.
    steepest=0.75,
    # Tuning has judged the quantities' own tails. A few long excursions only mimic a heavy one.
    tail_draws=1000,
    tail_effort=0,
    reach=0,
)
PYTHON_SETTINGS = SETTINGS._replace(pilot_draws=32, block_sizes=(2, 32), fewest=128)
# With the gaps, an effective draw costs at least about this many evaluations. A level is not tuned
# for more draws than the budget can buy.
PRICE_OF_A_DRAW = 20
MODEST_DRAWN_VALUES = 20_000_000
# Chains from a tuned level's draws settle at a deeper level for this many draws.
SETTLING_DRAWS = 100


class Job(NamedTuple):
    """A checked call."""

    levels: Levels | OneLevel
    request: Request
    method: str
    initvals: Any
    cost: Callable[[int], float]
    survival: np.ndarray | None = None  # the user's own law


def estimate_by_levels(job: Job, **execution: Any) -> xr.DataTree:
    """Tune, truncate and report. `execution` holds the keywords of `Run`."""
    levels, request = job.levels, job.request
    if job.method == "truncation" and request.lag is not None:
        raise InvalidInputError('`lag` belongs to method="lagged". Leave it out.')
    job = job._replace(cost=functools.partial(checked_cost, job.cost))
    problem, given = levels.problem(0), _given_points(job, 0)
    check_draws(problem, request)
    started = time.process_time()
    load_loops(problem, job.method)
    loading = time.process_time() - started

    def identity() -> dict[str, Any]:
        return _levels_identity(job) | settings_facts(request, job.method, given)

    recheck = functools.partial(
        recheck_models, at_level=lambda n: (levels.model(n), levels.prepared(n))
    )
    with Run(levels, identity=identity, recheck=recheck, **execution) as run:
        try:
            survey = functools.partial(_survey, job)
            blank = Ladder((), levels.finest_level, job.method, request, job.cost)
            ascent = ascend(run, survey, blank, may_skip=job.survival is None)
            truncated = _truncate(run, job, ascent)
            level, groups = _posterior(run, job, ascent, truncated)
        except UnreliableChainsError as error:
            error.result = _seen_chains(job, error)
            raise

    attrs: dict[str, Any] = {"method": job.method, "seed": run.seed}
    attrs |= {"start": "pilot" if given is None else "initvals"}
    attrs |= kernel_attrs(ascent.ladder.tuned_levels[0].plan) | _level_attrs(job, ascent, level)
    if job.method == "truncation":
        del attrs["lag"]
    attrs["compile_seconds"] = loading + levels.compile_seconds
    attrs["backend"] = problem.backend
    if len(truncated.replicates):
        truncated, measured = _measured(job, ascent, truncated)
        attrs |= measured
    estimated = estimated_layout(problem)
    coords = data_groups(levels.model(0))[0]
    declined = ascent.ladder.declined
    result = build_truncated_result(
        estimated, truncated, attrs, coords=coords, groups=groups, reasons=explained(declined)
    )
    if refusal := named_refusal(estimated, declined, request.named):
        raise UnreliableEstimateError(refusal, result)
    return result


def _given_points(job: Job, level: int) -> np.ndarray | None:
    """`initvals` has the shapes of level 0, so later coordinates keep their initial values."""
    if job.initvals is None:
        return None
    first = job.levels.problem(0).layout
    given = read_initvals(job.levels.model(0), first, job.initvals)
    points = np.tile(job.levels.default_point(level), (len(given), 1))
    points[:, embedding(first, job.levels.problem(level).layout)] = given
    return points


def _survey(job: Job, pilots: Pilots, level: int) -> tuple[Survey, np.ndarray | None]:
    model, reading = job.levels.model(level), job.levels.prepared(level)
    ambition = min(job.request.target_ess, pilots.budget / PRICE_OF_A_DRAW)
    request = job.request._replace(draws=0, budget=pilots.budget, target_ess=ambition)
    return tune_and_survey(pilots, model, reading, request, _given_points(job, level))


def _truncate(run: Run, job: Job, ascent: Ascent) -> Truncated:
    request, problem, ladder = job.request, job.levels.problem(0), ascent.ladder
    layout = estimated_layout(problem)
    if ascent.cost > request.budget * job.cost(0) / 2:
        raise InvalidInputError(
            f"Tuning the levels took over half of `max_evaluations`={request.budget:,.0f}, and a "
            f"pilot is still to come. Raise it to {5 * ascent.cost / job.cost(0):,.0f} or more."
        )
    # Chains that need not meet go on growing after the finest level.
    finest = ladder.finest_level if job.method == "lagged" else None
    increments = Increments(
        draw_increments,
        ladder,
        layout,
        finest_level=None if finest is None else finest - ladder.base,
        measured_level=ascent.reached - ladder.base,
        prepare=prepare,
        first_level=ladder.base,
    )
    variance = np.where(ladder.declined, 0.0, ascent.variance)
    truncated = truncate(
        run,
        increments,
        ladder.increment_cost,
        PYTHON_SETTINGS if problem.calls_python else SETTINGS,
        survival=job.survival,
        scale=variance if variance.any() else None,
        replicates=request.replicates,
        target_mcse=np.sqrt(variance / (MARGIN * request.target_ess)),
        max_cost=request.budget * job.cost(0) - ascent.cost,
    )
    if truncated.refusal is None:
        return allow_for_plateaus(run, ladder, ascent.reached, ascent.variance, truncated)
    if isinstance(job.levels, OneLevel):
        cause = 'Chains of growing length did not settle: use method="lagged" or raise `burn_in`.'
        return truncated._replace(refusal=f"{cause} {truncated.refusal}")
    if ladder.finest_level is None and not len(truncated.replicates):
        remedy = "Or set `finest_level`, and estimate that level instead of the limit."
        return truncated._replace(refusal=f"{truncated.refusal} {remedy}")
    return truncated


def _posterior(
    run: Run, job: Job, ascent: Ascent, truncated: Truncated
) -> tuple[int | None, dict[str, xr.Dataset]]:
    """Draw from the deepest level seen at which that costs no more than the run has."""
    draws, last = job.request.draws, ascent.ladder.tuned_levels[-1]
    if not draws or truncated.refusal is not None:
        return None, {}
    spent = ascent.cost + float(truncated.attrs["pilot_cost"]) + truncated.stats["cost"].sum()
    evaluations = CHAINS * draws * last.thin * last.iteration_cost
    finest, seen = job.levels.finest_level, int(truncated.levels["level"][-1])
    deeper = range(last.level, 1 + (seen if finest is None else min(seen, finest)))
    affordable = [
        level
        for level in deeper
        if evaluations * job.cost(level) <= spent
        and CHAINS * draws * job.levels.problem(level).quantities.size <= MODEST_DRAWN_VALUES
    ]
    level = max(affordable, default=last.level)
    problem = job.levels.problem(level)
    check_draws(problem, job.request)
    with at_level(job.levels, level), np.errstate(all="ignore"):
        stored = run.remember(
            f"draws of level {level}", lambda: to_arrays(_draw(run, ascent, level, draws))
        )
    coords, groups = data_groups(job.levels.model(level))
    return level, groups | chain_groups(problem, from_arrays(Draws, stored), coords)


def _draw(run: Run, ascent: Ascent, level: int, draws: int) -> Draws:
    tuned_level, own = tuned_at_or_below(ascent.ladder.tuned_levels, level), LevelRun(run, level)
    pilots = Pilots(own, phase="Burn-in")
    chains, states = Chains(run.shared, tuned_level, level, pilots.rng()), []
    for _ in range(CHAINS):
        chains.start(0, tuned_level.draws)
        states.append(chains.sampler.state(0).copy())
    settled = pilots.advance(
        chains.spec, np.array(states), 1, SETTLING_DRAWS * tuned_level.thin
    ).last
    none = np.empty((CHAINS, 0, own.shared.quantities.size))
    return extend_draws(
        own, chains.spec, settled, Draws(none, none[..., 0], tuned_level.thin), draws
    )


def _measured(job: Job, ascent: Ascent, truncated: Truncated) -> tuple[Truncated, dict[str, Any]]:
    """Allow for what the run cannot have seen, and total its work."""
    first, stats, count = ascent.ladder.tuned_levels[0], truncated.stats, len(truncated.replicates)
    sizing = first.sizing._replace(variance=ascent.variance)
    mcse = standard_errors(truncated.mcse, sizing, count * first.plan.length)
    mcse[ascent.ladder.declined > 0] = np.nan
    ess = least_effective_size(sizing, mcse, count * first.plan.length)
    if truncated.refusal is None:
        warn_of_budget(job.request, count, int(truncated.attrs.get("replicates_wanted", 0)), ess, 6)
    tuning = (ascent.cost + float(truncated.attrs["pilot_cost"])) / job.cost(0)
    return truncated._replace(mcse=mcse), {
        "ess": ess,
        "evaluations": math.ceil(tuning + stats["cost"].sum() / job.cost(0)),
        "tuning_evaluations": math.ceil(tuning),
        "failure_rate": float(stats["failures"].sum() / stats["evaluations"].sum()),
    }


def _level_attrs(job: Job, ascent: Ascent, posterior_level: int | None) -> dict[str, Any]:
    attrs: dict[str, Any] = {"thin": ascent.ladder.tuned_levels[-1].thin}
    if isinstance(job.levels, OneLevel):
        return attrs
    finest = job.levels.finest_level
    attrs["target"] = "limit" if finest is None else f"level {finest}"
    attrs["base_level"] = ascent.ladder.base
    attrs["deepest_tuned_level"] = ascent.ladder.tuned_levels[-1].level
    known = {"finest_level": finest, "posterior_level": posterior_level}
    return attrs | {name: level for name, level in known.items() if level is not None}


def _levels_identity(job: Job) -> dict[str, Any]:
    finest = job.levels.finest_level
    compared = compared_levels(finest)
    prints = [
        model_facts(job.levels.model(level), job.levels.prepared(level)) for level in compared
    ]
    facts = {f"{name} of level {n}": x for n in compared for name, x in prints[n].items()}
    costs = repr([job.cost(level) for level in compared])
    law = "optimised" if job.survival is None else repr(job.survival[:64].tolist())
    return facts | {"finest_level": str(finest), "cost": costs, "law": law}


def _seen_chains(job: Job, seen: UnreliableChainsError) -> xr.DataTree:
    problem = job.levels.problem(seen.level)
    coords, groups = data_groups(job.levels.model(seen.level))
    drawn = draws_at(problem, seen.states)
    root = {"/": xr.Dataset(attrs={"posterior_level": seen.level})}
    return xr.DataTree.from_dict(root | groups | chain_groups(problem, drawn, coords))
