"""A PyMC model as a flat, compiled target."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs, indices
from pymc_unbiased.compiler.callback import rehearsal
from pymc_unbiased.compiler.routine import Routine
from pymc_unbiased.compiler.verification import Probe, checked_routine, run_at, wants_kernels
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.core.target import LOG_PRIOR, LOWER, POINT, UPPER, Target
from pymc_unbiased.model.branches import branch_jumps, branches
from pymc_unbiased.model.covariances import normal_terms
from pymc_unbiased.model.discrete import read_sites, site_score
from pymc_unbiased.model.effects import find_effects
from pymc_unbiased.model.gradients import differentiate
from pymc_unbiased.model.normal_scores import PointLayout, scored_view, uniform_names
from pymc_unbiased.model.prior_draws import draw_from_prior
from pymc_unbiased.model.quantities import in_values
from pymc_unbiased.model.recentring import recentring_routines
from pymc_unbiased.model.supports import angle_names, refuse_false_densities
from pymc_unbiased.model.terms.records import Records, has_brackets

MAX_DIMENSION, MAX_QUANTITIES = 100_000, 1_000_000
# Finite differences fill in for a few coordinates without a gradient, among many with one.
DIFFERENCED_SHARE = 0.2
# Instructions in an evaluation, some 50 microseconds' worth, above which they rule a default run.
COSTLY_WORK = 500_000
# How far from the start the compiled code is checked, and then where the model rules those out.
PROBE_DISTANCES, SPARE_DISTANCES = (0.01, 0.1, 0.7), (1, 2, 4) * 30


class CompiledModel:
    """A model's log density and quantities, with its data as they are now. See `Problem`.

    Parameters
    ----------
    model : pymc.Model
    start : mapping
        A value for each value variable, by name, which fixes the shapes.
    estimated, drawn : mapping
        Named expressions of the model's variables. Together they are the quantities.
    moved : sequence of value variables, optional
        Those that the kernels update; by default, all.
    gradient : bool
        Whether to use the gradient where there is one.
    prior_draws : bool
        Whether kernels will propose from the prior.
    probit : bool
        Whether points hold moved uniform variables as normal scores.
    recentre : bool
        Whether kernels may recentre its random effects.
    """

    @graphs.flags()
    def __init__(
        self,
        model: Any,
        start: Mapping[str, np.ndarray],
        estimated: Mapping[str, Variable] | None = None,
        drawn: Mapping[str, Variable] | None = None,
        *,
        moved: Sequence[Variable] | None = None,
        gradient: bool = True,
        prior_draws: bool = False,
        probit: bool = False,
        recentre: bool = False,
    ) -> None:
        moved = model.value_vars if moved is None else moved
        refuse_false_densities([model.values_to_rvs[value] for value in moved], model.basic_RVs)
        continuous = [value for value in moved if value.dtype.startswith("float")]
        discrete = [value for value in moved if value not in continuous]
        values = list(dict.fromkeys([*continuous, *discrete, *model.value_vars]))
        fields = [Field(x.name, np.shape(start[x.name]), x.dtype) for x in values]
        self.layout = PointLayout(fields, uniform_names(model, continuous) if probit else [])
        model = scored_view(model, self.layout.scored)
        at = self.layout.parts(self.layout.flatten(start))
        point = {value: np.asarray(at[value.name], value.dtype) for value in values}
        _check_size("free values", self.layout.size, MAX_DIMENSION, "Use a smaller model.")
        self.continuous = sum(point[value].size for value in continuous)
        self.sites = read_sites(model, discrete, self.layout, point)

        inputs = {x: pt.TensorType("float64", point[x].shape)(x.name) for x in values}
        self._inputs = {inputs[x]: POINT + self.layout.slices[x.name].start for x in values}
        self.inputs, self._at = inputs, {inputs[x]: at[x.name] for x in values}
        # First as the user wrote them, since a rewrite may turn bad indices into a shorter slice.
        self._check_indices(_stated(model, estimated))
        terms = _log_density_terms(model)
        self.angles = self.layout.indices(angle_names(model, continuous))
        self.calls_python = graphs.calls_python(list(terms.values()))
        self._outputs: dict[str, list[tuple[Variable, int, int]]] = {}
        self.moved, self.terms = [*continuous, *discrete], terms
        self._built: dict[bool, dict[str, Routine]] = {}
        self._senders_choice: bool | None = None
        self._check_indices([(rv.name, term) for rv, term in terms.items()])
        self._read_density(model, terms, continuous if gradient else [])
        self._read_discrete(model, terms, discrete, point)
        self._read_quantities(model, estimated or {}, drawn or {})
        recentre = recentre and self.follows_gradient and not len(self._differenced)
        self._frames = find_effects(model, inputs, self._at) if recentre else {}
        self.effects = [self.layout.indices([x.name]) for x in self._frames]
        if prior_draws:
            self._inputs[seed := pt.dvector(shape=(2,))] = LOWER
            new = draw_from_prior(model, self.moved, inputs, seed)
            self._outputs["prior"] = [(new, POINT, self.continuous + len(self.sites))]

    def _check_indices(self, named: Sequence[tuple[str, Variable]]) -> None:
        frozen = graphs.freeze([x for _, x in named], self.inputs)
        with rehearsal():
            graphs.check_indices([name for name, _ in named], frozen, self._at)

    def _read_density(
        self,
        model: Any,
        terms: Mapping[Variable, Variable],
        differentiated: Sequence[Variable],
    ) -> None:
        inputs, own = self.inputs, {model.values_to_rvs[value] for value in self.moved}
        sides = [[x for rv, x in terms.items() if (rv in own) == side] for side in (True, False)]
        totals = graphs.freeze([total(side) for side in sides], inputs)
        self.bracketed = has_brackets({rv.name: term for rv, term in terms.items()})
        differentiated = [] if self.bracketed else differentiated
        offset = POINT + self.layout.size + self.continuous
        self.records = Records(totals, self._at, offset, bool(differentiated))
        self.records.recognise(model, inputs)
        self._inputs |= self.records.inputs
        (prior, likelihood), records = self.records.solving(totals)
        lower, upper = self.records.bounds(likelihood, records)
        (prior, lower, upper, *records), gradients = differentiate(
            [prior, lower], [inputs[x] for x in differentiated], [upper, *records]
        )
        lacking = self.layout.indices(x.name for x in differentiated if inputs[x] not in gradients)
        self.follows_gradient = (
            bool(gradients) and len(lacking) <= DIFFERENCED_SHARE * self.continuous
        )
        self._differenced = lacking if self.follows_gradient else np.arange(self.continuous)
        header = [(prior, LOG_PRIOR, 1), (lower, LOWER, 1), (upper, UPPER, 1)]
        header += self.records.placed(records)
        if self.follows_gradient:
            self._outputs["gradient"] = header + [
                (gradient, self._inputs[x] + self.layout.size, self.layout.fields[x.name].size)
                for x, gradient in gradients.items()
            ]
        # A routine without the gradient is worth compiling only if most evaluations need none.
        if not self.follows_gradient or len(lacking) or len(self.sites):
            self._outputs["density"] = header

    def _read_discrete(
        self,
        model: Any,
        terms: Mapping[Variable, Variable],
        discrete: Sequence[Variable],
        point: Mapping[Variable, np.ndarray],
    ) -> None:
        inputs, unbounded, scores = self.inputs, [], []
        self.sites["scored"] *= not self.bracketed
        for number, value in enumerate(discrete):
            (places,) = np.nonzero(self.sites["variable"] == number)
            sites = self.sites[places]
            if not np.isfinite(sites["upper"] - sites["lower"]).all():
                unbounded.append(model.values_to_rvs[value])
            if sites["scored"].any():
                (score,) = graphs.freeze([site_score(value, [*terms.values()], point)], inputs)
                (score,), _ = self.records.solving([score])
                scores.append((score, int(places[0]), len(places)))
        # An index or a user's function must never see a value that the model rules out.
        guarded = [terms[rv] for rv in (model.free_RVs if self.calls_python else unbounded)]
        indexers = indices.indexers(list(terms.values()))
        guarded += [
            term
            for rv, term in terms.items()
            if indexers and term not in guarded and graphs.depends_on(term, indexers)
            if rv not in model.observed_RVs or not indices.indexers([term])
        ]
        guarded = [term for term in guarded if not graphs.calls_python([term])]
        if guarded:
            (prior,) = graphs.freeze([total(guarded)], inputs)
            self._outputs["support"] = [(prior, LOG_PRIOR, 1)]
        self._outputs["site_scores"] = scores

    def _read_quantities(
        self,
        model: Any,
        estimated: Mapping[str, Variable],
        drawn: Mapping[str, Variable],
    ) -> None:
        named = in_values(model, {**estimated, **drawn})
        frozen = dict(zip(named, graphs.freeze(list(named.values()), self.inputs), strict=True))
        shapes = graphs.shapes_at(frozen, self._at)
        known_dims = model.named_vars_to_dims
        self.quantities = Layout(
            Field(name, shapes[name], x.dtype, tuple(known_dims.get(name, getattr(x, "dims", ()))))
            for name, x in named.items()
        )
        remedy = "Choose fewer with `var_names`."
        _check_size("quantities", self.quantities.size, MAX_QUANTITIES, remedy)
        self.estimated_names = tuple(estimated)
        self.estimated = len(self.quantities.indices(estimated))
        frozen = self.records.reading(frozen)
        self._estimated = [frozen[name] for name in estimated]
        self.quantities_call_python = graphs.calls_python(list(frozen.values()))
        self.stepped = self.quantities.indices(
            name for name in estimated if branches(frozen[name], self._inputs)
        )
        self.events = self.quantities.indices(
            name
            for name, x in estimated.items()
            if x.dtype == "bool" or (x in model.free_RVs and not x.dtype.startswith("float"))
        )
        self._outputs["quantities"] = [
            (frozen[field.name], self.quantities.slices[field.name].start, field.size)
            for field in self.quantities
        ]

    def branch_jumps(self, state: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Return how far branches can move the estimated `elements`, or NaN if that is unknown."""
        at = {
            x: state[start:][: math.prod(x.type.shape)].reshape(x.type.shape)
            for x, start in self._inputs.items()
        }
        jumps = np.zeros(self.estimated)
        for output, place in zip(self._estimated, self.quantities.slices.values(), strict=False):
            if ((place.start <= elements) & (elements < place.stop)).any():
                jumps[place] = branch_jumps(output, at).ravel()
        return jumps[elements]

    @property
    def sources(self) -> Mapping[Variable, int]:
        """The offset in a state of each variable that the routines read."""
        return self._inputs

    def probes(self, distances: Sequence[float] = PROBE_DISTANCES) -> Iterator[Probe]:
        """Yield points around the start, at which to check compiled code."""
        rng, sites = np.random.default_rng(0), self.sites
        real = self.layout.indices(x.name for x in self.layout if x.dtype.startswith("float"))
        for distance in distances:
            flat = np.concatenate([np.ravel(x) for x in self._at.values()], dtype=float)
            flat[real] += distance * rng.uniform(-1, 1, len(real))
            # Near the start, an integer stays within its bounds, or where it is if it has none.
            reach = int(distance) * (1 + abs(sites["center"]))
            lower, upper = (
                np.where(np.isfinite(sites[side]), sites[side], sites["center"] + sign * reach)
                for side, sign in (("lower", -1), ("upper", 1))
            )
            drawn = rng.random(len(sites)) < distance
            flat[sites["coordinate"][drawn]] = np.floor(rng.uniform(lower, upper + 1))[drawn]
            parts = self.layout.parts(flat)
            yield {x: parts[value.name] for value, x in self.inputs.items()}

    @property
    def uses_kernels(self) -> bool:
        """The user's setting, which a worker takes from the process that sent the model."""
        return wants_kernels() if self._senders_choice is None else self._senders_choice

    @property
    def backend(self) -> str:
        """What the routines run on: "kernels", "mixed", "pytensor" or "fallback"."""
        used = {routine.backend for routine in self._routines.values()}
        return next(x for x in ("fallback", "pytensor", "mixed", "kernels") if x in used)

    @property
    def _routines(self) -> dict[str, Routine]:
        if (kernels := self.uses_kernels) not in self._built:
            with graphs.flags():
                # Code is never replaced, as another thread may hold its address.
                self._built.setdefault(kernels, self._compile(kernels))
        return self._built[kernels]

    def _compile(self, kernels: bool) -> dict[str, Routine]:
        outputs = {name: listed for name, listed in self._outputs.items() if listed}
        strict = functools.partial(checked_routine, kernels=kernels)
        # These also run where the density is zero, so an index out of range is no fault there.
        lenient = functools.partial(strict, lenient=True)
        routines, probes = {}, list(self.probes())
        if support := outputs.pop("support", None):
            routines["support"] = lenient(self._inputs, support, probes, name="support")
            at = functools.partial(run_at, routines["support"], self._inputs, support)
            tried = self.probes(PROBE_DISTANCES + SPARE_DISTANCES)
            allowed = (x for x in tried if np.isfinite(at(x)).all())
            probes = list(itertools.islice(allowed, len(probes))) or [self._at]
        for name, listed in outputs.items():
            build = lenient if name == "site_scores" else strict
            header = 3 * (name in ("density", "gradient"))
            routines[name] = build(self._inputs, listed, probes, name=name, header=header)
        if self.effects:
            offsets = self._inputs
            routines |= recentring_routines(self._frames, offsets, probes, self.continuous, lenient)
        return routines

    @property
    def target(self) -> Target:
        """The model's machine code in this process, compiled on first use."""
        address = {name: routine.address for name, routine in self._routines.items()}
        return Target(
            support=address.get("support", 0),
            density=address.get("density") or address["gradient"],
            gradient=address.get("gradient") or address["density"],
            quantities=address.get("quantities", 0),
            site_scores=address.get("site_scores", 0),
            dimension=self.layout.size,
            state_size=self.records.span.stop + self.continuous * self.follows_gradient,
            quantity_count=self.quantities.size,
            differenced=np.array(self._differenced),
            angles=np.array(self.angles),
            **{name: address.get(name, 0) for name in Target._field_defaults},
        )

    @property
    def costly(self) -> bool:
        return self.calls_python or any(x.work > COSTLY_WORK for x in self._routines.values())

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the machine code, which belongs to this process, and what only tuning reads."""
        kept = {k: v for k, v in self.__dict__.items() if k != "terms"}
        return kept | {"_built": {}, "_senders_choice": self.uses_kernels}


def _stated(model: Any, estimated: Mapping[str, Variable] | None) -> list[tuple[str, Variable]]:
    """Return the parameters of each variable, the Potentials and the quantities, by name."""
    named = [(rv.name, x) for rv in model.basic_RVs for x in rv.owner.inputs if hasattr(x, "dtype")]
    named += [(x.name, x) for x in model.potentials]
    # A step has no quantities, but PyMC goes on to compute the Deterministics unchecked.
    named += (estimated or {x.name: x for x in model.deterministics}).items()
    expressions = model.replace_rvs_by_values([x for _, x in named])
    return [(name, x) for (name, _), x in zip(named, expressions, strict=True)]


def _log_density_terms(model: Any) -> dict[Variable, Variable]:
    """Return the elementwise log density of each free variable, then of the rest."""
    variables = [*model.free_RVs, *model.observed_RVs, *model.potentials]
    terms = dict(zip(variables, model.logp(vars=variables, sum=False), strict=True))
    for variable, term in terms.items():
        if graphs.is_random(term):
            raise ModelError(
                f"The log density of {variable.name!r} is random, as with pm.Minibatch or "
                "pm.Simulator, so no chain can be unbiased for it. Use the full data and a "
                "likelihood that can be evaluated exactly."
            )
    return terms | normal_terms(model)


def total(terms: Sequence[Variable]) -> Variable:
    return pt.add(pt.zeros((), "float64"), *(graphs.tensor(term).sum() for term in terms))


def _check_size(what: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise ModelError(f"The model has {size:,} {what}, and the limit is {limit:,}. {remedy}")
