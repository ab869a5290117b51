"""The stages that `estimate` and `estimate_multilevel` share."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_unbiased.core.checks import positive_number, whole_number
from pymc_unbiased.core.declined import named_refusal
from pymc_unbiased.core.errors import InvalidInputError, UnreliableChainsError
from pymc_unbiased.core.kernel_spec import KernelSpec
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.plan import Plan
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import log_densities
from pymc_unbiased.estimators.tails import judge_tails
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.reading import PreparedModel
from pymc_unbiased.model.starts import no_density_error
from pymc_unbiased.report.result import labelled
from pymc_unbiased.steps.choices import check_bound, first_kernel
from pymc_unbiased.tuning.modes.starts import finite_starts
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.survey import CHAINS, Survey
from pymc_unbiased.tuning.tuner import tune

METHODS = ("lagged", "truncation")
MOST_DRAWN_VALUES, MOST_ESS = 1_000_000_000, 1e10


class Draws(NamedTuple):
    values: np.ndarray
    log_density: np.ndarray
    thin: int


def check_request(
    target_ess: float,
    replicates: int | None,
    max_evaluations: int | None,
    draws: int,
    burn_in: int | None,
    lag: int | None,
    length: int | None,
    max_meeting_time: int,
) -> Request:
    def optional(name: str, value: int | None, minimum: int) -> int | None:
        return None if value is None else whole_number(name, value, minimum, 10**15)

    if replicates is not None and max_evaluations is not None:
        raise InvalidInputError("`replicates` and `max_evaluations` each size the run. Give one.")
    return Request(
        target_ess=positive_number("target_ess", target_ess, MOST_ESS),
        replicates=optional("replicates", replicates, 2),
        budget=optional("max_evaluations", max_evaluations, 1) or math.inf,
        draws=whole_number("draws", draws),
        burn_in=optional("burn_in", burn_in, 0),
        lag=optional("lag", lag, 1),
        length=optional("length", length, 1),
        limit=whole_number("max_meeting_time", max_meeting_time, 1, 10**15),
    )


def check_draws(problem: Any, request: Request) -> None:
    if CHAINS * request.draws * problem.quantities.size > MOST_DRAWN_VALUES:
        raise InvalidInputError(
            f"`draws`={request.draws:,} would store more than {MOST_DRAWN_VALUES:,} values. "
            "Lower it, or choose fewer `var_names`."
        )


def tune_and_survey(
    pilots: Pilots, model: Any, reading: PreparedModel, request: Request, given: np.ndarray | None
) -> tuple[Survey, np.ndarray | None]:
    """Return the survey of a tuned kernel, and the evaluated states at the `given` points."""
    problem = reading.problem
    layout = problem.layout
    anchors = layout.flatten(reading.starts.default)[None]
    if given is not None:
        anchors = np.vstack([anchors, given])
        for point in given[~np.isfinite(log_densities(pilots.evaluate(given)))]:
            raise no_density_error(model, layout, point, "at `initvals`")

    def find_starts(count: int) -> np.ndarray:
        states = finite_starts(pilots, reading.starts.dispersed, anchors, count)
        if states is None:
            raise no_density_error(model, layout, anchors[0], "at any start that was tried")
        return states

    found = tune(pilots, first_kernel(model, reading), find_starts, request)
    starts = None if given is None else pilots.evaluate(given, found.kernel.transport)
    found = found.declining(judge_tails(pilots, found))
    if refusal := named_refusal(problem.quantities, found.declined, request.named):
        raise UnreliableChainsError(refusal, found.states)
    check_bound(problem, reading.choice, found.states)
    return found, starts


def posterior_draws(run: Run, found: Survey, draws: int) -> Draws:
    """Take the survey's chains as the posterior draws, and continue them if they are short."""
    begun = Draws(found.values[:, :draws], log_densities(found.states[:, :draws]), found.thin)
    return extend_draws(run, found.kernel.spec(), found.states[:, -1], begun, draws)


def extend_draws(run: Run, spec: KernelSpec, states: np.ndarray, begun: Draws, draws: int) -> Draws:
    """Run chains on from `states` until each has `draws` draws."""
    pilots, values, logps = Pilots(run, phase="Draws"), [begun.values], [begun.log_density]
    stretch = max(1, 2**20 // states.shape[-1])
    for done in range(begun.values.shape[1], draws, stretch):
        trace = pilots.advance(spec, states, min(stretch, draws - done), begun.thin)
        values.append(quantities_at(run.shared, trace.states))
        logps.append(log_densities(trace.states))
        states = trace.last
    return Draws(np.concatenate(values, axis=1), np.concatenate(logps, axis=1), begun.thin)


def draws_at(problem: Any, states: np.ndarray) -> Draws:
    """Return evaluated states, such as those behind a refusal, as unthinned draws."""
    return Draws(quantities_at(problem, states), log_densities(states), 1)


def estimated_layout(problem: Any) -> Layout:
    return Layout(x for x in problem.quantities if x.name in problem.estimated_names)


def chain_groups(problem: Any, draws: Draws, coords: Mapping[str, Any]) -> dict[str, xr.Dataset]:
    dims = ("chain", "draw")
    posterior = labelled(problem.quantities, draws.values, dims, coords, restore_dtypes=True)
    stats = xr.Dataset({"lp": (dims, draws.log_density)}, {dim: posterior[dim] for dim in dims})
    return {"posterior": posterior, "sample_stats": stats}


def kernel_attrs(plan: Plan) -> dict[str, int | float]:
    return {
        "burn_in": plan.burn_in,
        "lag": plan.lag,
        "length": plan.length,
        "step_size": float(plan.spec.moves["step"][-1]),
        "trajectory_angle": float(plan.spec.moves["angle"][-1]),
        "modes": len(plan.spec.weight),
    }


def warn_of_budget(request: Request, count: int, wanted: int, ess: float, stacklevel: int) -> None:
    if count < wanted and ess < request.target_ess:
        warnings.warn(
            f"`max_evaluations` allowed {count:,} of the {wanted:,} replicates that `target_ess`="
            f"{request.target_ess:,.0f} needs, so the effective sample size is about {ess:,.0f}. "
            "The estimates are still unbiased, with wider error bars.",
            stacklevel=stacklevel,
        )
