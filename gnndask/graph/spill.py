"""Where preparing keeps what memory should not: a scratch folder, and matrices mapped from it.

Readers and `build_graph` work in memory unless they are called within `spilling`.
"""

from __future__ import annotations

import math
import mmap
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.rows import row_blocks
from gnndask.sizes import size_text

PROCESS_BYTES = 300 << 20  # Python with its libraries, and blocks of rows
BYTES_PER_NODE = 100  # of the arrays that are held throughout: ids, labels, degrees, the order
LEAST_TASK_BYTES, MOST_TASK_BYTES = 160 << 20, 4 << 30

# Runs a function on each list of arguments, under a name for its progress. Gives the results.
RunTasks = Callable[[str, Callable[..., Any], Sequence[tuple[Any, ...]]], list[Any]]


@dataclass(frozen=True)
class TaskLimits:
    """What one task may use, in this process or on a worker."""

    folder: Path
    memory: int
    threads: int | None  # None is the machine's cores

    def new_path(self, suffix: str = "") -> Path:
        """An unused name, so that a task that runs twice never meets its own files."""
        return self.folder / f"{secrets.token_hex(8)}{suffix}"


@dataclass(frozen=True)
class Spill:
    """A scratch folder, a memory budget for each process, and who runs the tasks."""

    folder: Path
    budget: int | None  # of this process
    task_budget: int  # of a process that runs tasks
    run: RunTasks
    workers: int = 0  # with none, tasks run in this process
    threads: int | None = None
    client: Any = None  # for Dask's frames

    def spare(self, nodes: int) -> float:
        """The bytes that this process may use for one step."""
        return (self.budget or math.inf) - PROCESS_BYTES - BYTES_PER_NODE * nodes

    def limits(self, nodes: int = 0) -> TaskLimits:
        memory = self.task_budget - PROCESS_BYTES - BYTES_PER_NODE * nodes * (not self.workers)
        memory = min(max(memory, LEAST_TASK_BYTES), MOST_TASK_BYTES)
        return TaskLimits(self.folder, memory, self.threads)


_current: ContextVar[Spill | None] = ContextVar("spill", default=None)
current_spill = _current.get


@contextmanager
def spilling(spill: Spill) -> Iterator[None]:
    token = _current.set(spill)
    try:
        yield
    finally:
        _current.reset(token)


def check_disk(size: int, folder: Path, purpose: str, advice: str = "") -> None:
    """Refuse work that the disk of `folder` could not hold."""
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{purpose} needs about {size_text(size)} of disk space, and there is "
            f"{size_text(free)} in {folder}. {advice}".strip()
        )


class _ScratchMap(mmap.mmap):
    """A shared mapping of a file, whose pages keep what was written when they are let go."""


def scratch_matrix(shape: tuple[int, int], dtype: Any, spill: Spill) -> np.ndarray:
    """Zeros in column-major order, in a file that goes when the array does."""
    size = max(1, math.prod(shape) * np.dtype(dtype).itemsize)
    check_disk(size, spill.folder, "Holding the features", "Name another folder in --scratch.")
    with tempfile.TemporaryFile(dir=spill.folder) as file:
        # Writing to a mapped hole on a full disk would end the process. macOS cannot reserve.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        return np.ndarray(shape, dtype, _ScratchMap(file.fileno(), size), order="F")


def scratch_rows(
    blocks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: Any, spill: Spill
) -> np.ndarray:
    """Blocks of rows as one read-only array, in a file that goes when the array does."""
    with tempfile.TemporaryFile(dir=spill.folder) as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)
        file.flush()
        if not math.prod(shape):
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def let_go(*arrays: Any) -> None:
    """While spilling, take mapped arrays out of the resident memory. Others are left alone."""
    for array in arrays if current_spill() else ():
        while isinstance(array, np.ndarray):
            array = array.base
        if isinstance(array, mmap.mmap):
            with memoryview(array) as view:
                if view.readonly or isinstance(array, _ScratchMap):
                    array.madvise(mmap.MADV_DONTNEED)


def blocks_of(array: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """An array's blocks of rows, each let go when the next is asked for."""
    for rows in row_blocks(array.shape):
        yield rows, array[rows]
        let_go(array)
