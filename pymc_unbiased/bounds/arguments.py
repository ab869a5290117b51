"""Checks of budgets and supports."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_unbiased.bounds.events import RenyiBudgets
from pymc_unbiased.core.checks import finite_number, real_array
from pymc_unbiased.core.errors import InvalidInputError


def budgets(kl: Any) -> np.ndarray:
    """Return one budget, or a sequence of them, as an array of no or one dimension."""
    array = real_array("kl", kl, finite=False)
    if (array == np.inf).any():
        raise InvalidInputError(
            "`kl` is infinite, which allows any value in the support. If it came from "
            "`kl_between`, its `reason` says why."
        )
    if isinstance(kl, bool) or array.ndim > 1 or not array.size or (array < 0).any():
        raise InvalidInputError(
            f"`kl` must be a finite number of nats, 0 or more, or a list of them, not {kl!r}."
        )
    return array


def probabilities(prob: Any) -> np.ndarray:
    """Return the levels of one or more quantiles."""
    array = np.array(np.nan) if prob is None else real_array("prob", prob)
    if array.ndim > 1 or not array.size or not np.all((array > 0) & (array < 1)):
        raise InvalidInputError(f"A quantile needs `prob` strictly between 0 and 1, not {prob!r}.")
    return array


def check_prob_is_used(statistic: str, prob: Any) -> None:
    if statistic != "quantile" and prob is not None:
        raise InvalidInputError('`prob` is the level of a quantile: add statistic="quantile".')


def one_level(statistic: str, prob: Any) -> list[float]:
    """The level of a quantile in a list, which is empty for other statistics."""
    check_prob_is_used(statistic, prob)
    return [finite_number("prob", probabilities(prob).tolist())] if statistic == "quantile" else []


def stated_ratio(max_ratio: Any) -> float | None:
    """Read the cap on dQ/dP, where None stands for the default."""
    if max_ratio is None:
        return None
    ratio = real_array("max_ratio", max_ratio, finite=False)
    if ratio.ndim or not ratio > 1:
        raise InvalidInputError(
            f"`max_ratio` must be one number above 1, or `np.inf` for no cap, not {max_ratio!r}."
        )
    return float(ratio)


def check_is_event(is_event: bool) -> None:
    if not is_event:
        raise InvalidInputError(
            "A probability, or a mean under a `renyi` budget, needs an event such as "
            "`draws > 4.7`. Choose the events with `var_names`."
        )


def check_one_kind_of_budget(kl: Any, renyi: Any) -> None:
    if (kl is None) == (renyi is None):
        raise InvalidInputError("Give one budget: either `kl`, in nats, or `renyi`.")


def renyi_budgets(renyi: Any) -> RenyiBudgets:
    """Read ``{order: budget}`` or ``{order: (forward, reverse)}``."""
    if not isinstance(renyi, Mapping) or not renyi:
        raise InvalidInputError(
            f"`renyi` must map each order to its budget, such as {{2: 0.1}}, not {renyi!r}."
        )
    checked = {}
    for order, budget in renyi.items():
        pair = real_array("renyi", budget, finite=False)
        if finite_number("renyi", order) <= 1 or pair.shape not in ((), (2,)) or (pair < 0).any():
            raise InvalidInputError(
                "`renyi` needs orders above 1, each with one budget of 0 or more or a pair of "
                f"them, not {order!r}: {budget!r}."
            )
        forward, reverse = np.broadcast_to(pair, 2).tolist()
        checked[float(order)] = (forward, reverse)
    return checked


def support_edges(support: Any) -> tuple[Any, Any]:
    """Unpack ``(low, high)``, where None stands for no limit."""
    try:
        low, high = (None, None) if support is None else support
    except (TypeError, ValueError):
        raise InvalidInputError(
            f"`support` must be a pair (low, high), with None for no limit, not {support!r}."
        ) from None
    return -np.inf if low is None else low, np.inf if high is None else high
