"""Help to choose the budget of a misspecification bound."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_unbiased.bounds.arguments import check_is_event, one_level
from pymc_unbiased.bounds.draws.budgets import kl_of_log_ratio, kl_to_move_mean, kl_to_move_quantile
from pymc_unbiased.bounds.draws.quantity import Quantity, Side
from pymc_unbiased.bounds.draws.regression import Regression
from pymc_unbiased.bounds.gibbs import Budget
from pymc_unbiased.core.checks import non_negative_number, one_of
from pymc_unbiased.core.errors import InvalidInputError, UnreliableEstimateError
from pymc_unbiased.model.comparison import Comparison
from pymc_unbiased.report.draws import Names, as_dataset, by_chain, element_template, select_draws
from pymc_unbiased.report.sides import as_array, as_tree, label_sides, refuse_reserved
from pymc_unbiased.report.source import Source, Support, per_element


def kl_between(
    data: Any, model: Any, alternative: Any, *, compile_kwargs: Mapping[str, Any] | None = None
) -> xr.DataArray:
    """Estimate KL(alternative's posterior ‖ model's posterior), from the model's draws alone.

    Priors, likelihoods and Potentials all count, and the transforms may differ. The budget
    covers functions of the free variables. It does not cover predictions that pass through a
    changed likelihood.

    Parameters
    ----------
    data : DataTree
        Posterior draws of every free variable of `model`.
    model, alternative : pymc.Model
        Two models with the same free variables.
    compile_kwargs : dict, optional
        Passed on to PyTensor, as in ``pm.compute_log_likelihood``.

    Returns
    -------
    xarray.DataArray
        One number, ready to pass as `kl`. Its coordinates hold ``mcse``, the reliability figures
        and a ``reason``, and ``max_ratio``, the largest density ratio at any draw. It is infinite
        if the alternative has mass where the model has none.

    Raises
    ------
    UnreliableEstimateError
        If the alternative lies too far from the draws to be measured by them.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("mu")
    >>> with pm.Model() as alternative:
    ...     _ = pm.Normal("mu", 0.3, 0.8)
    >>> draws = {"mu": np.random.default_rng(0).normal(size=(4, 5000))}
    >>> round(float(kl_between(draws, model, alternative)), 2)
    0.09
    """
    comparison = Comparison(model, alternative, compile_kwargs or {})
    dataset = as_dataset(data, "posterior")
    if missing := [name for name in comparison.names if name not in dataset]:
        raise InvalidInputError(f"`data` needs draws of every free variable, and lacks {missing}.")
    found = comparison.compare({n: by_chain(dataset[n]).to_numpy() for n in comparison.names})

    if found.outside:
        reason = f"the alternative lets {found.outside!r} take values that the model rules out"
        side = Side(np.inf, 0.0, reason=reason)
    elif found.unvisited:
        reason = f"the alternative favours values of {found.unvisited!r} that no draw comes near"
        side = Side(np.nan).refused(np.inf, reason)
    else:
        side = kl_of_log_ratio(found.log_ratio)
        if side.reliable and found.barely_outside:
            side = side._replace(
                reason=f"this leaves out values of {found.barely_outside!r} that only the "
                "alternative allows, where its density is negligible"
            )
    result = as_array(label_sides([[side]], xr.DataArray(0.0), {}), "kl")
    if not side.reliable:
        raise UnreliableEstimateError(
            f"The model's draws cannot measure the divergence: {side.reason}. The alternative is "
            "far enough away to fit it directly. Or take the wider model as the baseline.",
            xr.DataTree(result.to_dataset()),
        )
    largest = math.inf if found.outside else softmax(found.log_ratio).max()
    return result.assign_coords(max_ratio=found.log_ratio.size * largest)


def kl_from_log_density_error(error: float) -> float:
    """A budget that covers any log density within ±`error` of the one that was sampled.

    This is a theorem, ``min(error² / 2, 2 error)``. The error must hold everywhere, and for the
    whole log density rather than each observation's term; a constant offset does not count.

    Examples
    --------
    >>> kl_from_log_density_error(0.5)
    0.125
    """
    error = non_negative_number("error", error)
    return error * min(error / 2, 2)


def kl_to_reach(
    data: Any,
    value: Any,
    *,
    var_names: Names = None,
    group: str = "posterior",
    statistic: str = "mean",
    prob: float | None = None,
    support: Support = None,
    max_ratio: float | None = None,
    perturb: Any = None,
    model: Any = None,
) -> xr.DataArray | xr.DataTree:
    """Find the smallest budget at which a statistic could equal `value`.

    A conclusion such as "the effect is positive" survives every smaller budget. Where the draws
    cannot support the answer it is replaced by a lower limit, with its reason: the largest budget
    that they do support. With `perturb`, it is the doubt about those priors that would overturn
    the conclusion.

    Parameters
    ----------
    data, var_names, group, prob, support, max_ratio, perturb, model
        As in `misspecification_bounds`. The default `max_ratio` is that of the budget found.
    value : float, array or dict of them
        The value to reach, for all variables or by name.
    statistic : {"mean", "probability", "quantile"}
        The statistic to move.

    Returns
    -------
    xarray.DataArray or xarray.DataTree
        For an array of draws, the budgets in nats, with ``mcse``, ``max_ratio``, ``reliable`` and
        ``reason`` among their coordinates. Otherwise a tree with each variable's budgets at its
        root, and nodes ``mcse``, ``max_ratio``, ``reliability`` and ``reason``.

    Examples
    --------
    >>> effect = np.random.default_rng(0).normal(1, 1, size=(4, 10_000))
    >>> round(float(kl_to_reach(effect, 0)), 1)
    0.5
    """
    one_of("statistic", statistic, ["mean", "probability", "quantile"])
    level = one_level(statistic, prob)
    if isinstance(value, Mapping) and var_names is None:
        var_names = list(value)
    source = Source(data, group, support, max_ratio, perturb, model)
    ratios: list[float] = []

    def least_budget(quantity: Quantity, target: float, given: Regression | None) -> Side:
        if statistic == "probability":
            check_is_event(quantity.is_event)
        move: Any = kl_to_move_quantile if level else kl_to_move_mean
        side = move(quantity, target, source.max_ratio, given, *level)
        budget, is_closed = Budget(side.value, source.max_ratio), level or quantity.is_event
        ratios.append(budget.closed_form_ratio if is_closed and not given else budget.max_ratio)
        return side

    variables = []
    for name, draws in select_draws(data, var_names, group).items():
        template = element_template(draws)
        if isinstance(value, Mapping) and name not in value:
            raise InvalidInputError(f"`value` has no entry for {name!r}, which is in `var_names`.")
        wanted = value[name] if isinstance(value, Mapping) else value
        pairs = zip(source.quantities(draws), per_element("value", wanted, template), strict=True)
        sides = ([least_budget(*pair, source.given(draws))] for pair in pairs)
        nodes = label_sides(sides, template, {})
        variables.append(
            nodes | {"max_ratio": nodes["value"].copy(data=np.reshape(ratios, template.shape))}
        )
        ratios.clear()
    if len(variables) == 1 and not isinstance(data, xr.DataTree | Mapping):
        found = as_array(variables[0], "kl").assign_coords(max_ratio=variables[0]["max_ratio"])
        return found.assign_attrs(source.doubted)
    refuse_reserved((nodes["value"].name for nodes in variables), list(variables[0])[1:])
    return as_tree(variables, "/", {"statistic": statistic, **source.doubted})
