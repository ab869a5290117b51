"""`estimate`: unbiased posterior means for a PyMC model."""

import functools
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_unbiased.api.by_levels import Job, estimate_by_levels
from pymc_unbiased.api.identity import model_facts, recheck_models, settings_facts
from pymc_unbiased.api.keywords import explaining_keywords
from pymc_unbiased.api.stages import (
    METHODS,
    Draws,
    chain_groups,
    check_draws,
    check_request,
    draws_at,
    estimated_layout,
    kernel_attrs,
    posterior_draws,
    tune_and_survey,
    warn_of_budget,
)
from pymc_unbiased.core.checks import one_of
from pymc_unbiased.core.declined import explained, named_refusal
from pymc_unbiased.core.errors import UnreliableChainsError, UnreliableEstimateError
from pymc_unbiased.core.plan import Plan, from_arrays, to_arrays
from pymc_unbiased.core.request import Request
from pymc_unbiased.estimators.error_bars import least_effective_size, pooled_errors, standard_errors
from pymc_unbiased.estimators.lagged import replicate, resumed_count
from pymc_unbiased.estimators.planning import make_plan
from pymc_unbiased.estimators.reliability import judge_quantities, trapped_chains
from pymc_unbiased.estimators.sizing import Sizing, count_replicates
from pymc_unbiased.estimators.truncation.costs import doubling_cost
from pymc_unbiased.execution.progress import compiling
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import RandomSeed
from pymc_unbiased.kernels.sampler import FAILURES
from pymc_unbiased.model.bambi import from_bambi, with_interface
from pymc_unbiased.model.levels import OneLevel
from pymc_unbiased.model.reading import PreparedModel, data_groups, find_model, read_model
from pymc_unbiased.model.starts import read_initvals
from pymc_unbiased.report.result import build_result
from pymc_unbiased.steps.choices import first_kernel, read_step
from pymc_unbiased.tuning.pilots import Pilots, load_kernels


class Tuning(NamedTuple):
    plan: Plan
    sizing: Sizing
    draws: Draws


