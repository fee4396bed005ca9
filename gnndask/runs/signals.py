"""Ctrl-C and SIGTERM stop a run at once, but wait while its files are brought into step."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

ECHO_SECONDS = 1.0  # a signal this soon after another is the same request, as from `timeout`


class Terminated(BaseException):
    """Unwinds the run for a signal that would have ended the process on the spot."""


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Defer SIGINT and SIGTERM to the end of the block, on the main thread."""
    held: list[int] = []
    try:
        with _handled_by(lambda number, frame, handler: held.append(number)):
            yield
    finally:
        for each in held:
            signal.raise_signal(each)


@contextmanager
def stoppable() -> Iterator[Callable[[], None]]:
    """Either signal unwinds the block, and then has the effect that it would have had.

    Finalisers and the compiler's callbacks swallow an exception or turn it into another. So this
    gives a function to call now and then, which raises it again.
    """
    stops: list[tuple[float, BaseException]] = []

    def stop(number: int, frame: Any, handler: Any) -> None:
        if handler == signal.SIG_IGN or (stops and time.monotonic() - stops[-1][0] < ECHO_SECONDS):
            return
        try:
            if handler == signal.SIG_DFL:
                raise Terminated(number)
            handler(number, frame)
        except BaseException as error:
            stops.append((time.monotonic(), error))
            raise

    def check() -> None:
        if stops:
            raise stops[0][1]

    try:
        with _handled_by(stop):
            yield check
    finally:
        for _, error in stops:
            if isinstance(error, Terminated):
                signal.raise_signal(*error.args)
        check()


@contextmanager
def _handled_by(handle: Callable[..., None]) -> Iterator[None]:
    """Handle SIGINT and SIGTERM with `handle(signal, frame, handler=the previous one)`."""
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (before := signal.getsignal(number)) is not None:  # None: not Python's
                    handlers.callback(signal.signal, number, before)
                    signal.signal(number, partial(handle, handler=before))
        yield
