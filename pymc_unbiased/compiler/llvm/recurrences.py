"""Sequential loops: `scan` and cumulative sums."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pymc_unbiased.compiler.llvm.arrays import (
    LANES,
    Memory,
    Repeat,
    Task,
    View,
    allocate,
    apply,
    copy,
    join,
    zeros,
)
from pymc_unbiased.compiler.llvm.expressions import (
    Expression,
    UnsupportedError,
    binary,
    cast,
    expression,
    number,
    where,
)


class Recurrence:
    """A loop under construction. Its body sees outer arrays only through windows."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.step = expression("step", "int64", detail=object())
        self.needs: set[Task] = set()

    def whole(self, x: View) -> View:
        return x if x.is_constant else self._window(x, number(0, "int64"))

    def row(self, x: View, ahead: int = 0) -> View:
        """The row `ahead` of the current step. An array with too few rows is a ring."""
        index = self.step + ahead
        if self.steps + ahead > x.shape[0]:
            index = binary("urem", None, index, x.shape[0])
        return self._window(x[[0]], index * x.strides[0])

    def close(self, updates: Sequence[tuple[View, View]]) -> None:
        """End each step by storing each value in its window, after all are computed."""
        phases: list[list[Task]] = [[], []]
        for window, value in updates:
            if window.shape != value.shape:
                raise UnsupportedError
            held = copy(value)
            window.assign(_alias(held, number(0, "int64")).cells())
            phases[0] += held.memory.writers
            phases[1] += window.memory.writers
        task = Repeat(self.steps, self.step, phases, needs=frozenset(self.needs))
        for window, _ in updates:
            assert window.memory.base is not None
            window.memory.base.writers.append(task)

    def _window(self, x: View, shift: Expression) -> View:
        self.needs.update(x.memory.writers)
        return _alias(x, shift)


def _alias(x: View, shift: Expression) -> View:
    return replace(x, memory=Memory(x.dtype, x.memory.size, base=x.memory, shift=shift))


def is_tabulated(x: View) -> bool:
    """Whether this is the current row of a constant sequence, whose values are all known."""
    return x.memory.base is not None and x.memory.base.data is not None


def move_to(x: View, axis: int, index: View) -> View:
    """Move the start of an outer array along `axis` by a tabulated index, checked here."""
    table, length = index.memory.base.data if index.memory.base else None, x.shape[axis]
    if table is None or x.memory.writers or not -length <= table.min() <= table.max() < length:
        raise UnsupportedError
    i = cast(index.cells()[0], "int64")
    return _alias(x, where(i < 0, i + length, i) * x.strides[axis])


def accumulate(x: View, function: Callable[..., Expression], start: View) -> View:
    """Running totals along the first axis."""
    loop, total, result = Recurrence(x.shape[0]), copy(start), allocate(x.shape, x.dtype)
    new = apply(function, x.dtype, loop.whole(total), loop.row(x))
    loop.close([(loop.whole(total), new), (loop.row(result), new)])
    return result


def scan(op: Any, inputs: list[View], body: Callable[[list[View]], list[View]]) -> list[View]:
    """Run `body` as PyTensor's `Scan` does, whose terms these are."""
    info, steps = op.info, int(inputs[0].value())
    sequences = op.outer_seqs(inputs)
    if info.as_while or steps < 1 or any(x.shape[0] < steps for x in sequences):
        raise UnsupportedError
    loop = Recurrence(steps)
    tapped = [*op.outer_mitmot(inputs), *op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
    traces = [copy(x, c_order=_has_long_rows(x.shape[1:])) for x in tapped]
    states = [copy(x) for x in op.outer_untraced_sit_sot(inputs)]
    taps_read = [*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
    taps_written = [*info.mit_mot_out_slices, *[(0,)] * (len(traces) - info.n_mit_mot)]
    lookbacks = [max(0, -min(taps)) for taps in taps_read]

    def rows(all_taps: list[tuple[int, ...]]) -> list[View]:
        tracks = zip(traces, lookbacks, all_taps, strict=True)
        return [loop.row(trace, back + tap) for trace, back, taps in tracks for tap in taps]

    carried = map(loop.whole, [*states, *op.outer_non_seqs(inputs)])
    values = body([*map(loop.row, sequences), *rows(taps_read), *carried])
    windows = rows(taps_written)
    for length, value in zip(op.outer_nitsot(inputs), values[len(windows) :], strict=False):
        shape = (int(length.value()), *value.shape)
        traces.append(allocate(shape, value.dtype, c_order=_has_long_rows(value.shape)))
        lookbacks.append(0)
        windows.append(loop.row(traces[-1]))
    loop.close(list(zip([*windows, *map(loop.whole, states)], values, strict=True)))
    for i in range(info.n_mit_mot, len(traces)):
        traces[i] = _unwind(traces[i], steps + lookbacks[i])
    return [*traces, *states]


def _has_long_rows(shape: tuple[int, ...]) -> bool:
    return max(shape, default=1) >= LANES


def _unwind(trace: View, filled: int) -> View:
    """Put a ring's oldest row first, or clear the rows that no step reached."""
    length = trace.shape[0]
    if length > filled:
        rest = zeros((length - filled, *trace.shape[1:]), trace.dtype)
        return join([trace[[slice(filled)]], rest], 0, trace.dtype)
    if oldest := filled % length:
        return join([trace[[slice(oldest, None)]], trace[[slice(oldest)]]], 0, trace.dtype)
    return trace
