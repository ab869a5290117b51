"""A likelihood's sum over many rows of data, from fewer rows.

Rows that read the same data are one *cell*, which is evaluated once. A sum of squared residuals
needs still less: the covariates that enter linearly may vary within a cell, since all that is
read of them is the cells' means and a triangular factor of what is left. A covariate whose slope
varies by cell has a row of that factor for each cell. No cross-products are formed, so collinear
covariates and large offsets cost no more digits than they do row by row.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph import Constant, Variable, graph_replace
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Sum
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_unbiased.compiler import graphs

# Fewer rows cost less than the sampler's own work on a point.
FEWEST_ROWS = 64
# The graph grows with the square of the number of slopes that vary by cell.
MOST_SLOPES = 8


class Cells(NamedTuple):
    """The count of each cell, each row's cell, and expressions by cell."""

    counts: np.ndarray
    of_row: np.ndarray
    outputs: list[Variable]
    design: list[np.ndarray]  # by row


def condensed(term: Variable, inputs: Iterable[Variable]) -> Variable:
    """Return the term, or one with the same sum that costs less."""
    if term.ndim != 1 or term.type.shape[0] in range(FEWEST_ROWS) or graphs.calls_python([term]):
        return term
    varying = _dependents(inputs, [term])
    if (squares := _from_squares(term, varying)) is not None:
        return squares
    if cells := _cells([term], varying):
        return cells.counts * cells.outputs[0]
    # The log-gamma function is dear, and in a law of counts it reads only a few distinct values.
    dear = [x for x in varying if isinstance(_operation(x), ps.GammaLn) and _by_row(x)]
    looked_up = {x: cells.outputs[0][cells.of_row] for x in dear if (cells := _cells([x], varying))}
    return graph_replace(term, looked_up) if looked_up else term


def _dependents(inputs: Iterable[Variable], outputs: Sequence[Variable]) -> set[Variable]:
    found = set(inputs)
    for node in toposort(outputs):
        found.update(() if found.isdisjoint(node.inputs) else node.outputs)
    return found


def _operation(x: Variable) -> Any:
    op = x.owner.op if x.owner else None
    if isinstance(core := getattr(op, "core_op", None), Dot):
        return core
    return op.scalar_op if isinstance(op, Elemwise) else op


def _is_copy(x: Variable) -> bool:
    return (
        isinstance(_operation(x), ViewOp | SpecifyShape | Alloc | ps.Identity)
        and x.type.broadcastable == x.owner.inputs[0].type.broadcastable
    )


def _bare(x: Variable) -> Variable:
    while _is_copy(x):
        x = x.owner.inputs[0]
    return x


def _by_row(x: Variable) -> bool:
    return bool(x.ndim) and not x.type.broadcastable[0]


def _row_inputs(x: Variable) -> Sequence[int]:
    """Return the places of the inputs whose row i is all that row i of `x` reads of them."""
    if x.owner is None or len(x.owner.outputs) > 1:
        return []
    op, inputs = x.owner.op, x.owner.inputs
    places: Sequence[int] = []
    if isinstance(op, Elemwise):
        places = range(len(inputs))
    elif isinstance(op, AdvancedSubtensor):
        leading = op.idx_list[: len(inputs) - 1] == tuple(range(len(inputs) - 1))
        if leading and all(i.ndim <= 1 and i.dtype != "bool" for i in inputs[1:]):
            places = range(1, len(inputs))
    elif (
        _is_copy(x)
        or isinstance(op, CheckAndRaise)
        or (isinstance(_operation(x), Dot) and x.ndim == 2)
        or (isinstance(op, DimShuffle) and op.new_order[0] == 0)
        or (isinstance(op, Sum) and op.axis and 0 not in op.axis)
        or (isinstance(op, Subtensor) and op.idx_list[:1] == (slice(None),))
    ):
        places = [0]
    return [i for i in places if _by_row(inputs[i])]


