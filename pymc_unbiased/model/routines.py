"""A model's routines, compiled and checked on first use in each process."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.routine import Output, Routine, chosen_backend
from pymc_unbiased.core.recentring import Frame
from pymc_unbiased.model.charts import PointLayout
from pymc_unbiased.model.recentring import recentring_routines

# How far from the start the compiled code is checked, and then where the model rules those out.
PROBE_DISTANCES, SPARE_DISTANCES = (0.01, 0.1, 0.7), (1, 2, 4) * 30


@dataclass
class Probes:
    """Points at which to check compiled code. `start` is in the order of `layout`."""

    layout: PointLayout
    sites: np.ndarray
    start: graphs.Probe

    def around(self, distances: Sequence[float] = PROBE_DISTANCES) -> Iterator[graphs.Probe]:
        """Yield a random point at each distance from the start."""
        rng, sites = np.random.default_rng(0), self.sites
        real = self.layout.indices(x.name for x in self.layout if x.dtype.startswith("float"))
        for distance in distances:
            flat = np.concatenate([np.ravel(x) for x in self.start.values()], dtype=float)
            flat[real] += distance * rng.uniform(-1, 1, len(real))
            # Near the start, an integer stays within its bounds, or where it is if it has none.
            reach = int(distance) * (1 + abs(sites["center"]))
            lower, upper = (
                np.where(np.isfinite(sites[side]), sites[side], sites["center"] + sign * reach)
                for side, sign in (("lower", -1), ("upper", 1))
            )
            drawn = rng.random(len(sites)) < distance
            flat[sites["coordinate"][drawn]] = np.floor(rng.uniform(lower, upper + 1))[drawn]
            yield dict(zip(self.start, self.layout.parts(flat).values(), strict=True))


@dataclass
class Routines:
    """The `outputs` of each routine by name, as functions of `inputs`; see `Routine`."""

    inputs: Mapping[Variable, int]
    outputs: Mapping[str, Sequence[Output]]
    probes: Probes
    frames: Mapping[Variable, Frame]
    continuous: int
    _backend: str | None
    _built: dict[str, dict[str, Routine]] = field(default_factory=dict)

    @property
    def backend(self) -> str:
        """The user's setting, which a worker takes from the process that sent the model."""
        return self._backend or chosen_backend()

    @property
    def compiled(self) -> dict[str, Routine]:
        if (backend := self.backend) not in self._built:
            with graphs.flags():
                # Code is never replaced, as another thread may hold its address.
                self._built.setdefault(backend, self._compile(backend))
        return self._built[backend]

    def _compile(self, backend: str) -> dict[str, Routine]:
        outputs = {name: listed for name, listed in self.outputs.items() if listed}
        strict = functools.partial(Routine.checked, backend=backend)
        # These also run where the density is zero, so an index out of range is no fault there.
        lenient = functools.partial(strict, lenient=True)
        routines, probes = {}, list(self.probes.around())
        if support := outputs.pop("support", None):
            routines["support"] = lenient(self.inputs, support, probes, name="support")
            tried = self.probes.around(PROBE_DISTANCES + SPARE_DISTANCES)
            allowed = (x for x in tried if np.isfinite(routines["support"].at(x)).all())
            probes = list(itertools.islice(allowed, len(probes))) or [self.probes.start]
        for name, listed in outputs.items():
            build = lenient if name == "site_scores" else strict
            header = 3 * (name in ("density", "gradient"))
            routines[name] = build(self.inputs, listed, probes, name=name, header=header)
        if self.frames:
            offsets = self.inputs
            routines |= recentring_routines(self.frames, offsets, probes, self.continuous, lenient)
        return routines

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the machine code, which belongs to this process."""
        return self.__dict__ | {"_built": {}, "_backend": self.backend}
