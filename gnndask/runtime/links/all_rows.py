"""Every node's row on every worker, since a negative or a candidate can be any node."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from gnndask.backends.protocol import Array, Backend
from gnndask.graph.partition import even_cuts
from gnndask.plan.program import Result
from gnndask.runtime.communicator import AllToAll
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.executor import Executor
from gnndask.runtime.workspace import Workspace


class AllRows:
    """The `table` of the nodes' rows, and after them a *slot* for a copy of each candidate's."""

    def __init__(self, executor: Executor, width: int, candidates: int) -> None:
        self._executor, self.space, self.backend = executor, executor.space, executor.backend
        local_graph = self.space.local_graph
        self.cuts = local_graph.partitioning.cuts_of(local_graph.worker)  # of its own partitions
        self.nodes, self.width = executor.plan.request.graph.nodes, width
        self.own = slice(self.cuts[0], self.cuts[-1])
        spans = enumerate(pairwise(local_graph.partitioning.bounds))
        self._others = {at: slice(*span) for at, span in spans if at != local_graph.worker}
        self.table = self.space.zeros((self.nodes + candidates, width))
        self.slots = self.table[self.nodes :]
        self.in_slots = self.space.zeros((candidates,), np.int32)  # the node in each
        self._fill_slots = self.backend.record(
            partial(copy_rows, self.backend, self.table, self.slots, self.in_slots)
        )
        sent = dict.fromkeys(self._others, self.table[self.own])
        self._share = self._transfer(sent, {at: self.table[to] for at, to in self._others.items()})
        self._copies: dict[Result, Callable[[], object]] = {}

    def gather(self, result: Result, exchange: Exchange) -> None:
        """Fill the table from each worker's rows of one of the plan's results."""
        executor, backend, own = self._executor, self.backend, self.table[self.own]
        executor.meter.start()
        if executor.plan.results[result].storage == "offloaded":
            backend.write(own, self.space.offloader.read(executor.plan.results[result]))
        else:
            if result not in self._copies:
                copy = partial(copy_rows, backend, executor.result(result), own)
                self._copies[result] = backend.record(copy)
            self._copies[result]()
        self._share(exchange)

    def fill_slots(self, candidates: np.ndarray) -> None:
        """Copy the candidates' rows to the slots, in this order."""
        self.backend.write(self.in_slots, candidates)
        self._fill_slots()

    def summing(self, gradient: Array, out: Array) -> Callable[[Exchange], None]:
        """A function that sums, in the workers' order, their `gradient`s of this one's rows."""
        backend, worker = self.backend, self.space.local_graph.worker
        shares = (
            self.space.zeros((len(self._others) + 1, *out.shape)) if self._others else out[None]
        )
        keep = backend.record(partial(copy_rows, backend, gradient[self.own], shares[worker]))
        sent = {at: gradient[span] for at, span in self._others.items()}
        transfer = self._transfer(sent, {at: shares[at] for at in self._others})

        def add_up(exchange: Exchange) -> None:
            keep()
            transfer(exchange)
            if sent and out.size:
                backend.sum_partials(shares, out, False)

        return add_up

    def _transfer(
        self, sent: dict[int, Array], received: dict[int, Array]
    ) -> Callable[[Exchange], None]:
        sides = (
            {at: [rows] for at, rows in each.items() if len(rows)} for each in (sent, received)
        )
        transfer, meter = AllToAll(self.backend, *sides), self._executor.meter
        nbytes = sum(rows.nbytes for rows in received.values())
        by_partition = np.diff(even_cuts(nbytes, len(self.cuts) - 1))

        def run(exchange: Exchange) -> None:
            if exchange.workers > 1:
                transfer.start(exchange)
                with meter.waiting():
                    transfer.wait()
                meter.halo_bytes += by_partition
                meter.start()

        return run


def on_device(space: Workspace, host: np.ndarray, dtype: DTypeLike = np.int32) -> Array:
    """A copy, which a dry run counts."""
    array = space.zeros(host.shape, dtype)
    space.backend.write(array, np.ascontiguousarray(host, dtype))
    return array


def in_chunks(backend: Backend, rows: int, run: Callable[[slice], None]) -> None:
    """Share out some rows among the threads. `run` calls kernels, as in `Backend.run_batches`."""
    if rows:
        cuts = even_cuts(rows, min(backend.chunks, 1 + rows // backend.batch_rows))
        backend.run_batches(lambda a, b, *_: run(slice(a, b)), cuts, rows, lambda _: None)


def copy_rows(backend: Backend, source: Array, out: Array, index: Array | None = None) -> None:
    """`out`, which may be slabs, becomes the source's rows, or those that the index names."""
    copy = backend.epilogue([])

    def run(rows: slice) -> None:
        target = out[:, rows] if out.ndim == 3 else out[rows]
        if index is None:
            backend.map(source[rows], target, copy, 0)
        else:
            backend.map(source, target, copy, 0, index[rows])

    in_chunks(backend, out.shape[-2], run)
