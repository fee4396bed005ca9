import threading

import numpy as np
import pytest

from gnndask.backends.epilogue import Code, EpilogueOp
from gnndask.backends.protocol import BFLOAT16
from tests.backends.matrices import writable


@pytest.mark.parametrize("nbytes", [1, 1000, 2**20 + 3])
def test_allocations_are_aligned_bytes(backend, nbytes):
    array = backend.allocate(nbytes)
    address = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    assert (array.shape, array.dtype, address % 256) == ((nbytes,), np.uint8, 0)
    assert backend.free_bytes() > nbytes


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8, BFLOAT16])
@pytest.mark.parametrize("shape", [(5,), (3, 7), (0, 7), (2, 3, 4)])
def test_upload_and_read(backend, rng, shape, dtype):
    strided = rng.integers(0, 99, (*shape, 2)).astype(dtype)[..., 0]
    np.testing.assert_array_equal(backend.read(backend.upload(strided)), strided, strict=True)


def test_write_zero_and_read_touch_only_their_rows(backend, rng):
    expected = rng.normal(size=(6, 7)).astype(np.float32)
    array = writable(backend, expected)
    before = backend.read(array)
    backend.zero(array[1:3])
    backend.zero(array[3:3])
    backend.write(array[4:5], np.ones((1, 7), np.float32))
    np.testing.assert_array_equal(before, expected)
    expected[1:3], expected[4] = 0, 1
    np.testing.assert_array_equal(backend.read(array), expected)


@pytest.mark.parametrize("rows", [0, 1000])
def test_staging_follows_earlier_work_and_precedes_later_work(backend, rng, rows):
    values = rng.normal(size=(rows, 64)).astype(np.float32)
    array, result = writable(backend, values), writable(backend, values)
    double = backend.epilogue([EpilogueOp(Code.SCALE, constant=2)])
    staging = backend.staging(array)
    assert (type(staging), staging.shape, staging.dtype) == (np.ndarray, values.shape, np.float32)

    backend.map(array, array, double, 0)
    copied = backend.stage_out([(array, staging)]).result(timeout=60)
    np.testing.assert_array_equal(staging, 2 * values)

    staging[...] = -values
    backend.stage_in([(array, staging)], copied)
    if staging is not array:
        staging[...] = np.nan
    backend.map(array, result, double, 0)
    np.testing.assert_array_equal(backend.read(result), -2 * values)


def test_each_chunk_runs_once_and_a_lane_runs_one_at_a_time(backend):
    busy = [threading.Lock() for _ in range(backend.threads)]
    ran = []

    def run(chunk, thread):
        assert busy[thread].acquire(blocking=False)
        ran.append(chunk)
        busy[thread].release()

    backend.run_chunks(run, backend.chunks)
    backend.run_chunks(run, 0)
    assert sorted(ran) == list(range(backend.chunks))


def test_the_time_between_marks_adds_up(backend):
    first, second, third = backend.mark(), backend.mark(), backend.mark()
    parts = backend.seconds(first, second), backend.seconds(second, third)
    assert min(parts) >= 0
    assert sum(parts) == pytest.approx(backend.seconds(first, third), rel=1e-3, abs=1e-5)
