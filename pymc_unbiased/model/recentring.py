"""The routines that recentre a model's effects; see `core.recentring`."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, groupby

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_inputs
from pytensor.graph.basic import equal_computations

from pymc_unbiased.compiler.graphs import Probe
from pymc_unbiased.compiler.routine import Routine
from pymc_unbiased.core.recentring import Frame, conditional_law
from pymc_unbiased.core.target import LOG_JACOBIAN, POINT

PROBE_VALUE = 0.7  # any ordinary number serves to verify the compiled code
FEW = 8  # elements in an effect


def recentring_routines(
    frames: Mapping[Variable, Frame],
    offsets: Mapping[Variable, int],
    probes: Sequence[Probe],
    continuous: int,
    compile_routine: Callable[..., Routine],
) -> dict[str, Routine]:
    """Compile three routines, given the offsets of the point's variables and values for them.

    `frames` writes each part of the frames of a state. The others read a state up to the end of
    its gradient, with standardised effects, and then the pseudo-likelihood's precisions and shifts.
    `recentre` writes the effects and the log Jacobian to a state, and `recentre_gradient` pulls
    the model's gradient back.
    """
    probe = probes[0]
    point = {x: offsets[x] for x in probe}
    size, count = sum(x.size for x in probe.values()), sum(probe[x].size for x in frames)
    starts = dict(zip(frames, accumulate((probe[x].size for x in frames), initial=0), strict=False))
    parameters: dict[Variable, int] = {}
    effects, described, logs = {}, [], []
    for _, run in groupby(frames, lambda x: x.type.shape if probe[x].size < FEW else x):
        # Each node of a graph takes time to compile, so small effects share theirs.
        members = list(run)
        x, done = pt.stack(members), starts[members[0]]
        shape = x.type.shape
        parts_of = zip(*(frames[each] for each in members), strict=True)
        frame = Frame(*(_stacked(parts, shape) for parts in parts_of))
        own = {x.type(): POINT + size + continuous + row * count + done for row in range(2)}
        for row, part in enumerate(frame):
            described.append((pt.broadcast_to(part, shape), row * count + done, math.prod(shape)))
        mean, sd = conditional_law(frame, *own)
        effects[tuple(members)], parameters = mean + sd * x, parameters | own
        lost = pt.switch(pt.lt(frame.scale, frame.least_scale), np.nan, 0.0)
        logs.append(pt.sum(pt.log(sd) + lost))
    log_jacobian = pt.add(0, *logs)
    forward = [
        (stack[i], point[x], probe[x].size)
        for members, stack in effects.items()
        for i, x in enumerate(members)
    ]

    read = set(graph_inputs(list(effects.values())))
    grads = {x: x.type() for x in point if x in read}
    # The gradient of this is the vector-Jacobian product, plus that of the log Jacobian.
    effects |= {(x,): x[None] for x in grads if x not in frames}
    products = (pt.sum(pt.stack([grads[x] for x in xs]) * y) for xs, y in effects.items())
    linear = pt.add(log_jacobian, *products)
    backward = [
        (grad, point[x] + size, probe[x].size)
        for x, grad in zip(grads, pt.grad(linear, list(grads)), strict=True)
    ]
    carried = {grad: point[x] + size for x, grad in grads.items()}
    arbitrary = {x: np.full(x.type.shape, PROBE_VALUE) for x in parameters | carried}
    probes = [{**each, **arbitrary} for each in probes]
    routines = {
        "frames": (point, described),
        "recentre": (point | parameters, [(log_jacobian, LOG_JACOBIAN, 1), *forward]),
        "recentre_gradient": (point | parameters | carried, backward),
    }
    return {name: compile_routine(*x, probes, name=name) for name, x in routines.items()}


def _stacked(parts: Sequence[Variable], shape: tuple[int, ...]) -> Variable:
    """Stack one part of several frames, so that it broadcasts to their effects' stack."""
    if equal_computations(parts[1:], [parts[0]] * (len(parts) - 1)):
        return parts[0]
    return pt.stack([x if x.type.shape == shape[1:] else pt.full(shape[1:], x) for x in parts])
