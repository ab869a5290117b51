"""A record of one function's last inputs and results, and the compiled rules that update it.

A record lives in a state, so copying the state keeps a solve or a bracket for as long as its
inputs stay the same. It holds a header, the inputs that can change, and then the results.
"""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Variable

from pymc_unbiased.compiler.callback import Callback, CallingOp, call_python, compiled
from pymc_unbiased.model.terms.adjoint import Adjoint
from pymc_unbiased.model.terms.function import Place, Shape, places, unpack

# SOLVED is the number of levels solved, so 0 for an empty record. WIDTH is the bracket's when it
# last halved, at level HALVED. In any record, it is NaN after a failed solve. A solver's record
# has in place of HALVED the action by which it was solved, which may name a coarse solver.
# FIRST is the level at which new arguments are solved, which changes the cost and no decision.
SOLVED, HALVED, WIDTH, FIRST, INPUTS = range(5)
SOURCE, FAILED = HALVED, WIDTH
# Marks in place of SOLVED. The results of a GIVEN record stand whatever the arguments. A DEFERRED
# one only takes its arguments, and then is WAITING to be solved with others.
GIVEN, DEFERRED, WAITING = -1, -2, -3
# Actions on a record. KEEP solves only for new arguments. TRY is REFINE without an error at the
# finest level. SKIP is for the functions that follow a failed solve.
KEEP, REFINE, TRY, SKIP = 0, 1, -1, 2
NOT_A_NUMBER, REVERSED, CONTRADICTED, TOO_FINE, STALLED, FAILED_LATE = range(1, 7)
# Rounding may make bounds miss each other, or stop narrowing, by this share of their size.
SLACK = 1e-12
# A coarse mesh can be unstable where the solution is not, so one failed level proves nothing.
TRIES = 3


class Counts:
    """The calls made to users' functions, the finest level, and the failures that were retried."""

    solves = finest = retries = 0


class Recorded(Callback):
    """A function whose arguments lie at `inputs` in a record, and its results at `outputs`."""

    def __init__(self, term: Any, inputs: list[Place], shapes: list[Shape], counts: Counts) -> None:
        self.term, self.inputs, self.counts = term, inputs, counts
        start = max([INPUTS, *(place.span.stop for place in inputs)])
        self.outputs = places(shapes, [float] * len(shapes), start)
        self.results = slice(start, self.outputs[-1].span.stop)
        self.size, self.has_vjp = self.results.stop, term.vjp is not None

    def __call__(self, record: np.ndarray) -> None:
        if self.term.has_other_steps and self.term.recall(
            record, self.inputs, record[self.results]
        ):
            return
        self.counts.solves += 1
        self.term.solve(record, self.inputs, self.outputs)

    def pull_back(self, record: np.ndarray, weights: np.ndarray, gradient: np.ndarray) -> None:
        if record[SOLVED] == 0:  # An earlier solver has failed.
            gradient[:] = np.nan
        else:
            layout = self.inputs, self.outputs
            self.counts.solves += self.term.differentiate(record, weights, gradient, *layout)

    def results_in(self, record: np.ndarray) -> np.ndarray:
        return record[self.results]

    @property
    def settings(self) -> np.ndarray:
        return np.array([self.slot])

    @property
    def update(self) -> Callable[..., np.ndarray]:
        """The compiled function of the settings, a record, the flat arguments and an action."""
        return _solve