@explaining_keywords
def estimate(
    model: Any = None,
    *,
    var_names: str | Iterable[str] | None = None,
    quantities: Mapping[str, Any] | None = None,
    target_ess: float = 2500,
    replicates: int | None = None,
    max_evaluations: int | None = None,
    draws: int = 1000,
    step: Any = None,
    method: str = "lagged",
    burn_in: int | None = None,
    lag: int | None = None,
    length: int | None = None,
    max_meeting_time: int = 10_000,
    initvals: Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | None = None,
    cores: int | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Estimate posterior means without burn-in bias, with honest standard errors.

    Pilots from dispersed starts tune a Markov kernel, which is then frozen. Each replicate runs
    two coupled chains until they meet, and their differences cancel the bias of the start.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model on the context stack. A Bambi model is reported as by its `fit`.
    var_names : str or list of str, optional
        The free variables and Deterministics to estimate; by default, all.
    quantities : mapping, optional
        Further expressions of the model's variables, by name, such as ``{"p": tau > 1}``.
    target_ess : float, default 2500
        Aim for standard errors as small as this many independent draws would give, for every
        quantity. Easy models often get far more.
    replicates : int, optional
        Run this many independent replicates instead.
    max_evaluations : int, optional
        A budget in evaluations of the log density, tuning included. It sizes the run beforehand
        and never cuts a replicate, so it holds on average. Draws that tuning did not already
        make cost extra: pass ``draws=0`` to go without.
    draws : int, default 1000
        The length of the four ordinary chains in the `posterior` group.
    step : step method, optional
        `PCN`, `CoupledIndependence` or `ExactMH`, as an instance, a class or a
        `functools.partial`. By default the kernel is chosen from the model.
    method : {"lagged", "truncation"}, default "lagged"
        Chains that meet, or chains of random length that only draw together.
    burn_in, lag, length : int, optional
        Iterations skipped, between the two chains, and averaged in a replicate. They are tuned
        unless given, and any values are unbiased.
    max_meeting_time : int, default 10,000
        Refuse if a pair is still apart after this many iterations. The pilots' patience grows
        in proportion.
    initvals : mapping or list of mappings, optional
        Where the coupled chains start; by default, at random draws of the pilots.
    cores : int, optional
        The most processes to use; by default, the machine's. Small jobs use one.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Where to run the work instead.
    checkpoint : path, optional
        Save tuning and finished replicates here, and resume from what is there.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same result, whatever the cores or the executor.
    progressbar : bool, default True

    Returns
    -------
    xarray.DataTree
        With `estimate`, `mcse`, `replicates` and `replicate_stats`, and the groups of a result
        of `pm.sample`.

    Raises
    ------
    UnreliableEstimateError
        If the run gives evidence that its error bars would not hold.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> with pm.Model():
    ...     rate = pm.Gamma("rate", 2, 1)
    ...     fit = pmu.estimate(quantities={"high": rate > 3}, random_seed=1, progressbar=False)
    >>> round(float(fit.estimate["rate"]), 1)
    2.0
    """
    request = check_request(
        target_ess, replicates, max_evaluations, draws, burn_in, lag, length, max_meeting_time
    )
    one_of("method", method, METHODS)
    model, started = find_model(from_bambi(model)), time.process_time()
    choice = read_step(step, model)
    reading = read_model(model, var_names, quantities, choice=choice, recentre=method == "lagged")
    if var_names is None:
        request = request._replace(named=tuple(quantities or ()))
    execution: dict[str, Any] = {
        "random_seed": random_seed,
        "cores": cores,
        "executor": executor,
        "checkpoint": checkpoint,
        "progressbar": progressbar,
    }
    if method == "truncation":
        single = OneLevel(model, reading, time.process_time() - started)
        job = Job(single, request, method, initvals, doubling_cost)
        return with_interface(model, estimate_by_levels(job, **execution))
    problem = reading.problem
    check_draws(problem, request)
    given = None if initvals is None else read_initvals(model, problem.layout, initvals)
    with compiling(progressbar):
        load_kernels(problem)
        first_kernel(model, reading)
    compile_seconds = time.process_time() - started
    coords, groups = data_groups(model)

    def identity() -> dict[str, Any]:
        return model_facts(model, reading) | settings_facts(request, method, given)

    recheck = functools.partial(recheck_models, at_level=lambda level: (model, reading))
    with Run(problem, identity=identity, recheck=recheck, **execution) as run:
        try:
            with np.errstate(all="ignore"):
                stored = run.remember(
                    "tuning", lambda: to_arrays(_tune(run, model, reading, request, given))
                )
            plan, sizing, drawn = from_arrays(Tuning, stored)
            count, wanted = count_replicates(sizing, request)
            count = resumed_count(run, "Replicates", plan, sizing, request, count)
            found = replicate(run, "Replicates", plan._replace(limit=request.limit), count)
        except UnreliableChainsError as error:
            seen = draws_at(problem, error.states)
            error.result = xr.DataTree.from_dict(groups | chain_groups(problem, seen, coords))
            raise

    values, iterations = found["values"], count * plan.length
    with np.errstate(all="ignore"):
        declined = judge_quantities(sizing, values)
        mcse = standard_errors(pooled_errors(values, sizing), sizing, iterations)
    mcse[declined > 0] = np.nan
    ess = least_effective_size(sizing, mcse, iterations)
    evaluations = sizing.spent + int(found["cost"].sum())
    attrs: dict[str, int | float | str] = {
        "method": method,
        "seed": run.seed,
        "start": "pilot" if given is None else "initvals",
        **kernel_attrs(plan),
        "thin": drawn.thin,
        "ess": ess,
        "evaluations": evaluations,
        "tuning_evaluations": sizing.spent,
        "failure_rate": (sizing.failures + int(found["tally"][FAILURES])) / evaluations,
        "compile_seconds": compile_seconds,
        "backend": problem.backend,
    }
    warn_of_budget(request, count, wanted, ess, 4)
    estimated = estimated_layout(problem)
    stats = {name: found[name] for name in ("meeting_time", "cost")}
    groups = groups | chain_groups(problem, drawn, coords) if request.draws else {}
    result = build_result(
        estimated, values, stats, attrs, coords, mcse, groups, reasons=explained(declined)
    )
    if reason := trapped_chains(sizing, found["meeting_time"]):
        raise UnreliableEstimateError(reason, result)
    if refusal := named_refusal(estimated, declined, request.named):
        raise UnreliableEstimateError(refusal, result)
    return with_interface(model, result)


def _tune(
    run: Run, model: Any, reading: PreparedModel, request: Request, given: np.ndarray | None
) -> Tuning:
    pilots = Pilots(run, request.budget)
    found, starts = tune_and_survey(pilots, model, reading, request, given)
    return Tuning(
        *make_plan(pilots, found, request, starts), posterior_draws(run, found, request.draws)
    )
