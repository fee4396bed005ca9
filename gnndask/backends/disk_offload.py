"""An offload space in a file. It is never mapped, since mapped pages count as resident."""

import os
import shutil
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from gnndask.backends.protocol import RowIndex
from gnndask.errors import InputError, TrainingError
from gnndask.sizes import size_text

LARGEST_SPAN = 1 << 21  # bytes: of one request to read ahead, and of one read to pick rows from


class DiskOffload:
    """The `OffloadSpace` in a nameless file, which is removed however the process ends."""

    def __init__(self, nbytes: int, scratch: Path | None) -> None:
        self._folder = folder = scratch or Path(tempfile.gettempdir())
        needs = f"To keep within its memory, this run needs {size_text(nbytes)} of disk in {folder}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if _is_in_memory(folder):
                raise OSError("that folder is itself in memory")
            if (free := shutil.disk_usage(folder).free) < nbytes:
                raise OSError(f"only {size_text(free)} is free")
            file = tempfile.TemporaryFile(prefix="gnndask-spill-", dir=folder)  # noqa: SIM115
            weakref.finalize(self, file.close)
            self._descriptor = file.fileno()
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._descriptor, 0, max(1, nbytes))
        except OSError as error:
            raise InputError(
                f"{needs}: {error.strerror or error}. Name another folder with --scratch."
            ) from None
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="gnndask-read-ahead")

    def put(self, array: np.ndarray, offset: int) -> None:
        self._move(array, offset, writing=True)

    def get(self, array: np.ndarray, offset: int) -> None:
        self._move(array, offset, writing=False)

    put_from_host, get_to_host = put, get

    def get_rows(self, array: np.ndarray, offset: int, index: RowIndex) -> None:
        wanted = index.on_host
        array[wanted < 0] = 0
        rows = np.flatnonzero(wanted >= 0)
        row_bytes = array.shape[1] * array.itemsize
        spans = wanted[rows] // max(1, LARGEST_SPAN // row_bytes)
        for near in np.split(rows, np.flatnonzero(np.diff(spans)) + 1) if len(rows) else ():
            first, last = wanted[near[[0, -1]]].tolist()
            span = np.empty((last + 1 - first, array.shape[1]), array.dtype)
            self.get(span, offset + first * row_bytes)
            array[near] = span[wanted[near] - first]

    def expect(self, offset: int, nbytes: int) -> None:
        if hasattr(os, "posix_fadvise") and nbytes:
            self._reader.submit(self._read_ahead, offset, offset + nbytes)

    def _read_ahead(self, start: int, stop: int) -> None:
        for at in range(start, stop, LARGEST_SPAN):
            os.posix_fadvise(
                self._descriptor, at, min(LARGEST_SPAN, stop - at), os.POSIX_FADV_WILLNEED
            )

    def _move(self, array: np.ndarray, offset: int, writing: bool) -> None:
        left = array.data.cast("B") if array.size else memoryview(b"")
        try:
            while left:
                move = os.pwritev if writing else os.preadv
                if not (moved := move(self._descriptor, [left], offset)):
                    raise OSError("it is cut short")
                left, offset = left[moved:], offset + moved
        except OSError as error:
            raise TrainingError(
                f"The spill file in {self._folder} failed: {error.strerror or error}."
            ) from error


def _is_in_memory(folder: Path) -> bool:
    path = folder.resolve()
    mounts = [
        each for each in psutil.disk_partitions(all=True) if path.is_relative_to(each.mountpoint)
    ]
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return nearest is not None and nearest.fstype in ("tmpfs", "ramfs")
