"""The stationary law of an irreducible chain, and its Poisson equation."""

from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from pymc_unbiased.bounds.markov import krylov
from pymc_unbiased.bounds.markov.chain import Chain
from pymc_unbiased.bounds.markov.elimination import (
    Factors,
    best_elimination,
    cheap_elimination,
    log_of,
)


class Equilibrium:
    """A chain with its stationary law. `elimination` is None while iterative solves suffice."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.elimination = None
        if chain.size == 1:
            self.log_law = np.zeros(1)
            return
        self.elimination = cheap_elimination(chain)
        if self.elimination is None:
            try:
                self.log_law = np.log(krylov.stationary_law(chain))
                return
            except krylov.NotConvergedError:
                self.switch_to_elimination()
        log_weights = self._killed_at(0).green(0, transpose=True)
        self.log_law = log_weights - logsumexp(log_weights)

    def switch_to_elimination(self) -> None:
        """Give up on iterative solves, or raise if nothing else is left to try."""
        if self.elimination is not None or (plan := best_elimination(self.chain)) is None:
            raise krylov.NotConvergedError from None
        self.elimination = plan

    @cached_property
    def law(self) -> np.ndarray:
        law = np.exp(self.log_law)
        return law / law.sum()

    def mean(self, f: np.ndarray) -> float:
        return float(np.clip(self.law @ f, f.min(), f.max()))

    def centred(self, f: np.ndarray) -> np.ndarray:
        """`f` less its mean, exact even where one state has nearly all the mass."""
        shifted = f - f[np.argmax(self.log_law)]
        return shifted - self.law @ shifted

    def _killed_at(self, state: int) -> Factors:
        assert self.elimination is not None
        nothing = np.full(self.chain.size, -np.inf)
        loss = self.chain.leaving * (np.arange(self.chain.size) == state)
        return self.elimination.factor(log_of(loss), nothing, np.log(self.chain.leaving + loss))

    @cached_property
    def _killed_at_mode(self) -> Factors:
        return self._killed_at(int(np.argmax(self.log_law + np.log(self.chain.leaving))))

    def poisson(self, f: np.ndarray, log_weight: np.ndarray | float = 0.0) -> np.ndarray:
        """Solve ``-L g = f`` for `f` of mean zero, where L is the generator or ``P - I``.

        Both `f` and `g` are held multiplied by ``exp(log_weight)``.
        """
        if not f.any():
            return np.zeros_like(f)
        if self.elimination is None:
            try:
                return krylov.poisson(self.chain, f * np.exp(-log_weight)) * np.exp(log_weight)
            except krylov.NotConvergedError:
                self.switch_to_elimination()
        with np.errstate(over="ignore", invalid="ignore"):
            above, below = (
                np.exp(self._killed_at_mode.solve(log_of(part) - log_weight) + log_weight)
                for part in (f, -f)
            )
            return above - below

    def asymptotic_variance(self, f: np.ndarray) -> float:
        """The limit of T times the variance of the average of `f` over time T."""
        root = np.exp(self.log_law / 2)
        weighted = self.centred(f) * root
        with np.errstate(over="ignore", invalid="ignore"):
            total = 2 * weighted @ self.poisson(weighted, self.log_law / 2)
        if not np.isfinite(total):
            return np.inf
        return max(0.0, float(total if self.chain.continuous else total - weighted @ weighted))

    @cached_property
    def reversal(self) -> Chain:
        """The chain run backwards in time."""
        flipped = Chain(self.chain.moves.T.tocsr(), self.chain.continuous)
        values = np.exp(np.log(flipped.moves.data) + flipped.change(self.log_law))
        moves = flipped.with_values(values)
        moves.eliminate_zeros()
        return Chain(moves, self.chain.continuous)

    @cached_property
    def reversible(self) -> bool:
        forward, backward = self.chain.jumps, self.reversal.jumps
        return bool((abs(forward - backward) - 1e-9 * forward).max() <= 0)
