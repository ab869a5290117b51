"""The stages of `estimate` and `estimate_multilevel`, from a checked call to its result."""

import functools
import time
import warnings
from typing import Any

import numpy as np
import xarray as xr

from pymc_unbiased.api.call import Call
from pymc_unbiased.api.identity import call_facts, recheck_models
from pymc_unbiased.core.declined import named_refusal
from pymc_unbiased.core.errors import UnreliableChainsError, UnreliableEstimateError
from pymc_unbiased.core.jit.lazy import lazy_seconds
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.outcome import Outcome
from pymc_unbiased.estimators.error_bars import least_effective_size, standard_errors
from pymc_unbiased.estimators.multilevel.estimator import MultilevelEstimator
from pymc_unbiased.estimators.multilevel.learned_estimator import LearnedLevelsEstimator
from pymc_unbiased.estimators.posterior_draws import check_draws
from pymc_unbiased.estimators.single_level import LaggedEstimator
from pymc_unbiased.estimators.surrogate import SurrogateEstimator
from pymc_unbiased.execution.progress import compiling
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.reading import data_groups
from pymc_unbiased.report.levels import report_outcome
from pymc_unbiased.report.result import chain_groups
from pymc_unbiased.tuning.pilots import quantities_at

type Estimator = LaggedEstimator | MultilevelEstimator


def drive(call: Call, **execution: Any) -> xr.DataTree:
    """Compile, tune, replicate, draw, judge and report. `execution` holds the keywords of `Run`."""
    levels, request, problem = call.levels, call.request, call.levels.problem(0)
    layout = Layout(x for x in problem.quantities if x.name in problem.estimated_names)
    coords = data_groups(levels.model(0))[0]
    check_draws(problem, request.draws)
    estimator: Estimator = LaggedEstimator(problem, request)
    if not call.is_plain:
        estimator = MultilevelEstimator(
            levels, request, layout, call.cost, call.survival, not call.is_multilevel
        )
    start = "pilot" if call.given_points(0) is None else "initvals"

    started = time.process_time()
    with compiling(execution["progressbar"]):
        call.compile()
        estimator.compile()
    # Moves are compiled as they are first made, so that time is added at the end.
    loading = time.process_time() - started - lazy_seconds()

    identity = functools.partial(call_facts, call)
    recheck = functools.partial(recheck_models, levels)
    with Run(estimator.shared, identity=identity, recheck=recheck, **execution) as run:
        try:
            estimator = _tuned(call, run, estimator)
            outcome = estimator.replicate(run)
            draws = estimator.draw(run, outcome) if request.draws else None
        except UnreliableChainsError as error:
            raise _with_chains(call, error) from None

    attrs: dict[str, Any] = estimator.attrs | {
        "starts": estimator.sizing.starts,
        "method": request.method,
        "seed": run.seed,
        "start": start,
    }
    loading += lazy_seconds() + levels.compile_seconds
    attrs |= {"compile_seconds": loading, "backend": problem.backend}
    groups = {}
    if draws is not None:
        groups = _groups(call, draws.level, draws.values, draws.headers)
        attrs["evaluations"] = int(outcome.attrs["evaluations"]) + draws.evaluations
        attrs["target_draw_ess"] = request.draw_ess
        attrs |= {"posterior_level": draws.level} if call.is_multilevel else {}
    outcome = _with_error_bars(estimator, outcome._replace(attrs=outcome.attrs | attrs))
    declined = estimator.sizing.declined
    result = report_outcome(layout, outcome, declined, coords, groups)
    if refusal := named_refusal(layout, declined, request.named):
        raise UnreliableEstimateError(refusal, result)
    return result


def _tuned(call: Call, run: Run, chains: Estimator) -> Estimator:
    """Learn a surrogate if one may fit. Otherwise tune `chains`, from what that found."""
    if call.may_learn and isinstance(chains, MultilevelEstimator):
        learned = LearnedLevelsEstimator(
            call.levels, call.request, chains.layout, call.cost, call.survival, False
        )
        if learned.learn(run, call.search):
            return learned
        chains.spent = learned.spent
    elif call.may_learn:
        learner = SurrogateEstimator(run.shared, call.request)
        if (attempt := learner.learn(run, call.search)) is None:
            return learner
        call = call._replace(attempt=attempt)
    chains.tune(run, call.survey)
    return chains


def _with_error_bars(estimator: Estimator, outcome: Outcome) -> Outcome:
    """Allow for what the run cannot have seen, and warn if it was held short of its target."""
    sizing, count, target = estimator.sizing, len(outcome.replicates), estimator.request.target_ess
    if not count:
        return outcome
    iterations = count * estimator.plan.length
    mcse = np.where(sizing.declined, np.nan, standard_errors(outcome.mcse, sizing, iterations))
    ess = least_effective_size(sizing, mcse, iterations)
    if outcome.refusal is None and count < outcome.wanted and ess < target:
        warnings.warn(
            f"`max_evaluations` allowed {count:,} of the {outcome.wanted:,} replicates that "
            f"`target_ess`={target:,.0f} needs, so the effective sample size is about {ess:,.0f}. "
            "The estimates are still unbiased, with wider error bars.",
            stacklevel=5,
        )
    return outcome._replace(mcse=mcse, attrs=outcome.attrs | {"ess": ess})


def _groups(
    call: Call, level: int, values: np.ndarray, states: np.ndarray
) -> dict[str, xr.Dataset]:
    """Return the groups of a result of `pm.sample`, for chains on a level."""
    coords, data = data_groups(call.levels.model(level))
    return data | chain_groups(call.levels.problem(level).quantities, values, states, coords)


def _with_chains(call: Call, error: UnreliableChainsError) -> UnreliableEstimateError:
    values = quantities_at(call.levels.problem(error.level), error.states)
    result = xr.DataTree.from_dict(_groups(call, error.level, values, error.states))
    result.attrs["posterior_level"] = error.level
    return UnreliableEstimateError(str(error), result)
