"""Random streams that depend on a seed, a phase and an index, and on nothing else."""

import zlib

import numpy as np

from pymc_unbiased.core.checks import whole_number

type RandomSeed = int | np.random.Generator | None


def resolve_seed(random_seed: RandomSeed) -> int:
    """Return the integer that reproduces a run."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**63))
    return whole_number("random_seed", random_seed)


def stream(seed: int, phase: str, *index: int) -> np.random.Generator:
    """Return the generator of one unit of work."""
    key = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(phase.encode()), *index))
    return np.random.Generator(np.random.PCG64(key))
