"""An offload space in the host's pinned memory, whose copies run beside the kernels.

The next batch's kernels write over a batch's arrays at once, so a copy cannot use those while they
run. Rows that are expected arrive in an inbox on the device, and rows that are put leave from an
outbox. All copies over the bus are on one stream, which keeps each get after the puts before it.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from gnndask.backends.cuda.gpu import bytes_in
from gnndask.backends.cuda.maps import Maps
from gnndask.backends.protocol import Array, RowIndex


class Parcel(NamedTuple):
    """Bytes of the offload space that lie in a box."""

    place: int
    nbytes: int
    offset: int  # in the box
    copied: Any  # the event of their copy over the bus


class PinnedOffload:
    def __init__(self, gpu: Maps, nbytes: int, batch_bytes: int) -> None:
        self._gpu, self._memory = gpu, gpu.pin(nbytes)
        self._inbox, self._outbox = gpu.allocate(batch_bytes), gpu.allocate(batch_bytes)
        self._expected: list[Parcel] = []  # the oldest first
        self._leaving: deque[Parcel] = deque()
        # Runs of puts that the host has not waited for: by their end, the start and the last event.
        self._unsettled: dict[int, tuple[int, Any]] = {}

    def put(self, array: Array, place: int) -> None:
        gpu, nbytes = self._gpu, array.nbytes
        if nbytes == 0:
            return
        self._forget(place, nbytes)
        if nbytes > len(self._outbox):
            copied = gpu.copy_out(bytes_in(array), self._at(place, nbytes))
            gpu.work_after(copied)
        else:
            offset = self._room_in_outbox(nbytes)
            boxed = self._outbox[offset : offset + nbytes]
            gpu.copy_within(boxed, array)
            copied = gpu.copy_out(boxed, self._at(place, nbytes))
            self._leaving.append(Parcel(place, nbytes, offset, copied))
        runs = [self._unsettled.pop(end, (place, None)) for end in (place, place + nbytes)]
        self._unsettled[place + nbytes] = min(start for start, _ in runs), copied

    def put_from_host(self, host: np.ndarray, place: int) -> None:
        self._forget(place, host.nbytes)
        self._gpu.synchronize()  # earlier gets may still be reading these bytes
        np.ndarray(host.shape, host.dtype, self._memory, place)[...] = host

    def get(self, array: Array, place: int) -> None:
        gpu, nbytes = self._gpu, array.nbytes
        if nbytes == 0:
            return
        for parcel in self._forget(place, nbytes):
            if 0 <= (skipped := place - parcel.place) <= parcel.nbytes - nbytes:
                gpu.work_after(parcel.copied)
                gpu.copy_within(array, self._inbox[parcel.offset + skipped :][:nbytes])
                return
        gpu.work_after(gpu.copy_in(bytes_in(array), self._at(place, nbytes)))

    def get_to_host(self, host: np.ndarray, place: int) -> None:
        self._settle(place, host.nbytes)
        host[...] = np.ndarray(host.shape, host.dtype, self._memory, place)

    def get_rows(self, array: Array, place: int, index: RowIndex) -> None:
        shape = index.rows, array.shape[1]
        matrix: np.ndarray = np.ndarray(shape, array.dtype, self._memory, place)
        for stop, (start, copied) in self._unsettled.items():
            if _overlap(start, stop - start, place, matrix.nbytes):
                self._gpu.work_after(copied)
        self._gpu.take_pinned(matrix, array, index.on_device)

    def expect(self, place: int, nbytes: int) -> None:
        if not 0 < nbytes <= len(self._inbox):
            return
        self._forget(place, nbytes)
        while (offset := self._room_in_inbox(nbytes)) is None:
            del self._expected[0]
        copied = self._gpu.copy_in(self._inbox[offset : offset + nbytes], self._at(place, nbytes))
        self._expected.append(Parcel(place, nbytes, offset, copied))

    def _at(self, place: int, nbytes: int) -> np.ndarray:
        return self._memory[place : place + nbytes]

    def _forget(self, place: int, nbytes: int) -> list[Parcel]:
        """Takes out the expected parcels that hold any of these bytes."""
        found = [p for p in self._expected if _overlap(p.place, p.nbytes, place, nbytes)]
        self._expected = [parcel for parcel in self._expected if parcel not in found]
        return found

    def _room_in_inbox(self, nbytes: int) -> int | None:
        """The first gap, so that the room of a parcel that was just got serves the next."""
        offset = 0
        for parcel in sorted(self._expected, key=lambda parcel: parcel.offset):
            if offset + nbytes <= parcel.offset:
                break
            offset = parcel.offset + parcel.nbytes
        return offset if offset + nbytes <= len(self._inbox) else None

    def _room_in_outbox(self, nbytes: int) -> int:
        """It is a ring. Later work waits for the copies that still read the room."""
        leaving = self._leaving
        offset = leaving[-1].offset + leaving[-1].nbytes if leaving else 0
        offset = offset if offset + nbytes <= len(self._outbox) else 0
        while any(_overlap(parcel.offset, parcel.nbytes, offset, nbytes) for parcel in leaving):
            self._gpu.work_after(leaving.popleft().copied)
        return offset

    def _settle(self, place: int, nbytes: int) -> None:
        """Before the host reads these bytes."""
        for stop, (start, copied) in list(self._unsettled.items()):
            if _overlap(start, stop - start, place, nbytes):
                copied.synchronize()
                del self._unsettled[stop]


def _overlap(start: int, nbytes: int, other_start: int, other_nbytes: int) -> bool:
    return start < other_start + other_nbytes and other_start < start + nbytes
