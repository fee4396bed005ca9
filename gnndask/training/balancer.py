"""Moves the cuts between rounds, when the time that it saves is worth the move."""

import logging
import time
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.partition import Partitioning, edges_before, with_bounds
from gnndask.runtime.records import Record
from gnndask.runtime.runner import OnEvent, Runner
from gnndask.training.time_model import REMEMBERED, fit_costs

FEWEST_EPOCHS, MOST_EPOCHS = 3, 96  # that a move is judged by
MOST_CREDIT = 24  # the epochs that cuts which have long been right take to be found wrong
SMALLEST_GAIN = 0.05  # of an epoch, in three quarters of those epochs
SMALLEST_CORRECTION = 0.025  # the same for the second move, since the first is an extrapolation
PAYBACK = 2.0  # the epochs that are left must save this many times what a move takes

log = logging.getLogger(__name__)


class Balancer:
    """Repartitions the graph by the workers' measured compute times."""

    def __init__(
        self, runner: Runner, graph: Graph, last_epoch: int, load_seconds: float, on_event: OnEvent
    ) -> None:
        self._runner, self._graph = runner, graph
        self._last_epoch, self._on_event = last_epoch, on_event
        self._edges = edges_before(graph)
        self._move_seconds = load_seconds
        self._seen: dict[str, deque] = defaultdict(lambda: deque(maxlen=REMEMBERED))  # by worker
        self._cut: Partitioning | None = None
        self._epochs: list[Record] = []  # since the cuts last moved
        self._moves, self._refused = 0, False
        self._age = 0  # of the cuts, in epochs

    def consider(self, records: Sequence[Record], may_move: bool = True) -> None:
        """Take in a round's records, and move the cuts if that pays."""
        runner = self._runner
        if runner.workers == 1 or self._refused or not records:
            return
        if runner.partitioning is not self._cut:  # its first epoch also touches all its memory
            self._cut, self._epochs, records = runner.partitioning, [], records[1:]
            self._age = 0
        self._age += len(records)
        # Each move after the second needs twice the evidence, so that noise cannot keep them up.
        wanted = min(FEWEST_EPOCHS << max(0, self._moves - 1), MOST_EPOCHS)
        wanted = max(wanted, min(2 * self._age // 3, MOST_CREDIT))
        self._epochs = [*self._epochs, *records][-max(wanted, len(records)) :]
        if len(self._epochs) < wanted or not may_move:
            return
        cut, entries = runner.partitioning, [record["partitions"] for record in self._epochs]
        seconds = np.array([[entry["compute_seconds"] for entry in each] for each in entries])
        by_worker = np.add.reduceat(seconds, cut.firsts[:-1], axis=1)
        slowest = by_worker[:, np.median(by_worker, axis=0).argmax()]
        least = SMALLEST_CORRECTION if self._moves == 1 else SMALLEST_GAIN
        if np.quantile(1 - by_worker.mean(axis=1) / slowest, 0.25, method="lower") < least:
            return
        bounds, predicted = self._best_bounds(cut, entries[-1], np.median(seconds, axis=0))
        now = float(np.median(slowest))
        saved = (now - predicted) * (self._last_epoch - self._epochs[-1]["epoch"])
        if predicted < now * (1 - least) and saved > PAYBACK * self._move_seconds:
            self._move(with_bounds(self._graph, cut.firsts, bounds), now, predicted)
        self._epochs = []

    def _best_bounds(
        self, cut: Partitioning, entries: Sequence[Record], seconds: np.ndarray
    ) -> tuple[list[int], float]:
        """The bounds that equalise the workers' times, and that time. Halos count as fixed."""
        halos = [entry["halo_bytes"] for entry in entries]
        sizes = np.column_stack([np.diff(cut.cuts), np.diff(self._edges[list(cut.cuts)]), halos])
        costs, fixed = [], []
        for first, last in pairwise(cut.firsts):
            seen = self._seen[entries[first]["worker"]]
            seen.appendleft((sizes[first:last], seconds[first:last]))
            costs.append(fit_costs(seen))
            fixed.append(costs[-1][2] * sizes[first:last, 2].sum())

        def bounds_within(limit: float) -> list[int]:
            bounds = [0]
            for (per_node, per_edge, _), halo in zip(costs, fixed, strict=True):

                def until(node: int, a: float = per_node, b: float = per_edge) -> float:
                    return a * node + b * self._edges[node]

                most = until(bounds[-1]) + max(0.0, limit - halo)
                bounds.append(
                    bisect_right(range(len(self._edges)), most, bounds[-1], key=until) - 1
                )
            return bounds

        low, high = 0.0, 2 * float(seconds.sum())
        for _ in range(30):
            middle = (low + high) / 2
            enough = bounds_within(middle)[-1] == self._graph.nodes
            low, high = (low, middle) if enough else (middle, high)
        return [*bounds_within(high)[:-1], self._graph.nodes], high

    def _move(self, cut: Partitioning, now: float, predicted: float) -> None:
        before, started = self._runner.partitioning, time.monotonic()
        try:
            self._runner.recut(cut)
        except InputError as error:
            self._refused = True
            log.warning("The cuts stay where they are. %s", error)
            self._runner.recut(before)
            return
        self._move_seconds, self._moves = time.monotonic() - started, self._moves + 1
        moved = np.abs(np.subtract(cut.bounds, before.bounds)).sum()
        message = (
            f"Moved the cuts by {moved:,} nodes in {self._move_seconds:.1f} s. The slowest worker "
            f"should go from {now:.3g} s to {predicted:.3g} s an epoch."
        )
        log.info("%s", message)
        self._on_event("rebalanced", message)
