"""Rewriting a frozen graph so that each Python function's results are kept in the state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable, graph_replace
from pytensor.graph.basic import equal_computations
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.callback import Settings
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.target import LEVEL
from pymc_unbiased.model.terms.brackets import BracketTerm
from pymc_unbiased.model.terms.coarse import CoarseRecorded
from pymc_unbiased.model.terms.foreign import ForeignTerm, is_black_box
from pymc_unbiased.model.terms.function import Place
from pymc_unbiased.model.terms.refinement import (
    DEFERRED,
    FAILED,
    FIRST,
    GIVEN,
    INPUTS,
    SKIP,
    SOLVED,
    WAITING,
    Counts,
    Recorded,
    Refinement,
    UpdateRecord,
)
from pymc_unbiased.model.terms.solver import SolverTerm
from pymc_unbiased.model.terms.term import Term, TermOp


@dataclass
class Entry:
    """One call in the log density, and its record's place in a state."""

    node: Apply
    call: Recorded
    stored: Variable
    span: slice
    alias: Apply | None = None  # the same call as quantities have it

    @property
    def is_bracket(self) -> bool:
        return isinstance(self.call, Refinement)


class Records:
    """The calls to Python in a model's log density.

    `terms` are its frozen terms, `at` gives each of their inputs a value, and the records
    lie from `offset` in a state. An Op with a gradient is left alone if `gradient_wanted`.
    """

    def __init__(
        self,
        terms: Sequence[Variable],
        at: Mapping[Variable, np.ndarray],
        offset: int,
        gradient_wanted: bool,
    ) -> None:
        self.entries: list[Entry] = []
        self.counts, self.level = Counts(), pt.dscalar("level")
        self.span = slice(offset, offset)
        for node in toposort(terms):
            if isinstance(node.op, TermOp) or is_black_box(node, gradient_wanted):
                if self._find(node) is None:
                    self._add(node, at)
            elif isinstance(node.op, HasInnerGraph) and _brackets_in(node.op.inner_outputs):
                raise ModelError("A bracketed term cannot lie inside a scan or a marginalisation.")
        self.brackets = [entry for entry in self.entries if entry.is_bracket]
        starts = np.array([entry.span.start for entry in self.brackets], int)
        self.first_levels, self.next_levels = starts + FIRST, starts + SOLVED
        self.inputs = {entry.stored: entry.span.start for entry in self.entries}
        # Brackets have their own use for LEVEL, so beside them only true solvers run.
        calls = [] if self.brackets else [entry.call for entry in self.entries]
        self.coarse = [call for call in calls if isinstance(call, CoarseRecorded)]
        if self.brackets or self.coarse:
            self.inputs[self.level] = LEVEL
        self.batched = [x for x in self.entries if getattr(x.call.term, "batched", False)]
        self._own = [entry for entry in self.entries if isinstance(entry.call.term, Term)]

    def _add(self, node: Apply, at: Mapping[Variable, np.ndarray]) -> None:
        term: Any
        if isinstance(node.op, TermOp):
            term, given = node.op.term, _arguments(node)
            shapes = term.shapes(graphs.evaluate([node.inputs[2]], at)[0])
        else:
            term, given = ForeignTerm(node), node.inputs
            values = graphs.evaluate(given, at)
            shapes = [np.shape(x) for x in (*values, *term.perform(values))]
        inputs, start = [], INPUTS
        for variable, shape in zip(given, shapes, strict=False):
            varies = graphs.depends_on(variable, at)
            constant = None if varies else np.asarray(graphs.evaluate([variable], {})[0])
            stop = start + varies * int(np.prod(shape))
            inputs.append(Place(slice(start, stop), shape, np.dtype(variable.dtype), constant))
            start = stop
        if isinstance(term, BracketTerm):
            shape = shapes[len(given)] if term.is_normal else ()
            call: Recorded = Refinement(term, inputs, shape, self.counts)
        elif isinstance(term, Term) and term.coarse:
            call = CoarseRecorded(self.span.stop, term, inputs, shapes[len(given) :], self.counts)
        else:
            call = Recorded(term, inputs, shapes[len(given) :], self.counts)
        span = slice(self.span.stop, self.span.stop + call.size)
        self.entries.append(Entry(node, call, pt.dvector(shape=(call.size,)), span))
        self.span = slice(self.span.start, span.stop)

    def _find(self, node: Apply) -> int | None:
        for number, entry in enumerate(self.entries):
            for known in (entry.node, entry.alias):
                if known and known.op == node.op and equal_computations(known.inputs, node.inputs):
                    return number
        return None

    def find_aliases(self, model: Any, inputs: Mapping[Variable, Variable]) -> None:
        """Note each call as the model states it, before PyMC rewrote it for the density."""
        stated = list(toposort(model.basic_RVs + model.potentials)) if self.entries else []
        for entry in self.entries:
            nodes = [node for node in stated if node.op == entry.node.op]
            if len(nodes) == 1 == sum(other.node.op == entry.node.op for other in self.entries):
                (output,) = graphs.freeze(model.replace_rvs_by_values(nodes[0].outputs[:1]), inputs)
                entry.alias = output.owner

    def replace(self, outputs: Sequence[Variable], results: Sequence[Variable]) -> list[Variable]:
        """Put each entry's flat `results` in place of its calls, for as many as are given."""
        replacements = {}
        for node in toposort(outputs) if results else ():
            number = self._find(node)
            if number is None or number >= len(results):
                continue
            call, flat = self.entries[number].call, results[number]
            parts = [flat]
            if not isinstance(node.op, TermOp):
                start = call.results.start
                parts = [
                    flat[span.start - start : span.stop - start].reshape(shape).astype(old.dtype)
                    for (span, shape, _, _), old in zip(call.outputs, node.outputs, strict=True)
                ]
            for old, new in zip(node.outputs, parts, strict=True):
                replacements[old] = old.type.filter_variable(new)
        if replacements and (kept := [x for x in outputs if x not in replacements]):
            replacements |= zip(kept, graph_replace(kept, replacements, strict=False), strict=True)
        return [replacements.get(x, x) for x in outputs]

    def solving(self, outputs: Sequence[Variable]) -> tuple[list[Variable], list[Variable]]:
        """Return the outputs and the new records, which call Python only where they must.

        Bracketed terms become 0. A LEVEL other than 0 refines the widest; see `refinement`.
        """
        records: list[Variable] = []
        results: list[Variable] = []
        failures: list[Variable] = []
        actions = self._actions()
        for entry in self.entries:
            given = zip(_arguments(entry.node), entry.call.inputs, strict=True)
            moving = self.replace([x for x, place in given if place.constant is None], results)
            flat = [x.astype("float64").ravel() for x in moving] or [pt.zeros(0, "float64")]
            action = actions.pop(0) if entry.is_bracket else pt.constant(0, dtype="int64")
            if entry.call in self.coarse:
                action = self.level.astype("int64")
            if failures:
                action = pt.switch(pt.isnan(pt.add(*failures)), SKIP, action)
            settings = Settings(entry.call)()
            records.append(
                UpdateRecord(entry.call)(settings, entry.stored, pt.concatenate(flat), action)
            )
            results.append(self._results(entry, records[-1]))
            if isinstance(entry.call.term, SolverTerm):
                failures.append(records[-1][FAILED])
        return self.replace(outputs, results), records

    def from_stored(self, named: Mapping[str, Variable]) -> dict[str, Variable]:
        """Return quantities as functions of an evaluated state, which need no solve."""
        for name, output in named.items() if self.brackets else ():
            for bracket in _brackets_in([output]):
                raise _misuse(bracket, name)
        results = [self._results(entry, entry.stored) for entry in self.entries]
        return dict(zip(named, self.replace(list(named.values()), results), strict=True))

    def placed(self, records: Sequence[Variable]) -> list[tuple[Variable, int, int]]:
        """Return new records with their offsets and sizes, as a routine writes them."""
        pairs = zip(records, self.entries, strict=True)
        return [(record, entry.span.start, entry.call.size) for record, entry in pairs]

    def bounds(self, likelihood: Variable, records: Sequence[Variable]) -> list[Variable]:
        """Return the bounds on the whole log-likelihood, which are NaN if a solver failed."""
        lower, upper = [likelihood], [likelihood]
        for entry, record in zip(self.entries, records, strict=True):
            if entry.is_bracket:
                low, high = self._interval(entry, record, records)
                lower, upper = [*lower, low], [*upper, high]
            elif isinstance(entry.call.term, Term):
                lower, upper = [*lower, record[FAILED]], [*upper, record[FAILED]]
        return [pt.add(*lower), pt.add(*upper)] if self._own else [likelihood, likelihood]

    def _interval(
        self, entry: Entry, record: Variable, records: Sequence[Variable]
    ) -> tuple[Variable, Variable]:
        assert isinstance(entry.call, Refinement)
        results = list(map(self._results, self.entries, records))
        inputs = self.replace(entry.node.inputs[3:], results)
        return entry.call.term.log_likelihood(*entry.call.bounds(record), inputs)

    def width(self, entry: Entry) -> Variable:
        """Return the width of a bracketed term in an evaluated state."""
        lower, upper = self._interval(entry, entry.stored, [x.stored for x in self.entries])
        return upper - lower

    def _actions(self) -> list[Variable]:
        action = pt.sign(self.level).astype("int64")
        if len(self.brackets) < 2:
            return [action]
        widest = pt.argmax(pt.stack([self.width(entry) for entry in self.brackets]))
        return [action * pt.eq(widest, number) for number in range(len(self.brackets))]

    @staticmethod
    def _results(entry: Entry, record: Variable) -> Variable:
        return pt.zeros(1, "float64") if entry.is_bracket else record[entry.call.results]

    def outputs(self, states: np.ndarray) -> np.ndarray:
        """Return every function's results end to end, with the middle of a bracket."""
        parts = [states[..., :0]]
        for entry in self.entries:
            results = states[..., entry.span][..., entry.call.results]
            parts.append(np.mean(np.split(results, 2, -1), 0) if entry.is_bracket else results)
        return np.concatenate(parts, axis=-1)

    def give(self, states: np.ndarray, outputs: np.ndarray) -> None:
        """Make rows of `outputs` stand for the functions' results when the states are evaluated."""
        for entry in self.entries:
            record, copies = states[:, entry.span], 1 + entry.is_bracket
            own, outputs = np.hsplit(outputs, [record[:, entry.call.results].shape[1] // copies])
            record[:, :INPUTS] = 0
            record[:, SOLVED], record[:, entry.call.results] = GIVEN, np.tile(own, copies)

    def solve_batches(self, states: np.ndarray, evaluate: Callable[[], None]) -> None:
        """Fill the records of batched solvers, whose arguments `evaluate` writes to the states."""
        for entry in self.batched if len(states) > 1 else ():
            call, records = entry.call, states[:, entry.span]
            records[:, SOLVED] = DEFERRED
            evaluate()
            (waiting,) = np.nonzero(records[:, SOLVED] == WAITING)
            records[:, SOLVED], solved = 0, records[waiting]
            self.counts.solves += len(waiting)
            if len(waiting) and call.term.solve_batch(solved, call.inputs, call.outputs):
                solved[:, SOLVED] = 1
                solved[:, FAILED] = np.where(np.isfinite(solved[:, call.results]).all(1), 0, np.nan)
                records[waiting] = solved

    def given_outputs(self, outputs: Sequence[Variable]) -> tuple[list[Variable], Variable]:
        """Return the outputs as functions of a new input, laid out as `self.outputs` has it."""
        sizes = [
            (x.call.results.stop - x.call.results.start) // (1 + x.is_bracket) for x in self.entries
        ]
        flat, start = pt.dvector(shape=(sum(sizes),)), 0
        results: list[Variable] = []
        for entry, size in zip(self.entries, sizes, strict=True):
            part, start = flat[start : start + size], start + size
            if entry.is_bracket:
                inputs = self.replace(entry.node.inputs[3:], results)
                part = entry.call.term.log_likelihood(part, part, inputs, smooth=True)[0][None]
            results.append(part)
        return self.replace(outputs, results), flat

    def publish(self, records: np.ndarray | None, has_other_steps: bool) -> None:
        """Give the terms a chain's records, or None at its start, so PyMC need not solve again."""
        for entry in self._own:
            call, start = entry.call, entry.span.start - self.span.start
            known = None if records is None else (records[start:], call.inputs, call.results)
            call.term.set_record(known, has_other_steps)


def has_brackets(terms: Mapping[str, Variable]) -> bool:
    """Return whether there are bracketed terms, and refuse any other use of their values."""
    found = [(name, bracket) for name, x in terms.items() for bracket in _brackets_in([x])]
    for name, bracket in found:
        if not f"::{name}".endswith(f"::{bracket.user.name}"):
            raise _misuse(bracket, name)
    return bool(found)


def _misuse(bracket: BracketTerm, name: str) -> ModelError:
    return ModelError(
        f"{name!r} uses the value of {bracket.user.name!r}, which is known only between bounds. "
        "A bracketed term can only be added to the log density, once and as it is."
    )


def _arguments(node: Apply) -> list[Variable]:
    if isinstance(node.op, TermOp):
        return node.inputs[3 : 3 + len(node.op.term.user.dtypes)]
    return node.inputs


def _brackets_in(outputs: Sequence[Variable]) -> list[BracketTerm]:
    terms = [node.op.term for node in toposort(outputs) if isinstance(node.op, TermOp)]
    return [term for term in terms if isinstance(term, BracketTerm)]
