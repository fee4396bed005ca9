"""Work that a run neither waits for nor fails with."""

import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

from gnndask.runs.folder import FolderLost

log = logging.getLogger(__name__)


class Pace(NamedTuple):
    """How often background work runs, in seconds."""

    interval: float  # the least between two calls
    timeout: float  # for the last call, on closing
    longest_idle: float | None = None  # before the work is done unasked


class Background:
    """Does `work` on a thread: at once, when asked, and a last time when closed.

    Requests that come during the work, or the interval after it, are answered together.
    """

    def __init__(self, name: str, work: Callable[[], None], pace: Pace) -> None:
        self._name, self._work, self._pace = name, work, pace
        self._asked, self._closing = threading.Event(), threading.Event()
        self._warned = False
        self._thread = threading.Thread(target=self._serve, name="gnndask-monitor", daemon=True)
        self._thread.start()

    def ask(self) -> None:
        self._asked.set()

    def close(self) -> None:
        self._closing.set()
        self._asked.set()

    def join(self) -> None:
        self._thread.join(self._pace.timeout)
        if self._thread.is_alive():
            self._warn(f"no answer in {self._pace.timeout:g} s")

    def _serve(self) -> None:
        while True:
            self._asked.clear()
            last = self._closing.is_set()
            try:
                self._work()
            except FolderLost:  # the run itself reports it
                pass
            except Exception as error:
                self._warn(str(error).rstrip(".") or type(error).__name__)
            if last:
                return
            if not self._closing.wait(self._pace.interval):
                self._asked.wait(self._pace.longest_idle)

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("%s may be out of date: %s. Training is not affected.", self._name, reason)
