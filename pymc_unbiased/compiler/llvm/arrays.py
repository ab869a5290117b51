"""Arrays of known shape, as views of memory that records what is to be written to it.

An axis shorter than a vector is unrolled: an N x 2 array is two *cells*, each an expression
over a loop of N. Reading exactly what one task wrote gives back that task's expression, so
chains of operations fuse, and memory that nobody really reads is never filled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count
from math import inf, prod
from typing import NamedTuple

import numpy as np

from pymc_unbiased.compiler.llvm.expressions import (
    LLVM_TYPES,
    Expression,
    Shape,
    UnsupportedError,
    cast,
    expression,
    number,
)

LANES = 8
# Enough for a product of 7 x 7 matrices. More would only be slow to compile.
MAX_CELLS = 400


@dataclass(eq=False)
class Memory:
    """Flat storage. With a `base`, it is a window on other memory, `shift` elements along."""

    dtype: str
    size: int
    data: np.ndarray | None = None
    base: Memory | None = None
    shift: Expression | None = None
    writers: list[Task] = field(default_factory=list)


class Place(NamedTuple):
    """The element at each position of `loop`. A constant `lookup` is added to its address."""

    memory: Memory
    offset: int
    loop: Shape
    strides: Shape
    lookup: Place | None = None

    def span(self) -> tuple[float, float]:
        if self.lookup is not None:
            return -inf, inf
        reach = [(n - 1) * stride for n, stride in zip(self.loop, self.strides, strict=True)]
        return (
            self.offset + sum(r for r in reach if r < 0),
            self.offset + sum(r for r in reach if r > 0),
        )

    def writers(self) -> list[Task]:
        first, last = self.span()
        return [w for w in self.memory.writers if w.span[0] <= last and first <= w.span[1]]


class Reduction(NamedTuple):
    combine: Callable[[Expression, Expression], Expression]
    identity: Expression


@dataclass(eq=False, kw_only=True)
class Task:
    """Something that changes the addresses in `span`, once the tasks in `needs` have run."""

    needs: frozenset[Task]
    loop: Shape = ()
    span: tuple[float, float] = (-inf, inf)
    serial: int = field(default_factory=count().__next__)


@dataclass(eq=False)
class Write(Task):
    place: Place
    value: Expression
    reduction: Reduction | None


@dataclass(eq=False)
class Repeat(Task):
    """For each value of `step` below `steps`, run the `phases` one after another."""

    steps: int
    step: Expression
    phases: list[list[Task]]


@dataclass(eq=False)
class Call(Task):
    """Call an external routine with the address of each view."""

    name: str
    views: list[View]
    work: int  # about as much as this many instructions


def read(place: Place) -> Expression:
    memory, writers = place.memory, place.writers()
    last = writers[-1] if writers else None
    if isinstance(last, Write) and last.place == place and last.reduction is None:
        return last.value
    if place.lookup is None and not any(place.strides):
        if memory.data is not None:
            return number(memory.data[place.offset], memory.dtype)
        if place.loop:
            return read(place._replace(loop=(), strides=()))
    return expression("load", memory.dtype, detail=place, loop=place.loop, needs=frozenset(writers))


def write(place: Place, value: Expression, reduction: Reduction | None = None) -> None:
    # Updates of one reduction commute, so they need not wait for each other.
    earlier = [
        w
        for w in place.writers()
        if not (reduction and isinstance(w, Write) and w.reduction == reduction)
    ]
    needs = value.needs.union(earlier)
    value = cast(value, place.memory.dtype)
    place.memory.writers.append(
        Write(place, value, reduction, needs=needs, loop=place.loop, span=place.span())
    )


@dataclass(frozen=True)
class View:
    """Strides count elements."""

    memory: Memory
    offset: int
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> str:
        return self.memory.dtype

    @property
    def is_constant(self) -> bool:
        return self.memory.data is not None

    def addresses(self) -> np.ndarray:
        grids = np.indices(self.shape, sparse=True)
        return np.asarray(self.offset + sum(map(np.multiply, grids, self.strides)))

    def value(self) -> np.ndarray:
        if self.memory.data is None:
            raise UnsupportedError
        return np.asarray(self.memory.data[self.addresses()])

    def places(self) -> Iterator[Place]:
        """One place for each cell, in C order."""
        if prod(short := [n if n < LANES else 1 for n in self.shape]) > MAX_CELLS:
            raise UnsupportedError
        loop = tuple(n for n in self.shape if n >= LANES)
        strides = tuple(s for n, s in zip(self.shape, self.strides, strict=True) if n >= LANES)
        for position in np.ndindex(*short):
            offset = sum(i * s for i, s in zip(position, self.strides, strict=True))
            yield Place(self.memory, self.offset + offset, loop, strides)

    def cells(self) -> list[Expression]:
        return [read(place) for place in self.places()]

    def assign(self, cells: Sequence[Expression]) -> View:
        for place, cell in zip(self.places(), cells, strict=True):
            write(place, cell)
        return self

    def shuffle(self, axes: Sequence[int | str]) -> View:
        """Keep the listed axes in that order, with a new axis for each "x"."""
        shape = tuple(1 if isinstance(axis, str) else self.shape[axis] for axis in axes)
        strides = tuple(0 if isinstance(axis, str) else self.strides[axis] for axis in axes)
        return replace(self, shape=shape, strides=strides)

    def transpose(self) -> View:
        *batch, rows, columns = range(len(self.shape))
        return self.shuffle([*batch, columns, rows])

    def diagonal(self) -> View:
        """Of the last two axes."""
        shape = (*self.shape[:-2], min(self.shape[-2:]))
        return replace(self, shape=shape, strides=(*self.strides[:-2], sum(self.strides[-2:])))

    def broadcast(self, shape: Shape) -> View:
        view = self.shuffle([*"x" * (len(shape) - len(self.shape)), *range(len(self.shape))])
        if 0 in shape or any(n not in (1, m) for n, m in zip(view.shape, shape, strict=True)):
            raise UnsupportedError
        strides = tuple(s if n > 1 else 0 for n, s in zip(view.shape, view.strides, strict=True))
        return replace(view, shape=shape, strides=strides)

    def __getitem__(self, indices: Sequence[int | slice]) -> View:
        offset, shape, strides = self.offset, [], []
        padded = [*indices, *[slice(None)] * (len(self.shape) - len(indices))]
        for index, n, stride in zip(padded, self.shape, self.strides, strict=True):
            if not isinstance(index, slice):
                offset += range(n)[index] * stride
            elif chosen := range(n)[index]:
                offset += chosen.start * stride
                shape.append(len(chosen))
                strides.append(chosen.step * stride)
            else:
                raise UnsupportedError
        return View(self.memory, offset, tuple(shape), tuple(strides))


def allocate(shape: Shape, dtype: str, c_order: bool = False) -> View:
    """New memory. Unless `c_order` is set, the longest axis is the contiguous one."""
    if dtype not in LLVM_TYPES or min(shape, default=1) < 1:
        raise UnsupportedError
    axes = range(len(shape))
    strides, size = [0] * len(shape), 1
    for axis in reversed(axes if c_order else sorted(axes, key=shape.__getitem__)):
        strides[axis], size = size, size * shape[axis]
    return View(Memory(dtype, size), 0, shape, tuple(strides))


def constant(value: np.ndarray) -> View:
    value = np.asarray(value)
    view = allocate(value.shape, value.dtype.name)
    view.memory.data = value.transpose(np.argsort(value.shape, kind="stable")).ravel()
    return view


def zeros(shape: Shape, dtype: str) -> View:
    return constant(np.zeros((), dtype)).broadcast(shape)


def copy(x: View, c_order: bool = False) -> View:
    return allocate(x.shape, x.dtype, c_order).assign(x.cells())


def reshape(x: View, shape: Shape) -> View:
    kept = [axis for axis, n in enumerate(x.shape) if n != 1]
    if [x.shape[axis] for axis in kept] == [n for n in shape if n != 1]:
        return x.shuffle(["x" if n == 1 else kept.pop(0) for n in shape])
    return replace(allocate(shape, x.dtype, c_order=True), memory=copy(x, c_order=True).memory)


def join(pieces: Sequence[View], axis: int, dtype: str) -> View:
    before, after = pieces[0].shape[:axis], pieces[0].shape[axis + 1 :]
    result = allocate((*before, sum(piece.shape[axis] for piece in pieces), *after), dtype)
    start = 0
    for piece in pieces:
        part = result[[*[slice(None)] * axis, slice(start, start := start + piece.shape[axis])]]
        if part.shape != piece.shape:
            raise UnsupportedError
        part.assign(piece.cells())
    return result


def apply(function: Callable[..., Expression], dtype: str, *inputs: View) -> View:
    """Apply a function of expressions to each element, with broadcasting."""
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    cells = zip(*(x.broadcast(shape).cells() for x in inputs), strict=True)
    return allocate(shape, dtype).assign([function(*cell) for cell in cells])


def reduce_axes(x: View, axes: Sequence[int], reduction: Reduction) -> View:
    dtype = reduction.identity.dtype
    result = allocate(tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)), dtype)
    terms: dict[Place, list[Expression]] = {}
    for place, cell in zip(result.broadcast(x.shape).places(), x.cells(), strict=True):
        terms.setdefault(place, []).append(cast(cell, dtype))
    accumulates = any(x.shape[axis] >= LANES for axis in axes)
    if accumulates:
        result.assign([reduction.identity] * len(terms))
    for place, cells in terms.items():
        write(place, reduce(reduction.combine, cells), reduction if accumulates else None)
    return result.shuffle([axis for axis in range(len(x.shape)) if axis not in axes])


def summation(dtype: str) -> Reduction:
    return Reduction(Expression.__add__, number(0, dtype))


def indexed_places(memory: Memory, addresses: np.ndarray) -> Iterator[Place]:
    """The cells of an array whose elements lie at the given addresses."""
    table = constant(addresses.astype(np.min_scalar_type(memory.size)))
    for place in table.places():
        if place.loop:
            yield Place(memory, 0, place.loop, (0,) * len(place.loop), place)
        else:
            yield Place(memory, int(np.asarray(table.memory.data)[place.offset]), (), ())
