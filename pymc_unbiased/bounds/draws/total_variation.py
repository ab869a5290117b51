"""The bound on distance from the target that lagged meeting times give.

Biswas, Jacob and Vanetti (2019), "Estimating convergence of Markov chains with L-lag couplings".
"""

import numpy as np


def total_variation_bound(
    meeting_times: np.ndarray, lag: int, iterations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the bound at each iteration, and its standard error.

    `meeting_times` count coupled iterations, after the leading chain's `lag` steps alone.
    """
    times, repeats = np.unique(meeting_times, return_counts=True)
    shares = repeats / meeting_times.size
    means, variances = np.empty((2, len(iterations)))
    for index, iteration in enumerate(iterations):
        terms = np.maximum(np.ceil((times - iteration) / lag), 0)
        means[index] = shares @ terms
        variances[index] = shares @ (terms - means[index]) ** 2
    return means, np.sqrt(variances / (meeting_times.size - 1))
