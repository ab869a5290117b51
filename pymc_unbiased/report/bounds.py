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
from pymc_unbiased.bounds.draws.perturbation import narrowed
from pymc_unbiased.bounds.draws.quantiles import quantile_bounds
from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side, nested
from pymc_unbiased.bounds.draws.regression import Regression
from pymc_unbiased.bounds.draws.risk import risk_bounds
from pymc_unbiased.bounds.draws.variances import sd_bounds, variance_bounds
from pymc_unbiased.bounds.gibbs import Budget
from pymc_unbiased.core.checks import one_of
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import Names, element_template, select_draws
from pymc_unbiased.report.sides import Nodes, as_tree, label_sides
from pymc_unbiased.report.source import Source, Support

MAX_CORRELATIONS = 100_000


def _probability_bounds(quantity: Quantity, budget: Any) -> Bounds:
    check_is_event(quantity.is_event)
    return mean_bounds(quantity, budget)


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
    max_ratio: float | None = None,
    perturb: Any = None,
    model: Any = None,
) -> xr.DataTree:
    """Bound a statistic over every Q with KL(Q ‖ P) ≤ `kl` and dQ/dP ≤ `max_ratio`.

    P is the distribution of the draws, from which the bounds are estimated. A side that they
    cannot support is infinite, or at most the edge of the support, with its reason.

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
        ``"risk_sensitive"`` (log E exp of the variable). All are sharp, except that
        a correlation's range is attained but not certified.
    prob : float or sequence of float, optional
        The level of the quantile.
    support : pair or dict of pairs, optional
        Known limits ``(low, high)``, with None for no limit, for all variables or by name.
        They narrow those that the model implies. With neither, a variable whose draws are all 0
        or 1 is taken for an event.
    renyi : dict, optional
        In place of `kl`, for events and risk-sensitive functionals: ``{order: budget}``, with
        orders above 1. The upper side needs a budget on D(Q ‖ baseline) and the lower side one
        on D(baseline ‖ Q); give a pair if they differ. These bounds are not sharp.
    max_ratio : float, optional
        No outcome may become more than so many times likelier. By default it is 20 exp(2 `kl`),
        and events and quantiles, which need no cap, have none. With ``np.inf``, a side of any
        other statistic is finite only where the support has an edge.
    perturb : str or list of str, optional
        Doubt only the priors of these variables, all at once. Q may then differ from P only by a
        function of them and of their parents, which gives a narrower bound.
    model : pymc.Model or bambi.Model, optional
        Gives the supports and the parents, which a result of `estimate` holds already. With
        neither, `perturb` uses exactly the named variables.

    Returns
    -------
    xarray.DataTree
        Nodes ``bounds``, ``mcse``, ``reason`` (text, empty if there is nothing to say) and
        ``reliability`` (along ``diagnostic``), each with a dimension ``bound``, and ``kl`` or
        ``prob`` where those are sequences. ``estimate`` holds the baseline's own value.
        ``attrs`` hold ``kl`` and ``max_ratio``, and say what was perturbed, and whether the bounds
        are sharp.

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
    if renyi is not None and (max_ratio is not None or perturb is not None):
        raise InvalidInputError("`max_ratio` and `perturb` go with `kl`, not with `renyi`.")
    source = Source(data, group, support, max_ratio, perturb, model)
    if renyi is None:
        all_budgets: list[Any] = [source.budget(each) for each in register("kl", budgets(kl))]
    else:
        one_of("statistic", statistic, ["mean", "probability", "risk_sensitive"])
        compute = _probability_bounds if statistic == "mean" else compute
        all_budgets = [renyi_budgets(renyi)]
        attrs |= {"renyi": str(all_budgets[0]), "sharpness": "not sharp"}
    axes["bound"] = ["lower", "upper"]

    draws = select_draws(data, var_names, group)

    def bound(
        quantity: Quantity, given: Regression | None, extras: Sequence[Sequence[Any]]
    ) -> list[Bounds]:
        found, part = [], quantity.perturbed(given)
        for extra in extras:
            by_budget = [
                narrowed(compute(quantity, budget, *extra), compute, part, budget, *extra)
                for budget in all_budgets
            ]
            found += nested(by_budget, axes.get("kl", []))
        return found

    variables = []
    if statistic == "correlation":
        for template, first, second in _pairs(draws):
            given = source.given(first) or source.given(second)
            pairs = zip(source.quantities(first), source.quantities(second), strict=True)
            variables.append(_label((bound(x, given, [[y]]) for x, y in pairs), template, axes))
    else:
        extras = [[level] for level in levels] or [[]]
        for array in draws.values():
            found = (bound(x, source.given(array), extras) for x in source.quantities(array))
            variables.append(_label(found, element_template(array), axes))
    if renyi is None:
        attrs |= source.stated(all_budgets[0], statistic)
    if "kl" in axes:
        del attrs["caption"]
        attrs |= {"kl": axes["kl"], "max_ratio": [source.ratio(x, statistic) for x in all_budgets]}
    return as_tree(variables, "bounds", attrs)


def bound_columns(
    source: Source, draws: xr.DataArray, budget: Budget
) -> tuple[dict[str, list[float]], list[str]]:
    """The columns that a summary gains for one variable, and a note on each of its rows."""
    found = [bounds for _, bounds in source.means(draws, budget)]
    lower, upper = [x.lower.value for x in found], [x.upper.value for x in found]
    return {"worst_lb": lower, "worst_ub": upper}, list(map(note, found))


def note(bounds: Bounds) -> str:
    """What a table must say of a row's two sides."""
    sides = {"worst_lb": bounds.lower, "worst_ub": bounds.upper}
    if bounds.lower.reason == bounds.upper.reason:
        sides = {"worst_lb and worst_ub": bounds.lower}
    return " ".join(f"For {name}, {side.reason}." for name, side in sides.items() if side.reason)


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
    draws: Mapping[Hashable, xr.DataArray],
) -> Sequence[tuple[xr.DataArray, xr.DataArray, xr.DataArray]]:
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
        pairs.append((template, x, y))
    return pairs
