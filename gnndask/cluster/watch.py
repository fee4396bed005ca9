"""Waits on a cluster without ever hanging: a task pinned to a dead worker waits for ever."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future, wait
from typing import TypeVar

from distributed import Client

from gnndask.cluster import internals
from gnndask.errors import InputError, TrainingError

POLL_SECONDS = 0.5
SILENCE_SECONDS = 60.0  # a worker or scheduler that is silent this long counts as frozen

Result = TypeVar("Result")


class Watch:
    def __init__(self, client: Client, names: Mapping[str, str]) -> None:
        """`names` are those of the run's workers, by address."""
        self._client, self._names = client, names
        self._heard: dict[str, tuple[float, float]] = {}  # the last heartbeat, and when we saw it

    def __call__(self, wait_for: Callable[[], Result]) -> Result:
        outcome: Future[Result] = Future()

        def work() -> None:
            try:
                outcome.set_result(wait_for())
            except BaseException as error:
                outcome.set_exception(error)

        # A daemon, because the call that it makes may never return.
        threading.Thread(target=work, name="gnndask-wait", daemon=True).start()
        self._heard.clear()
        while not wait([outcome], POLL_SECONDS).done:
            self._check()
        try:
            return outcome.result()
        except InputError:
            raise
        except (Exception, CancelledError) as error:
            self._check()  # a dead worker is the cause of what its peers report
            if isinstance(error, TrainingError):
                raise
            raise TrainingError(f"A worker failed with {type(error).__name__}: {error}") from error

    def _check(self) -> None:
        try:
            members = internals.members(self._client, SILENCE_SECONDS)
        except (OSError, RuntimeError) as error:
            raise TrainingError(f"The scheduler does not answer: {error}.") from error
        now = time.monotonic()
        for address, name in self._names.items():
            worker, member = f"Worker {name} at {address}", members.get(address)
            if member is None:
                raise TrainingError(f"{worker} was lost: it died or left the cluster.")
            beat, seen = self._heard.setdefault(address, (member["last_seen"], now))
            if member["last_seen"] != beat and member["status"] != "paused":
                self._heard[address] = member["last_seen"], now
            elif now - seen > SILENCE_SECONDS:
                state = "paused for lack of memory" if member["status"] == "paused" else "silent"
                raise TrainingError(f"{worker} has been {state} for {SILENCE_SECONDS:.0f} s.")
