"""An offload space in the host's pinned memory, whose copies run beside the kernels.

The next batch's kernels write over a batch's arrays at once, so a copy cannot use those while they
run. So rows arrive in a prefetch buffer on the device, and leave from a write-back buffer. All
copies over the bus are on one stream, which keeps each get after the puts before it.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from gnndask.backends.cuda.gpu import bytes_in
from gnndask.backends.cuda.maps import MapKernels
from gnndask.backends.protocol import Array, RowIndex


class Transfer(NamedTuple):
    """Bytes of the offload space that lie in the prefetch or the write-back buffer."""

    offset: int
    nbytes: int
    slot: int  # where they start in that buffer
    copied: Any  # the event of their copy over the bus


class PinnedOffload:
    """The `OffloadSpace` in pinned memory."""

    def __init__(self, gpu: MapKernels, nbytes: int, batch_bytes: int) -> None:
        self._gpu, self._memory = gpu, gpu.pin(nbytes)
        self._prefetch, self._writeback = gpu.allocate(batch_bytes), gpu.allocate(batch_bytes)
        self._prefetched: list[Transfer] = []  # the oldest first
        self._writing: deque[Transfer] = deque()
        # Runs of puts that the host has not waited for: by their end, the start and the last event.
        self._pending_puts: dict[int, tuple[int, Any]] = {}

    def put(self, array: Array, offset: int) -> None:
        gpu, nbytes = self._gpu, array.nbytes
        if nbytes == 0:
            return
        self._forget(offset, nbytes)
        if nbytes > len(self._writeback):
            copied = gpu.copy_out(bytes_in(array), self._at(offset, nbytes))
            gpu.work_after(copied)
        else:
            slot = self._writeback_slot(nbytes)
            staged = self._writeback[slot : slot + nbytes]
            gpu.copy_within(staged, array)
            copied = gpu.copy_out(staged, self._at(offset, nbytes))
            self._writing.append(Transfer(offset, nbytes, slot, copied))
        runs = [self._pending_puts.pop(end, (offset, None)) for end in (offset, offset + nbytes)]
        self._pending_puts[offset + nbytes] = min(start for start, _ in runs), copied

    def put_from_host(self, host: np.ndarray, offset: int) -> None:
        self._forget(offset, host.nbytes)
        self._gpu.synchronize()  # earlier gets may still be reading these bytes
        np.ndarray(host.shape, host.dtype, self._memory, offset)[...] = host

    def get(self, array: Array, offset: int) -> None:
        gpu, nbytes = self._gpu, array.nbytes
        if nbytes == 0:
            return
        for transfer in self._forget(offset, nbytes):
            if 0 <= (skipped := offset - transfer.offset) <= transfer.nbytes - nbytes:
                gpu.work_after(transfer.copied)
                gpu.copy_within(array, self._prefetch[transfer.slot + skipped :][:nbytes])
                return
        gpu.work_after(gpu.copy_in(bytes_in(array), self._at(offset, nbytes)))

    def get_to_host(self, host: np.ndarray, offset: int) -> None:
        self._wait_for_puts(offset, host.nbytes)
        host[...] = np.ndarray(host.shape, host.dtype, self._memory, offset)

    def get_rows(self, array: Array, offset: int, index: RowIndex) -> None:
        shape = index.rows, array.shape[1]
        matrix: np.ndarray = np.ndarray(shape, array.dtype, self._memory, offset)
        for stop, (start, copied) in self._pending_puts.items():
            if _overlap(start, stop - start, offset, matrix.nbytes):
                self._gpu.work_after(copied)
        self._gpu.take_pinned(matrix, array, index.on_device)

    def expect(self, offset: int, nbytes: int) -> None:
        if not 0 < nbytes <= len(self._prefetch):
            return
        self._forget(offset, nbytes)
        while (slot := self._prefetch_slot(nbytes)) is None:
            del self._prefetched[0]
        copied = self._gpu.copy_in(self._prefetch[slot : slot + nbytes], self._at(offset, nbytes))
        self._prefetched.append(Transfer(offset, nbytes, slot, copied))

    def _at(self, offset: int, nbytes: int) -> np.ndarray:
        return self._memory[offset : offset + nbytes]

    def _forget(self, offset: int, nbytes: int) -> list[Transfer]:
        """Remove and return the prefetched transfers that hold any of these bytes."""
        found = [t for t in self._prefetched if _overlap(t.offset, t.nbytes, offset, nbytes)]
        self._prefetched = [transfer for transfer in self._prefetched if transfer not in found]
        return found

    def _prefetch_slot(self, nbytes: int) -> int | None:
        """The first gap of this size in the prefetch buffer, if there is one."""
        slot = 0
        for transfer in sorted(self._prefetched, key=lambda transfer: transfer.slot):
            if slot + nbytes <= transfer.slot:
                break
            slot = transfer.slot + transfer.nbytes
        return slot if slot + nbytes <= len(self._prefetch) else None

    def _writeback_slot(self, nbytes: int) -> int:
        """The next slot in the write-back ring. Later work waits for copies that still read it."""
        writing = self._writing
        slot = writing[-1].slot + writing[-1].nbytes if writing else 0
        slot = slot if slot + nbytes <= len(self._writeback) else 0
        while any(_overlap(transfer.slot, transfer.nbytes, slot, nbytes) for transfer in writing):
            self._gpu.work_after(writing.popleft().copied)
        return slot

    def _wait_for_puts(self, offset: int, nbytes: int) -> None:
        """Block the host until all puts to these bytes have arrived."""
        for stop, (start, copied) in list(self._pending_puts.items()):
            if _overlap(start, stop - start, offset, nbytes):
                copied.synchronize()
                del self._pending_puts[stop]


def _overlap(start: int, nbytes: int, other_start: int, other_nbytes: int) -> bool:
    return start < other_start + other_nbytes and other_start < start + nbytes
