"""The transport layer x = m(θ) + L(θ)⁻ᵀ z, whose sparse factor L follows a few hubs θ.

Its rows are taken in turn. Each scales one coordinate and adds multiples of `links` others, which
`neighbours` lists. Then the means are added. The entries, which are the rows' means, their log
scales and the multiples, are a polynomial in the standardised hubs: each row of `terms` lists the
hubs of a product, padded with NONE, and that row of `table` holds its coefficients. Beyond `left`
and `right` a hub levels off, and a nonzero `power` bends it as in Box and Cox's transform. Whatever
the entries, the map is invertible.

`transport` is anything with the fields of a `Transport`.
"""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import entry, inner
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.transport import NONE
from pymc_unbiased.kernels.vectors import add, copy, dot


@inner
def _product(term: np.ndarray, hubs: np.ndarray, without: int) -> float:
    product = 1.0
    for place in range(len(term)):
        if term[place] != NONE and place != without:
            product *= hubs[term[place], 0]
    return product


@inner
def _exponentiate(values: np.ndarray) -> float:
    """Return their sum. A series and ten squarings run in vector registers, as `exp` cannot."""
    total = 0.0
    for index in range(len(values)):
        total += values[index]
        x = values[index] / 1024
        power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720)))))
        for _ in range(10):
            power *= power
        values[index] = power
    return total


@inner
def _follow_hubs(
    layer: Any, transport: Any, point: np.ndarray, notes: np.ndarray, entries: np.ndarray
) -> float:
    """Fill in the entries, with scales in place of their logs, and return the log Jacobian.

    Notes each hub's value in the polynomial, and its derivative.
    """
    for row in range(layer.first, layer.first + layer.hubs):
        hub = transport.elements[row]
        value = (point[hub.coordinate] - hub.center) / hub.width
        within = min(max(value, hub.left), hub.right)
        beyond = math.tanh(value - within)
        value, growth = within + beyond, math.exp(hub.power * (within + beyond))
        notes[row, 0] = (growth - 1) / hub.power if hub.power else value
        notes[row, 1] = growth * (1 - beyond * beyond) / hub.width
    copy(transport.table[0], entries)
    for term in range(1, len(transport.terms)):
        product = _product(transport.terms[term], notes[layer.first :], np.int64(NONE))
        add(product, transport.table[term], entries)
    count = layer.last - layer.first - layer.hubs
    return _exponentiate(entries[count : 2 * count])


@lazy
def apply_factor(
    layer: Any, transport: Any, point: np.ndarray, notes: np.ndarray, entries: np.ndarray
) -> float:
    """Move the point, and return the log Jacobian."""
    log_jacobian = _follow_hubs(layer, transport, point, notes, entries)
    rows, neighbours = (
        transport.elements[layer.first + layer.hubs : layer.last],
        transport.neighbours,
    )
    scales, multiples = entries[len(rows) :], entries[2 * len(rows) :]
    link, one = np.uint64(0), np.uint64(1)
    for row in range(len(rows)):
        value = scales[row] * point[rows[row].coordinate]
        end = link + np.uint64(rows[row].links)
        while link < end:
            value += multiples[link] * point[neighbours[link]]
            link += one
        point[rows[row].coordinate] = value
    for row in range(len(rows)):
        point[rows[row].coordinate] += entries[row]
    return log_jacobian


@lazy
def undo_factor(
    layer: Any, transport: Any, point: np.ndarray, grad: np.ndarray, notes: np.ndarray, both: Any
) -> None:
    """Move an image back and pull back its gradient, given the entries in `both[0]`."""
    rows, neighbours = (
        transport.elements[layer.first + layer.hubs : layer.last],
        transport.neighbours,
    )
    entries, slopes, scales = both[0], both[1], both[0, len(rows) :]
    multiples, multiple_slopes = entries[2 * len(rows) :], slopes[2 * len(rows) :]
    for row in range(len(rows)):
        point[rows[row].coordinate] -= entries[row]
        slopes[row] = grad[rows[row].coordinate]
    link, one = np.uint64(len(neighbours)), np.uint64(1)
    for row in range(len(rows) - 1, -1, -1):
        place, start = rows[row].coordinate, link - np.uint64(rows[row].links)
        value, slope = point[place], grad[place]
        while link > start:
            link -= one
            other = neighbours[link]
            value -= multiples[link] * point[other]
            multiple_slopes[link] = slope * point[other]
            grad[other] += slope * multiples[link]
        slopes[len(rows) + row] = 1 + slope * value
        point[place], grad[place] = value / scales[row], slope * scales[row]
    hubs, noted = transport.elements[layer.first :], notes[layer.first :]
    for number in range(1, len(transport.terms)):
        term, slope = transport.terms[number], dot(transport.table[number], slopes)
        for place in range(len(term)):
            if term[place] != NONE:
                rate = _product(term, noted, place) * noted[term[place], 1]
                grad[hubs[term[place]].coordinate] += slope * rate


@entry
def invert_factor(layer: Any, transport: Any, at: Any, grads: Any, notes: Any, both: Any) -> None:
    for index in range(len(at)):
        _follow_hubs(layer, transport, at[index], notes, both[0])
        undo_factor(layer, transport, at[index], grads[index], notes, both)
