"""Copies through a few pinned buffers in turn, for rows that the host has to read or write."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np

from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.protocol import Array

BUFFERS = 3

Handle = Callable[[np.ndarray, int], None]  # given some of an array's rows, and the first's number


class Relay:
    """Moves arrays between device and host in parts, through a ring of pinned buffers."""

    def __init__(self, gpu: Gpu, part_bytes: int) -> None:
        self._gpu, self._part_bytes = gpu, part_bytes
        self._buffers = [np.empty(0, np.uint8)] * BUFFERS  # pinned when they are first needed
        self._copies: dict[int, Any] = {}  # events, by buffer
        self._drains: dict[int, Future[None]] = {}
        self._turn = 0

    def to_device(self, array: Array, fill: Handle) -> None:
        copied = None
        for first, rows, buffer in self._parts(array):
            fill(buffer, first)
            copied = self._copies[self._turn] = self._gpu.copy_in(rows, buffer)
        if copied is not None:
            self._gpu.work_after(copied)

    def from_device(self, array: Array, drain: Handle) -> None:
        """Copy an array to the host, calling `drain` on each part in order, on another thread."""
        copied = None
        for first, rows, buffer in self._parts(array):
            copied = self._gpu.copy_out(rows, buffer)
            self._drains[self._turn] = self._gpu.call_after(copied, drain, buffer, first)
        if copied is not None:
            self._gpu.work_after(copied)

    def finish(self) -> None:
        """Waits for every `drain`, and raises what any has raised."""
        while self._drains:
            self._drains.popitem()[1].result()

    def _parts(self, array: Array) -> Iterator[tuple[int, Array, np.ndarray]]:
        if array.size == 0:
            return
        step = max(1, self._part_bytes // (array.nbytes // len(array)))
        for first in range(0, len(array), step):
            rows = array[first : first + step]
            turn = self._turn = (self._turn + 1) % BUFFERS
            if turn in self._copies:
                self._copies.pop(turn).synchronize()
            if turn in self._drains:
                self._drains.pop(turn).result()
            if self._buffers[turn].nbytes < rows.nbytes:
                self._buffers[turn] = self._gpu.pin(max(rows.nbytes, self._part_bytes))
            yield first, rows, np.ndarray(rows.shape, rows.dtype, self._buffers[turn])
