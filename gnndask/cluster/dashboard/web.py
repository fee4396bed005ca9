"""Serves the page, and the view that it polls for."""

from tornado.web import RequestHandler

from gnndask.cluster.dashboard.board import Board
from gnndask.runs.report.page import MOST_RUNS, page, view


class PageHandler(RequestHandler):
    """`?run=` is a run's id, or `all`. Without it, the page follows the newest run."""

    def initialize(self, board: Board) -> None:
        self._board = board

    def get(self) -> None:
        entries, wanted = self._board.entries, self.get_argument("run", "")
        named = list(entries)[-MOST_RUNS:] if wanted == "all" else [wanted or self._board.newest()]
        chosen = [run for run in named if run in entries]
        shown = view(
            [entries[run].digest() for run in chosen],
            tabs=[(run, entry.name, entry.state) for run, entry in entries.items()],
            chosen=chosen,
        )
        self.set_header("Cache-Control", "no-cache")
        polled = self.get_argument("view", None) is not None
        self.write(shown if polled else page(shown).encode(errors="replace"))
