"""A PyTensor mode that compiles log densities and their gradients to fused, vectorised loops.

`partition` finds the pieces of a graph that `operations` and the modules under it can restate as
`arrays` of `expressions`. `schedule` groups those into loops, `emitter` writes the loops as LLVM
`assembly`, and `fused` calls that from Numba. The rest is left to PyTensor; `whole` is a short cut
for a graph that leaves nothing. Nothing is registered with PyTensor's own modes.
"""

from pytensor.compile.mode import NUMBA

from pymc_unbiased.compiler.llvm.partition import POSITION, FusingRewriter

FAST_MODE = NUMBA.register((FusingRewriter(), POSITION))
