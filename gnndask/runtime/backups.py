"""Learned rows stay on the workers between rounds. The client takes a backup now and then."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from gnndask.runtime.exchange import Exchange
from gnndask.runtime.job import WEIGHT_FIELDS, State
from gnndask.runtime.records import Record
from gnndask.runtime.sharding import Sharding
from gnndask.runtime.worker_state import WorkerState

TRAINING_PER_BACKUP = 50  # seconds, for each second that the last backup took


class Workers(Protocol):
    """Workers with one cut of the graph. Their steps are not tried again."""

    @property
    def bounds(self) -> Sequence[int]: ...

    def train(self, state: State, epochs: int) -> tuple[State, list[Record]]: ...

    def call(
        self, function: Callable[..., Any], arguments: Callable[[int, int], Sequence[Any]]
    ) -> list[Any]: ...


class Backups:
    """Runs rounds. Between backups of a model with learned rows, their states have no weights.

    Workers that have lost such a state get the last backup, and repeat the epochs since.
    """

    def __init__(self, sharding: Sharding) -> None:
        self._sharding = sharding
        self._backup: State | None = None
        self._held: State | None = None  # by the workers
        self._due = 0.0

    @property
    def is_behind(self) -> bool:
        """Whether new cuts would lose epochs."""
        return self._held is not None and not self._held.has_weights

    def forget_workers(self) -> None:
        self._held = None

    def run_round(
        self, workers: Workers, state: State, epochs: int, back_up: bool
    ) -> tuple[State, list[Record]]:
        """The state has its weights if `back_up`, if a backup is due, and if the run has ended."""
        if not self._sharding.layout.node_sets:
            return workers.train(state, epochs)
        held, self._held = self._held, None
        if state is not held:
            back_up |= not state.has_weights  # so that no epoch is repeated twice
            state = self._restore(workers, state)
        state, records = workers.train(state.without_weights(), epochs)
        if back_up or state.ending or time.monotonic() >= self._due:
            started = time.monotonic()
            for name in WEIGHT_FIELDS:  # one at a time, which takes less memory
                parts = workers.call(read_weights, partial(_named, name))
                whole: dict[str, Any] = {name: self._sharding.join(parts, workers.bounds)}
                state = state._replace(**whole)
            self._keep(state, started)
        self._held = state
        return state, records

    def _restore(self, workers: Workers, state: State) -> State:
        started, backup = time.monotonic(), state if state.has_weights else self._backup
        assert backup is not None
        for name in WEIGHT_FIELDS:
            workers.call(write_weights, partial(self._part, backup, name))
        self._keep(backup, started)
        if backup is state:
            return state
        again, _ = workers.train(backup.without_weights(), state.epoch - backup.epoch)
        # Other rounding may stop it earlier, but the epochs until now have been recorded.
        return again._replace(epoch=state.epoch)

    def _part(self, state: State, name: str, start: int, stop: int) -> tuple[str, np.ndarray]:
        return name, self._sharding.cut(getattr(state, name), start, stop)

    def _keep(self, backup: State, started: float) -> None:
        now = time.monotonic()
        self._backup, self._due = backup, now + TRAINING_PER_BACKUP * (now - started)


def _named(name: str, *_: int) -> tuple[str]:
    return (name,)


def write_weights(worker: WorkerState, _: Exchange, name: str, array: np.ndarray) -> None:
    with worker.executor.backend.active():
        worker.trainer.write(name, array)


def read_weights(worker: WorkerState, _: Exchange, name: str) -> np.ndarray:
    with worker.executor.backend.active():
        return worker.trainer.read(name)
