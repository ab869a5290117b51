"""The Darcy benchmark of Aristoff and Bangerth (arXiv:2102.07263), with simulated measurements.

The pressure p solves -div(exp(u) grad p) = 10 on the unit square, and is 0 on its boundary. The
unknown u is constant on each of 8 x 8 blocks, and p is measured on a grid of 13 x 13 points.
"""

import numpy as np
import pymc as pm
from scipy import sparse
from scipy.linalg import lapack

import pymc_unbiased as pmu

NOISE = 0.05
TRUTH = np.zeros((8, 8))
TRUTH[1:3, 1:3], TRUTH[5:7, 5:7] = np.log(0.1), np.log(10)


class Flow:
    """Bilinear elements, with so many `cells` along a side. It counts its solves."""

    def __init__(self, cells):
        self.solves, side = 0, cells - 1
        # The stiffness matrix of each block is a sum of products of matrices along the two axes.
        hats, matrix = np.eye(cells + 1)[:, 1:-1], sparse.csr_array
        rises, means = np.split(hats[1:] - hats[:-1], 8), np.split((hats[1:] + hats[:-1]) / 2, 8)
        strips = [
            (matrix(r.T @ r), matrix(m.T @ m + r.T @ r / 12))
            for r, m in zip(rises, means, strict=True)
        ]
        blocks = [
            sparse.kron(a, n, "csr") + sparse.kron(m, b, "csr")
            for a, m in strips
            for b, n in strips
        ]
        self.offsets = [0, 1, side - 1, side, side + 1]
        bands = [[np.pad(x.diagonal(k), (0, k)) for k in self.offsets] for x in blocks]
        self.by_block = matrix(np.reshape(bands, (64, -1)))
        self.assemble = self.by_block.T
        self.load = np.full(side**2, 10 / cells**2)
        nodes, sensors = np.linspace(0, 1, cells + 1), np.arange(1, 14) / 14
        self.read = np.column_stack([np.interp(sensors, nodes, hat) for hat in hats.T])

    def __call__(self, u):
        self.solves += 1
        band = np.zeros((self.offsets[-1] + 1, len(self.load)), order="F")
        band[self.offsets] = (self.assemble @ np.exp(u.clip(-50, 50)).ravel()).reshape(5, -1)
        self.factor, self.p, failed = lapack.dpbsv(band, self.load, lower=True, overwrite_ab=True)
        readings = self.read @ self.p.reshape(self.read.shape[1], -1) @ self.read.T
        return readings * np.nan if failed else readings

    def vjp(self, u, weights):
        """Solve the adjoint problem with the factor that the last solve left."""
        source = (self.read.T @ weights @ self.read).ravel()
        p, q = self.p, lapack.dpbtrs(self.factor, source, lower=True)[0]
        pairs = np.zeros((5, len(p)))
        pairs[0] = p * q
        for row, k in zip(pairs[1:], self.offsets[1:], strict=True):
            row[:-k] = p[k:] * q[:-k] + q[k:] * p[:-k]
        return -np.exp(u.clip(-50, 50)) * (self.by_block @ pairs.ravel()).reshape(8, 8)


# As in the benchmark, they come from a much finer mesh and have no noise added.
MEASURED = Flow(128)(TRUTH)


def darcy_model(flow, **options):
    """Return the model, with `options` for its Solver."""
    with pm.Model(coords={"row": range(8), "column": range(8)}) as model:
        u = pm.Normal("u", 4, 2, dims=("row", "column"))
        pm.Normal("measured", pmu.Solver("p", flow, u, **options), NOISE, observed=MEASURED)
    return model
