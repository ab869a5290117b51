"""Bounds on the probability of an event.

The bound under a Kullback-Leibler budget is that of `gibbs`. For Rényi budgets see Dupuis,
Katsoulakis, Pantazis and Rey-Bellet (2020), "Sensitivity analysis for rare events based on Rényi
divergence".
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, exprel, log_expit, rel_entr

from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.draws.reliability import FEW_DRAWS, MIN_INDEPENDENT_DRAWS
from pymc_unbiased.bounds.gibbs import Budget, worst_tilt
from pymc_unbiased.bounds.mixing import standard_error

# Order α to the budgets on D_α(alternative ‖ baseline) and on D_α(baseline ‖ alternative).
type RenyiBudgets = Mapping[float, tuple[float, float]]

# Three effective draws are the 95% limit on what none of them showed.
UNSEEN_DRAWS = 3
ROUGH = "it rests on a few occurrences, so its error is rough"
_FEW_HITS = 5
# Past these log odds a probability rounds to 0 or 1.
_CERTAIN_LOG_ODDS = 750.0


def bernoulli_kl(alternative: float, baseline: float) -> float:
    """Divergence between two probabilities of one event."""
    both = rel_entr([alternative, 1 - alternative], [baseline, 1 - baseline])
    return max(float(both.sum()), 0.0)


def probability_bound(
    probability: float, kl: float, sign: int, max_ratio: float = math.inf
) -> tuple[float, float]:
    """The sharp upper (`sign` 1) or lower (-1) bound, and its derivative in `probability`."""
    if kl == 0 or probability in (0, 1):
        return probability, 1.0
    tilt = worst_tilt(np.array([0.0, sign]), kl, np.array([1 - probability, probability]))
    bound = float(tilt.weights[1])
    if sign > 0 and bound > max_ratio * probability:
        return max_ratio * probability, max_ratio
    if sign < 0 and 1 - bound > max_ratio * (1 - probability):
        return 1 - max_ratio * (1 - probability), max_ratio
    if tilt.slope < 1e-6:
        return bound, 1.0
    return bound, abs(bound - probability) / (probability * (1 - probability) * tilt.slope)


def renyi_probability_bound(
    probability: float, budgets: RenyiBudgets, sign: int
) -> tuple[float, float]:
    """As `probability_bound`, the best over the orders. The upper side uses forward budgets."""
    if probability in (0, 1):
        return probability, 1.0
    candidates = []
    for order, (forward, reverse) in budgets.items():
        candidates.append(_moment_bound(probability, order, (order - 1) * forward, sign))
        if sign < 0:
            candidates.append(_moment_bound(probability, 1 - order, (order - 1) * reverse, sign))
    return min(candidates) if sign > 0 else max(candidates)


def _moment_bound(probability: float, power: float, limit: float, sign: int) -> tuple[float, float]:
    """The furthest probability with log E (dQ/dP)^power ≤ `limit`, and its derivative.

    The power lies outside [0, 1], so by Jensen's inequality the extreme Q has one ratio on the
    event and one off it.
    """
    logs = np.array([math.log(probability), math.log1p(-probability)])

    def log_ratios(log_odds: float) -> np.ndarray:
        return log_expit([log_odds, -log_odds]) - logs

    def excess(log_odds: float) -> float:
        return float(np.logaddexp(*(logs + power * log_ratios(log_odds)))) - limit

    start, edge = logs[0] - logs[1], sign * _CERTAIN_LOG_ODDS
    if limit == 0 or excess(start) >= 0:
        return probability, 1.0
    if excess(edge) <= 0:
        return float(sign > 0), 0.0
    root = brentq(excess, start, edge, maxiter=500)
    lesser, greater = sorted(log_ratios(root), reverse=power < 0)
    gap = lesser - greater
    derivative = math.exp(greater) * exprel(power * gap) / exprel((power - 1) * gap)
    return float(expit(root)), float(derivative)


def cautious_probability(event: Quantity, sign: int) -> Side:
    """The baseline's probability, or a limit on it where the draws never showed that outcome."""
    count = event.values.size
    effective = count / event.autocorr_time
    error = event.unbiased[1] if event.unbiased else standard_error(event.draws)
    side = Side(event.mean, error, ess=effective)
    toward, edge = (event.mean, 1.0) if sign > 0 else (1 - event.mean, 0.0)
    if toward == 0 or (event.draws_mean == 1 - edge and toward < 2 * error):
        limit = min(max(UNSEEN_DRAWS / effective, toward + 3 * np.nan_to_num(error)), 1.0)
        reason = (
            f"the event {'never' if sign > 0 else 'always'} occurred, so this starts from a 95% "
            f"limit on its probability, taking {effective:,.0f} draws as effective"
        )
        return side.refused(limit if sign > 0 else 1 - limit, reason, 10 * count)
    if effective < MIN_INDEPENDENT_DRAWS and not event.unbiased:
        return side._replace(reliable=False, reason=FEW_DRAWS)
    if error > toward / math.sqrt(_FEW_HITS):
        return side._replace(reason=ROUGH)
    return side


def event_bounds(event: Quantity, budget: Budget | RenyiBudgets) -> Bounds:
    """Bounds on an event's probability, under either kind of budget."""
    sides = []
    for sign in (-1, 1):
        start = cautious_probability(event, sign)
        if start.reason == FEW_DRAWS and (isinstance(budget, Mapping) or budget.kl):
            needed = MIN_INDEPENDENT_DRAWS * event.autocorr_time
            sides.append(start.refused(float(sign > 0), FEW_DRAWS, needed))
            continue
        if isinstance(budget, Mapping):
            bound, derivative = renyi_probability_bound(start.value, budget, sign)
        else:
            bound, derivative = probability_bound(
                start.value, budget.kl, sign, budget.closed_form_ratio
            )
        sides.append(start._replace(value=bound, mcse=derivative * start.mcse))
    return Bounds(event.mean, *sides)
