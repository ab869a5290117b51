"""Apply a `Transport` to a point, undo it, and carry a gradient back through it.

`notes` has a row for each element, in which `apply` leaves what `pull_back` needs.
"""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import entry, inner
from pymc_unbiased.core.transport import NONE


@inner
def _warp(element: Any, value: float) -> tuple[float, float, float]:
    """Return the image, its derivative, and the derivative's log derivative.

    Each side grows quadratically, which turns a Gaussian tail into an exponential one.
    """
    y = (value - element.center) / element.width
    root = math.sqrt(1 + y * y)
    right, left = element.right * (root + y) ** 2 / 4, element.left * (root - y) ** 2 / 4
    image = y + (right - left) / 2 - (element.right - element.left) / 8
    slope = 1 + (right + left) / root
    bend = (2 * (right - left) - (right + left) * y / root) / root**2
    return element.center + element.width * image, slope, bend / (slope * element.width)


@inner
def _shear(layer: Any, element: Any, point: np.ndarray) -> tuple[float, float]:
    """Return the pivot and the log of the factor."""
    pivot = element.center + (0.0 if layer.pivot == NONE else point[layer.pivot])
    return pivot, element.power * (point[layer.hub] - layer.origin)


@inner
def apply(layers: np.ndarray, elements: np.ndarray, point: np.ndarray, notes: np.ndarray) -> float:
    """Map `point` to the model's coordinates in place, and return the log Jacobian."""
    log_jacobian, product = 0.0, 1.0
    for number in range(len(layers)):
        layer = layers[number]
        for row in range(layer.first, layer.last):
            element = elements[row]
            value = point[element.coordinate]
            if layer.hub == NONE:
                point[element.coordinate], notes[row, 0], notes[row, 1] = _warp(element, value)
                product *= notes[row, 0]
                if product > 1e100:
                    log_jacobian, product = log_jacobian + math.log(product), 1.0
            else:
                pivot, log_factor = _shear(layer, element, point)
                same = row > layer.first and element.power == elements[row - 1].power
                notes[row, 0] = notes[row - 1, 0] if same else math.exp(log_factor)
                notes[row, 1] = notes[row, 0] * (value - pivot)
                point[element.coordinate] = pivot + notes[row, 1]
                # Once rounding has merged a value with its pivot, the density is meaningless.
                log_jacobian += log_factor if abs(notes[row, 1]) >= 1e-12 * abs(pivot) else np.nan
    return log_jacobian + math.log(product)


@inner
def pull_back(
    layers: np.ndarray, elements: np.ndarray, gradient: np.ndarray, notes: np.ndarray
) -> None:
    """Turn the model's gradient into that of the density in the kernels' coordinates."""
    for number in range(len(layers) - 1, -1, -1):
        layer, to_hub, to_pivot = layers[number], 0.0, 0.0
        for row in range(layer.first, layer.last):
            place, factor, note = elements[row].coordinate, notes[row, 0], notes[row, 1]
            if layer.hub == NONE:
                gradient[place] = gradient[place] * factor + note
            else:
                to_hub += elements[row].power * (1 + note * gradient[place])
                to_pivot += (1 - factor) * gradient[place]
                gradient[place] *= factor
        if layer.hub != NONE:
            gradient[layer.hub] += to_hub
        if layer.pivot != NONE:
            gradient[layer.pivot] += to_pivot


@entry
def undo(
    layers: np.ndarray,
    elements: np.ndarray,
    points: np.ndarray,
    gradients: np.ndarray,
    notes: np.ndarray,
) -> None:
    """Map rows of points, and their gradients, to the kernels' coordinates in place."""
    for index in range(len(points)):
        point = points[index]
        for number in range(len(layers) - 1, -1, -1):
            layer = layers[number]
            for row in range(layer.first, layer.last):
                element = elements[row]
                goal = value = point[element.coordinate]
                if layer.hub == NONE:
                    # Newton's method, from above on a function that curves away from zero.
                    for _ in range(200):
                        image, notes[row, 0], notes[row, 1] = _warp(element, value)
                        change = (image - goal) / notes[row, 0]
                        value -= change
                        if not abs(change) > 1e-9 * (element.width + abs(value - element.center)):
                            break
                else:
                    pivot, log_factor = _shear(layer, element, point)
                    notes[row, 0], notes[row, 1] = math.exp(log_factor), goal - pivot
                    value = pivot + (goal - pivot) / notes[row, 0]
                point[element.coordinate] = value
        pull_back(layers, elements, gradients[index], notes)
