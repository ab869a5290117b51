"""The whole estimator: pilot, law, size, replicates and verdict."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pymc_unbiased.core.errors import InvalidInputError, UnbiasedError
from pymc_unbiased.core.truncated import Truncated
from pymc_unbiased.estimators.truncation import draws as drawing
from pymc_unbiased.estimators.truncation.costs import checked_cost
from pymc_unbiased.estimators.truncation.draws import Design, Increments
from pymc_unbiased.estimators.truncation.evidence import MARGIN, MIN_TAIL_DRAWS, Evidence
from pymc_unbiased.estimators.truncation.forecast import (
    Forecast,
    best_law,
    continue_moments,
    expected_cost,
    forecast,
)
from pymc_unbiased.estimators.truncation.laws import OUT_OF_REACH, no_steeper, use_probabilities
from pymc_unbiased.estimators.truncation.moments import path_correlations, ratio
from pymc_unbiased.estimators.truncation.pilot import Pilot, law_objection, law_rate, run_pilot
from pymc_unbiased.execution.run import Arrays, Run, joined

FEWEST_REPLICATES = 100
SIZE_MARGIN = 1.25
MAX_NUMBERS_HELD = 300_000_000
# One draw may cost this many times the expected cost of the whole run.
MAX_OVERRUN = 10_000
# Beyond this excess of β over γ, a still steeper law would save next to nothing.
STEEPEST_EXCESS = 6.0
# The error bar is at least this fraction of what the levels' moments imply.
MCSE_FLOOR = 0.9
# Centring leaves some of each mean in, so that the error bar still reflects a wrong forecast.
CENTRED_SHARE = 0.75
# Fewer draws of a skewed increment usually understate its variance.
TRUSTED_DRAWS = 32


def truncate(
    run: Run,
    increments: Increments,
    cost: Callable[[int], float],
    *,
    scheme: str = "independent_sum",
    survival: np.ndarray | None = None,
    scale: np.ndarray | None = None,
    replicates: int | None = None,
    target_mcse: ArrayLike | None = None,
    max_cost: float = math.inf,
    pilot_draws: int = 256,
    block_sizes: tuple[int, int] = (1, 1024),
    centre: bool = False,
    fewest: int = FEWEST_REPLICATES,
    steepest: float = math.inf,
    tail_draws: int = MIN_TAIL_DRAWS,
) -> Truncated:
    """Estimate the sum of the increments' means without bias.

    Parameters
    ----------
    cost
        The relative cost of a draw at each level. If the draws report a "cost", that takes its
        place in the law and in `max_cost`, and this only shapes the pilot.
    survival
        A table from `tabulate_law`. By default the law is optimised.
    scale
        By quantity, the variance against which the law balances them, such as the posterior's.
        It must not depend on the size asked for, or a checkpoint could not be extended.
    replicates, target_mcse, max_cost
        The size: a count, or else enough for a standard error by quantity (zero for one that
        should not size the run), in either case within an expected cost that includes the pilot.
    pilot_draws
        How many draws the pilot begins with at level 0.
    block_sizes
        The replicates in the first block, and the most in any.
    centre
        Take the pilot's forecast of each mean from its increment, and add their sum back. Any
        forecast keeps the estimate unbiased; a good one makes it matter less which levels came up.
    fewest
        The fewest replicates that `target_mcse` may call for.
    steepest
        Beyond the levels that the pilot drew often, the most by which the law's rate may exceed
        the cost's.
    tail_draws
        The draws that a level needs before its tails are judged.
    """
    cost = functools.cache(functools.partial(checked_cost, cost))
    finest = increments.finest_level
    needs_rate = survival is None and steepest == math.inf
    pilot = run_pilot(run, increments, cost, scheme, survival, pilot_draws, max_cost, needs_rate)
    evidence = pilot.evidence
    if pilot.refusal is not None:
        return _refused(pilot, scheme, run.seed)

    correlations = np.zeros((2, increments.layout.size))
    if scheme == "coupled_sum":
        correlations = path_correlations(evidence.values, evidence.moments)
    growth = evidence.growth
    if survival is None:
        slowest = (1 + MARGIN) * growth if finest is None else 0.0
        rate = float(np.clip(evidence.slowest_rate(), slowest, growth + STEEPEST_EXCESS))
    else:
        rate = min(max(evidence.slowest_rate(), 1.05 * law_rate(survival)), 64)

    def continued(known: Evidence) -> tuple[np.ndarray, np.ndarray]:
        rates = np.maximum(known.rates.value - known.rates.error, rate)
        return continue_moments(known.moments, np.minimum(rates, 64), finest)

    offsets = centre * CENTRED_SHARE * continued(evidence)[0]
    offsets[0] = 0

    def predict(known: Evidence) -> Forecast:
        mean, variance = continued(known)
        mean[: len(offsets)] -= offsets
        return forecast(mean, variance, correlations, scheme)

    predicted = predict(evidence)
    if survival is None:
        # Too steep a tail costs the error bar; too flat a one, only time.
        doubt = min(evidence.rate_error, max(rate - growth, 0) / 2)
        tail_rate = min((rate - doubt + growth) / 2, growth + steepest)
        best = functools.partial(best_law, predicted, evidence.costs, growth, tail_rate, scheme)
        survival = run.remember("law", lambda: {"survival": best(finest, scale)})["survival"]
        if steepest < math.inf:
            trusted = max(1, int(np.count_nonzero(evidence.moments.draws >= TRUSTED_DRAWS)))
            survival = no_steeper(survival, trusted, tail_rate, finest)
    used = use_probabilities(survival, scheme)
    # Levels that no run will see must not price it, though a user's law may make them infinite.
    mean_cost = expected_cost(
        used[: np.count_nonzero(survival > OUT_OF_REACH)], evidence.costs, growth
    )
    needed = replicates or _size_for(predicted.variance(used), target_mcse, max_cost, mean_cost)
    wanted = replicates or max(needed, fewest)
    count = _within_limits(wanted, max_cost - pilot.cost, mean_cost, used, increments.layout.size)

    design = Design(increments, scheme, survival, block_sizes)
    levels, main = _run_replicates(run, design, count, cost)
    by_level = _by_level(pilot, main)
    costs = _costs(by_level, cost)
    final = Evidence(
        [level["value"] for level in by_level], costs, increments.layout, increments.first_level
    )

    values = np.tile(offsets[: len(used)].sum(axis=0), (count, 1))
    centred = main["value"] - np.pad(offsets, ((0, levels.max()), (0, 0)))[main["level"]]
    np.add.at(values, main["replicate"], centred / used[main["level"], None])
    # A run that happens to miss the deep levels has both a low estimate and a small spread.
    floor = (1.0 if centre else MCSE_FLOOR**2) * predict(final).variance(used, count)
    mcse = np.sqrt(np.maximum(values.var(axis=0, ddof=1), floor) / count)

    attrs = _attrs(pilot, final, scheme, run.seed)
    attrs |= {"replicates": count, "law_rate": law_rate(survival)}
    if count < needed:
        attrs["replicates_wanted"] = needed
    refusal = final.tail_refusal(used, tail_draws)
    if refusal is None and finest is None and final.deepest > evidence.deepest:
        refusal = law_objection(final, survival)
    table, seconds = _table(by_level, final, used, main["level"])
    stats = _stats(main, levels, costs)
    stats["truncation_level"] = levels + increments.first_level
    return Truncated(values, mcse, stats, table, seconds, attrs, refusal)


def _size_for(
    variance: np.ndarray, target_mcse: ArrayLike | None, max_cost: float, mean_cost: float
) -> int:
    if target_mcse is None:
        return max(FEWEST_REPLICATES, int(max_cost / mean_cost))
    # A run is never stopped by its own error bar, so it is sized beforehand, with a margin.
    worst = min(float(ratio(np.sqrt(variance), np.asarray(target_mcse, float)).max()), 1e100)
    return max(FEWEST_REPLICATES, math.ceil(SIZE_MARGIN * worst**2))


def _within_limits(
    wanted: int, budget: float, mean_cost: float, used: np.ndarray, size: int
) -> int:
    count = int(min(wanted, budget / mean_cost))
    if count < min(wanted, FEWEST_REPLICATES):
        raise InvalidInputError(
            f"After the pilot, the budget pays for {max(count, 0)} replicates of mean cost "
            f"{mean_cost:.3g}, too few for an error bar. Raise it by at least "
            f"{min(wanted, FEWEST_REPLICATES) * mean_cost - budget:,.0f}."
        )
    most = int(MAX_NUMBERS_HELD / ((size + 3) * (1 + used.sum())))
    if count > most:
        raise InvalidInputError(
            f"This needs {count:.3g} replicates, and at most {most:,} of this size are held in "
            "memory. Ask for less precision or fewer quantities, or average several runs."
        )
    return count


def _run_replicates(
    run: Run, design: Design, count: int, cost: Callable[[int], float]
) -> tuple[np.ndarray, Arrays]:
    """Return the truncation level of each replicate, and every increment that they drew."""
    by_block: list[np.ndarray] = []
    starts = [0]
    while starts[-1] < count:
        by_block.append(design.levels(run.seed, len(by_block))[0])
        starts.append(starts[-1] + len(by_block[-1]))
    deepest = np.array([block.max() for block in by_block])
    levels = np.concatenate(by_block)[:count]
    costs = np.array([cost(level) for level in range(deepest.max() + 1)])
    usual = max(count, FEWEST_REPLICATES) * costs[np.sort(levels)[int(0.9 * (count - 1))]]
    if costs[-1] > MAX_OVERRUN * usual:
        raise UnbiasedError(
            f"A replicate needs level {design.increments.first_level + deepest.max()}, which costs "
            f"{costs[-1] / usual:.2g} times a "
            "usual run of this size, and cannot be dropped without bias. Use a `law` that falls "
            "faster than the cost grows."
        )
    # The deepest replicates begin early, so that the other workers have work meanwhile.
    early = np.argsort(-deepest, kind="stable")[: np.sum(costs[deepest] > usual / 20)]
    blocks = run.blocks(
        drawing.PHASE, drawing.replicate_block, design, len(by_block), early=early.tolist()
    )
    main = joined(blocks)
    main["replicate"] += np.repeat(starts[:-1], [len(block["level"]) for block in blocks])
    kept = main["replicate"] < count
    return levels, {name: column[kept] for name, column in main.items()}


def _by_level(pilot: Pilot, main: Arrays) -> list[Arrays]:
    """Pool the draws of the pilot and the replicates, for diagnosis only."""
    levels = []
    for level in range(max(len(pilot.draws), main["level"].max() + 1)):
        rows = np.flatnonzero(main["level"] == level)
        own = {name: main[name][rows] for name in pilot.draws[0]}
        levels.append(joined([own, *pilot.draws[level : level + 1]]))
    return levels


def _costs(by_level: list[Arrays], cost: Callable[[int], float]) -> np.ndarray:
    costs, factor = [], 1.0
    for level, draws in enumerate(by_level):
        if len(draws.get("cost", ())):
            factor = draws["cost"].mean() / cost(level)
        costs.append(factor * cost(level))
    return np.array(costs)


def _stats(main: Arrays, levels: np.ndarray, costs: np.ndarray) -> Arrays:
    spent = main.get("cost", costs[main["level"]])
    stats = {"cost": np.bincount(main["replicate"], spent)}
    for name in sorted(main.keys() - {"value", "cost", "level", "seconds", "replicate"}):
        stats[name] = np.zeros(len(levels), main[name].dtype)
        join = np.add if name in ("evaluations", "failures") else np.maximum
        join.at(stats[name], main["replicate"], main[name])
    return stats


def _table(
    by_level: list[Arrays], evidence: Evidence, used: np.ndarray, visited: np.ndarray
) -> tuple[Arrays, np.ndarray]:
    count, mean, variance = evidence.moments[:3]
    table = {
        "level": evidence.first_level + np.arange(len(count)),
        "mean": np.where(count[:, None] > 0, mean, np.nan),
        "variance": np.where(count[:, None] > 1, variance, np.nan),
        "cost": evidence.costs,
        "probability": used[: len(count)],
        "visits": np.bincount(visited, minlength=len(count)),
        "draws": count,
    }
    seconds = [level["seconds"].mean() if len(level["seconds"]) else np.nan for level in by_level]
    return table, np.array(seconds)


def _attrs(
    pilot: Pilot, evidence: Evidence, scheme: str, seed: int
) -> dict[str, int | float | str]:
    return {
        "scheme": scheme,
        "seed": seed,
        "pilot_cost": pilot.cost,
        "shrink_rate": evidence.rate,
        "shrink_rate_error": evidence.rate_error,
        "cost_rate": evidence.growth,
    }


def _refused(pilot: Pilot, scheme: str, seed: int) -> Truncated:
    evidence = pilot.evidence
    no_law, size = np.full(len(pilot.draws), np.nan), evidence.layout.size
    table, seconds = _table(pilot.draws, evidence, no_law, np.empty(0, int))
    attrs = _attrs(pilot, evidence, scheme, seed)
    return Truncated(np.empty((0, size)), np.empty(0), {}, table, seconds, attrs, pilot.refusal)
