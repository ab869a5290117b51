"""A PyTensor mode that compiles log densities and their gradients to faster Numba code."""

from pytensor.compile.mode import NUMBA

FAST_MODE = NUMBA
