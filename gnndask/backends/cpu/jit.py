"""How kernels are compiled, and how arrays reach them.

Kernels take addresses, not arrays. Numba would otherwise compile each of them again for every
mix of contiguous, strided, read-only and bfloat16 arguments. Their first argument, `zero`, is a
scalar of the type to compute in, so each is compiled once per type.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import IndexDataCacheFile

Matrix = tuple[int, int, int]  # address, bytes from row to row, bytes per element
NO_MATRIX = (0, 0, 0)
ALIGNMENT = 256

_HERE = Path(__file__).parent
_SOURCES = (*_HERE.glob("*.py"), *_HERE.parent.glob("*.py"), _HERE.parents[1] / "graph/graph.py")
_NEWEST_SOURCE = max(path.stat().st_mtime for path in _SOURCES)


def matrix(array: np.ndarray | None) -> Matrix:
    return NO_MATRIX if array is None else (array.ctypes.data, array.strides[-2], array.itemsize)


def address(array: np.ndarray | None) -> int:
    return 0 if array is None else array.ctypes.data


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


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and cache on disk."""
    compiled: Any = numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    # Numba dates a cache by the kernel's own file, and would miss a change in what it inlines.
    compiled._cache._cache_file._source_stamp = _NEWEST_SOURCE
    compiled._cache._cache_file.__class__ = _CacheFile
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function for LLVM to inline into kernels, so that vectors stay in registers."""
    unwrapped: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # quicker to compile
    return numba.njit(forceinline=True, error_model="numpy", **unwrapped)(function)
