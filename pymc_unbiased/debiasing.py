"""`debias`: the limit of any sequence of approximations, without bias."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_unbiased.core.checks import as_reals, one_of, positive_number, whole_number
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.estimators.truncation import SCHEMES, Increments, Law, tabulate_law, truncate
from pymc_unbiased.estimators.truncation.costs import checked_cost, doubling_cost
from pymc_unbiased.estimators.truncation.laws import MAX_LEVEL
from pymc_unbiased.execution.run import Arrays, Run
from pymc_unbiased.execution.seeds import RandomSeed, stream
from pymc_unbiased.report.levels import build_truncated_result

MAX_ELEMENTS = 100_000

type Increment = Callable[[int, np.random.Generator], ArrayLike]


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
    probability of drawing it (Rhee and Glynn's estimators). Variance and cost are both finite if
    the increments' mean square shrinks faster than their cost grows. A separate pilot checks
    that, and optimises the law of N.

    Parameters
    ----------
    increment : callable
        ``increment(level, rng)`` returns one draw, a number or an array, whose mean is that of
        approximation `level` minus that of approximation ``level - 1``; at level 0, that of the
        first approximation. All its randomness must come from `rng`. The labels of a pandas or
        xarray value are kept.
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
        ``fit["estimate"]["value"]``, its ``mcse``, the ``replicates`` and their statistics, and
        the nodes that `level_summary` and `plot_levels` read.

    Raises
    ------
    UnreliableEstimateError
        If the increments shrink too slowly, or a level's tails are too heavy for an error bar.

    Examples
    --------
    >>> import pymc_unbiased as pmu
    >>> def increment(level, rng):
    ...     return rng.normal(1, 1) / 2**level
    >>> fit = pmu.debias(increment, target_mcse=0.05, random_seed=1)
    >>> round(float(fit["estimate"]["value"]))
    2
    """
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
    level_cost = doubling_cost if cost is None else cost
    for name, function in [("increment", increment), ("cost", level_cost)]:
        if not callable(function):
            raise InvalidInputError(f"`{name}` must be a function of the level, not {function!r}.")
    survival = None if law is None else tabulate_law(law, scheme, finest_level)
    field, coords = _described(increment(0, stream(0, "shape")))
    layout = Layout([field])
    levels = range(4 if finest_level is None else min(4, finest_level + 1))
    _check_repeatable(increment, field.shape, levels[:2])

    def identity() -> dict[str, str]:
        return {
            "estimator": f"debias, {scheme}",
            "increment": _digest(*(_probe(increment, field.shape, level) for level in levels)),
            "cost": _digest([checked_cost(level_cost, level) for level in levels]),
            "law": "optimised" if survival is None else _digest(survival),
            "finest_level": str(finest_level),
            "pilot_draws": str(pilot_draws),
        }

    with Run(
        increment,
        identity=identity,
        random_seed=random_seed,
        cores=cores,
        executor=executor,
        checkpoint=checkpoint,
        progressbar=progressbar,
    ) as run:
        truncated = truncate(
            run,
            Increments(_draw, field.shape, layout, finest_level),
            level_cost,
            scheme=scheme,
            survival=survival,
            scale=np.ones(layout.size),
            replicates=replicates,
            target_mcse=target_mcse,
            pilot_draws=pilot_draws,
        )
    attrs = {} if finest_level is None else {"finest_level": finest_level}
    return build_truncated_result(layout, truncated, attrs, coords=coords)


def _draw(
    increment: Increment, shape: tuple[int, ...], level: int, count: int, rng: np.random.Generator
) -> Arrays:
    values = np.empty((count, *shape))
    for row in range(count):
        value = increment(level, rng)
        if shape or not isinstance(value, float):
            value = _as_numbers(value, level)
            if value.shape != shape:
                raise ModelError(
                    f"The increment of `value` has shape {value.shape} at level {level}, but had "
                    f"{shape} at level 0. Report the same quantities at every level."
                )
        values[row] = value
    return {"value": values.reshape(count, -1)}


def _as_numbers(value: ArrayLike, level: int) -> np.ndarray:
    if (array := as_reals(value)) is not None:
        return array.astype(float, copy=False)
    raise ModelError(
        f"`increment` must return a real number or an array of them, but at level {level} it "
        f"returned {value!r:.80}."
    )


def _described(value: Any) -> tuple[Field, dict[str, Any]]:
    """Return the shape and labels of an increment."""
    array = _as_numbers(value, 0)
    whole_number("The number of elements of an increment", array.size, 1, MAX_ELEMENTS)
    if isinstance(value, pd.Series | pd.DataFrame):
        names = [axis.name or f"value_dim_{number}" for number, axis in enumerate(value.axes)]
        value = xr.DataArray(value, dims=names)
    if not isinstance(value, xr.DataArray):
        return Field("value", array.shape), {}
    dims = tuple(map(str, value.dims))
    return Field("value", array.shape, dims=dims), {dim: value[dim].values for dim in dims}


def _check_repeatable(increment: Increment, shape: tuple[int, ...], levels: range) -> None:
    """Workers would each get a copy of any other generator, and repeat one another's draws."""
    first, second = (
        np.vstack([_draw(increment, shape, at, 1, stream(0, "again"))["value"] for at in levels])
        for _ in range(2)
    )
    # An iterative solver that starts from its last solution may differ in the last digits.
    if np.isfinite([first, second]).all() and np.any(abs(first - second) > 1e-5 * abs(first).max()):
        raise ModelError(
            "`increment` gave different values for the same level and the same `rng`. Draw all "
            "its randomness from `rng`, and none from `np.random` or a generator of its own."
        )


def _probe(increment: Increment, shape: tuple[int, ...], level: int) -> np.ndarray:
    """Draw enough to tell this function from another, whatever its code or data look like."""
    rng = stream(0, "identity", level)
    values = _draw(increment, shape, level, 2, rng)["value"]
    if np.all(values[0] == values[1]) or np.all(values * 1024 % 1 == 0):
        return _draw(increment, shape, level, 256 >> 2 * level, rng)["value"]
    return values


def _digest(*arrays: ArrayLike) -> str:
    """Hash ten digits, since another machine may round the last few differently."""
    text = " ".join(f"{number:.9e}" for array in arrays for number in np.ravel(array))
    return hashlib.sha256(text.encode()).hexdigest()
