"""Saved blocks hold unweighted increments, so their weights outlive the tuning that chose them."""

from collections.abc import Callable

import numpy as np

from pymc_unbiased.core.errors import CheckpointError
from pymc_unbiased.estimators.pooling import COMPARED, check_agreement
from pymc_unbiased.estimators.truncation.draws import PHASE, Design, Increments
from pymc_unbiased.estimators.truncation.evidence import Evidence
from pymc_unbiased.estimators.truncation.laws import use_probabilities
from pymc_unbiased.estimators.truncation.outlook import Outlook
from pymc_unbiased.estimators.truncation.replicates import run_replicates
from pymc_unbiased.estimators.truncation.tactics import Tactics
from pymc_unbiased.execution.run import Arrays, Run


def saved_design(
    run: Run,
    outlook: Outlook,
    increments: Increments,
    cost: Callable[[int], float],
    tactics: Tactics,
    scheme: str,
    survival: np.ndarray | None,
    scale: np.ndarray | None,
) -> Design:
    """Return the design of the saved blocks, or else a new one. `outlook` takes its offsets."""

    def weights(outlook: Outlook, best: np.ndarray | None = None) -> Arrays:
        return {
            "survival": outlook.law(scale, best) if survival is None else survival,
            "offsets": outlook.offsets,
            "block_sizes": np.array(tactics.block_sizes),
            "first_level": np.array(increments.first_level),
        }

    def first_weights() -> Arrays:
        if run.inherited(PHASE):
            raise _unweighted()
        return weights(outlook)

    saved = run.remember("weights", first_weights)
    if "pilot level" in saved:  # Format 1 saved what the weights follow from.
        if survival is None and "survival" not in saved:
            raise _unweighted()
        pilot = {name[6:]: x for name, x in saved.items() if name.startswith("pilot ")}
        levels = [pilot["level"] == level for level in range(pilot["level"].max() + 1)]
        seen = Evidence(
            [{k: x[rows] for k, x in pilot.items()} for rows in levels], cost, increments
        )
        former = Outlook(seen, scheme, survival, increments.finest_level, tactics)
        saved = run.replace("weights", weights(former, saved.get("survival")))
    if saved["first_level"] != increments.first_level:
        raise _unweighted()
    outlook.offsets = saved["offsets"]
    return Design(increments, scheme, saved["survival"], tuple(saved["block_sizes"].tolist()))


def check_inherited(
    run: Run, design: Design, offsets: np.ndarray, cost: Callable[[int], float], pilot: list[Arrays]
) -> int:
    """Compare other engines' replicates with new ones, and return the count that covers them."""
    if not (inherited := run.inherited(PHASE)):
        return 0
    for index, (_, block) in inherited.items():
        levels = np.zeros(block["replicate"].max() + 1, int)
        np.maximum.at(levels, block["replicate"], block["level"])
        if not np.array_equal(levels, design.levels(run.seed, index)[0]):
            raise _unweighted()
    sizes = [design.block_size(index) for index in range(max(inherited) + 1)]
    covered = sum(sizes)
    while sum(sizes) < covered + COMPARED:
        sizes.append(design.block_size(len(sizes)))
    sample = run_replicates(run, design, sum(sizes), cost, pilot)
    used = use_probabilities(design.survival, design.scheme)
    check_agreement(sample.values(used, offsets), sizes, inherited)
    return covered


def _unweighted() -> CheckpointError:
    return CheckpointError(
        "The checkpoint is damaged: the law that weights its replicates is missing, or does not "
        "fit them. Restore a copy, or use another path."
    )