def _cells(
    outputs: list[Variable], varying: set[Variable], design: Sequence[Variable] = ()
) -> Cells | None:
    """Group the rows on which the `outputs` agree at every point, if that halves the work."""
    nodes, reached = list(toposort(outputs)), dict.fromkeys(filter(_by_row, outputs))
    for node in reversed(nodes):
        if (x := node.outputs[0]) in reached and x in varying:
            reached |= dict.fromkeys(node.inputs[i] for i in _row_inputs(x))
    if not all(_row_inputs(x) for x in reached if x in varying):
        return None
    fixed = [x for x in reached if x not in varying]
    data = graphs.evaluate([*fixed, *design], {})
    rows, lengths = len(data[0]), set(map(len, data))
    data, matrices = data[: len(fixed)], data[len(fixed) :]
    most = rows // 2 - sum(each.shape[1] for each in matrices)
    if len(lengths) > 1 or rows < FEWEST_ROWS or most < 1:
        return None
    of_row, first = np.zeros(rows, int), np.zeros(1, int)
    for column in (column for each in data for column in each.reshape(rows, -1).T):
        bits = column.view(column.dtype.str.replace("f", "u"))  # which tell -0 from 0
        codes = np.unique(bits, return_inverse=True)[1]
        _, first, of_row = np.unique(of_row * rows + codes, return_index=True, return_inverse=True)
        if len(first) > most:
            return None
    new = {x: pt.constant(each[first], x.name) for x, each in zip(fixed, data, strict=True)}
    for node in nodes:
        if (x := node.outputs[0]) in reached and x in varying:
            places = _row_inputs(x)
            inputs = [new[y] if i in places else y for i, y in enumerate(node.inputs)]
            if isinstance(node.op, CheckAndRaise):
                inputs[1:] = [_condition(y, new) for y in inputs[1:]]
            new[x] = inputs[0] if _is_copy(x) else node.op(*inputs)
    return Cells(np.bincount(of_row), of_row, [new.get(x, x) for x in outputs], matrices)


def _condition(x: Variable, new: dict[Variable, Variable]) -> Variable:
    """Return a check of every row as a check of every cell, as far as the cells determine it."""

    def by_cell(y: Variable) -> Variable | None:
        if y in new or not _by_row(y):
            return new.get(y, y)
        parts = (
            [by_cell(z) for z in y.owner.inputs] if isinstance(_operation(y), ps.ScalarOp) else []
        )
        return y.owner.op(*parts) if parts and all(z is not None for z in parts) else None

    op = _operation(x)
    if isinstance(op, MakeVector | ScalarFromTensor) or (isinstance(op, All) and not x.ndim):
        return op(*(_condition(y, new) for y in x.owner.inputs))
    return x if (found := by_cell(x)) is None else found


def _from_squares(term: Variable, varying: set[Variable]) -> Variable | None:
    """Sum a term that is linear in a squared residual, and otherwise the same in every row."""
    path, x = [], _bare(term)
    while isinstance(_operation(x), CheckAndRaise | ps.Add | ps.Sub | ps.Mul | ps.Neg):
        if len(places := _row_inputs(x)) != 1:
            return None
        path.append((x.owner, places[0]))
        x = _bare(x.owner.inputs[places[0]])
    if not (isinstance(_operation(x), ps.Pow) and _is_two(x.owner.inputs[1])):
        return None
    residual, scale = _bare(x.owner.inputs[0]), pt.ones(1, "float64")
    if isinstance(_operation(residual), ps.TrueDiv) and _row_inputs(residual) == [0]:
        residual, scale = residual.owner.inputs
    attempts = (_mean_square(residual, scale, varying, by_cell) for by_cell in (False, True))
    if not (found := next(filter(None, attempts), None)):
        return None
    rows, result = found
    for node, place in reversed(path):
        result = node.op(*node.inputs[:place], result, *node.inputs[place + 1 :])
    return rows * result


def _is_two(x: Variable) -> bool:
    x = x.owner.inputs[0] if isinstance(_operation(x), DimShuffle) else x
    return isinstance(x, Constant) and bool((x.data == 2).all())


