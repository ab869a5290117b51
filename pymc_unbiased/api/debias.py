"""`debias`: the limit of any sequence of approximations, without bias."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_unbiased.core.checks import one_of, positive_number, whole_number
from pymc_unbiased.core.declined import TOO_RARE
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.estimators.truncation import plain
from pymc_unbiased.estimators.truncation.arguments import check_function
from pymc_unbiased.estimators.truncation.costs import checked_cost, doubling_cost
from pymc_unbiased.estimators.truncation.draws import Increments, TruncationSettings
from pymc_unbiased.estimators.truncation.estimator import truncate
from pymc_unbiased.estimators.truncation.laws import MAX_LEVEL, SCHEMES, Law, tabulate_law
from pymc_unbiased.estimators.truncation.level_statistics import RATE_SLACK
from pymc_unbiased.estimators.truncation.plain import Increment
from pymc_unbiased.estimators.truncation.resuming import replay
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import RandomSeed, stream
from pymc_unbiased.model.labels import storable_labels
from pymc_unbiased.report.levels import report_outcome

MAX_ELEMENTS = 100_000
# A checkpoint knows an increment by its draws at this many levels.
COMPARED_LEVELS = 4


def debias(
    increment: Increment,
    *,
    replicates: int | None = None,
    target_mcse: float | None = None,
    scheme: str = "independent_sum",
    cost: Callable[[int], float] | None = None,
    law: Law | None = None,
    finest_level: int | None = None,
    pilot_draws: int = 256,
    cores: int | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Estimate the limit of a sequence of approximations, with no discretisation bias.

    Each replicate stops at a random level N, and divides each increment that it draws by the
    probability of drawing it. Variance and cost are both finite if the increments' mean square
    shrinks faster than their cost grows. A separate pilot checks that, and optimises the law of N.

    Parameters
    ----------
    increment : callable
        ``increment(level, rng)`` returns one draw, a number or an array, whose mean is that of
        approximation `level` minus that of approximation ``level - 1``; at level 0, that of the
        first approximation. All its randomness must come from `rng`. The labels of a pandas or
        xarray value are kept, and a dict gives one result for each of its names.
    replicates : int, optional
        The number of independent replicates.
    target_mcse : float, optional
        Instead, the absolute standard error to size the run for, in every element.
    scheme : {"independent_sum", "coupled_sum", "single_term"}
        The sums draw every level up to N, and "single_term" only level N. In "coupled_sum", each
        level of a replicate receives `rng` in the same state, so that they can follow one path.
    cost : callable, optional
        ``cost(level)`` is the relative cost of one draw; by default ``2**level``.
    law : float or callable, optional
        Your own law: ``law(level)`` is P(N ≥ level), and a ratio `q` stands for ``q**level``.
    finest_level : int, optional
        The last level. The target is then that approximation, not the limit.
    pilot_draws : int
        The draws at level 0 with which the pilot begins. Lower it if they are expensive.
    cores : int, optional
        The most processes to use; by default one for each core. Small jobs start none.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Where to run instead.
    checkpoint : path, optional
        A file in which work is saved. The same call resumes it, and a larger size extends it.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same result, whatever the cores or the executor.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    xarray.DataTree
        ``fit["estimate"]["value"]``, or the dict's names, with the ``mcse``, the ``replicates`` and
        their statistics, and the nodes that `level_summary` and `plot_levels` read.

    Raises
    ------
    UnreliableEstimateError
        If the increments shrink too slowly, or are too heavy-tailed or too rare for an error bar.

    References
    ----------
    Rhee and Glynn (2015), Unbiased estimation with square root convergence for SDE models.

    Examples
    --------
    >>> import pymc_unbiased as pmu
    >>> def increment(level, rng):
    ...     return rng.normal(1, 1) / 2**level
    >>> fit = pmu.debias(increment, target_mcse=0.05, random_seed=1)
    >>> round(float(fit["estimate"]["value"]))
    2
    """
    level_cost = doubling_cost if cost is None else cost
    check_function("increment", increment, "level", "rng")
    check_function("cost", level_cost, "level")
    if (replicates is None) == (target_mcse is None):
        raise InvalidInputError("Give either `replicates` or the absolute `target_mcse`.")
    if replicates is not None:
        replicates = whole_number("replicates", replicates, 2)
    if target_mcse is not None:
        target_mcse = positive_number("target_mcse", target_mcse)
    if finest_level is not None:
        finest_level = whole_number("finest_level", finest_level, 0, MAX_LEVEL)
    pilot_draws = whole_number("pilot_draws", pilot_draws, 8, 10**6)
    one_of("scheme", scheme, SCHEMES)
    survival = None if law is None else tabulate_law(law, scheme, finest_level)
    first = plain.named_parts(increment(0, stream(0, "shape")))
    layout, coords = _described(first)
    if coords:
        increment = functools.partial(_aligned, increment, first)
    levels = range(COMPARED_LEVELS)[: None if finest_level is None else finest_level + 1]
    plain.check_draws(increment, layout, levels[:2])
    is_random = plain.is_random(increment, layout, levels[:2])

    increments = Increments(plain.draw_plain, layout, layout, finest_level, may_be_rare=is_random)
    settings = TruncationSettings(pilot_draws, scheme=scheme, survival=survival)

    def identity() -> dict[str, str]:
        return {
            "estimator": f"debias, {scheme}",
            "increment": plain.fingerprint(increment, layout, levels),
            "cost": plain.digest([checked_cost(level_cost, level) for level in levels]),
            "law": "optimised" if survival is None else plain.digest(survival),
            "finest_level": str(finest_level),
            "pilot_draws": str(pilot_draws),
        }

    with Run(
        increment,
        identity=identity,
        recheck=functools.partial(replay, increment, increments, settings),
        random_seed=random_seed,
        cores=cores,
        executor=executor,
        checkpoint=checkpoint,
        progressbar=progressbar,
    ) as run:
        outcome = truncate(
            run,
            increments,
            level_cost,
            settings,
            scale=np.ones(layout.size),
            replicates=replicates,
            target_mcse=target_mcse or 0.0,
        )
    rate, error = (float(outcome.attrs[name]) for name in ("shrink_rate", "shrink_rate_error"))
    is_flat = finest_level is None and abs(rate) < RATE_SLACK and np.isfinite(error)
    if outcome.refusal and is_flat:
        hint = "`increment` must return the difference between two levels, and this hardly shrinks."
        outcome = outcome._replace(refusal=f"{hint} {outcome.refusal}")
    if finest_level is not None:
        outcome.attrs["finest_level"] = finest_level
    return report_outcome(layout, outcome, TOO_RARE * np.isnan(outcome.mcse), coords)


