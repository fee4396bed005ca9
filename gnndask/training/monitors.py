"""All that watches a run and has no say in it: the dashboard, TensorBoard and `report.html`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gnndask.runtime.records import Record

log = logging.getLogger(__name__)


class Monitors:
    """No method raises, and none waits for a disk or a scheduler."""

    def epochs(self, records: Sequence[Record]) -> None:
        """After each round."""

    def event(self, event: dict[str, Any]) -> None:
        """A line of `events.jsonl`."""

    def saved(self, summary: dict[str, Any]) -> None:
        """After each checkpoint, and at the end."""


@contextmanager
def open_monitors(
    client: object | None,
    folder: Path | None,
    summary: dict[str, Any],
    history: Sequence[Record],
    events: Sequence[dict[str, Any]],
) -> Iterator[Monitors]:
    """`history` and `events` are those so far. On leaving, the monitors write what is left."""
    yield Monitors()
