"""The one loop over rounds, in this process or on a cluster."""

import time
from collections.abc import Iterator

from gnndask.runtime.job import State
from gnndask.runtime.records import Record
from gnndask.runtime.team import Team

MOST_EPOCHS = 500


def rounds(team: Team, state: State) -> Iterator[tuple[State, list[Record]]]:
    """A round is one epoch, or as many short ones as make its overhead small."""
    epochs = 1
    while not state.ending:
        started = time.perf_counter()
        state, records = team.run_round(state, epochs)
        fitting = int(epochs * team.round_seconds / (time.perf_counter() - started))
        epochs = max(1, min(fitting, MOST_EPOCHS))
        yield state, records
