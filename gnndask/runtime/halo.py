"""One exchange of halo rows. Each goes once to each worker that reads it, laid out as it is."""

from concurrent.futures import Future
from functools import cache, partial
from math import prod

import numpy as np

from gnndask.backends.protocol import Array, Backend
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import SendHalo
from gnndask.plan.plan import Step
from gnndask.runtime.exchange import Exchange, Messages
from gnndask.runtime.workspace import Workspace


class Halo:
    def __init__(self, step: Step, space: Workspace) -> None:
        assert isinstance(step.op, SendHalo)
        edge_set, backend = step.op.edges, space.backend
        self._backend, packed = backend, space.array(step.inputs[0])
        if not step.op.packed:
            packed = packed.reshape(1, *packed.shape)

        memory = space.array(step.output)
        slabs, _, slab_width = memory.shape
        outgoing, incoming = ((slabs, rows, slab_width) for rows in space.extent.halos[edge_set])
        self._outgoing = memory.reshape(-1)[: prod(outgoing)].reshape(outgoing)
        self.rows = memory.reshape(-1)[prod(outgoing) :].reshape(incoming)
        sent_rows = space.sent_rows(edge_set)
        self._pick = backend.record(partial(_pick, backend, packed, sent_rows, self._outgoing))
        self._staged = backend.staging(self._outgoing), backend.staging(self.rows)

        edges = space.territory.edges[edge_set]
        self._sends = _by_worker(self._staged[0], [len(rows) for rows in edges.sends])
        self._receives = _by_worker(self._staged[1], edges.halo_counts.tolist())
        row_bytes = slabs * slab_width * memory.dtype.itemsize
        territory = space.territory
        self.bytes_by_partition = cache(
            lambda: territory.halo_rows_by_partition(edge_set) * row_bytes
        )
        self._arrival: Future[None] | None = None

    def send(self, exchange: Exchange) -> None:
        self._pick()
        staged = self._backend.stage_out(self._outgoing, self._staged[0])
        self._arrival = exchange.transfer(self._sends, self._receives, staged)

    def wait(self) -> None:
        """Of several stages that read the rows, only the first waits for them."""
        if arrival := self._arrival:
            arrival.result()
            self._backend.stage_in(self.rows, self._staged[1])
            self._arrival = None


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
    territory = space.territory
    for edge_set, keys in space.halo_keys.items():
        edges, sources = territory.edges[edge_set], territory.members[Nodes(edge_set.source_hops)]
        sent = territory.shard.input_rows[sources[np.concatenate(edges.sends)]]
        received = np.empty(edges.halo_counts.sum(), sent.dtype)
        exchange.transfer(
            _by_worker(sent[None], [len(rows) for rows in edges.sends]),
            _by_worker(received[None], edges.halo_counts.tolist()),
        ).result()
        space.backend.write(keys, received)


def _by_worker(slabs: np.ndarray, counts: list[int]) -> Messages:
    stops = np.cumsum(counts)
    return {
        worker: [slab[stops[worker] - count : stops[worker]] for slab in slabs]
        for worker, count in enumerate(counts)
        if count
    }