def _described(first: Mapping[str, Any]) -> tuple[Layout, dict[str, Any]]:
    """Return the names, shapes and labels of an increment."""
    fields = []
    coords: dict[str, pd.Index] = {}
    for name, value in first.items():
        if not isinstance(name, str) or not name or "/" in name:
            raise ModelError(f"`increment` returned the key {name!r}. Use text with no slash.")
        shape, dims = plain.as_numbers(value, 0).shape, []
        if isinstance(value, pd.Series | pd.DataFrame):
            names = [axis.name or f"{name}_dim_{number}" for number, axis in enumerate(value.axes)]
            value = xr.DataArray(value, dims=names)
        for dim in value.dims if isinstance(value, xr.DataArray) else ():
            dims.append(str(dim))
            labels = value[dim].to_index()
            if not labels.equals(coords.setdefault(str(dim), labels)):
                raise ModelError(
                    f"`increment` returned two sets of labels for {dim!r}. Rename one."
                )
        fields.append(Field(name, shape, dims=tuple(dims)))
    for name in sorted({*first, *coords} & {"replicate"} | {*first} & {*coords}):
        raise ModelError(f"The result would use the name {name!r} twice. Rename it in `increment`.")
    layout = Layout(fields)
    whole_number("The number of elements of an increment", layout.size, 1, MAX_ELEMENTS)
    return layout, {dim: storable_labels(dim, labels) for dim, labels in coords.items()}


def _aligned(
    increment: Increment, first: Mapping[str, Any], level: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Draw, and put labelled values in the order of the `first`."""
    parts = dict(plain.named_parts(increment(level, rng)))
    for name, value in parts.items():
        like: Any = first.get(name)
        try:
            if isinstance(value, xr.DataArray) and isinstance(like, xr.DataArray):
                value = value.transpose(*like.dims)
                indexes = [(value.get_index(dim), like.get_index(dim)) for dim in like.dims]
            elif isinstance(value, pd.Series | pd.DataFrame) and type(value) is type(like):
                indexes = list(zip(value.axes, like.axes, strict=True))
            else:
                continue
            if value.shape == like.shape and not all(a.equals(b) for a, b in indexes):
                places = np.ix_(*([own.get_loc(x) for x in wanted] for own, wanted in indexes))
                value = value.to_numpy()[places]
        except (KeyError, ValueError) as error:
            raise ModelError(
                f"The increment of `{name}` has other labels at level {level} than at level 0. "
                "Report the same quantities at every level."
            ) from error
        parts[name] = value
    return parts
