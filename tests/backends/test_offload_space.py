"""An offload space gives back what was last put there, whatever it was told to expect."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from gnndask.backends import disk_offload, host_memory
from gnndask.backends.cuda import relayed_offload
from gnndask.backends.epilogue import Code, EpilogueOp
from gnndask.backends.protocol import BFLOAT16, RowIndex
from gnndask.errors import InputError
from tests.backends.matrices import writable

ROWS, WIDTH, BATCH = 48, 5, 8
ROW_BYTES = 4 * WIDTH


@pytest.fixture
def small_host(monkeypatch):
    """A GPU's offload space is then in a file too. Every large copy is made in several parts."""
    monkeypatch.setattr(host_memory, "available_bytes", lambda: 0)
    monkeypatch.setattr(relayed_offload, "PART_BYTES", 70)
    monkeypatch.setattr(disk_offload, "LARGEST_SPAN", 70)


@pytest.fixture(params=["large host", "small host"])
def offload_space(request, backend, tmp_path):
    if request.param == "small host":
        request.getfixturevalue("small_host")
    return backend.open_offload(ROWS * ROW_BYTES, 2 * BATCH * ROW_BYTES, tmp_path)


def rows_at(backend, index, rows):
    return RowIndex(index, backend.upload(index), rows)


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_calls_matches_an_array(backend, offload_space, seed):
    """Kernels fill and empty one window, and nothing waits for them until the end."""
    rng, copy = np.random.default_rng(seed), backend.epilogue([])
    model = rng.random((ROWS, WIDTH), np.float32)
    offload_space.put_from_host(model, 0)
    window, checks = writable(backend, model), []
    spare = writable(backend, np.zeros((400, ROWS, WIDTH), np.float32))

    def check(expected):
        kept = spare[len(checks), : len(expected)]
        backend.map(window[: len(expected)], kept, copy, 0)
        checks.append((kept, expected.copy()))

    for _ in range(400):
        start = int(rng.choice([0, BATCH, 2 * BATCH, rng.integers(ROWS)]))
        count = min(int(rng.choice([BATCH, BATCH, BATCH, 0, 3, ROWS])), ROWS - start)
        rows, offset = model[start : start + count], start * ROW_BYTES
        match rng.choice(6, p=[0.25, 0.3, 0.3, 0.07, 0.04, 0.04]):
            case 0:
                rows[...] = rng.random(rows.shape)
                checks.append((source := writable(backend, rows), rows.copy()))
                backend.map(source, window[:count], copy, 0)
                offload_space.put(window[:count], offset)
            case 1:
                offload_space.get(window[:count], offset)
                check(rows)
            case 2:
                offload_space.expect(offset, rows.nbytes)
            case 3:
                index = np.flatnonzero(rng.random(ROWS - start) < rng.random()).astype(np.int32)
                index[rng.random(len(index)) < rng.choice([0.2, 1])] = -1
                offload_space.get_rows(
                    window[: len(index)], offset, rows_at(backend, index, ROWS - start)
                )
                check(np.where(index[:, None] < 0, 0, model[start:][index]))
            case 4:
                rows[...] = rng.random(rows.shape)
                offload_space.put_from_host(rows, offset)
            case 5:
                offload_space.get_to_host(host := np.empty_like(rows), offset)
                np.testing.assert_array_equal(host, rows)
    for kept, expected in checks:
        np.testing.assert_array_equal(backend.read(kept), expected)


def test_a_sweep_may_write_over_what_it_reads(backend, offload_space, rng):
    values = rng.random((ROWS, WIDTH), np.float32)
    window, size = writable(backend, values[:BATCH]), BATCH * ROW_BYTES
    double = backend.epilogue([EpilogueOp(Code.SCALE, constant=2)])
    offload_space.put_from_host(values, 0)
    for offset in [*range(0, values.nbytes, size)] * 3:
        offload_space.get(window, offset)
        offload_space.expect((offset + size) % values.nbytes, size)
        backend.map(window, window, double, 0)
        offload_space.put(window, offset)
    offload_space.get_to_host(found := np.empty_like(values), 0)
    np.testing.assert_array_equal(found, 8 * values)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32])
def test_other_types_and_slabs(backend, offload_space, rng, dtype):
    slabs = rng.integers(1, 99, (1, 7, 3)).astype(dtype)
    offload_space.put(writable(backend, slabs), 16)
    offload_space.expect(16, slabs.nbytes)
    offload_space.get(found := writable(backend, 0 * slabs), 16)
    np.testing.assert_array_equal(backend.read(found), slabs)
    offload_space.get_rows(found[0, :3], 16, rows_at(backend, np.array([2, -1, 6], np.int32), 7))
    np.testing.assert_array_equal(backend.read(found[0, :3]), [slabs[0, 2], [0] * 3, slabs[0, 6]])


def test_too_little_disk_is_refused(backend, small_host, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    with pytest.raises(InputError, match=r"needs 3 MiB of disk .* only 1 MiB is free.*--scratch"):
        backend.open_offload(3 * 2**20, 0, tmp_path)


def test_a_folder_in_memory_is_refused(backend, small_host, tmp_path, monkeypatch):
    folder = tmp_path.resolve()
    kinds = {"/": "ext4", str(folder): "tmpfs", str(folder / "disk"): "xfs"}
    mounts = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    (folder / "disk").mkdir()
    (folder / "disk" / "link").symlink_to(folder)
    for refused in (folder, folder / "new", folder / "disk" / "link"):
        with pytest.raises(InputError, match="itself in memory"):
            backend.open_offload(64, 0, refused)
    backend.open_offload(64, 0, folder / "disk")


def test_a_file_is_no_folder(backend, small_host, tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(InputError, match="--scratch"):
        backend.open_offload(64, 0, tmp_path / "notes")


def test_a_killed_process_leaves_nothing_behind(tmp_path):
    code = (
        "import sys, pathlib, numpy; from gnndask.backends.disk_offload import DiskOffload;"
        "space = DiskOffload(4096, pathlib.Path(sys.argv[1])); space.put(numpy.ones(512), 0);"
        "print('offloaded', flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline().strip() == b"offloaded"
        process.kill()
    assert process.returncode == -9
    assert not list(tmp_path.iterdir())
