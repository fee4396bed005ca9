"""The threads that run kernels: natively for steps, and through Python for any other function."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from gnndask.backends.cpu import scheduler
from gnndask.backends.cpu.jit import aligned_bytes, enqueue


class ThreadPool:
    """Runs chunks on `count` threads: the caller is thread 0, and the rest end with the pool."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(max(1, count - 1), thread_name_prefix="gnndask-thread")
        self._board = aligned_bytes(scheduler.LEFT + scheduler.LINE * count)
        self._board.fill(0)
        self._board_address = self._board.ctypes.data
        self._wake = -1  # the pipe's end for writing, once there are helpers
        self._lock = threading.Lock()

    def run(self, run: Callable[[int, int], None], chunks: int) -> None:
        """Call `run(chunk, thread)` for each chunk. A recording calls it again in each replay."""
        enqueue(self._run_in_python, run, chunks)

    def run_steps(self, steps: int, count: int, shared: bool) -> None:
        """Run the steps at an address, with no GIL. `shared` says whether any needs helpers."""
        with self._lock:
            if shared and self._wake < 0:
                self._start_helpers()
            scheduler.take_part(self._board_address, 0, self._wake, steps, count)

    def _start_helpers(self) -> None:
        scheduler.take_part(self._board_address, 0, -1, 0, 0)  # so that no helper compiles it
        sleep, self._wake = os.pipe()
        helpers = [
            threading.Thread(
                None, _help, f"gnndask-helper-{thread}", (self._board, thread, sleep), daemon=True
            )
            for thread in range(1, self.count)
        ]
        for helper in helpers:
            helper.start()
        # Not at exit: a daemon thread may still be training, and would write to a closed pipe.
        weakref.finalize(self, _stop, self._board, helpers, sleep, self._wake).atexit = False

    def _run_in_python(self, run: Callable[[int, int], None], chunks: int) -> None:
        tickets = itertools.count()

        def work(thread: int) -> None:
            while (chunk := next(tickets)) < chunks:
                run(chunk, thread)

        others = [self._pool.submit(work, thread) for thread in range(1, min(self.count, chunks))]
        try:
            work(0)
        finally:
            # A thread that has not started has nothing left to do.
            started = [other for other in others if not other.cancel()]
            wait(started)
        for other in started:
            other.result()


def _help(board: np.ndarray, thread: int, pipe: int) -> None:
    scheduler.take_part(board.ctypes.data, thread, pipe, 0, 0)


def _stop(board: np.ndarray, helpers: list[threading.Thread], sleep: int, wake: int) -> None:
    board[scheduler.STOP] = 1
    os.write(wake, bytes(len(helpers)))
    for helper in helpers:
        if helper is not threading.current_thread():  # the collector may run on any thread
            helper.join()
    os.close(sleep)
    os.close(wake)
