"""`estimate`: unbiased posterior means for a PyMC model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import xarray as xr

from pymc_unbiased.api.call import Call, read_one_level
from pymc_unbiased.api.driver import drive
from pymc_unbiased.api.keywords import explaining_keywords
from pymc_unbiased.core.request import Request
from pymc_unbiased.execution.seeds import RandomSeed
from pymc_unbiased.model.bambi import from_bambi, with_interface
from pymc_unbiased.model.reading import find_model
from pymc_unbiased.report.structure import with_structure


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
        Further expressions of the model's variables, by name, such as ``{"p": tau > 1}``. They
        may hold fresh draws, from `predictive` or ``.dist()``.
    target_ess : float, default 2500
        Aim for standard errors as small as this many independent draws would give, for every
        quantity. Easy models often get far more.
    replicates : int, optional
        Run this many independent replicates instead.
    max_evaluations : int, optional
        A budget in evaluations of the log density, tuning included. It sizes the run beforehand
        and never cuts a replicate, so it holds on average. Draws get only what is left, so
        there may be fewer.
    draws : int, default 1000
        The length of the four chains in the `posterior` group. They are thinned to reach a bulk and
        tail ESS of this or `target_ess`, whichever is less.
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
        With `estimate`, `mcse`, `sd`, `mcse_sd`, `replicates` and `replicate_stats`, and the groups
        of a result of `pm.sample`.

    Raises
    ------
    UnreliableEstimateError
        If the run shows that its error bars would not hold.

    References
    ----------
    Jacob, O'Leary and Atchadé (2020), Unbiased Markov chain Monte Carlo methods with couplings.
    For "truncation", Glynn and Rhee (2014), Exact estimation for Markov chain equilibrium
    expectations.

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
    request = Request.checked(
        method,
        target_ess,
        replicates,
        max_evaluations,
        draws,
        burn_in,
        lag,
        length,
        max_meeting_time,
    )
    model = find_model(from_bambi(model))
    levels = read_one_level(model, var_names, quantities, step, method)
    if var_names is None:
        request = request._replace(named=tuple(quantities or ()))
    result = drive(
        Call(levels, request, initvals),
        random_seed=random_seed,
        cores=cores,
        executor=executor,
        checkpoint=checkpoint,
        progressbar=progressbar,
    )
    if request.draws:
        result = with_structure(result, model, quantities=quantities)
    return with_interface(model, result)
