"""The runs that a scheduler shows."""

import pickle
import time
from dataclasses import dataclass, replace

from gnndask.runs.report.digest import Digest

MOST_ENDED = 8
SILENT_SECONDS = 60.0


@dataclass
class Entry:
    client: str
    name: str
    said: str  # the state, as last heard
    packed: bytes  # a pickle, which is far smaller than the digest's objects
    heard: float

    @property
    def state(self) -> str:
        silent = self.said == "running" and time.monotonic() - self.heard > SILENT_SECONDS
        return "silent" if silent else self.said

    def digest(self) -> Digest:
        return replace(pickle.loads(self.packed), state=self.state)


class Board:
    """Each run's last digest. Of runs that are not running, only the last few are kept."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}  # by the run's id, in the order of starting
        self.closed = False

    def post(self, run: str, client: str, name: str, state: str, packed: bytes) -> None:
        if run in self.entries and self.entries[run].said != "running" and state == "running":
            del self.entries[run]  # resumed, and so the newest
        self.entries[run] = Entry(client, name, state, packed, time.monotonic())
        ended = [run for run, entry in self.entries.items() if entry.state != "running"]
        for run in sorted(ended, key=lambda run: self.entries[run].heard)[:-MOST_ENDED]:
            del self.entries[run]

    def lose(self, client: str) -> None:
        for entry in self.entries.values():
            if entry.client == client and entry.said == "running":
                entry.said = "vanished"

    def close(self) -> None:
        self.closed = True
        self.entries.clear()

    def newest(self) -> str | None:
        running = [run for run, entry in self.entries.items() if entry.state == "running"]
        return next(reversed(running or self.entries), None)
