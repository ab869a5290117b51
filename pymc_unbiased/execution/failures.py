"""Exceptions that cross from a worker with their type, message and traceback."""

import contextlib
import traceback
from collections.abc import Iterator
from typing import NamedTuple

import cloudpickle


class WorkerTraceback(Exception):
    """The text of a traceback in a worker, shown as the cause of its exception."""


class Failure(NamedTuple):
    """An exception in a form that always survives pickling."""

    pickled: bytes | None
    type_address: int
    type_names: list[tuple[str, str]]
    message: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        pickled = None
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(error)
        names = [_name(kind) for kind in type(error).__mro__]
        text = "\n" + "".join(traceback.format_exception(error))
        return cls(pickled, id(type(error)), names, str(error), text)

    def rebuild(self) -> BaseException:
        kind = self._local_type()
        error = kind.__new__(kind)
        error.args = (self.message,)
        # Unpickling calls the constructor with `args`, which many exception classes do not expect.
        with contextlib.suppress(Exception):
            copy = cloudpickle.loads(self.pickled)
            kind = self._local_type()
            if id(kind) == self.type_address and type(copy) is not kind:
                copy.__class__ = kind  # A forked worker sends a notebook's class as a duplicate.
            if str(copy) == self.message:
                error = copy
        error.__cause__ = WorkerTraceback(self.traceback)
        return error

    def _local_type(self) -> type[BaseException]:
        """Find the exception's class in this process, or else its nearest base."""
        known = [kind for kind in _subclasses(BaseException) if _name(kind) in self.type_names]
        return min(
            reversed(known),
            key=lambda kind: (self.type_names.index(_name(kind)), id(kind) != self.type_address),
        )


def _name(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__name__


def _subclasses(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _subclasses(child)
