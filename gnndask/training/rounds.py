"""The one loop over rounds, in this process or on a cluster."""

import time
from collections.abc import Iterator

from gnndask.runtime.job import State
from gnndask.runtime.records import Record
from gnndask.runtime.runner import Runner

MOST_EPOCHS = 500


def rounds(
    runner: Runner, state: State, pause_after: int | None = None
) -> Iterator[tuple[State, list[Record]]]:
    """Yield each round's state and records. A round is one epoch, or many short ones.

    One of them ends with the epoch `pause_after`.
    """
    epochs = 1
    while not state.ending:
        if pause_after is not None and state.epoch < pause_after:
            epochs = min(epochs, pause_after - state.epoch)
        started = time.perf_counter()
        state, records = runner.run_round(state, epochs)
        fitting = int(epochs * runner.round_seconds / (time.perf_counter() - started))
        epochs = max(1, min(fitting, MOST_EPOCHS))
        yield state, records
