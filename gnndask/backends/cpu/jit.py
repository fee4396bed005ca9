"""How kernels are compiled, and how arrays reach them.

Kernels take addresses, not arrays. Numba would otherwise compile each of them again for every
mix of contiguous, strided, read-only and bfloat16 arguments. Their first argument, `zero`, is a
scalar of the type to compute in, so each is compiled once per type.

Under `capture`, calling a kernel only notes the call, so that `recording.py` can replay it.
"""

import gc
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.caching import IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

Matrix = tuple[int, int, int]  # address, bytes from row to row, bytes per element
NO_MATRIX = (0, 0, 0)
ALIGNMENT = 256

_HERE = Path(__file__).parent
_SOURCES = (*_HERE.glob("*.py"), *_HERE.parent.glob("*.py"), _HERE.parents[1] / "graph/graph.py")
_NEWEST_SOURCE = max(path.stat().st_mtime for path in _SOURCES)


class Call(NamedTuple):
    """A kernel, or any other function, and its arguments."""

    function: Callable[..., object]
    arguments: tuple[Any, ...]


class Captured(NamedTuple):
    """The calls that some work would have made, and the arrays whose addresses it took."""

    calls: list[Call]
    arrays: list[np.ndarray]


class _Capturing(threading.local):
    into: Captured | None = None


_capturing = _Capturing()


def capture(work: Callable[..., object], *arguments: Any) -> Captured:
    """Run some work without making its calls of kernels and of `enqueue`."""
    outer, captured = _capturing.into, Captured([], [])
    _capturing.into = captured
    try:
        work(*arguments)
    finally:
        _capturing.into = outer
    return captured


def enqueue(function: Callable[..., object], *arguments: Any) -> None:
    """Call a function now or, under `capture`, note the call."""
    if _capturing.into is None:
        function(*arguments)
    else:
        _capturing.into.calls.append(Call(function, arguments))


def matrix(array: np.ndarray | None) -> Matrix:
    return NO_MATRIX if array is None else (address(array), array.strides[-2], array.itemsize)


def address(array: np.ndarray | None) -> int:
    if array is None:
        return 0
    if _capturing.into is not None:
        _capturing.into.arrays.append(array)
    return array.ctypes.data


def aligned_bytes(nbytes: int) -> np.ndarray:
    memory = np.empty(nbytes + ALIGNMENT, np.uint8)  # NumPy asks for huge pages
    skip = -address(memory) % ALIGNMENT
    return memory[skip : skip + nbytes]


class _CacheFile(IndexDataCacheFile):
    """Names cache files by signature, since workers that compile at once could swap numbers."""

    def save(self, key: Any, data: Any) -> None:
        name = self._data_name(zlib.crc32(repr(key).encode()))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


class _Function(CPUDispatcher):
    """A compiled function, made quicker to compile."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would compile it again for each constant argument, which LLVM folds anyway."""
        return super().get_call_template(tuple(map(_plain, args)), kws)

    def compile(self, sig: Any) -> Any:
        """A fifth of the time would go to the collector's walks over Numba's objects."""
        with global_compiler_lock:
            collects = gc.isenabled()
            gc.disable()
            try:
                return super().compile(sig)
            finally:
                if collects:
                    gc.enable()


def _plain(kind: Any) -> Any:
    if isinstance(kind, types.Tuple | types.UniTuple):
        return types.BaseTuple.from_types(list(map(_plain, kind.types)))
    return types.unliteral(kind)


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    options["no_cfunc_wrapper"] = True  # wrappers take time to compile
    dispatcher: Any = numba.njit(error_model="numpy", **options)(function)
    dispatcher.__class__ = _Function
    return dispatcher


class Kernel(_Function):
    """A compiled function whose calls `capture` can note."""

    def __call__(self, *arguments: Any) -> Any:
        if _capturing.into is None:
            return super().__call__(*arguments)
        return enqueue(self, *arguments)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and cache on disk. A call is always made at once."""
    dispatcher = _jit(function, nogil=True, cache=True)
    # Numba dates a cache by the kernel's own file, and would miss a change in what it inlines.
    dispatcher._cache._cache_file._source_stamp = _NEWEST_SOURCE
    dispatcher._cache._cache_file.__class__ = _CacheFile
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """As `compiled`, for a function whose calls may be recorded."""
    dispatcher = compiled(function)
    dispatcher.__class__ = Kernel
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function for LLVM to inline into kernels, so that vectors stay in registers."""
    return _jit(function, forceinline=True, no_cpython_wrapper=True)


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that kernels call from several places, and that takes no vector."""
    return _jit(function, no_cpython_wrapper=True)
