"""An offload space in a file, which a GPU reaches through a few pinned buffers in turn."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np

from gnndask.backends.cuda.gpu import Gpu, bytes_in
from gnndask.backends.disk_offload import DiskOffload
from gnndask.backends.protocol import Array, RowIndex

BUFFERS = 3
PART_BYTES = 8 << 20  # at a time, between the device and the file


class RelayedOffload:
    """The `OffloadSpace` in a file, which is written and read while kernels run."""

    def __init__(self, gpu: Gpu, disk: DiskOffload) -> None:
        self._gpu, self._disk, self.expect = gpu, disk, disk.expect
        self._buffers = [np.empty(0, np.uint8)] * BUFFERS  # pinned when they are first needed
        self._copies: dict[int, Any] = {}  # events, by buffer
        self._writes: dict[int, Future[None]] = {}
        self._turn = 0

    def put(self, array: Array, offset: int) -> None:
        gpu, disk = self._gpu, self._disk
        for first, rows, buffer in self._parts(bytes_in(array)):
            copied = gpu.copy_out(rows, buffer)
            self._writes[self._turn] = gpu.call_after(copied, disk.put, buffer, offset + first)
        if array.size:
            gpu.work_after(copied)

    def put_from_host(self, host: np.ndarray, offset: int) -> None:
        self._finish_writes()
        self._disk.put(host, offset)

    def get(self, array: Array, offset: int) -> None:
        self._fill(bytes_in(array), lambda part, at: self._disk.get(part, offset + at))

    def get_to_host(self, host: np.ndarray, offset: int) -> None:
        self._finish_writes()
        self._disk.get(host, offset)

    def get_rows(self, array: Array, offset: int, index: RowIndex) -> None:
        read = self._disk.get_rows
        self._fill(array, lambda part, at: read(part, offset, index.cut(at, at + len(part))))

    def _fill(self, array: Array, read: Callable[[np.ndarray, int], None]) -> None:
        """`read` is given a buffer for some of the array's rows, and the first one's number."""
        self._finish_writes()
        for first, rows, buffer in self._parts(array):
            read(buffer, first)
            self._copies[self._turn] = self._gpu.copy_in(rows, buffer)
        if array.size:
            self._gpu.work_after(self._copies[self._turn])

    def _finish_writes(self) -> None:
        while self._writes:
            self._writes.popitem()[1].result()

    def _parts(self, array: Array) -> Iterator[tuple[int, Array, np.ndarray]]:
        if array.size == 0:
            return
        step = max(1, PART_BYTES // (array.nbytes // len(array)))
        for first in range(0, len(array), step):
            rows = array[first : first + step]
            turn = self._turn = (self._turn + 1) % BUFFERS
            if turn in self._copies:
                self._copies.pop(turn).synchronize()
            if turn in self._writes:
                self._writes.pop(turn).result()
            if self._buffers[turn].nbytes < rows.nbytes:
                self._buffers[turn] = self._gpu.pin(max(rows.nbytes, PART_BYTES))
            yield first, rows, np.ndarray(rows.shape, rows.dtype, self._buffers[turn])
