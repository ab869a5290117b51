"""Fit control variates in the fresh noise of each step. Arrays are (chain, draw, ...)."""

from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.plan import Controls
from pymc_unbiased.kernels.iteration import NOISE_TERMS
from pymc_unbiased.tuning.mixing import batch_means

# This share of a control variate is left unused. An error bar that is nearly all cancellation
# would be ruled by events too rare for the run to have seen.
LEFT_IN = 0.05
LARGEST_DENSE, CHUNK = 1_000_000, 256
# Comparing every quantity with every coordinate uses fewer rows in a large model.
ANCHOR_ROWS, ANCHOR_WORK = 300, 200_000_000


def split_sums(sums: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Part the kernels' sums into `count` quantities and (term, coordinate) noise terms."""
    size = (sums.shape[-1] - count) // NOISE_TERMS
    return sums[..., :count], sums[..., count:].reshape(*sums.shape[:-1], NOISE_TERMS, size)


def no_controls(count: int) -> Controls:
    return Controls(np.empty((0, count)), np.zeros(count, np.int64), np.empty((0, count)))


class Residuals(NamedTuple):
    """What controls leave of each quantity."""

    variance: np.ndarray  # per draw, in the long run
    plain_variance: np.ndarray  # the same without controls
    roughness: np.ndarray  # an average of n draws has about this over n as its excess kurtosis


def fit_controls(values: np.ndarray, terms: np.ndarray) -> tuple[Controls, Residuals]:
    count, size = values.shape[-1], terms.shape[-1]
    rows = terms.reshape(values.shape[0] * values.shape[1], NOISE_TERMS, size)
    solver = None
    if 1 < size <= len(rows) / 4 and size * count <= LARGEST_DENSE:
        solver = np.linalg.pinv(rows[:, 0].T @ rows[:, 0], rcond=1e-13, hermitian=True)
    parts = [
        _fit_chunk(values[..., start : start + CHUNK], rows, solver)
        for start in range(0, count, CHUNK)
    ]
    joined = [np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)]
    return Controls(*joined[:3]), Residuals(*joined[3:])


def _fit_chunk(
    values: np.ndarray, terms: np.ndarray, solver: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    centred = values - values.mean(axis=(0, 1))
    memory = _ratio(_inner(centred[:, 1:], centred[:, :-1]), _inner(centred, centred))
    controls = no_controls(values.shape[-1])
    if terms.shape[-1]:
        # What the last draw does not explain shows the noise's part most clearly.
        news = centred.copy()
        news[:, 1:] -= memory * centred[:, :-1]
        controls = _regress(news.reshape(len(terms), -1), terms, solver)
    noise = controls.noise(terms).reshape(values.shape)
    noise -= noise.mean(axis=(0, 1))
    # Noise acts on later draws too, so its multiple is fitted to means over windows.
    typical = np.max(_ratio(1 + abs(memory), 1 - abs(memory)))
    quarter = max(1, int(min(max(5 * typical, 12), values.shape[1] / 8) / 4))
    means, noise_means = batch_means(centred, quarter, 4), batch_means(noise, quarter, 4)
    multiple = _ratio(_inner(means, noise_means), _inner(noise_means, noise_means))
    multiple = (1 - LEFT_IN) * np.maximum(multiple, 0)
    window, squares = 4 * quarter, (means - multiple * noise_means) ** 2
    variance = squares.mean(axis=(0, 1))
    relative = squares * _ratio(np.ones_like(variance), variance)
    return (
        controls.dense * multiple,
        controls.anchor,
        controls.anchored * multiple,
        window * variance,
        window * (means**2).mean(axis=(0, 1)),
        window * np.maximum((relative**2).mean(axis=(0, 1)) - 3, 0),
    )


def _regress(news: np.ndarray, terms: np.ndarray, solver: np.ndarray | None) -> Controls:
    """Fit each column on its anchor's terms and, shrunk by its noise, on all linear terms."""
    count, size = news.shape[1], terms.shape[-1]
    some = slice(max(ANCHOR_ROWS, ANCHOR_WORK // size**2))
    rough = _ratio(news[some], abs(news[some]).max(axis=0)).astype(np.float32).T
    linear, quadratic = (rough @ terms[some, term].astype(np.float32) for term in range(2))
    anchor = (linear**2 + quadratic**2 / 2).argmax(axis=1)
    dense, anchored = np.zeros((0, count)), np.zeros((NOISE_TERMS, count))
    own = [terms[:, term, anchor] for term in range(NOISE_TERMS)]

    def backfit() -> None:
        for term, column in enumerate(own):
            change = _ratio(_inner(column, news), _inner(column, column))
            change *= _shrinkage(change**2 * _inner(column, column), 2, news)
            anchored[term] += change
            news[:] -= change * column

    backfit()
    if solver is not None:
        products = terms[:, 0].T @ news
        dense = solver @ products
        dense *= _shrinkage(_inner(dense, products), size, news)
        news -= terms[:, 0] @ dense
    backfit()
    return Controls(dense, anchor, anchored)


def _shrinkage(explained: np.ndarray, terms: int, columns: np.ndarray) -> np.ndarray:
    """Return the share of a fit to keep, given what as many useless terms would explain."""
    by_chance = terms * (_inner(columns, columns) - explained) / (len(columns) - terms)
    return np.clip(_ratio(explained - by_chance, explained), 0, 1)


def _inner(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ijk,ijk->k" if first.ndim == 3 else "ik,ik->k", first, second)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
