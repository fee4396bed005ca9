"""A GPU's offload space: pinned memory of the host or, where the host has too little, a file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from gnndask.backends import host_memory
from gnndask.backends.cuda.gpu import Gpu, bytes_in
from gnndask.backends.cuda.maps import MapKernels
from gnndask.backends.cuda.pinned_offload import PinnedOffload
from gnndask.backends.cuda.relay import Relay
from gnndask.backends.disk_offload import DiskOffload
from gnndask.backends.protocol import Array, OffloadSpace, RowIndex

PINNED_SHARE = 0.5  # of what the host has available: pinned pages can never be reclaimed
RELAYED_BYTES = 8 << 20  # at a time, between the device and the file


def open_offload(
    gpu: MapKernels,
    nbytes: int,
    batch_bytes: int,
    scratch: Path | None,
    memory_limit: int | None = None,
) -> OffloadSpace:
    with _pinning_lock():
        limit = PINNED_SHARE * host_memory.available_bytes()
        if memory_limit:  # pinned memory is resident, and Dask would pause the worker for it
            limit = min(limit, memory_limit - host_memory.resident_bytes())
        if nbytes <= limit:
            with suppress(gpu.runtime_error):  # the system may limit pinning, whatever is available
                return PinnedOffload(gpu, nbytes, batch_bytes)
    return RelayedOffload(gpu, DiskOffload(nbytes, scratch))


@contextmanager
def _pinning_lock() -> Iterator[None]:
    """A lock over the host's workers, so that each sees what the others have pinned."""
    import fcntl

    folder = os.open(tempfile.gettempdir(), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


class RelayedOffload:
    """A GPU's offload space in a file, which is written and read while kernels run."""

    def __init__(self, gpu: Gpu, disk: DiskOffload) -> None:
        self._disk, self._relay = disk, Relay(gpu, RELAYED_BYTES)

    def put(self, array: Array, offset: int) -> None:
        disk = self._disk
        self._relay.from_device(bytes_in(array), lambda part, at: disk.put(part, offset + at))

    def put_from_host(self, host: np.ndarray, offset: int) -> None:
        self._relay.finish()
        self._disk.put(host, offset)

    def get(self, array: Array, offset: int) -> None:
        self._relay.finish()
        self._relay.to_device(bytes_in(array), lambda part, at: self._disk.get(part, offset + at))

    def get_to_host(self, host: np.ndarray, offset: int) -> None:
        self._relay.finish()
        self._disk.get(host, offset)

    def get_rows(self, array: Array, offset: int, index: RowIndex) -> None:
        self._relay.finish()
        self._relay.to_device(
            array, lambda part, at: self._disk.get_rows(part, offset, index.cut(at, at + len(part)))
        )

    def expect(self, offset: int, nbytes: int) -> None:
        self._disk.expect(offset, nbytes)
