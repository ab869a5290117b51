"""Misspecification bounds for every element of labelled draws."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_unbiased.bounds.arguments import (
    budgets,
    check_is_event,
    check_one_kind_of_budget,
    check_prob_is_used,
    probabilities,
    renyi_budgets,
)
from pymc_unbiased.bounds.draws.correlations import correlation_bounds
from pymc_unbiased.bounds.draws.means import mean_bounds
from pymc_unbiased.bounds.draws.quantiles import quantile_bounds
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side, carry_refusals
from pymc_unbiased.bounds.draws.risk import risk_bounds
from pymc_unbiased.bounds.draws.variances import sd_bounds, variance_bounds
from pymc_unbiased.bounds.events import event_bounds
from pymc_unbiased.core.checks import one_of
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import Names, element_template, select_draws
from pymc_unbiased.report.sides import Nodes, as_tree, label_sides
from pymc_unbiased.report.source import Source, Support

MAX_CORRELATIONS = 100_000


def _probability_bounds(quantity: Quantity, budget: Any) -> Bounds:
    check_is_event(quantity.is_event)
    return event_bounds(quantity, budget)


STATISTICS: dict[str, Callable[..., Bounds]] = {
    "mean": mean_bounds,
    "probability": _probability_bounds,
    "quantile": quantile_bounds,
    "variance": variance_bounds,
    "sd": sd_bounds,
    "correlation": correlation_bounds,
    "risk_sensitive": risk_bounds,
}


def misspecification_bounds(
    data: Any,
    kl: float | Sequence[float] | np.ndarray | None = None,
    *,
    var_names: Names = None,
    group: str = "posterior",
    statistic: str = "mean",
    prob: float | Sequence[float] | None = None,
    support: Support = None,
    renyi: Mapping[float, Any] | None = None,
) -> xr.DataTree:
    """Bound a statistic over every distribution Q with KL(Q ‖ draws' distribution) ≤ `kl`.

    The bounds are estimated from the draws. A side that they cannot support is infinite, or the
    edge of the support, with its reason. No test on draws proves that a tail is light.

    Parameters
    ----------
    data : DataTree, Dataset, DataArray or array
        Any result with draws, or draws such as ``draws > 4.7``. A bare array is (draw,) or
        (chain, draw, ...). On a result of `estimate`, bounds on a mean are centred on the
        unbiased estimate.
    kl : float or sequence of float
        The budget in nats. See `kl_between` and `kl_from_log_density_error` to choose it.
    var_names : str or list of str, optional
        By default, every variable of `group`.
    group : str
        Whose distribution is perturbed. Bounds on ``"posterior"`` keep the likelihood's form;
        those on ``"posterior_predictive"`` do not, and can be far wider.
    statistic : str
        ``"mean"``, ``"probability"`` (the mean of an event), ``"quantile"``, ``"variance"``,
        ``"sd"``, ``"correlation"`` (of each pair in `var_names`, broadcast together) or
        ``"risk_sensitive"`` (log E exp of the variable). All are sharp under `kl`, except that
        a correlation's range is attained but not certified.
    prob : float or sequence of float, optional
        The level of the quantile.
    support : pair or dict of pairs, optional
        Known limits ``(low, high)``, with None for no limit, for all variables or by name.
        Without it, a variable whose draws are all 0 or 1 is taken for an event.
    renyi : dict, optional
        In place of `kl`, for events and risk-sensitive functionals: ``{order: budget}``, with
        orders above 1. The upper side needs a budget on D(Q ‖ baseline) and the lower side one
        on D(baseline ‖ Q); give a pair if they differ. These bounds are not sharp.

    Returns
    -------
    xarray.DataTree
        Nodes ``bounds``, ``mcse``, ``reason`` (text, empty if there is nothing to say) and
        ``reliability`` (along ``diagnostic``), each with a dimension ``bound``, and ``kl`` or
        ``prob`` where those are sequences. ``estimate`` holds the baseline's own value.
        ``attrs`` say what was perturbed, and whether the bounds are sharp.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 10_000))
    >>> result = misspecification_bounds({"mu": draws}, kl=0.125)
    >>> result["bounds"]["mu"].round(1).values
    array([-0.5,  0.5])
    """
    compute = STATISTICS[one_of("statistic", statistic, STATISTICS)]
    axes: dict[str, Any] = {}
    has_groups = isinstance(data, xr.DataTree) and data.children
    attrs: dict[str, Any] = {
        "statistic": statistic,
        "perturbed": group if has_groups else "the draws given",
        "sharpness": "attained, not certified" if statistic == "correlation" else "sharp",
    }

    def register(name: str, values: np.ndarray) -> list[Any]:
        (axes if values.ndim else attrs)[name] = values.tolist()
        return values.ravel().tolist()

    check_prob_is_used(statistic, prob)
    levels = register("prob", probabilities(prob)) if statistic == "quantile" else []
    check_one_kind_of_budget(kl, renyi)
    if renyi is None:
        all_budgets = register("kl", budgets(kl))
    else:
        one_of("statistic", statistic, ["mean", "probability", "risk_sensitive"])
        compute = _probability_bounds if statistic == "mean" else compute
        all_budgets = [renyi_budgets(renyi)]
        attrs |= {"renyi": str(all_budgets[0]), "sharpness": "not sharp"}
    axes["bound"] = ["lower", "upper"]

    source, draws = Source(data, group, support), select_draws(data, var_names, group)

    def bound(quantity: Quantity, extras: Sequence[Sequence[Any]]) -> list[Bounds]:
        found = []
        for extra in extras:
            by_budget = [compute(quantity, budget, *extra) for budget in all_budgets]
            found += carry_refusals(by_budget, axes.get("kl", []))
        return found

    if statistic == "correlation":
        variables = [
            _label((bound(x, [[y]]) for x, y in pairs), template, axes)
            for template, pairs in _pairs(draws, source)
        ]
    else:
        extras = [[level] for level in levels] or [[]]
        variables = [
            _label(
                (bound(x, extras) for x in source.quantities(array)), element_template(array), axes
            )
            for array in draws.values()
        ]
    return as_tree(variables, "bounds", attrs)


def _label(found: Iterable[list[Bounds]], template: xr.DataArray, axes: Mapping[str, Any]) -> Nodes:
    estimates: list[float] = []

    def sides() -> Iterator[list[Side]]:
        for of_element in found:
            estimates.extend(bounds.estimate for bounds in of_element)
            yield [side for bounds in of_element for side in (bounds.lower, bounds.upper)]

    nodes = label_sides(sides(), template, axes)
    one_side = nodes["value"].isel(bound=0, drop=True)
    estimate = one_side.copy(data=np.reshape(estimates, one_side.shape))
    return nodes | {"estimate": estimate.isel(kl=0, drop=True) if "kl" in axes else estimate}


def _pairs(
    draws: Mapping[Hashable, xr.DataArray], source: Source
) -> Sequence[tuple[xr.DataArray, Iterator[tuple[Quantity, Quantity]]]]:
    """Every pair of variables, broadcast together and named ``corr(a, b)``."""
    if len(draws) < 2:
        raise InvalidInputError(
            "A correlation needs two variables. For two elements of one, pass a dict such as "
            '{"first": theta[..., 0], "second": theta[..., 1]}.'
        )
    pairs, total = [], 0
    for first, second in itertools.combinations(draws.values(), 2):
        try:
            x, y = xr.broadcast(*xr.align(first, second, join="exact"))
        except ValueError as error:
            raise InvalidInputError(
                f"The draws of {first.name!r} and {second.name!r} do not line up: {error}"
            ) from error
        template = element_template(x).rename(f"corr({first.name}, {second.name})")
        total += template.size
        if total > MAX_CORRELATIONS:
            raise InvalidInputError(
                f"That is over {MAX_CORRELATIONS:,} correlations. Choose fewer with `var_names`."
            )
        pairs.append((template, zip(source.quantities(x), source.quantities(y), strict=True)))
    return pairs
