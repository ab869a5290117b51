"""The text of an LLVM function. Text is quick to build, and its hash is an exact cache key."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple


class Value(NamedTuple):
    """An operand: one element, or a vector of `lanes` elements."""

    element: str
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def integers(element: str, numbers: Iterable[int]) -> Value:
    items = [f"{element} {number}" for number in numbers]
    return Value(element, len(items), f"<{', '.join(items)}>")


class Assembly:
    """Every loop runs at least once, so a value may be used anywhere after its definition."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.work = 0  # about how many instructions a call executes
        self._repeats = 1
        self._entry: list[str] = []
        self._declarations: dict[str, None] = {}
        self._serial = count()

    def module(self, name: str, pointers: Sequence[str]) -> str:
        parameters = ", ".join(f"ptr noalias {pointer}" for pointer in pointers)
        return "\n".join(
            [
                *self._declarations,
                f"define void @{name}({parameters}) noinline nounwind {{",
                *self._entry,
                *self.lines,
                "ret void\n}",
                # Further unrolling or vectorising would only lengthen compilation.
                '!0 = !{!"llvm.loop.unroll.disable"}',
                '!1 = !{!"llvm.loop.isvectorized", i32 1}',
                "!2 = distinct !{!2, !0, !1}",
            ]
        )

    def emit(self, element: str, lanes: int, code: str) -> Value:
        """`code` may hold `{type}`, the type of its result."""
        value = Value(element, lanes, f"%v{next(self._serial)}")
        self.lines.append(f"{value.name} = {code.replace('{type}', value.type)}")
        self.work += self._repeats
        return value

    def integer(self, code: str) -> str:
        return self.emit("i64", 1, code).name

    def at_entry(self, code: str) -> str:
        name = f"%v{next(self._serial)}"
        self._entry.append(f"{name} = {code}")
        return name

    def advance(self, pointer: str, element: str, distance: str | int) -> str:
        if distance == 0:
            return pointer
        return self.emit("ptr", 1, f"getelementptr {element}, ptr {pointer}, i64 {distance}").name

    def load(self, pointer: str, element: str, lanes: int = 1) -> Value:
        if element == "i1":
            stored = self.load(pointer, "i8", lanes)
            return self.emit("i1", lanes, f"icmp ne {stored}, zeroinitializer")
        return self.emit(element, lanes, f"load {{type}}, ptr {pointer}, align 1")

    def store(self, pointer: str, value: Value) -> None:
        if value.element == "i1":
            value = self.emit("i8", value.lanes, f"zext {value} to {{type}}")
        self.lines.append(f"store {value}, ptr {pointer}, align 1")

    def lane(self, vector: Value, i: int) -> Value:
        if vector.lanes == 1:
            return vector
        return self.emit(vector.element, 1, f"extractelement {vector}, i32 {i}")

    def pack(self, items: Sequence[Value]) -> Value:
        if len(items) == 1:
            return items[0]
        vector = Value(items[0].element, len(items), "poison")
        for i, item in enumerate(items):
            vector = self.emit(item.element, len(items), f"insertelement {vector}, {item}, i32 {i}")
        return vector

    def permute(self, vector: Value, order: Iterable[int]) -> Value:
        code = f"shufflevector {vector}, {vector.type} poison, {integers('i32', order)}"
        return self.emit(vector.element, vector.lanes, code)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.name.startswith("%"):
            return Value(value.element, lanes, f"splat ({value})")
        first = self.emit(value.element, lanes, f"insertelement {{type}} poison, {value}, i32 0")
        return self.permute(first, [0] * lanes)

    def library(self, name: str, arguments: Sequence[Value]) -> Value:
        types = ", ".join(["double"] * len(arguments))
        self._declarations[f"declare double @{name}({types}) memory(none) nounwind"] = None
        results = []
        for i in range(arguments[0].lanes):
            listed = ", ".join(str(self.lane(argument, i)) for argument in arguments)
            results.append(self.emit("double", 1, f"call double @{name}({listed})"))
        return self.pack(results)

    def call(self, name: str, pointers: Sequence[str], work: int) -> None:
        self.work += self._repeats * work
        self._declarations[f"declare void @{name}({', '.join(['ptr'] * len(pointers))})"] = None
        self.lines.append(f"call void @{name}({', '.join(f'ptr {p}' for p in pointers)})")

    def rarely(self, name: str, condition: Value, usual: Value, *arguments: Value) -> Value:
        n, bits = next(self._serial), f"i{condition.lanes}"
        self._block(f"test{n}")
        mask = self.emit(bits, 1, f"bitcast {condition} to {bits}")
        needed = self.emit("i1", 1, f"icmp ne {mask}, 0")
        self.lines.append(f"br {needed}, label %rare{n}, label %merge{n}\nrare{n}:")
        called = self.library(name, arguments)
        mixed = self.emit("double", usual.lanes, f"select {condition}, {called}, {usual}")
        self._block(f"merge{n}")
        sources = f"[{usual.name}, %test{n}], [{mixed.name}, %rare{n}]"
        return self.emit("double", usual.lanes, f"phi {{type}} {sources}")

    @contextmanager
    def loop(self, stop: int, stride: int = 1) -> Iterator[str]:
        n = next(self._serial)
        self._block(f"before{n}")
        self._block(f"body{n}")
        counter = self.integer(f"phi i64 [0, %before{n}], [%next{n}, %end{n}]")
        outer, self._repeats = self._repeats, self._repeats * -(-stop // stride)
        yield counter
        self._repeats = outer
        self._block(f"end{n}")
        self.lines.append(f"%next{n} = add nuw nsw i64 {counter}, {stride}")
        more = self.emit("i1", 1, f"icmp slt i64 %next{n}, {stop}")
        self.lines.append(f"br {more}, label %body{n}, label %after{n}, !llvm.loop !2\nafter{n}:")

    def _block(self, label: str) -> None:
        self.lines.append(f"br label %{label}\n{label}:")
