"""How slowly a chain can relax, as upper bounds that allow for the eigensolver's residual."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from pymc_unbiased.bounds.markov.chain import Chain
from pymc_unbiased.bounds.markov.equilibrium import Equilibrium
from pymc_unbiased.bounds.markov.krylov import NotConvergedError

# The edge of a large chain's spectrum is too crowded to resolve, and an upper bound is enough.
LARGE = 500
TOLERANCE, LARGE_TOLERANCE = 1e-10, 1e-3


def _top_eigenvalue(apply: Callable[[np.ndarray], np.ndarray], size: int) -> float:
    start = np.random.default_rng(0).normal(size=size)
    # ARPACK's test of convergence is not relative for very small eigenvalues.
    unit = np.abs(apply(start)).max()
    try:
        values, vectors = eigsh(
            LinearOperator((size, size), lambda v: apply(v) / unit, dtype=float),
            k=1,
            which="LA",
            v0=start,
            ncv=min(size, 30),
            maxiter=300,
            tol=TOLERANCE if size <= LARGE else LARGE_TOLERANCE,
        )
    except ArpackError:
        raise NotConvergedError from None
    value, vector = values[0], vectors[:, 0]
    return float(value + np.linalg.norm(apply(vector) / unit - value * vector)) * float(unit)


def _relaxation_time(reversible: Equilibrium) -> float:
    """The reciprocal of the spectral gap."""
    chain, root = reversible.chain, np.exp(reversible.log_law / 2)
    if reversible.elimination is None:
        symmetric = chain.with_values(
            chain.moves.data * np.exp(-chain.change(reversible.log_law) / 2)
        )
        diagonal, shift = chain.leaving + chain.moves.diagonal(), 2 * chain.leaving.max()
        try:
            gap = -_top_eigenvalue(
                lambda v: symmetric @ v - diagonal * v - shift * (root @ v) * root, chain.size
            )
            if gap > 1e-9 * shift:
                return 1 / gap
        except NotConvergedError:
            pass
        reversible.switch_to_elimination()

    # The inverse has the wanted number as its largest eigenvalue, so a tiny gap keeps its digits.
    def inverse(v: np.ndarray) -> np.ndarray:
        g = reversible.poisson(v - (root @ v) * root, reversible.log_law / 2)
        if not np.abs(g).max() < 1e290:
            raise OverflowError
        return g - (root @ g) * root

    try:
        return _top_eigenvalue(inverse, chain.size)
    except OverflowError:
        return math.inf


def poincare_time(equilibrium: Equilibrium) -> float:
    """The least α with ``Var(g) ≤ -α <g, L g>``, where L is the generator or ``P - I``."""
    chain = equilibrium.chain
    if chain.size == 1:
        return 0.0
    if equilibrium.reversible:
        return _relaxation_time(equilibrium)
    symmetrised = (chain.moves + equilibrium.reversal.moves) / 2
    return _relaxation_time(Equilibrium(Chain(symmetrised, chain.continuous)))


def contraction_time(equilibrium: Equilibrium) -> float:
    """``1 / (1 - ρ)``, where ρ is the norm of a transition matrix on functions of mean zero."""
    # The chain that steps forwards and backwards in turn has ± the singular values for its
    # eigenvalues. Unlike P*P it is as sparse as P.
    blocks = [[None, equilibrium.chain.moves], [equilibrium.reversal.moves, None]]
    alternating = Chain(sparse.block_array(blocks, format="csr"), continuous=False)
    if alternating.classes().any():
        return math.inf
    return _relaxation_time(Equilibrium(alternating))
