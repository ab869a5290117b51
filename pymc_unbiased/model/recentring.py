"""The routines that recentre a model's effects; see `core.recentring`."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_inputs

from pymc_unbiased.compiler.graphs import Probe
from pymc_unbiased.compiler.routine import Routine
from pymc_unbiased.core.recentring import Frame, conditional_law
from pymc_unbiased.core.target import LOG_JACOBIAN, POINT

PROBE_VALUE = 0.7  # any ordinary number serves to verify the compiled code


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
    parameters: dict[Variable, int] = {}
    effects, described, done = {}, [], 0
    log_jacobian = pt.zeros((), "float64")
    for x, frame in frames.items():
        own = {x.type(): POINT + size + continuous + row * count + done for row in range(2)}
        for row, part in enumerate(frame):
            described.append(
                (pt.broadcast_to(part, x.type.shape), row * count + done, probe[x].size)
            )
        mean, sd = conditional_law(frame, *own)
        effects[x], parameters, done = mean + sd * x, parameters | own, done + probe[x].size
        lost = pt.switch(pt.lt(frame.scale, frame.least_scale), np.nan, 0.0)
        log_jacobian += pt.sum(pt.log(sd) + lost)
    forward = [(effect, point[x], probe[x].size) for x, effect in effects.items()]

    read = set(graph_inputs(list(effects.values())))
    grads = {x: x.type() for x in point if x in read}
    # The gradient of this is the vector-Jacobian product, plus that of the log Jacobian.
    linear = pt.add(log_jacobian, *(pt.sum(grads[x] * effects.get(x, x)) for x in grads))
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
