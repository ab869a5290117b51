"""The maps of a `Transport`: `forward` with its log Jacobian, `pull_back` and `inverse`.

Each runs through the layers, and each kind of layer has its own three functions, below or in
`kernels.factor`. Going either way, a layer leaves what its pullback needs in `notes`, which has a
row for each element.
"""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import call, entry, inner, run_rows
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.recentring import conditional_law, frames_at
from pymc_unbiased.core.target import LOG_JACOBIAN, POINT, Problem, gradients, points
from pymc_unbiased.core.transport import FACTOR, NONE, RECENTRING, SHEAR, WARP, Transport
from pymc_unbiased.kernels.factor import apply_factor, invert_factor, undo_factor
from pymc_unbiased.kernels.sampler import Sampler, force, position
from pymc_unbiased.kernels.vectors import copy

# Nearer its pivot than this share of it, a value is lost to rounding, and so is the density.
RESOLUTION = 1e-12
# A warp multiplies its derivatives to save logarithms, until their product passes this.
LARGEST_PRODUCT = 1e100
NEWTON_STEPS, NEWTON_TOLERANCE = 200, 1e-9


@inner
def forward(sampler: Sampler, state: np.ndarray) -> float:
    """Set a state's point from its position, and return the log Jacobian."""
    if not len(sampler.layers):
        return 0.0
    point, log_jacobian = state[POINT : POINT + sampler.center.shape[1]], 0.0
    copy(position(sampler, state), point)
    for number in range(len(sampler.layers)):
        layer = sampler.layers[number]
        if layer.kind == SHEAR:
            log_jacobian += _shear(layer, sampler.elements, point, sampler.notes)
        elif layer.kind == WARP:
            log_jacobian += _warp(layer, sampler.elements, point, sampler.notes)
        elif layer.kind == RECENTRING:
            log_jacobian += _recentre(sampler, sampler.routine_inputs[number], state)
        elif layer.kind == FACTOR:
            log_jacobian += apply_factor(layer, sampler, point, sampler.notes, sampler.entries[0])
            copy(point, sampler.routine_inputs[number, : len(point)])
    return log_jacobian


@inner
def pull_back(sampler: Sampler, state: np.ndarray) -> None:
    """After `forward`, turn the model's gradient into that of the position's log density."""
    for number in range(len(sampler.layers) - 1, -1, -1):
        layer, gradient = sampler.layers[number], force(sampler, state)
        if layer.kind == SHEAR:
            _pull_back_shear(layer, sampler.elements, gradient, sampler.notes)
        elif layer.kind == WARP:
            _pull_back_warp(layer, sampler.elements, gradient, sampler.notes)
        elif layer.kind == RECENTRING:
            _pull_back_recentring(sampler, sampler.routine_inputs[number], state)
        elif layer.kind == FACTOR:
            image = sampler.routine_inputs[number]
            undo_factor(layer, sampler, image, gradient, sampler.notes, sampler.entries)


