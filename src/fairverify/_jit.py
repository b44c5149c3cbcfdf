"""How numba kernels are compiled and cached.

They allocate nothing, so reference counting is off: threads would contend for the counts of the
arrays they share. Fast-math is off too, since a pass must repeat the last one's floats bit for bit.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
# Inside a kernel, numba checks the element types.
Array = NDArray[Any]
Record = Any
# Hides a constant's value from numba, which would compile the callee again for each one.
as_int = cast(Callable[[int], int], np.int64)

# The kernels rest on LLVM vectors and on wrapping integers, so Python cannot interpret them.
DISABLED = bool(vars(numba.config)["DISABLE_JIT"])

_SHARED: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compiles a function that only other kernels call."""
    options: dict[str, Any] = {**_SHARED, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """Marks a kernel with one caller and many callees, which numba would else optimise again."""
    return cast(Function, numba.njit(**_SHARED, inline="always")(function))


def entry_point(function: Function) -> Function:
    """Compiles a function that only Python calls. It releases the GIL, and is cached on disk."""
    if DISABLED:
        return cast(Function, _refuse)
    # numba would miss a change in a callee's file, so the cache is named after all of them.
    function.__qualname__ += f"_{source_digest(Path(function.__code__.co_filename).parent)}"
    dispatcher: Any = numba.njit(**_SHARED, nogil=True)(function)
    with suppress(RuntimeError):  # No folder can hold the cache.
        dispatcher.enable_caching()

    @wraps(dispatcher, updated=())
    def call(*arguments: object) -> object:
        try:
            return dispatcher(*arguments)
        except (EOFError, pickle.UnpicklingError):
            # The cache was cut short, as by a CI job that was killed.
            dispatcher.recompile()
        except OSError:
            # The kernel was compiled, and the disk had no room for it.
            pass
        return dispatcher(*arguments)

    return cast(Function, call)


def source_digest(folder: Path) -> str:
    """Hashes the source files in and under the folder, and this one, which says how to compile."""
    sources = sorted(folder.rglob("*.py"), key=Path.as_posix)
    text = "".join(source.read_text(encoding="utf-8") for source in (*sources, Path(__file__)))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _refuse(*arguments: object) -> None:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, and this model needs compiled code. Unset that variable, or use "
        "--population observed."
    )
