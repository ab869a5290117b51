"""A change of variables, from the coordinates that kernels move in to the model's own.

Kernels sample the posterior's pullback, so any transport is exact, and a good one makes it nearly
Gaussian (Parno and Marzouk 2018, "Transport map accelerated Markov chain Monte Carlo").

A transport is a stack of layers, each acting on a run of elements. A new kind of layer needs a
number and its fields here, its three maps in `kernels.transport`, and a fit in `tuning.transport`.
"""

from typing import NamedTuple

import numpy as np

# A shear scales coordinates about a pivot by a power of exp(hub), which removes a funnel. A warp
# stretches each side of a coordinate, which shortens a long tail. See also `core.recentring`,
# and `kernels.factor` for the sparse factor, of which a transport has at most one.
SHEAR, WARP, RECENTRING, FACTOR = range(4)
NONE = -1
LAYER = np.dtype(
    [
        ("kind", np.int64),
        ("first", np.int64),
        ("last", np.int64),
        ("hub", np.int64),  # the coordinate that acts as a shear's log scale
        ("pivot", np.int64),  # a coordinate that a shear adds to each center, or NONE
        ("origin", np.float64),  # the hub's value at which a shear does nothing
        ("hubs", np.int64),  # how many of a factor's elements are hubs; the rest are its rows
    ]
)
# A shear reads `center` and `power`; a warp, `center` and the next three; recentring, the last two.
# A factor's hubs read the first five, and its rows `links`.
_PARAMETERS = "center", "power", "width", "left", "right", "precision", "shift"
ELEMENT = np.dtype(
    [("coordinate", np.int64), ("links", np.int64), *((name, np.float64) for name in _PARAMETERS)]
)


class Transport(NamedTuple):
    """Layers in the order that leads from the kernels' coordinates to the model's."""

    layers: np.ndarray
    elements: np.ndarray
    neighbours: np.ndarray = np.empty(0, np.uint32)  # these three are the factor's
    terms: np.ndarray = np.empty((0, 0), np.int64)
    table: np.ndarray = np.empty((0, 0))

    def has(self, *kinds: int) -> int:
        """Return the number of layers of these kinds."""
        return sum(kind in kinds for kind in self.layers["kind"].tolist())

    def after(self, inner: "Transport") -> "Transport":
        """Return the composition that applies `inner` first."""
        shifted = self.layers.copy()
        shifted["first"] += len(inner.elements)
        shifted["last"] += len(inner.elements)
        return (inner if inner.has(FACTOR) else self)._replace(
            layers=np.append(inner.layers, shifted),
            elements=np.append(inner.elements, self.elements),
        )

    def embedded(self, places: np.ndarray) -> "Transport":
        """Return the same layers, on the coordinates `places` of a longer vector."""
        layers, elements = self.layers.copy(), self.elements.copy()
        for column in (layers["hub"], layers["pivot"], elements["coordinate"]):
            column[column != NONE] = places[column[column != NONE]]
        neighbours = places[self.neighbours].astype(np.uint32)
        return self._replace(layers=layers, elements=elements, neighbours=neighbours)

    def routine_inputs(self, head: int) -> np.ndarray:
        """Return a row for each layer: room for `head` entries of a state, then what a model's
        routines need to know of the layer."""
        rows = np.zeros((len(self.layers), head + 2 * len(self.elements)))
        for row, (kind, first, last, *_) in zip(rows, self.layers.tolist(), strict=True):
            if kind == RECENTRING:
                own = self.elements[first:last]
                row[head : head + 2 * len(own)] = np.append(own["precision"], own["shift"])
        return rows


IDENTITY = Transport(np.empty(0, LAYER), np.empty(0, ELEMENT))


def one_layer(
    kind: int, coordinates: np.ndarray, hub: int = NONE, pivot: int = NONE, origin: float = 0.0,
    **parameters: np.ndarray | float,
) -> Transport:  # fmt: skip
    """Return a transport of one layer, given fields of `ELEMENT` for its coordinates."""
    elements = np.zeros(len(coordinates), ELEMENT)
    for name, values in {"coordinate": coordinates, **parameters}.items():
        elements[name] = values
    return Transport(np.array([(kind, 0, len(elements), hub, pivot, origin, 0)], LAYER), elements)