def inverse(
    transport: Transport, at: np.ndarray, grads: np.ndarray, problem: Problem | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of rows of points, and the pullbacks of their gradients.

    Only layers that run the model's routines need `problem`.
    """
    at, grads = np.array(at, order="C"), np.array(grads, order="C")
    elements, notes = transport.elements.copy(), np.empty((len(transport.elements), 2))
    for number, layer in reversed(list(enumerate(transport.layers.copy()))):
        if layer["kind"] == RECENTRING:
            assert problem is not None
            _invert_recentring(problem, transport, number, at, grads)
        elif layer["kind"] == FACTOR:
            writable = Transport(*map(np.array, transport))
            invert_factor(layer, writable, at, grads, notes, np.empty((2, writable.table.shape[1])))
        else:
            invert = {SHEAR: _invert_shear, WARP: _invert_warp}[layer["kind"]]
            invert(layer, elements, at, grads, notes)
    return at, grads


@inner
def _pivot_and_log_factor(layer: Any, element: Any, point: np.ndarray) -> tuple[float, float]:
    pivot = element.center + (0.0 if layer.pivot == NONE else point[layer.pivot])
    return pivot, element.power * (point[layer.hub] - layer.origin)


@lazy
def _shear(layer: Any, elements: np.ndarray, point: np.ndarray, notes: np.ndarray) -> float:
    """Notes each element's factor, and its image's distance from the pivot."""
    log_jacobian = 0.0
    for row in range(layer.first, layer.last):
        element = elements[row]
        pivot, log_factor = _pivot_and_log_factor(layer, element, point)
        same = row > layer.first and element.power == elements[row - 1].power
        notes[row, 0] = notes[row - 1, 0] if same else math.exp(log_factor)
        notes[row, 1] = notes[row, 0] * (point[element.coordinate] - pivot)
        point[element.coordinate] = pivot + notes[row, 1]
        log_jacobian += log_factor if abs(notes[row, 1]) >= RESOLUTION * abs(pivot) else np.nan
    return log_jacobian


@lazy
def _pull_back_shear(layer: Any, elements: np.ndarray, grad: np.ndarray, notes: np.ndarray) -> None:
    to_hub, to_pivot = 0.0, 0.0
    for row in range(layer.first, layer.last):
        place, factor, distance = elements[row].coordinate, notes[row, 0], notes[row, 1]
        to_hub += elements[row].power * (1 + distance * grad[place])
        to_pivot += (1 - factor) * grad[place]
        grad[place] *= factor
    grad[layer.hub] += to_hub
    if layer.pivot != NONE:
        grad[layer.pivot] += to_pivot


@entry
def _invert_shear(layer: Any, elements: Any, at: Any, grads: Any, notes: Any) -> None:
    for index in range(len(at)):
        for row in range(layer.first, layer.last):
            place = elements[row].coordinate
            pivot, log_factor = _pivot_and_log_factor(layer, elements[row], at[index])
            notes[row, 0], notes[row, 1] = math.exp(log_factor), at[index, place] - pivot
            at[index, place] = pivot + notes[row, 1] / notes[row, 0]
        _pull_back_shear(layer, elements, grads[index], notes)


@inner
def _warped(element: Any, value: float) -> tuple[float, float, float]:
    """Return the image, its derivative, and the derivative's log derivative.

    Each side grows quadratically, which turns a Gaussian tail into an exponential one.
    """
    y = (value - element.center) / element.width
    root = math.sqrt(1 + y * y)
    right, left = element.right * (root + y) ** 2 / 4, element.left * (root - y) ** 2 / 4
    image = y + (right - left) / 2 - (element.right - element.left) / 8
    first = 1 + (right + left) / root
    second = (2 * (right - left) - (right + left) * y / root) / root**2
    return element.center + element.width * image, first, second / (first * element.width)


@inner
def _warp(layer: Any, elements: np.ndarray, point: np.ndarray, notes: np.ndarray) -> float:
    log_jacobian, product = 0.0, 1.0
    for row in range(layer.first, layer.last):
        place = elements[row].coordinate
        point[place], notes[row, 0], notes[row, 1] = _warped(elements[row], point[place])
        product *= notes[row, 0]
        if product > LARGEST_PRODUCT:
            log_jacobian, product = log_jacobian + math.log(product), 1.0
    return log_jacobian + math.log(product)


@inner
def _pull_back_warp(layer: Any, elements: np.ndarray, grad: np.ndarray, notes: np.ndarray) -> None:
    for row in range(layer.first, layer.last):
        place = elements[row].coordinate
        grad[place] = grad[place] * notes[row, 0] + notes[row, 1]


@entry
def _invert_warp(layer: Any, elements: Any, at: Any, grads: Any, notes: Any) -> None:
    """Newton's method converges from the image, since a warp curves away from its center."""
    for index in range(len(at)):
        for row in range(layer.first, layer.last):
            element = elements[row]
            goal = value = at[index, element.coordinate]
            for _ in range(NEWTON_STEPS):
                image, notes[row, 0], notes[row, 1] = _warped(element, value)
                change = (image - goal) / notes[row, 0]
                value -= change
                size = element.width + abs(value - element.center)
                if not abs(change) > NEWTON_TOLERANCE * size:
                    break
            at[index, element.coordinate] = value
        _pull_back_warp(layer, elements, grads[index], notes)


@inner
def _recentre(sampler: Sampler, inputs: np.ndarray, state: np.ndarray) -> float:
    end = POINT + sampler.center.shape[1]
    copy(state[POINT:end], inputs[POINT:end])
    call(sampler.recentre, inputs, state)
    return state[LOG_JACOBIAN]


@inner
def _pull_back_recentring(sampler: Sampler, inputs: np.ndarray, state: np.ndarray) -> None:
    copy(force(sampler, state), force(sampler, inputs))
    call(sampler.recentre_gradient, inputs, state)


def _invert_recentring(
    problem: Problem, transport: Transport, number: int, at: np.ndarray, grads: np.ndarray
) -> None:
    layer, size = transport.layers[number], problem.continuous
    own = transport.elements[layer["first"] : layer["last"]]
    inputs = transport.routine_inputs(POINT + problem.layout.size + size)[[number] * len(at)]
    points(inputs, size)[:] = at
    mean, sd = conditional_law(frames_at(problem, inputs), own["precision"], own["shift"])
    at[:, own["coordinate"]] = (at[:, own["coordinate"]] - mean) / sd
    points(inputs, size)[:], gradients(inputs, problem)[:] = at, grads
    outputs = inputs.copy()
    run_rows(problem.target.recentre_gradient, inputs, outputs)
    grads[:] = gradients(outputs, problem)
