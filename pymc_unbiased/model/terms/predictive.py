"""Exact draws of data around a prediction that is known only between bounds."""

import math
from collections.abc import Sequence

import numpy as np
from pytensor.graph import Variable

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.terms.function import Place, unpack
from pymc_unbiased.model.terms.refinement import FAILED, Refinement
from pymc_unbiased.model.terms.term import Term


class Predictive(Term):
    """Rejection sampling, which refines the bracket as far as each decision needs.

    Its inputs are the function's, then the noise scales and a seed.
    """

    def __init__(self, bracket: Term, inputs: Sequence[Variable]) -> None:
        super().__init__(bracket.user, inputs, [inputs[-2].ndim])
        self.bracket = bracket

    def evaluate(self, buffer: np.ndarray, inputs: list[Place], outputs: list[Place]) -> None:
        sigma, seed = unpack(buffer, inputs[-2:])
        refinement = Refinement.at(self.bracket, unpack(buffer, inputs[:-2]), sigma.shape)
        rng, sigma = np.random.default_rng(seed.view(np.uint64)), sigma.ravel()
        if not (sigma > 0).all():
            raise ModelError(f"`sigma` of {self.user.name!r} must be above zero.")
        record = refinement.first()
        while (np.subtract(*refinement.bounds(record)) < -sigma).any():
            record = refinement.next(record)
        draws, pending = buffer[outputs[0].span], np.full(len(sigma), not np.isnan(record[FAILED]))
        draws[:] = np.nan
        while pending.any():
            # The envelope is flat over the bracket, with half a normal curve on either side.
            low, high = refinement.bounds(record)
            noise, width = rng.standard_normal(len(sigma)), high - low
            flat = rng.random(len(sigma)) * (width + math.sqrt(2 * math.pi) * sigma) < width
            outside = np.where(noise > 0, high, low) + sigma * noise
            trial = np.where(flat, low + width * rng.random(len(sigma)), outside)
            reach = sigma * np.sqrt(
                np.where(flat, 0, noise**2) + 2 * rng.exponential(size=len(low))
            )
            while True:
                accepted = np.maximum(trial - low, high - trial) <= reach
                rejected = np.maximum(low - trial, trial - high) > reach
                if (accepted | rejected)[pending].all():
                    break
                record = refinement.next(record)
                low, high = refinement.bounds(record)
            draws[pending & accepted] = trial[pending & accepted]
            pending &= ~accepted
