"""The compiled loop of the gradient-free `pm.sample` steps, which make one proposal at a time."""

import math

import numpy as np

from pymc_unbiased.core.jit.functions import entry, heed_interrupt
from pymc_unbiased.core.kernel_spec import INTEGER, TRANSFER
from pymc_unbiased.core.target import LOWER
from pymc_unbiased.kernels.acceptance import decide
from pymc_unbiased.kernels.discrete import step_integer, transfer
from pymc_unbiased.kernels.iteration import adapt_step
from pymc_unbiased.kernels.proposals import propose
from pymc_unbiased.kernels.sampler import Sampler, proposal


@entry
def take_steps(
    sampler: Sampler, count: int, chains: int, adaptation: float
) -> tuple[float, float, float]:
    """KernelSpec over the integers and make one continuous move, `count` times.

    The continuous moves' probabilities sum to 1. Returns the mean acceptance probability, and of
    the last continuous move the proposal's log-likelihood and the log of the uniform.
    """
    total, made, likelihood, uniform = 0.0, 0, -np.inf, 1.0
    for _ in range(count):
        heed_interrupt()
        left = sampler.rng.random()
        for index in range(len(sampler.moves)):
            move = sampler.moves[index]
            if move.kind in (INTEGER, TRANSFER):
                if sampler.rng.random() >= move.probability:
                    continue
                for site in range(move.first, move.last):
                    if move.kind == INTEGER:
                        step_integer(sampler, sampler.sites[site], chains, np.int64(-1))
                    else:
                        transfer(sampler, move, chains)
                    total, made = total + sampler.acceptance[0], made + 1
                continue
            if left >= move.probability and index + 1 < len(sampler.moves):
                left -= move.probability
                continue
            step = move.step * math.exp(move.jitter * (2 * sampler.rng.random() - 1))
            propose(sampler, move, step, chains, np.bool_(False))
            likelihood = proposal(sampler, np.int64(0))[LOWER]
            if not sampler.log_ratio[0] > -np.inf:
                likelihood = -np.inf
            uniform = decide(sampler, chains)
            adapt_step(move, adaptation, sampler.acceptance[0])
            total, made = total + sampler.acceptance[0], made + 1
            sampler.tries[index] += 1
            sampler.successes[index] += sampler.acceptance[0]
            break
    return total / max(made, 1), likelihood, math.log(uniform)
