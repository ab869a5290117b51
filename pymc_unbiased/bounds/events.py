"""Bounds on the probability of an event."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import rel_entr

from pymc_unbiased.bounds.gibbs import worst_tilt
from pymc_unbiased.bounds.mixing import standard_error
from pymc_unbiased.bounds.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.reliability import FEW_DRAWS, MIN_INDEPENDENT_DRAWS

# Order α to the budgets on D_α(alternative ‖ baseline) and on D_α(baseline ‖ alternative).
type RenyiBudgets = Mapping[float, tuple[float, float]]

_FEW_HITS = 5


def bernoulli_kl(alternative: float, baseline: float) -> float:
    """Divergence between two probabilities of one event."""
    both = rel_entr([alternative, 1 - alternative], [baseline, 1 - baseline])
    return max(float(both.sum()), 0.0)


def probability_bound(probability: float, kl: float, sign: int) -> tuple[float, float]:
    """The sharp upper (`sign` 1) or lower (-1) bound, and its derivative in `probability`."""
    if kl == 0 or probability in (0, 1):
        return probability, 1.0
    tilt = worst_tilt(np.array([0.0, sign]), kl, np.array([1 - probability, probability]))
    bound = float(tilt.weights[1])
    if tilt.slope < 1e-6:
        return bound, 1.0
    return bound, abs(bound - probability) / (probability * (1 - probability) * tilt.slope)


def renyi_probability_bound(
    probability: float, budgets: RenyiBudgets, sign: int
) -> tuple[float, float]:
    """As `probability_bound`, the best over the orders. It is not sharp."""
    if probability == 0:
        return 0.0, 1.0
    # Every order above 1 also caps the Kullback-Leibler divergence.
    kl = min(forward for forward, _ in budgets.values())
    candidates = [probability_bound(probability, kl, sign)]
    for order, (forward, reverse) in budgets.items():
        conjugate = order / (order - 1)
        power, offset = (1 / conjugate, forward / conjugate) if sign > 0 else (conjugate, -reverse)
        bound = math.exp(min(power * math.log(probability) + offset, 0))
        candidates.append((bound, power * bound / probability))
    return min(candidates) if sign > 0 else max(candidates)


def cautious_probability(event: Quantity, sign: int) -> Side:
    """The baseline's probability, or a limit on it where the draws never showed that outcome."""
    count = event.values.size
    effective = count / event.time
    error = event.unbiased[1] if event.unbiased else standard_error(event.draws)
    side = Side(event.mean, error, ess=effective)
    toward, edge = (event.mean, 1.0) if sign > 0 else (1 - event.mean, 0.0)
    if toward == 0 or (event.draws_mean == 1 - edge and toward < 2 * error):
        # Three effective draws are the 95% limit on what none of them showed.
        limit = min(max(3 / effective, toward + 3 * np.nan_to_num(error)), 1.0)
        reason = (
            f"the event {'never' if sign > 0 else 'always'} occurred, so this starts from a 95% "
            f"limit on its probability, taking {effective:,.0f} draws as effective"
        )
        return side.refused(limit if sign > 0 else 1 - limit, reason, 10 * count)
    if effective < MIN_INDEPENDENT_DRAWS and not event.unbiased:
        return side._replace(reliable=False, reason=FEW_DRAWS)
    if error > toward / math.sqrt(_FEW_HITS):
        return side._replace(reason="it rests on a few occurrences, so its error is rough")
    return side


def event_bounds(event: Quantity, budget: float | RenyiBudgets) -> Bounds:
    """Bounds on an event's probability, under either kind of budget."""
    sides = []
    for sign in (-1, 1):
        start = cautious_probability(event, sign)
        if start.reason == FEW_DRAWS and budget != 0:
            needed = MIN_INDEPENDENT_DRAWS * event.time
            sides.append(start.refused(float(sign > 0), FEW_DRAWS, needed))
            continue
        if isinstance(budget, Mapping):
            bound, derivative = renyi_probability_bound(start.value, budget, sign)
        else:
            bound, derivative = probability_bound(start.value, budget, sign)
        sides.append(start._replace(value=bound, mcse=derivative * start.mcse))
    return Bounds(event.mean, *sides)
