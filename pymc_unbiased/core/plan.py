"""All frozen tuning, as plain arrays that workers and checkpoints share."""

from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from pymc_unbiased.core.kernel_spec import ANNEALED, MOVE, KernelSpec
from pymc_unbiased.core.target import SITE
from pymc_unbiased.core.transport import ELEMENT, LAYER

_RECORDS = {"moves": MOVE, "sites": SITE, "layers": LAYER, "elements": ELEMENT}


class Controls(NamedTuple):
    """Multiples of the noise terms to take from each quantity. Any multiples keep it unbiased."""

    dense: np.ndarray  # (coordinate, quantity), on the linear terms; no rows if too large
    anchor: np.ndarray  # the coordinate that each quantity follows most closely
    anchored: np.ndarray  # (term, quantity), on the anchor's terms

    def noise(self, terms: np.ndarray) -> np.ndarray:
        """Return what to subtract, given rows of noise terms shaped (row, term, coordinate)."""
        total = terms[:, 0, : len(self.dense)] @ self.dense
        for term, coefficients in enumerate(self.anchored):
            total += terms[:, term, self.anchor] * coefficients
        return total


class Recording(NamedTuple):
    """What replicates note beside their means. It has no effect on those."""

    center: np.ndarray  # about which the quantities are squared; empty for no squares
    thin: int  # a draw is kept from one in so many of all the replicates' averaged iterations
    draws: int  # until there are so many


NO_RECORDING = Recording(np.empty(0), 1, 0)


class Plan(NamedTuple):
    """Everything that fixes the law of a lagged replicate, and the size of a block of them."""

    spec: KernelSpec
    controls: Controls
    starts: np.ndarray  # evaluated states; each chain starts from a random one
    burn_in: int
    lag: int
    length: int
    limit: int  # on a pair's meeting time
    block_size: int
    recording: Recording = NO_RECORDING

    @property
    def attrs(self) -> dict[str, Any]:
        """What a result says of it."""
        moves, temperatures = self.spec.moves, len(self.spec.temperatures) - 1
        return {
            "burn_in": self.burn_in,
            "length": self.length,
            "step_size": float(moves["step"][-1]),
            "trajectory_angle": float(moves["angle"][-1]),
            "modes": len(self.spec.weight),
            "temperatures": temperatures * (ANNEALED in moves["kind"]),
        }

    def waits(self, meeting_times: np.ndarray) -> np.ndarray:
        """Return how many of these coupled iterations were of the kind under which pairs meet."""
        if not self.spec.moves["shortens"].any():
            return meeting_times
        lags, rest = np.divmod(meeting_times, self.lag)
        return lags * self.burn_in + np.minimum(rest, self.burn_in)


def to_arrays(record: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """Flatten nested named tuples, and tuples of them, to arrays of numbers, under dotted names."""
    arrays: dict[str, np.ndarray] = {}
    fields = getattr(record, "_fields", map(str, range(len(record))))
    for name, value in zip(fields, record, strict=True):
        if isinstance(value, tuple):
            arrays |= to_arrays(value, f"{prefix}{name}.")
        elif name in _RECORDS:
            arrays[prefix + name] = structured_to_unstructured(value, np.float64)
        else:
            arrays[prefix + name] = np.asarray(value)
    return arrays


def from_arrays[T](kind: type[T], arrays: dict[str, np.ndarray], prefix: str = "") -> T:
    """Undo `to_arrays`."""
    values = {}
    for name, hint in get_type_hints(kind).items():
        if hasattr(hint, "_fields"):
            values[name] = from_arrays(hint, arrays, f"{prefix}{name}.")
        elif get_origin(hint) is tuple:
            path = f"{prefix}{name}."
            count = len(
                {key.removeprefix(path).split(".")[0] for key in arrays if key.startswith(path)}
            )
            values[name] = tuple(
                from_arrays(get_args(hint)[0], arrays, f"{path}{n}.") for n in range(count)
            )
        elif name in _RECORDS:
            values[name] = unstructured_to_structured(arrays[prefix + name], _RECORDS[name])
        else:
            array = arrays[prefix + name]
            values[name] = array if hint is np.ndarray else array.item()
    return kind(**values)
