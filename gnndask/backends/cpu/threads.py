"""The threads that run kernels.

BLAS is held to one thread and called from these, batch by batch. One pool then does all the work:
none spins while another runs, and a product's rows are still in the cache for its epilogue.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
_limit = ExitStack()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, in the whole process, until the last user has left."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


class ThreadPool:
    """Runs chunks on `count` threads: the caller is thread 0, and the rest end with the pool."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(max(1, count - 1), thread_name_prefix="gnndask-thread")

    def run(self, run: Callable[[int, int], None], chunks: int) -> None:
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