class Refinement(Recorded):
    """A bracketed function. Its results are the lower bounds, then the upper."""

    def __init__(self, term: Any, inputs: list[Place], shape: Shape, counts: Counts) -> None:
        super().__init__(term, inputs, [shape, shape], counts)
        self.shape, self._low, self._high = shape, self.outputs[0].span, self.outputs[1].span
        self.solves = collections.Counter[int]()  # by level, for a step to see which to skip

    @classmethod
    def at(cls, term: Any, arguments: Sequence[Any], shape: Shape) -> Self:
        """Return one for fixed arguments, to be refined from Python."""
        fixed = [Place(slice(0, 0), x.shape, x.dtype, np.asarray(x)) for x in arguments]
        return cls(term, fixed, shape, Counts())

    def first(self) -> np.ndarray:
        return _refine(self.settings, np.zeros(self.size), np.empty(0), KEEP)

    def next(self, record: np.ndarray) -> np.ndarray:
        return _refine(self.settings, record, np.empty(0), REFINE)

    def bounds(self, record: Any) -> tuple[Any, Any]:
        return record[self._low], record[self._high]

    def __call__(self, record: np.ndarray) -> None:
        if not len(record):
            self.counts.retries += 1
            return
        if len(record) > self.size:
            raise self._error(record[: self.size], record[self.size : -2], *map(int, record[-2:]))
        level, counts = int(record[SOLVED]) - 1, self.counts
        counts.solves += 1
        self.solves[level] += 1
        if level > counts.finest:
            counts.finest = level
        first, second = self.term.pair(record, self.inputs, level, self.shape)
        if len(self.shape) > 1:
            first, second = first.ravel(), second.ravel()
        record[self._low], record[self._high] = first, second

    @property
    def settings(self) -> np.ndarray:
        return np.array(
            [self.slot, self.term.is_normal, self.term.finest_level, self.term.patience]
        )

    @property
    def update(self) -> Callable[..., np.ndarray]:
        return _refine

    def _error(self, old: np.ndarray, new: np.ndarray, fault: int, element: int) -> Exception:
        level = int(new[SOLVED]) - 1
        was, found = ([float(x[element]) for x in self.bounds(each)] for each in (old, new))
        where = f" for element {element}" if self.shape else ""
        mend = "Mend the error bound: the result is exact only if it holds."
        undecided = "A guess there would bias the result."
        what, remedy = {
            NOT_A_NUMBER: (
                f"gave the bounds {found}{where} at level {level}, which hold no number",
                "Bounds may not be NaN. Give the point zero prior density, or use an infinite "
                "error bound at a level that cannot solve it.",
            ),
            FAILED_LATE: (
                f"failed from level {int(old[SOLVED])} to level {level}, after a coarser level had "
                "solved",
                "That bracket shows that the point has density, so to reject it would bias the "
                "result. Let the finer levels succeed, as with a longer time limit.",
            ),
            REVERSED: (f"gave the reversed bounds {found}{where} at level {level}", mend),
            CONTRADICTED: (
                f"gave the bounds {found}{where} at level {level}, which contradict {was} from "
                f"level {level - 1}" + " and below" * (level > 1),
                mend,
            ),
            TOO_FINE: (
                f"left a decision open at its finest level, {level - 1}",
                f"{undecided} Raise `finest_level`, or tighten the bounds.",
            ),
            STALLED: (
                f"has not halved its bracket from level {int(old[HALVED])} to level {level - 1}",
                f"{undecided} The bounds must tend to the true value; if they do so slowly, state "
                "a `finest_level`.",
            ),
        }[fault]
        return self.term.user.error(what, unpack(new, self.inputs), remedy)


@compiled
def _for_arguments(record: np.ndarray, arguments: np.ndarray) -> np.ndarray:
    """Return a copy of the record, emptied if it is for other arguments."""
    new = np.empty(len(record))
    for index in range(len(record)):
        new[index] = record[index]
    changed = False
    for index in range(len(arguments)):
        was, now = new[INPUTS + index], arguments[index]
        changed |= (was != now) & ((was == was) | (now == now))
        new[INPUTS + index] = now
    if changed and new[SOLVED] > 0:
        new[SOLVED] = 0.0
    return new


@compiled
def _solve(
    settings: np.ndarray, record: np.ndarray, arguments: np.ndarray, action: int
) -> np.ndarray:
    new = _for_arguments(record, arguments)
    if new[SOLVED] == DEFERRED and action != SKIP:
        new[SOLVED], new[FAILED] = WAITING, np.nan
    if action != SKIP and new[SOURCE] != action:
        new[SOLVED], new[SOURCE] = 0.0, action
    if new[SOLVED] == 0 and action != SKIP:
        call_python(settings[0], new)
        new[SOLVED], new[FAILED] = 1.0, 0.0
        for index in range(INPUTS + len(arguments), len(new)):
            if not math.isfinite(new[index]):
                new[FAILED] = np.nan
    return new


