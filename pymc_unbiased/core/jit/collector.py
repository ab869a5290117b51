"""Compilers make millions of objects, and Python's collector would keep walking through them."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    with contextlib.ExitStack() as after:
        if gc.isenabled():
            after.callback(gc.enable)
            gc.disable()
        yield
