"""Puts the board on a scheduler, and a run's digests on the board."""

import hashlib
import logging
import pickle
import re
import socket
import uuid
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from distributed import Client, Scheduler, SchedulerPlugin
from tornado.locks import Condition
from tornado.web import RedirectHandler

from gnndask.cluster.dashboard import internals
from gnndask.cluster.dashboard.board import Board
from gnndask.runs.report.digest import UNDER_WAY, Digest

NAME, PAGE, HANDLER = "gnndask-dashboard", "gnndask", "gnndask_post"
ANSWER_SECONDS = 30.0

log = logging.getLogger(__name__)


class DashboardPlugin(SchedulerPlugin):
    """It stays until the scheduler ends, since a route cannot be taken away."""

    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        # Not a coroutine, so that of two runs that start together, the second finds the plugin.
        from gnndask.cluster.dashboard.prometheus import RUNS
        from gnndask.cluster.dashboard.web import PageHandler

        self.board, self._ended, self._scheduler = Board(), Condition(), scheduler
        self._path = internals.prefix_of(scheduler) + PAGE
        page = (re.escape(self._path), PageHandler, {"board": self.board, "ended": self._ended})
        slashed = (re.escape(self._path) + "/", RedirectHandler, {"url": f"../{PAGE}"})
        internals.add_routes(scheduler, [page, slashed])
        internals.add_to_menu(scheduler, PAGE)
        internals.add_handler(scheduler, HANDLER, self._post)
        RUNS.boards.add(self.board)

    async def close(self) -> None:
        self.board.close()
        self._ended.notify_all()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self.board.lose(client)

    def _post(self, run: str, client: str, place: str, state: str, packed: bytes) -> str:
        self.board.post(run, client, place, state, packed)
        if client not in self._scheduler.clients:  # its last words took longer than its end
            self.board.lose(client)
        if state not in UNDER_WAY:
            self._ended.notify_all()
        return self._path


class Publisher:
    """The client's side. Each digest is whole, so one that is lost leaves no gap."""

    def __init__(self, client: Client, folder: Path | None) -> None:
        self._client, self._shown = client, False
        # A resumed run takes the place of its earlier self.
        identity = (socket.gethostname(), folder.resolve()) if folder else uuid.uuid4()
        self._run = hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]

    def post(self, digest: Digest) -> None:
        client = self._client
        try:
            if not self._shown:
                client.register_plugin(DashboardPlugin(), NAME)
            path = internals.call(
                client,
                HANDLER,
                ANSWER_SECONDS,
                run=self._run,
                client=client.id,
                place=digest.place,
                state=digest.state,
                packed=pickle.dumps(digest),
            )
        except Exception as error:
            if isinstance(error, OSError) or client.status != "running":
                return  # the scheduler is lost or frozen, and the run will say so itself
            raise
        if not self._shown:
            self._shown = True
            log.info("Watch this run at %s?run=%s", _link(client.dashboard_link, path), self._run)


def _link(status_page: str, path: str) -> str:
    """Dask's link knows of a proxy that its settings name, but not of the scheduler's prefix."""
    return urljoin(status_page, path if urlsplit(status_page).path == "/status" else PAGE)