@compiled
def _raise_fault(slot: int, old: np.ndarray, new: np.ndarray, fault: int, element: int) -> None:
    """Have `Refinement` raise the error: it knows the fault by a buffer longer than a record."""
    details = np.empty(2 * len(old) + 2)
    for index in range(len(old)):
        details[index], details[len(old) + index] = old[index], new[index]
    details[-2], details[-1] = fault, element
    call_python(slot, details)


@compiled
def _solve_a_level(settings: np.ndarray, record: np.ndarray, start: int, count: int) -> bool:
    """Solve at the record's level or, if its prediction fails, a finer one. Say if any worked."""
    slot, centred, finest, _ = settings
    for tried in range(TRIES):
        if tried:
            record[SOLVED] += 1
            call_python(slot, record[:0])  # `Refinement` counts an empty buffer as a retry.
        call_python(slot, record)
        works = True
        for index in range(start, start + count * centred):
            works &= math.isfinite(record[index])
        if works or record[SOLVED] > finest:
            break
    return works


@compiled
def _refine(
    settings: np.ndarray, record: np.ndarray, arguments: np.ndarray, action: int
) -> np.ndarray:
    """Solve at the next level if the record is empty or `action` says so, and intersect."""
    slot, centred, finest, patience = settings
    new = _for_arguments(record, arguments)
    level = new[SOLVED]
    fault = TOO_FINE if level > finest else STALLED if level > new[HALVED] + patience else 0
    if action == SKIP or level == GIVEN:
        return new
    if level > 0 and (action == KEEP or math.isnan(new[FAILED]) or (action == TRY and fault != 0)):
        return new
    new[SOLVED] = 1 + (level if level > 0 else new[FIRST])
    if level > 0 and fault != 0:
        _raise_fault(slot, record, new, fault, np.int64(0))
    start = INPUTS + len(arguments)
    count = (len(new) - start) // 2
    if not _solve_a_level(settings, new, start, count):
        if level > 0 and record[WIDTH] < np.inf:
            if action == TRY:
                return _for_arguments(record, arguments)
            _raise_fault(slot, record, new, FAILED_LATE, np.int64(0))
        for index in range(start, len(new)):
            new[index] = new[FAILED] = np.nan
        return new
    size = width = 0.0
    for low in range(start, start + count):
        high = low + count
        if centred:
            new[low], new[high] = new[low] - new[high], new[low] + new[high]
        if math.isfinite(new[low] + new[high]):
            size = max(size, abs(new[low]), abs(new[high]))
    for low in range(start, start + count):
        high, slack, fault = low + count, SLACK * size, 0
        if not new[low] < np.inf or math.isnan(new[high]):
            fault = NOT_A_NUMBER
        elif new[low] > new[high] + slack:
            fault = REVERSED
        elif level > 0 and (new[low] > record[high] + slack or record[low] > new[high] + slack):
            fault = CONTRADICTED
        if fault != 0:
            _raise_fault(slot, record, new, fault, low - start)
        if level > 0:
            new[low], new[high] = max(new[low], record[low]), min(new[high], record[high])
            # Where only rounding is left, the bracket is as good as any floating-point number.
            if (record[high] - record[low]) / 2 < new[high] - new[low] < SLACK * abs(new[low]):
                new[low] = new[high] = (new[low] + new[high]) / 2
        new[low] = min(new[low], new[high])
        width += new[high] - new[low]
    if level == 0 or width < new[WIDTH] / 2:
        new[HALVED], new[WIDTH] = new[SOLVED] - 1, width
    return new


class UpdateRecord(CallingOp):
    """`Recorded.update` as a node of a graph."""

    def __init__(self, recorded: Recorded) -> None:
        self.recorded = recorded

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [pt.dvector(shape=(self.recorded.size,))])

    def implementation(self) -> tuple[Callable[..., np.ndarray], str]:
        update = self.recorded.update

        def run(settings: Any, record: Any, arguments: Any, action: Any) -> np.ndarray:
            return update(settings, record, arguments, action.item())

        return run, update.__name__

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[number == 2 or not self.recorded.has_vjp] for number in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        if self.recorded.has_vjp:
            gradient = Adjoint(self.recorded).apply(outputs[0], cotangents[0], in_routine=True)
            gradients = [DisconnectedType()() for _ in inputs]
            gradients[2] = gradient[INPUTS : self.recorded.results.start]
            return gradients
        return [grad_not_implemented(self, number, x) for number, x in enumerate(inputs)]
