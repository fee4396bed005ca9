"""Batches that are replayed natively do what Python's loop would, on any number of threads."""

import gc
import sys
import threading
import time

import numpy as np
import pytest

from gnndask.backends.cpu import scheduler
from gnndask.backends.cpu.backend import CpuBackend
from gnndask.backends.epilogue import Code, EpilogueOp, Spread


def counting_sweep(backend, cuts, batch, through_python=False):
    """Adds 1 to each row between the cuts, by way of scratch, and sums each chunk's rows."""
    rows = np.repeat(np.arange(cuts[-1] + 3, dtype=np.float32)[:, None], 5, axis=1)
    sums, copy = np.full((len(cuts) - 1, 1, 5), np.nan), backend.epilogue([])
    scratch = [np.empty((batch, 5), np.float32) for _ in range(backend.threads)]
    ones, zeros = np.ones((batch, 5), np.float32), np.zeros((batch, 5), np.float32)
    adds = [backend.epilogue([EpilogueOp(Code.ADD, own, Spread.BATCH)]) for own in scratch]

    def run(first, last, chunk, thread):
        backend.map(ones[: last - first], scratch[thread][: last - first], copy, first)
        backend.map(rows[first:last], rows[first:last], adds[thread], first)
        backend.map(zeros[: last - first], scratch[thread][: last - first], copy, first)
        backend.add_column_sums(rows[first:last], None, sums[chunk])
        if through_python:
            backend.enqueue(int)

    def work():
        backend.run_batches(run, cuts, batch, lambda chunk: backend.zero(sums[chunk]))

    return backend.record(work), rows, sums


@pytest.mark.parametrize("through_python", [False, True])
@pytest.mark.parametrize("threads", [1, 2, 7, 128])
def test_each_row_is_taken_once_into_the_sum_of_its_chunk(rng, threads, through_python):
    backend = CpuBackend(threads)
    for chunks, most, batch in [(1, 2, 1), (1, 900, 300), (5, 4, 1), (40, 90, 16), (300, 9, 1000)]:
        cuts = np.cumsum(rng.integers(most, size=chunks + 1)).tolist()
        replay, rows, sums = counting_sweep(backend, cuts, batch, through_python)
        for _ in range(3):
            replay()
        expected = np.arange(len(rows), dtype=float)
        expected[cuts[0] : cuts[-1]] += 3
        np.testing.assert_array_equal(rows[:, 4], expected)
        totals = np.diff(np.append(0, expected).cumsum()[cuts])
        np.testing.assert_array_equal(sums[:, 0, 0], totals)


def test_a_replay_runs_no_python_for_its_batches():
    def python_calls(batches):
        replay, *_ = counting_sweep(CpuBackend(2), [0, batches, 2 * batches], 1)
        replay()
        events, before = [], sys.getprofile()
        gc.disable()
        sys.setprofile(lambda *_: events.append(None))
        replay()
        sys.setprofile(before)
        gc.enable()
        return len(events)

    assert python_calls(1000) == python_calls(2)


def test_arguments_that_do_not_follow_the_batch_are_refused():
    backend, rows = CpuBackend(1), np.ones((100, 4), np.float32)
    with pytest.raises(ValueError, match="linearly"):
        backend.run_batches(lambda a, *_: backend.zero(rows[a % 7]), [0, 100], 10, int)


def test_helpers_sleep_when_idle_wake_for_work_and_end_with_the_backend():
    before, backend = set(threading.enumerate()), CpuBackend(4)
    replay, rows, _ = counting_sweep(backend, list(range(0, 90, 10)), 4)
    sleepers = backend._pool._board[scheduler.SLEEPERS :][:8].view(np.int64)
    for done in (1, 2):
        replay()
        assert rows[0, 0] == done
        while sleepers[0] < 3:
            time.sleep(0.001)
    helpers = set(threading.enumerate()) - before
    assert len(helpers) == 3
    del backend, replay
    gc.collect()
    assert not any(helper.is_alive() for helper in helpers)
