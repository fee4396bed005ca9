"""The runs that a scheduler shows."""

import pickle
import time
from dataclasses import dataclass, replace

from gnndask.runs.report.digest import UNDER_WAY, Digest
from gnndask.runs.report.names import run_names

MOST_ENDED = 8
SILENT_SECONDS = 60.0


@dataclass
class Entry:
    client: str
    place: str  # the run's folder or, if it has none, its model
    said: str  # the state, as last heard
    packed: bytes  # a pickle, which is far smaller than the digest's objects
    heard: float

    @property
    def state(self) -> str:
        silent = self.said in UNDER_WAY and time.monotonic() - self.heard > SILENT_SECONDS
        return "silent" if silent else self.said

    def digest(self) -> Digest:
        digest: Digest = pickle.loads(self.packed)
        if self.said == "vanished":
            return digest.cut_off("vanished")
        return replace(digest, state=self.state)


class Board:
    """Each run's last digest. Of runs that are not under way, only the last few are kept."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}  # by the run's id, in the order of starting
        self.closed = False

    def post(self, run: str, client: str, place: str, state: str, packed: bytes) -> None:
        if run in self.entries and self.entries[run].said not in UNDER_WAY and state in UNDER_WAY:
            del self.entries[run]  # resumed, and so the newest
        self.entries[run] = Entry(client, place, state, packed, time.monotonic())
        ended = [run for run, entry in self.entries.items() if entry.state not in UNDER_WAY]
        for run in sorted(ended, key=lambda run: self.entries[run].heard)[:-MOST_ENDED]:
            del self.entries[run]

    def lose(self, client: str) -> None:
        for entry in self.entries.values():
            if entry.client == client and entry.said in UNDER_WAY:
                entry.said = "vanished"

    def close(self) -> None:
        self.closed = True
        self.entries.clear()

    def names(self) -> dict[str, str]:
        """By id, and all different."""
        return run_names({run: entry.place for run, entry in self.entries.items()})

    def newest(self) -> str | None:
        running = [run for run, entry in self.entries.items() if entry.state in UNDER_WAY]
        return next(reversed(running or self.entries), None)
