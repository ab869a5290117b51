"""Fit a diagonal-plus-low-rank Gaussian to draws and their gradients."""

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian

# Up to these dimensions: every direction is kept; and every direction is considered.
FULL_RANK, DENSE = 16, 96
# Above that, the search spans this many; or if `narrow`, twice what the previous fit kept.
COMPONENTS, FEWEST_COMPONENTS = 64, 16
# A direction stretched less than this, on the log scale, costs more than it gives.
LEAST_STRETCH = 0.15
LEAST_VARIANCE = 1e-11  # as a share of the largest, below which a direction is rounding error


def fit_to_gradients(
    points: np.ndarray,
    gradients: np.ndarray,
    previous: Gaussian,
    *,
    settled: bool = True,
    narrow: bool = False,
) -> Gaussian:
    """Solve C S C = Σ for the covariance C, given those of the points, Σ, and gradients, S.

    This is exact for a Gaussian posterior, even from points that are still on their way to it.
    For `settled` points, C is kept near or below Σ, since gradients know nothing of walls.
    """
    count, size = points.shape
    center, grad = points.mean(axis=0), gradients.mean(axis=0)
    x, g = (points - center) / np.sqrt(count), (gradients - grad) / np.sqrt(count)
    spread = _norms(x)
    ceiling = 2 * spread if settled else np.maximum(10 * spread, 100 * previous.spread)
    scale = _balance(x, g, ceiling, previous.spread)
    if size == 1 or (not settled and count <= size + 2):
        return Gaussian.diagonal(center, scale)
    if size <= FULL_RANK or not settled:
        basis, stretch = _solve(x / scale, g * scale, settled)
        return Gaussian(center, scale, basis, stretch)
    # Directions are found in one half and measured in the other, so that noise finds none.
    half = count // 2
    if size <= DENSE:
        basis, _ = _solve(x[:half] / scale * 2**0.5, g[:half] * scale * 2**0.5, settled)
    else:
        rank = 2 * len(previous.stretch) if narrow else COMPONENTS
        rank = min(max(rank, FEWEST_COMPONENTS), COMPONENTS)
        bulk = _bulk(x / scale, rank) * scale, _bulk(g * scale, rank) / scale
        scale = _balance(*bulk, ceiling, scale)
        fitted = x[:half] / scale * 2**0.5, g[:half] * scale * 2**0.5
        span = np.linalg.qr(np.vstack([_leading(part, rank)[0] for part in fitted]).T)[0]
        basis = _solve(fitted[0] @ span, fitted[1] @ span, settled)[0] @ span.T
    along = x[half:] @ (basis / scale).T
    stretch = _balance(along, g[half:] @ (basis * scale).T, 3 * _norms(along), 1.0)
    kept = abs(np.log(stretch)) > LEAST_STRETCH
    return Gaussian(center, scale, basis[kept], stretch[kept])


def misfit(points: np.ndarray, gradients: np.ndarray, gaussian: Gaussian) -> float:
    """Return the Fisher divergence: the mean squared error in the Gaussian's whitened gradient."""
    return float(((gaussian.pull(gradients) + gaussian.whiten(points)) ** 2).sum(axis=1).mean())


def relative_width(points: np.ndarray, gaussian: Gaussian) -> float:
    """Return how many times wider than its fit the widest coordinate is, or 1 if not clearly."""
    count, size = points.shape
    noise = 1 + np.sqrt(2 * np.log(size + 1) / count)
    width = float((points.std(axis=0) / gaussian.spread).max() / noise)
    return width if width > 1.15 else 1.0


def _norms(columns: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", columns, columns))


def _balance(
    x: np.ndarray, g: np.ndarray, ceiling: np.ndarray, fallback: np.ndarray | float
) -> np.ndarray:
    """Return the scales that give each column of x and g the same spread."""
    scale = np.minimum(np.sqrt(_norms(x) / _norms(g)), ceiling)
    return np.where(np.isfinite(scale) & (scale > 0), scale, fallback)


def _solve(x: np.ndarray, g: np.ndarray, settled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvectors of C, as rows, and the roots of its eigenvalues."""
    count, size = x.shape
    draws, grads = x.T @ x, g.T @ g
    if not 0 < draws.trace() * grads.trace() < 1e300:
        return np.eye(size), np.ones(size)
    distinct = 1 + np.count_nonzero(np.diff(x[:, 0]))
    ridge = 1e-12 if distinct > size + 2 else 1e-4
    draws.flat[:: size + 1] += ridge * draws.trace() / size
    grads.flat[:: size + 1] += ridge * grads.trace() / size
    root = np.linalg.cholesky(draws)
    values, vectors = np.linalg.eigh(root.T @ grads @ root)
    floor = 1 / 16 if settled and count >= 4 * size else 1e-14 * values[-1]
    vectors, stretch, _ = np.linalg.svd(root @ vectors * np.maximum(values, floor) ** -0.25)
    return vectors.T, stretch


def _leading(rows: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading principal directions and their variances, by subspace iteration."""
    size = abs(rows).max() or 1.0
    rough = (rows / size).astype(np.float32)  # Half the digits do, at twice the speed.
    span = rough[:: max(1, len(rows) // rank)][:rank]
    for _ in range(2):
        span = np.linalg.qr(rough @ span.T)[0].T @ rough
    span = span.astype(float)
    variances, vectors = np.linalg.eigh(span @ span.T)
    real = variances > LEAST_VARIANCE * variances[-1]
    return (vectors[:, real] / np.sqrt(variances[real])).T @ span, size**2 * variances[real]


def _bulk(rows: np.ndarray, rank: int) -> np.ndarray:
    """Remove the principal directions that stand out, which a diagonal should not try to fit."""
    directions, variances = _leading(rows, rank)
    count, size = rows.shape
    noise = np.median(_norms(rows)) ** 2 * (1 + np.sqrt(size / count)) ** 2
    outstanding = directions[variances > min(2 * noise, 4 * variances.min(initial=np.inf))]
    return rows - rows @ outstanding.T @ outstanding
