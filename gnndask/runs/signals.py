"""Ctrl-C and SIGTERM wait while a run's files are brought into step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def signals_held() -> Iterator[None]:
    """Each signal that came is raised again at the end. Only the main thread is interrupted."""
    held: list[int] = []
    try:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    if (handler := signal.getsignal(number)) is not None:  # None: not Python's
                        handlers.callback(signal.signal, number, handler)
                        signal.signal(number, lambda number, _: held.append(number))
            yield
    finally:
        for each in held:
            signal.raise_signal(each)
