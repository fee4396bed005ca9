"""Waits on a cluster without ever hanging: a task pinned to a dead worker waits for ever."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeVar

from distributed import Client

from gnndask.cluster import internals
from gnndask.errors import InputError, TrainingError

POLL_SECONDS = 0.5
SILENCE_SECONDS = 60.0  # a worker or scheduler that is silent this long counts as frozen

Result = TypeVar("Result")


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """On a daemon thread, because the call may never return."""
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="gnndask-wait", daemon=True).start()
    return outcome


def running_workers(client: Client) -> dict[str, str]:
    """Names by address, in an order that is the same for the same cluster."""
    members = _members(client).items()
    names = {at: str(member["name"]) for at, member in members if member["status"] == "running"}
    return dict(sorted(names.items(), key=lambda item: (len(item[1]), item[1])))


class Watch:
    def __init__(self, client: Client, names: Mapping[str, str]) -> None:
        """`names` are those of the run's workers, by address."""
        self._client, self._names = client, names
        self._heartbeats: dict[str, float] = {}
        # Polls and not the clock, which would blame the workers for a client that was suspended.
        self._silent_polls: Counter[str] = Counter()

    def __call__(self, wait_for: Callable[[], Result]) -> Result:
        outcome = in_background(wait_for)
        self._silent_polls.clear()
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
            raise TrainingError(
                f"The cluster failed with {type(error).__name__}: {error}"
            ) from error

    def _check(self) -> None:
        members = _members(self._client)
        for address, name in self._names.items():
            worker, member = f"Worker {name} at {address}", members.get(address)
            if member is None or member["status"] in ("closing", "closing_gracefully"):
                raise TrainingError(f"{worker} was lost: it died or left the cluster.")
            paused = member["status"] == "paused"
            self._silent_polls[address] += 1
            if member["last_seen"] != self._heartbeats.get(address) and not paused:
                self._heartbeats[address], self._silent_polls[address] = member["last_seen"], 0
            if self._silent_polls[address] * POLL_SECONDS > SILENCE_SECONDS:
                state = "paused for lack of memory" if paused else "silent"
                raise TrainingError(f"{worker} has been {state} for {SILENCE_SECONDS:.0f} s.")


def _members(client: Client) -> dict[str, dict[str, Any]]:
    try:
        return internals.members(client, SILENCE_SECONDS)
    except TimeoutError as error:
        raise TrainingError(
            f"The scheduler has been silent for {SILENCE_SECONDS:.0f} s."
        ) from error
    except (OSError, RuntimeError) as error:
        raise TrainingError("The scheduler was lost: it died or cannot be reached.") from error
