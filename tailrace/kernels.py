"""The one way that this project compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with bounds checks, without the GIL, and cached on disk.

    The cache notices edits only in a kernel's own file: after changing a kernel or constant that kernels in other
    files use, run `make clean`.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, boundscheck=True)(function))


def inlined(function: Function) -> Function:
    """A kernel that is copied into its callers. A call with arrays counts their references, which is slow per row."""
    return cast(Function, numba.njit(nogil=True, boundscheck=True, inline="always")(function))
