"""Give Numba a temporary cache where it can write no other, or `cache=True` would raise."""

import os
import tempfile

import numba

try:
    numba.njit(lambda: None, cache=True)
except RuntimeError:
    _FOLDER = tempfile.TemporaryDirectory(prefix="pymc-unbiased-")
    # Worker processes inherit the variable, and so share the code.
    os.environ["NUMBA_CACHE_DIR"] = _FOLDER.name
    numba.config.reload_config()
