"""All that watches a run and has no say in it: the dashboard, TensorBoard and `report.html`."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from gnndask.runs import tensorboard
from gnndask.runs.files import PARTIAL, Guard, unguarded
from gnndask.runs.report.digest import UNDER_WAY, Digest, Digester
from gnndask.runs.report.page import REPORT, write_report
from gnndask.runtime.records import Record
from gnndask.training.invocation import invocation_of
from gnndask.training.recording.background import Background, Pace

REPORT_PACE = Pace(interval=10, timeout=60)
TENSORBOARD_PACE = Pace(interval=5, timeout=60)
# An idle run posts too, so that the dashboard can tell a long epoch from a silent client.
DASHBOARD_PACE = Pace(interval=1, timeout=5, longest_idle=10)

log = logging.getLogger(__name__)


class Monitors(AbstractContextManager["Monitors"]):
    """Feeds a run's monitors, from its history and events so far. Leaving the block flushes them.

    `epochs`, `event` and `saved` never raise, and never block on I/O.
    """

    def __init__(
        self,
        client: Any,
        folder: Path | None,
        summary: dict[str, Any],
        history: Sequence[Record],
        events: Sequence[dict[str, Any]],
        guard: Guard = unguarded,
        report: bool = True,
    ) -> None:
        settings, self._guard = summary["settings"], guard
        location = str(folder.resolve()) if folder else settings.get("model") or "run"
        self._digester = Digester(location, invocation_of(settings), summary)
        self._lock, self._warned, self._closed = threading.Lock(), False, False
        wanted = settings.get("tensorboard")
        self._tensorboard = tensorboard.EventFile(folder, guard) if folder and wanted else None
        self._each_round: list[Background] = []
        self._each_change: list[Background] = []
        self.epochs(history)
        for event in events:
            self.event(event)
        self._start(client, folder, report)

    def epochs(self, records: Sequence[Record]) -> None:
        """Add a round's records."""
        with self._updating(self._each_round):
            self._digester.epochs(records)
            if self._tensorboard:
                self._tensorboard.add(records)

    def event(self, event: dict[str, Any]) -> None:
        """Add an event, as in `events.jsonl`."""
        with self._updating(self._each_change):
            self._digester.event(event)

    def saved(self, summary: dict[str, Any]) -> None:
        """Take the new summary, after each checkpoint and at the end."""
        with self._updating(self._each_change):
            self._digester.saved(summary)

    def _start(self, client: Any, folder: Path | None, report: bool) -> None:
        if folder and report:
            path = folder / REPORT
            with suppress(OSError):
                for partial in folder.glob(f"{PARTIAL}*-{REPORT}"):  # of a try that was killed
                    partial.unlink()
            self._each_change.append(Background(str(path), lambda: self._report(path), REPORT_PACE))
        if events := self._tensorboard:
            self._each_round.append(Background("TensorBoard", events.write, TENSORBOARD_PACE))
        if client is not None:
            from gnndask.cluster.dashboard.plugin import Publisher

            post = Publisher(client, folder).post
            dashboard = Background("The dashboard", lambda: post(self._digest()), DASHBOARD_PACE)
            self._each_round.append(dashboard)
            self._each_change.append(dashboard)

    def __exit__(self, *_: object) -> None:
        self._closed = True
        writers = {*self._each_round, *self._each_change}
        for writer in writers:
            writer.close()
        for writer in writers:
            writer.join()

    def _report(self, path: Path) -> None:
        write_report([self._digest()], path, self._guard)

    def _digest(self) -> Digest:
        with self._lock:
            digest = self._digester.digest()
        if self._closed and digest.state in UNDER_WAY:
            return digest.cut_off("failed", "Its last checkpoint could not be written.")
        return digest

    @contextmanager
    def _updating(self, writers: Sequence[Background]) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except Exception as error:
            if not self._warned:
                log.warning("The report and the dashboard will lack some figures: %r.", error)
            self._warned = True
        for writer in writers:
            writer.ask()
