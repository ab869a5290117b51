"""Write tasks out as one LLVM function, with explicit vector instructions."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from pymc_unbiased.compiler.llvm.arrays import (
    LANES,
    Call,
    Memory,
    Place,
    Reduction,
    Repeat,
    Task,
    Write,
)
from pymc_unbiased.compiler.llvm.assembly import Assembly, Value, integers
from pymc_unbiased.compiler.llvm.expressions import (
    LLVM_TYPES,
    Expression,
    UnsupportedError,
    expression,
    postorder,
)
from pymc_unbiased.compiler.llvm.schedule import Batch, schedule

# Smaller arrays live on the stack, where LLVM can turn them into registers.
_MAX_STACK_BYTES = 2048
# Above this many instructions LLVM would take longer than PyTensor's own compilation.
_MAX_INSTRUCTIONS, _MORE_PER_NODE = 30_000, 50
CACHE_LINE = 64


class Position(NamedTuple):
    """Where a loop is: its counters, and the axis along which it takes `lanes` at once."""

    counters: Sequence[str] = ()
    axis: int = 0
    lanes: int = 1


class Emitter:
    """The function takes pointers to its `outputs`, its `sources` and `workspace` bytes.

    `sources` are those of the `inputs` and constants that it turns out to read. `nodes` counts
    the operations of the graph that it replaces.
    """

    def __init__(self, inputs: Sequence[Memory], outputs: Sequence[Memory], nodes: int) -> None:
        self.code = Assembly()
        self.sources: list[Memory] = []
        self.workspace = 0
        self._inputs = set(inputs)
        self._pointers = {memory: f"%output{i}" for i, memory in enumerate(outputs)}
        self._parameters = list(self._pointers.values())
        self._values: dict[Expression, Value] = {}
        self._aligned = self.code.at_entry(
            "call ptr @llvm.ptrmask(ptr {}, i64 {})".format(
                self.code.at_entry(f"getelementptr i8, ptr %workspace, i64 {CACHE_LINE - 1}"),
                -CACHE_LINE,
            )
        )
        self._run([task for memory in outputs for task in memory.writers])
        if len(self.code.lines) > _MAX_INSTRUCTIONS + _MORE_PER_NODE * nodes:
            raise UnsupportedError

    def module(self, name: str) -> str:
        return self.code.module(name, [*self._parameters, "%workspace"])

    def _run(self, goals: list[Task]) -> None:
        for batch in schedule(goals):
            for x in batch.expressions:
                if not x.loop:
                    self._scalar(x)
            if batch.loop:
                self._nest(batch)
                continue
            for task in batch.tasks:
                if isinstance(task, Write):
                    self._store(task.place, self._values[task.value], Position(), task.reduction)
                elif isinstance(task, Call):
                    places = [Place(view.memory, view.offset, (), ()) for view in task.views]
                    pointers = [self._address(place, Position()) for place in places]
                    self.code.call(task.name, pointers, task.work)
                elif isinstance(task, Repeat):
                    with self.code.loop(task.steps) as step:
                        self._values[task.step] = Value("i64", 1, step)
                        for phase in task.phases:
                            self._run(phase)

    def _nest(self, batch: Batch) -> None:
        places = [x.detail for x in batch.expressions if x.code == "load" and x.loop]
        places += [task.place for task in batch.writes]
        places += [place.lookup for place in places if place.lookup]
        axis = max(
            range(len(batch.loop)),
            key=lambda a: (-sum(abs(place.strides[a]) > 1 for place in places), batch.loop[a], a),
        )
        with ExitStack() as outer:
            counters = [
                "0" if a == axis else outer.enter_context(self.code.loop(n))
                for a, n in enumerate(batch.loop)
            ]
            # A reduction along the vector's axis stays in a register until the loop ends.
            totals = {}
            for task in batch.writes:
                if task.reduction and not task.place.strides[axis] and task.place.lookup is None:
                    start = self._operand(task.reduction.identity, LANES)
                    totals[task] = self.code.at_entry(f"alloca {start.type}")
                    self.code.lines.append(f"store {start}, ptr {totals[task]}")
            self._vectors(batch, totals, Position(counters, axis, LANES))
            for task, pointer in totals.items():
                total = self._total(task, pointer)
                for distance in 1 << np.arange(LANES.bit_length() - 1):
                    partner = self.code.permute(total, np.arange(LANES) ^ distance)
                    total = self._combine(task.reduction, total, partner)
                first = self.code.lane(total, 0)
                self._store(task.place, first, Position(counters, axis), task.reduction)

    def _vectors(self, batch: Batch, totals: dict[Write, str], position: Position) -> None:
        code, length = self.code, batch.loop[position.axis]
        with code.loop(length, LANES) as counter:
            # The last vector steps back to fit. Reductions skip the lanes that it repeats.
            start, fresh = counter, None
            if length % LANES:
                start = code.integer(f"call i64 @llvm.smin(i64 {counter}, i64 {length - LANES})")
                repeated = code.splat(code.emit("i64", 1, f"sub i64 {counter}, {start}"), LANES)
                order = integers("i64", range(LANES))
                fresh = code.emit("i1", LANES, f"icmp sle {repeated}, {order.name}")
            counters = [start if a == position.axis else c for a, c in enumerate(position.counters)]
            position = position._replace(counters=counters)
            for x in batch.expressions:
                if x in batch.loaded:
                    self._values[x] = self._load(batch.loaded[x], position)
                elif x.loop:
                    self._values[x] = self._evaluate(x, position)
                if x in batch.saved:
                    self._store(batch.saved[x], self._values[x], position)
            for task in batch.writes:
                value = self._operand(task.value, LANES)
                if task.reduction and fresh:
                    identity = self._operand(task.reduction.identity, LANES)
                    value = code.emit(value.element, LANES, f"select {fresh}, {value}, {identity}")
                if task in totals:
                    value = self._combine(task.reduction, self._total(task, totals[task]), value)
                    code.lines.append(f"store {value}, ptr {totals[task]}")
                else:
                    self._store(task.place, value, position, task.reduction)

    def _total(self, task: Write, pointer: str) -> Value:
        return self.code.emit(LLVM_TYPES[task.value.dtype], LANES, f"load {{type}}, ptr {pointer}")

    def _combine(self, reduction: Reduction | None, a: Value, b: Value) -> Value:
        assert reduction is not None
        dtype = reduction.identity.dtype
        known = {expression("operand", dtype, detail=value): value for value in (a, b)}
        self._values |= known
        operands = (expression("operand", dtype, detail=value) for value in (a, b))
        return self._scalar(reduction.combine(*operands), Position(lanes=a.lanes))

    def _scalar(self, root: Expression, position: Position = Position()) -> Value:  # noqa: B008
        """Evaluate once an expression that depends on no counter of the current loop."""
        for x in postorder([root], lambda x: () if x in self._values else x.arguments):
            if x not in self._values:
                self._values[x] = self._evaluate(x, position)
        return self._values[root]

    def _operand(self, x: Expression, lanes: int) -> Value:
        return self.code.splat(self._values[x] if x in self._values else self._scalar(x), lanes)

    def _evaluate(self, x: Expression, position: Position) -> Value:
        if x.code == "number":
            return Value(LLVM_TYPES[x.dtype], 1, x.detail)
        if x.code == "load":
            return self._load(x.detail, position)
        operands = [self._operand(argument, position.lanes) for argument in x.arguments]
        if x.code == "library":
            return self.code.library(x.detail, operands)
        if x.code == "rarely":
            return self.code.rarely(x.detail, *operands)
        instruction = x.code.format(*operands, type="{type}")
        return self.code.emit(LLVM_TYPES[x.dtype], position.lanes, instruction)

    def _load(self, place: Place, position: Position) -> Value:
        element, lanes = LLVM_TYPES[place.memory.dtype], position.lanes
        if lanes > 1 and place.lookup is None and abs(stride := place.strides[position.axis]) <= 1:
            first = self._address(place, position, min(0, stride * (lanes - 1)))
            loaded = self.code.splat(self.code.load(first, element, lanes if stride else 1), lanes)
            return self.code.permute(loaded, reversed(range(lanes))) if stride < 0 else loaded
        pointers = self._addresses(place, position)
        return self.code.pack([self.code.load(pointer, element) for pointer in pointers])

    def _store(
        self, place: Place, value: Value, position: Position, reduction: Reduction | None = None
    ) -> None:
        if value.lanes > 1 and place.strides[position.axis] == 1:
            parts = [(self._address(place, position), value)]
        else:
            pointers = self._addresses(place, position)
            parts = [(pointer, self.code.lane(value, i)) for i, pointer in enumerate(pointers)]
        for pointer, part in parts:
            if reduction:
                old = self.code.load(pointer, part.element, part.lanes)
                part = self._combine(reduction, old, part)
            self.code.store(pointer, part)

    def _addresses(self, place: Place, position: Position) -> list[str]:
        """The address of each lane."""
        first, lanes = self._address(place, position), range(position.lanes)
        distances: Sequence[str | int]
        if place.lookup is None:
            distances = [i and i * place.strides[position.axis] for i in lanes]
        else:
            # Loading each index alone is faster than taking a vector of them apart.
            element = LLVM_TYPES[place.lookup.memory.dtype]
            indices = [self.code.load(x, element) for x in self._addresses(place.lookup, position)]
            distances = [self.code.integer(f"zext {x} to i64") for x in indices]
        return [self._advance(first, place.memory, distance) for distance in distances]

    def _address(self, place: Place, position: Position, extra: int = 0) -> str:
        pointer = self._advance(self._pointer(place.memory), place.memory, place.offset + extra)
        for counter, stride in zip(position.counters, place.strides, strict=True):
            if stride:
                distance = self.code.integer(f"mul nsw i64 {counter}, {stride}")
                pointer = self._advance(pointer, place.memory, distance)
        return pointer

    def _advance(self, pointer: str, memory: Memory, distance: str | int) -> str:
        return self.code.advance(pointer, f"i{8 * np.dtype(memory.dtype).itemsize}", distance)

    def _pointer(self, memory: Memory) -> str:
        if memory not in self._pointers:
            self._pointers[memory] = self._locate(memory)
        return self._pointers[memory]

    def _locate(self, memory: Memory) -> str:
        if memory.base and memory.shift:
            shift = self._scalar(memory.shift).name
            return self._advance(self._pointer(memory.base), memory, shift)
        if memory in self._inputs or memory.data is not None:
            self._parameters.append(f"%source{len(self.sources)}")
            self.sources.append(memory)
            return self._parameters[-1]
        size = memory.size * np.dtype(memory.dtype).itemsize
        if size <= _MAX_STACK_BYTES:
            return self.code.at_entry(
                f"alloca [{size} x i8], align {min(CACHE_LINE, size & -size)}"
            )
        pointer = self.code.at_entry(f"getelementptr i8, ptr {self._aligned}, i64 {self.workspace}")
        self.workspace += size + -size % CACHE_LINE
        return pointer
