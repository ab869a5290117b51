"""Replicates that different releases made. They are pooled only if they share one mean."""

from collections.abc import Mapping, Sequence

import numpy as np

from pymc_unbiased.core.errors import CheckpointError
from pymc_unbiased.execution.run import Arrays

# At least so many new replicates are run to compare, even if the saved ones fill the request.
COMPARED = 32
# Standard errors between two means, beyond the largest that chance gives among the quantities.
PLAIN = 5.0


def check_agreement(
    values: np.ndarray, sizes: Sequence[int], inherited: Mapping[int, tuple[str, Arrays]]
) -> None:
    """Compare each earlier engine's replicates with the new ones, given the blocks' `sizes`."""
    makers = [inherited[index][0] if index in inherited else "" for index in range(len(sizes))]
    for maker in sorted(set(makers) - {""}):
        old, new = (values[np.repeat(np.equal(makers, x), sizes)] for x in (maker, ""))
        # The smaller sample may have missed a rare value, so both get the larger spread.
        spread = np.maximum(old.std(axis=0), new.std(axis=0))
        error = spread * np.sqrt(1 / len(old) + 1 / len(new)) + 1e-9 * abs(new).max(axis=0)
        before, now = old.mean(axis=0), new.mean(axis=0)
        limit = PLAIN + np.sqrt(2 * np.log(values.shape[1]))
        for column in np.flatnonzero(abs(before - now) > limit * error):
            raise CheckpointError(
                f"The {len(old):,} replicates that another release saved in the checkpoint give a "
                f"mean of {before[column]:.6g} where this one finds {now[column]:.6g} ± "
                f"{error[column]:.2g}, so they cannot be pooled. The model was edited, or that "
                "release was wrong about it. They are still in the file: use another path."
            )
