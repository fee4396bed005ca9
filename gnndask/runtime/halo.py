"""One exchange of halo rows. Each goes once to each worker that reads it, laid out as it is."""

from functools import cache, partial
from math import prod

import numpy as np

from gnndask.backends.protocol import Array, Backend
from gnndask.graph.edges import EdgeSet
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import SendHalo
from gnndask.plan.plan import Step
from gnndask.runtime.communicator import AllToAll
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.workspace import Workspace


class Halo:
    """Sends one buffer's boundary rows to other workers, and receives theirs into `rows`."""

    def __init__(self, step: Step, space: Workspace) -> None:
        assert isinstance(step.op, SendHalo)
        edge_set, backend = step.op.edges, space.backend
        packed = space.array(step.inputs[0])
        if not step.op.packed:
            packed = packed.reshape(1, *packed.shape)

        memory = space.array(step.output)
        slabs, _, slab_width = memory.shape
        outgoing, incoming = ((slabs, rows, slab_width) for rows in space.extent.halos[edge_set])
        self._outgoing = memory.reshape(-1)[: prod(outgoing)].reshape(outgoing)
        self.rows = memory.reshape(-1)[prod(outgoing) :].reshape(incoming)
        sent_rows = space.sent_rows(edge_set)
        self._pick = backend.record(partial(_pick, backend, packed, sent_rows, self._outgoing))
        local_graph, row_bytes = space.local_graph, slabs * slab_width * memory.dtype.itemsize
        self._transfer = _all_to_all(space, edge_set, self._outgoing, self.rows)
        self.wait = self._transfer.wait
        self.bytes_by_partition = cache(
            lambda: local_graph.halo_rows_by_partition(edge_set) * row_bytes
        )

    def send(self, exchange: Exchange) -> None:
        self._pick()
        self._transfer.start(exchange)


def _pick(backend: Backend, packed: Array, index: Array, outgoing: Array) -> None:
    batch, copy = 16 * backend.batch_rows, backend.epilogue([])
    batches = -(-len(index) // batch)

    def take(chunk: int, _: int) -> None:
        slab, number = divmod(chunk, batches)
        rows = slice(number * batch, (number + 1) * batch)
        backend.map(packed[slab], outgoing[slab][rows], copy, 0, index[rows])

    backend.run_chunks(take, batches * len(packed))


def fetch_input_rows(space: Workspace, exchange: Exchange) -> None:
    """Fills in each halo node's row in the user's input, which keys the dropout of its edges."""
    local_graph, backend = space.local_graph, space.backend
    for edge_set, (outgoing, incoming) in space.halo_keys.items():
        sources = local_graph.members[Nodes(edge_set.source_hops)]
        sent = sources[np.concatenate(local_graph.edges[edge_set].sends)]
        backend.write(outgoing, local_graph.shard.input_rows[sent])
        transfer = _all_to_all(space, edge_set, outgoing[None], incoming[None])
        transfer.start(exchange)
        transfer.wait()


def _all_to_all(space: Workspace, edge_set: EdgeSet, outgoing: Array, incoming: Array) -> AllToAll:
    edges = space.local_graph.edges[edge_set]
    sent, received = [len(rows) for rows in edges.sends], edges.halo_counts.tolist()
    return AllToAll(space.backend, _by_worker(outgoing, sent), _by_worker(incoming, received))


def _by_worker(slabs: Array, counts: list[int]) -> dict[int, list[Array]]:
    stops = np.cumsum(counts).tolist()
    return {
        worker: [slabs[at, stops[worker] - count : stops[worker]] for at in range(len(slabs))]
        for worker, count in enumerate(counts)
        if count
    }
