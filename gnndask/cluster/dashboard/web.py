"""Serves the page, and the view that it polls for."""

from dataclasses import replace
from datetime import timedelta
from http import HTTPStatus

from tornado.locks import Condition
from tornado.web import RequestHandler

from gnndask.cluster.dashboard.board import Board
from gnndask.runs.report.page import MOST_RUNS, page, view

POLL = timedelta(seconds=2)


class PageHandler(RequestHandler):
    """`?run=` is a run's id, or `all`. Without it, the page follows the newest run.

    A page does its waiting here (`?wait`), so that it hears at once of a run's end: the scheduler
    may be gone a moment later.
    """

    def initialize(self, board: Board, ended: Condition) -> None:
        self._board, self._ended = board, ended

    async def get(self) -> None:
        self.set_header("Cache-Control", "no-cache")
        if self.get_argument("wait", None) is not None and not self._board.closed:
            await self._ended.wait(POLL)
        if self._board.closed:
            self.set_status(HTTPStatus.NO_CONTENT)  # an error would be logged in the run's terminal
            return
        entries, wanted = self._board.entries, self.get_argument("run", "")
        named = list(entries)[-MOST_RUNS:] if wanted == "all" else [wanted or self._board.newest()]
        chosen = [run for run in named if run in entries]
        names = self._board.names()
        shown = view(
            [replace(entries[run].digest(), name=names[run]) for run in chosen],
            tabs=[(run, names[run], entry.state) for run, entry in entries.items()],
            chosen=chosen,
        )
        polled = self.get_argument("view", None) is not None
        self.write(shown if polled else page(shown).encode(errors="replace"))
