"""A nonlinear change of coordinates, from those the kernels move in to the model's own.

It is a stack of layers, each acting on a run of elements. A shear scales coordinates about a
pivot by a power of exp(hub), which straightens a funnel. A warp stretches each side of a
coordinate, which pulls in a long tail. Any chart leaves the posterior exact.
"""

from typing import NamedTuple

import numpy as np

NONE = -1
LAYER = np.dtype(
    [
        ("first", np.int64),
        ("last", np.int64),
        ("hub", np.int64),  # NONE for a warp
        ("pivot", np.int64),  # a coordinate to add to each element's center, or NONE
        ("origin", np.float64),  # the hub's value at which a shear does nothing
    ]
)
ELEMENT = np.dtype(
    [
        ("coordinate", np.int64),
        ("center", np.float64),
        ("power", np.float64),  # of a shear; the rest belong to a warp
        ("width", np.float64),
        ("left", np.float64),
        ("right", np.float64),
    ]
)


class Chart(NamedTuple):
    """Layers in the order that leads from the kernels' coordinates to the model's."""

    layers: np.ndarray
    elements: np.ndarray

    def after(self, inner: "Chart") -> "Chart":
        """Return the chart that applies `inner` first."""
        shifted = self.layers.copy()
        shifted["first"] += len(inner.elements)
        shifted["last"] += len(inner.elements)
        return Chart(np.append(inner.layers, shifted), np.append(inner.elements, self.elements))


IDENTITY = Chart(np.empty(0, LAYER), np.empty(0, ELEMENT))
