"""Small PyMC models with exact posterior means, and models that have none."""

from collections.abc import Callable
from inspect import getmembers, isfunction

from tests.gallery import discrete, features, hard, modes, refused, shapes, silent
from tests.gallery.case import Case


def _builders(*modules) -> dict[str, Callable[[], Case]]:
    """Collect the public functions that the modules define, so that no case goes unlisted."""
    return {
        name: function
        for module in modules
        for name, function in getmembers(module, isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }


CASES = _builders(discrete, features, shapes, hard, modes, silent)
REFUSED = _builders(refused)
