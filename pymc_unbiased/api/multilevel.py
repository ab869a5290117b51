"""`estimate_multilevel`: posterior means with neither burn-in nor discretisation bias."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import xarray as xr

from pymc_unbiased.api.call import Call, read_levels
from pymc_unbiased.api.driver import drive
from pymc_unbiased.api.keywords import explaining_keywords
from pymc_unbiased.core.checks import whole_number
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.request import Request
from pymc_unbiased.estimators.truncation.arguments import check_function
from pymc_unbiased.estimators.truncation.costs import checked_cost, doubling_cost
from pymc_unbiased.estimators.truncation.laws import Law, tabulate_law
from pymc_unbiased.execution.seeds import RandomSeed

DEEPEST_FINEST_LEVEL = 1000


@explaining_keywords
def estimate_multilevel(
    model_at_level: Callable[[int], Any],
    *,
    finest_level: int | None = None,
    cost: Callable[[int], float] | None = None,
    law: Law | None = None,
    var_names: str | Iterable[str] | None = None,
    quantities: None = None,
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
    initvals: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    cores: int | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Estimate posterior means in the limit of ever finer models, without bias.

    Each replicate estimates a coarse level, and the gaps between levels up to a random one.
    Variance and cost are both finite if the square of a level's error falls faster than its cost
    grows. A separate pilot checks that, and chooses how often each level is visited.

    Parameters
    ----------
    model_at_level : callable
        ``model_at_level(level)`` returns a `pm.Model` for level 0, 1, 2, …, the same one whenever
        it is called. Levels may refine a solver, add modes, or both. Free variables keep their
        names, and may grow along their leading axis.
    finest_level : int, optional
        The last level. The target is then its posterior, not the limit.
    cost : callable, optional
        ``cost(level)`` is the relative cost of one evaluation; by default ``2**level``.
    law : float or callable, optional
        Your own law of the truncation level N: ``law(level)`` is P(N ≥ level), and a ratio `q`
        stands for ``q**level``. The sum then begins from level 0.
    var_names : str or list of str, optional
        The free variables and Deterministics to estimate; by default, those that keep their shape
        over the first four levels.
    quantities : None
        Expressions belong to one model, so use Deterministics instead.
    max_evaluations : int, optional
        A budget in evaluations of level 0, in which other levels count by their `cost`.
    draws : int, default 1000
        The length of four ordinary chains, from the level ``attrs["posterior_level"]``. They have
        that level's discretisation bias.
    step : class or functools.partial, optional
        `PCN` or `CoupledIndependence`. By default the kernel is chosen from the model.
    method : {"lagged", "truncation"}, default "lagged"
        Chains that meet, or chains whose length grows with the level and that need not meet.
    initvals : mapping or list of mappings, optional
        Where the coupled chains start, by name, in the shapes of level 0.
    target_ess, replicates, burn_in, lag, length, max_meeting_time
        As for `estimate`.
    cores, executor, checkpoint, random_seed, progressbar
        As for `estimate`.

    Returns
    -------
    xarray.DataTree
        As from `estimate`, with the nodes that `level_summary` and `plot_levels` read.
        ``attrs["target"]`` is "limit" or names the finest level.

    Raises
    ------
    UnreliableEstimateError
        If the gaps between levels do not shrink faster than their cost grows, or levels agree
        exactly and then differ too deep to reach.
    ModelError
        If a level fails, or does not fit the one before.

    References
    ----------
    Agapiou, Roberts and Vollmer (2018), Unbiased Monte Carlo: posterior estimation for
    intractable/infinite-dimensional models. Rhee and Glynn (2015), Unbiased estimation with
    square root convergence for SDE models.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> def model_at_level(level):
    ...     steps = 2 ** (level + 1)
    ...     with pm.Model() as model:
    ...         rate = pm.Normal("rate")
    ...         pm.Normal("y", (1 + pm.math.tanh(rate) / steps) ** steps, 0.3, observed=1.5)
    ...     return model
    >>> fit = pmu.estimate_multilevel(model_at_level, random_seed=1, progressbar=False)
    >>> round(float(fit.estimate["rate"]), 1)
    0.4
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
    request = request._replace(named=() if var_names is None else None)
    cost = doubling_cost if cost is None else cost
    check_function("model_at_level", model_at_level, "level")
    check_function("cost", cost, "level")
    if quantities is not None:
        raise InvalidInputError(
            "`quantities` belong to one model. Add a pm.Deterministic at every level instead."
        )
    if finest_level is not None:
        finest_level = whole_number("finest_level", finest_level, 0, DEEPEST_FINEST_LEVEL)
    last = finest_level if method == "lagged" else None
    survival = None if law is None else tabulate_law(law, "independent_sum", last)
    levels = read_levels(model_at_level, finest_level, var_names, step)
    return drive(
        Call(levels, request, initvals, functools.partial(checked_cost, cost), survival),
        random_seed=random_seed,
        cores=cores,
        executor=executor,
        checkpoint=checkpoint,
        progressbar=progressbar,
    )
