"""The compiler options of every kernel."""

from collections.abc import Callable
from typing import TypeVar

import numba

R = TypeVar("R")

# Kernels are serial, since Dask's threads call them. The flags left out of `fastmath` would defeat tests for NaN.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., R]) -> Callable[..., R]:
    """Compile on first call, and cache on disk where a cache folder can be written.

    A kernel's helpers belong in its own file: the cache does not notice edits to other files.
    """
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)