def _mean_square(
    residual: Variable, scale: Variable, varying: set[Variable], by_cell: bool
) -> tuple[int, Variable] | None:
    """Return the number of rows, and the mean of `(residual / scale) ** 2` over them.

    With `by_cell`, a covariate may have a different slope in each cell.
    """
    columns, coefficients, rest, sloped, slopes = [], [], [], [], []
    for sign, x in _operands(residual, ps.Add | ps.Sub, varying):
        if _by_row(x) and (linear := _linear(x, varying)):
            columns.append(linear[0])
            coefficients.append(sign * linear[1])
        elif by_cell and (pairs := _slopes(x, varying)):
            sloped += [column[:, None] for column, _ in pairs]
            slopes += [sign * slope for _, slope in pairs]
        else:
            rest.append(sign * x)
    if not columns or not by_cell <= len(slopes) <= MOST_SLOPES:
        return None
    cells = _cells(slopes + rest, _dependents(varying, slopes) | set(rest), sloped + columns)
    if not cells or not np.isfinite(design := np.hstack(cells.design)).all():
        return None
    count = len(slopes)
    means, factors, within = _factored(design, cells, count)
    if len(means) * (1 + len(factors)) > len(design) // 2:
        return None
    slopes, rest, weights = (
        cells.outputs[:count],
        cells.outputs[count:],
        pt.concatenate(coefficients),
    )

    def combined(matrix: np.ndarray, *others: Variable) -> Variable:
        parts = [x * slope for x, slope in zip(matrix.T, slopes, strict=False) if x.any()]
        return pt.add(pt.dot(matrix[:, count:], weights), 0, *parts, *others) / scale

    total = pt.sum(cells.counts * combined(means, *rest) ** 2)
    total += pt.sum((pt.dot(np.linalg.qr(within[:, count:], mode="r"), weights) / scale) ** 2)
    return len(design), sum((pt.sum(combined(x) ** 2) for x in factors), total)[None] / len(design)


def _factored(
    design: np.ndarray, cells: Cells, count: int
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Return the cells' means, the first `count` rows of their QR factors, and what is left."""

    def sums(matrix: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(cells.of_row, x) for x in matrix.T], axis=1)

    within, means, factors = design, np.zeros(1), []
    for _ in range(2):  # The second pass takes out the rounding of the first.
        found = sums(within) / cells.counts[:, None]
        within, means = within - found[cells.of_row], means + found
    for place in range(count):  # Modified Gram-Schmidt, whose factor is as accurate as any.
        unit = within[:, [place]] / (abs(within[:, place]).max() or 1)
        if unit.any():
            lengths = np.sqrt(sums(unit**2))
            unit /= np.where(lengths > 0, lengths, 1)[cells.of_row]
            factors.append(sums(unit * within))
            within = within - unit * factors[-1][cells.of_row]
            within[:, place] = 0
    return means, factors, within


def _operands(root: Variable, kinds: Any, varying: set[Variable]) -> list[tuple[int, Variable]]:
    """Return the signs and operands of nested sums, or of nested products."""
    found, pending = [], [(1, root)]
    while pending:
        sign, x = pending.pop()
        op = _operation(x := _bare(x))
        if isinstance(op, kinds) and x in varying and _by_row(x) and x.dtype == "float64":
            later = -sign if isinstance(op, ps.Sub) else sign
            pending += [(later if i else sign, y) for i, y in enumerate(x.owner.inputs)]
        else:
            found.append((sign, x))
    return found


def _linear(x: Variable, varying: set[Variable]) -> tuple[Variable, Variable] | None:
    """Return a matrix of data and a vector whose product is `x`, if it plainly is one."""
    columns, coefficients, products = pt.ones((1, 1), "float64"), pt.ones(1, "float64"), 0
    for _, y in _operands(x, ps.Mul, varying):
        inner = y.owner.inputs[0] if isinstance(_operation(y), DimShuffle) else y
        if not _by_row(y):
            coefficients = coefficients * y
        elif y not in varying:
            columns = columns * y[:, None]
        elif isinstance(_operation(inner), Dot) and inner.ndim == 2 and not products:
            matrix, vector = inner.owner.inputs
            if y.owner.op.new_order != (0,):
                matrix, vector = vector.T, matrix.T
            if graphs.depends_on(matrix, varying):
                return None
            columns, coefficients, products = columns * matrix, coefficients * vector[:, 0], 1
        else:
            return None
    return columns, coefficients


def _slopes(x: Variable, varying: set[Variable]) -> list[tuple[Variable, Variable]]:
    """Return columns of data and their slopes by row, if `x` plainly sums their products."""
    is_sum = isinstance(op := _operation(x), Sum) and op.axis == (1,) and x.ndim == 1
    factors = [y for _, y in _operands(x.owner.inputs[0] if is_sum else x, ps.Mul, varying)]
    data = [y for y in factors if _by_row(y) and y not in varying]
    others = [y for y in factors if y not in data]
    if not data or not any(map(_by_row, others)):
        return []
    columns, slopes = pt.mul(*data, np.float64(1)), pt.mul(*others, 1)
    if not is_sum:
        return [(columns, slopes)]
    if columns.type.broadcastable[1] or slopes.type.broadcastable[1]:
        return []
    width = graphs.evaluate([columns], {})[0].shape[1]
    return [(columns[:, place], slopes[:, place]) for place in range(width)]
