"""Takes the weights to the graph that a split by time validates on, which has cuts of its own."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from gnndask.nn.ops import Parameter
from gnndask.nn.value import ALL_NODES
from gnndask.runtime.communicator import AllToAll
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.transfers import copy_rows
from gnndask.runtime.workspace import Workspace


class Relay:
    """Copies one workspace's weights to another's. A learned row goes to its node's worker there.

    Nodes that the source's graph lacks get zeros.
    """

    def __init__(self, source: Workspace, target: Workspace, origins: np.ndarray) -> None:
        """`origins` has each of the target's nodes' number in the source's graph, or −1."""
        self.source, self._target, backend = source, target, source.backend
        copy = partial(copy_rows, backend, empty=backend.epilogue([]))
        packs, unpacks, self._messages = [], [], []
        for name, op in source.parameters.parameters.items():
            given, wanted = (at.parameters.view(at.weights, name) for at in (source, target))
            if not op.nodes:
                packs.append(partial(copy, given, wanted))
                continue
            sent, owners = self._route(op, origins)
            me, spans = source.local_graph.worker, _spans(list(map(len, sent)))
            counts = [int(np.sum(owners == at)) * (at != me) for at in range(len(sent))]
            arrivals = _spans(counts, spans[-1].stop)
            rows = source.zeros((max(1, arrivals[-1].stop), op.width))  # to send, then received
            places = np.full(len(owners), -1, np.int32)
            for at, span in enumerate(arrivals):
                places[owners == at] = np.r_[spans[me] if at == me else span]
            if spans[-1].stop:
                index = backend.upload(np.concatenate(sent))
                packs.append(partial(copy, given, rows[: spans[-1].stop], index=index))
            if len(places):
                unpacks.append(partial(copy, rows, wanted, index=backend.upload(places)))
            outgoing, incoming = (
                {at: [rows[s]] for at, s in enumerate(side) if at != me and s.start < s.stop}
                for side in (spans, arrivals)
            )
            self._messages.append(AllToAll(backend, outgoing, incoming))
        self._pack = backend.record(lambda: [each() for each in packs])
        self._unpack = backend.record(lambda: [each() for each in unpacks])

    def run(self, exchange: Exchange) -> None:
        self._pack()
        for messages in self._messages if exchange.workers > 1 else ():
            messages.start(exchange)
            messages.wait()
        self._unpack()

    def _route(self, table: Parameter, origins: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The rows that go to each worker, and the worker that each row here comes from, or −1."""
        assert table.nodes is not None
        source, target = self.source.local_graph, self._target.local_graph
        first, last = source.bounds[source.worker : source.worker + 2]
        places, sent = source.positions(ALL_NODES, table.nodes), []
        for start, stop in pairwise(target.bounds):
            asked = origins[start:stop]
            rows = places[asked[(first <= asked) & (asked < last)] - first]
            sent.append(rows[rows >= 0])
        own = origins[target.bounds[target.worker] + target.members[table.nodes]]
        return sent, np.searchsorted(source.bounds, own, side="right") - 1


def _spans(counts: Sequence[int], start: int = 0) -> list[slice]:
    return [slice(*span) for span in pairwise(accumulate(counts, initial=start))]
