"""A nonlinear change of coordinates, from those the kernels move in to the model's own.

It is a stack of layers, each acting on a run of elements. A shear scales coordinates about a
pivot by a power of exp(hub), which straightens a funnel. A warp stretches each side of a
coordinate, which pulls in a long tail. Last, the model's effects may be recentred; see
`core.recentring`. Any transport leaves the posterior exact.
"""

from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.recentring import NO_EVIDENCE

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


class Transport(NamedTuple):
    """Layers in the order that leads from the kernels' coordinates to the model's."""

    layers: np.ndarray
    elements: np.ndarray
    evidence: np.ndarray = NO_EVIDENCE

    @property
    def bends(self) -> bool:
        return bool(len(self.layers) or self.evidence.size)

    def after(self, inner: "Transport") -> "Transport":
        """Return the transport that applies `inner` first."""
        shifted = self.layers.copy()
        shifted["first"] += len(inner.elements)
        shifted["last"] += len(inner.elements)
        elements = np.append(inner.elements, self.elements)
        return Transport(np.append(inner.layers, shifted), elements, self.evidence)


IDENTITY = Transport(np.empty(0, LAYER), np.empty(0, ELEMENT))
