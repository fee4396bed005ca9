import pickle
import time
from types import SimpleNamespace

from gnndask.cluster.dashboard import board as module
from gnndask.cluster.dashboard.board import MOST_ENDED, SILENT_SECONDS, Board
from gnndask.runs.report.digest import Digester, Invocation
from tests.made_up_runs import summary

PACKED = pickle.dumps(Digester("run", Invocation(None, None, {}), summary()).digest())


def post(board, run, state, client="client"):
    board.post(run, client, "name", state, PACKED)


def states(board):
    return {run: entry.digest().state for run, entry in board.entries.items()}


def test_running_runs_stay_and_the_oldest_that_ended_go():
    board = Board()
    post(board, "long", "running")
    for run in range(20):
        post(board, run, "running")
        assert board.newest() == run
        post(board, run, "epochs")
    assert list(board.entries) == ["long", *range(20 - MOST_ENDED, 20)]
    assert board.newest() == "long"


def test_a_client_takes_only_its_own_running_runs_with_it():
    board = Board()
    post(board, "resumed", "running")
    post(board, "ended", "patience")
    post(board, "other", "running", client="other")
    board.lose("client")
    assert states(board) == {"resumed": "vanished", "ended": "patience", "other": "running"}
    post(board, "resumed", "running", client="new")
    assert board.newest() == "resumed" and len(board.entries) == 3


def test_a_client_that_is_not_heard_from_is_silent_until_it_is(monkeypatch):
    board = Board()
    post(board, "run", "running")
    later = time.monotonic() + SILENT_SECONDS + 1
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: later))
    assert states(board) == {"run": "silent"}
    post(board, "run", "running")
    assert states(board) == {"run": "running"}
