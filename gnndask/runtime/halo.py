"""One exchange of halo rows. Each goes once to each worker that reads it, laid out as it is."""

from concurrent.futures import Future
from math import prod

import numpy as np

from gnndask.graph.edges import EdgeSet
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import SendHalo
from gnndask.plan.plan import Step
from gnndask.runtime.exchange import Exchange, Messages
from gnndask.runtime.workspace import Workspace


class Halo:
    def __init__(self, step: Step, space: Workspace) -> None:
        assert isinstance(step.op, SendHalo)
        edge_set, backend = step.op.edges, space.backend
        self._backend, self._copy = backend, backend.epilogue([])
        self._packed, self._sent_rows = space.array(step.inputs[0]), space.sent_rows(edge_set)
        if not step.op.packed:
            self._packed = self._packed.reshape(1, *self._packed.shape)

        memory = space.array(step.output)
        slabs, _, slab_width = memory.shape
        outgoing, incoming = ((slabs, rows, slab_width) for rows in space.extent.halos[edge_set])
        self._outgoing = memory.reshape(-1)[: prod(outgoing)].reshape(outgoing)
        self.rows = memory.reshape(-1)[prod(outgoing) :].reshape(incoming)
        self._staged = backend.staging(self._outgoing), backend.staging(self.rows)

        edges = space.territory.edges[edge_set]
        self._sends = _by_worker(self._staged[0], [len(rows) for rows in edges.sends])
        self._receives = _by_worker(self._staged[1], edges.halo_counts.tolist())
        row_bytes = slabs * slab_width * memory.dtype.itemsize
        self.bytes_by_partition = space.territory.halo_rows_by_partition(edge_set) * row_bytes
        self._arrival: Future[None] = Future()

    def send(self, exchange: Exchange) -> None:
        backend, batch = self._backend, 16 * self._backend.batch_rows
        batches = -(-len(self._sent_rows) // batch)

        def take(chunk: int, _: int) -> None:
            slab, number = divmod(chunk, batches)
            rows = slice(number * batch, (number + 1) * batch)
            out = self._outgoing[slab][rows]
            backend.map(self._packed[slab], out, self._copy, 0, self._sent_rows[rows])

        backend.run_chunks(take, batches * len(self._packed))
        staged = backend.stage_out(self._outgoing, self._staged[0])
        self._arrival = exchange.transfer(self._sends, self._receives, staged)

    def wait(self) -> None:
        self._arrival.result()
        self._backend.stage_in(self.rows, self._staged[1])


def fetch_input_rows(space: Workspace, edge_set: EdgeSet, exchange: Exchange) -> np.ndarray:
    """Each halo node's row in the user's input, which keys the dropout of its edges."""
    territory = space.territory
    edges, sources = territory.edges[edge_set], territory.members[Nodes(edge_set.source_hops)]
    sent = territory.shard.input_rows[sources[np.concatenate(edges.sends)]]
    received = np.empty(edges.halo_counts.sum(), sent.dtype)
    exchange.transfer(
        _by_worker(sent[None], [len(rows) for rows in edges.sends]),
        _by_worker(received[None], edges.halo_counts.tolist()),
    ).result()
    return received


def _by_worker(slabs: np.ndarray, counts: list[int]) -> Messages:
    stops = np.cumsum(counts)
    return {
        worker: [slab[stops[worker] - count : stops[worker]] for slab in slabs]
        for worker, count in enumerate(counts)
        if count
    }
