"""A PyTensor mode that compiles log densities and their gradients to vectorised kernels.

`partition` finds the pieces of a graph that `operations` and the modules under it can
restate as `arrays` of `expressions`. `schedule` fuses those into loops, `emitter` writes the
loops as LLVM `assembly`, and `kernel` calls it from Numba. The rest is left to PyTensor.
`whole` is a shorter way for a graph with no such rest.
Nothing is registered with PyTensor's own modes.
"""

from pytensor.compile.mode import NUMBA

from pymc_unbiased.compiler.llvm.partition import POSITION, FusingRewriter

FAST_MODE = NUMBA.register((FusingRewriter(), POSITION))
