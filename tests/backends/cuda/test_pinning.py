"""What a GPU's offload space promises beyond the protocol: where it lies, and no waiting."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from time import sleep

import numpy as np
import pytest

from gnndask.backends import host_memory
from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.pinned_offload import PinnedOffload
from gnndask.backends.cuda.relayed_offload import RelayedOffload
from gnndask.backends.disk_offload import DiskOffload
from gnndask.backends.protocol import RowIndex
from gnndask.errors import TrainingError
from tests.backends.matrices import writable


@pytest.fixture
def gpu(emulation):
    backend = CudaBackend()
    with backend.active():
        yield backend


def test_a_sweep_neither_waits_nor_allocates_and_copies_each_batch_ahead(
    gpu, emulation, monkeypatch
):
    windows = [writable(gpu, np.zeros((4, width), np.float32)) for width in (3, 8, 5)]
    batches, copy, size = 10, gpu.epilogue([]), sum(window.nbytes for window in windows)
    space, targets, copy_in = gpu.open_offload(4000 * 4, size, None), [], gpu.copy_in
    monkeypatch.setattr(gpu, "copy_in", lambda to, host: targets.append(to) or copy_in(to, host))
    before = replace(emulation)
    for batch in range(batches):
        for number, window in enumerate(windows):
            space.get(window, offset := 4000 * number + batch * window.nbytes)
            space.expect(offset + window.nbytes, window.nbytes * (batch < batches - 1))
            gpu.map(window, window, copy, 0)
        space.put(windows[1], 12000 + batch * windows[1].nbytes)
    assert emulation == replace(before, launches=before.launches + 3 * batches)
    starts = [window.data.ptr for window in windows]
    assert [to.data.ptr in starts for to in targets] == [True, False] * 3 + [False] * 24


def test_picking_rows_is_one_kernel_and_no_work_for_the_host(gpu, emulation):
    window = writable(gpu, np.ones((1000, 256), np.float32))
    space = gpu.open_offload(2 * window.nbytes, window.nbytes, None)
    rows = np.arange(-1, 1999, 2, dtype=np.int32)
    index = RowIndex(rows, gpu.upload(rows), 2000)
    for offset in (0, window.nbytes):
        space.put(window, offset)
    before = replace(emulation)
    space.get_rows(window, 0, index)
    assert emulation == replace(before, launches=before.launches + 1)
    np.testing.assert_array_equal(gpu.read(window).mean(axis=1), rows >= 0)


def test_workers_that_start_together_share_the_host(emulation, monkeypatch, tmp_path):
    def available_bytes():
        available = 2500 - emulation.pinned_bytes
        sleep(0.02)
        return available

    def open_offload(_):
        backend = CudaBackend()
        with backend.active():
            return type(backend.open_offload(1000, 0, tmp_path))

    monkeypatch.setattr(host_memory, "available_bytes", available_bytes)
    with ThreadPoolExecutor(3) as threads:
        kinds = list(threads.map(open_offload, range(3)))
    assert (kinds.count(PinnedOffload), kinds.count(RelayedOffload)) == (1, 2)


def test_a_refusal_to_pin_leads_to_the_disk(gpu, monkeypatch, tmp_path):
    def refuse(nbytes):
        raise cuda.runtime.CUDARuntimeError("cudaErrorMemoryAllocation")

    cuda = sys.modules["cupy"].cuda
    monkeypatch.setattr(cuda, "PinnedMemory", refuse)
    assert isinstance(gpu.open_offload(1000, 0, tmp_path), RelayedOffload)


def test_a_write_that_failed_in_the_background_fails_the_next_read(gpu, monkeypatch, tmp_path):
    def fail(*_):
        raise OSError(5, "Input/output error")

    space, window = (
        RelayedOffload(gpu, DiskOffload(64, tmp_path)),
        writable(gpu, np.zeros(8)),
    )
    monkeypatch.setattr("os.pwritev", fail)
    space.put(window, 0)
    with pytest.raises(TrainingError, match="Input/output error"):
        space.get(window, 0)
