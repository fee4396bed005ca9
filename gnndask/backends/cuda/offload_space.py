"""A GPU's offload space: pinned memory of the host or, where the host has too little, a file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gnndask.backends import host_memory
from gnndask.backends.cuda.maps import MapKernels
from gnndask.backends.cuda.pinned_offload import PinnedOffload
from gnndask.backends.cuda.relayed_offload import RelayedOffload
from gnndask.backends.disk_offload import DiskOffload
from gnndask.backends.protocol import OffloadSpace

PINNED_SHARE = 0.5  # of what the host has available: pinned pages can never be reclaimed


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
