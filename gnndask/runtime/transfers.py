"""The transfers of `plan/transfer_ops.py`, bound to a workspace's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any, cast

import numpy as np

from gnndask.backends.protocol import Array, Backend, Compressed, Compressor, Epilogue
from gnndask.graph.halo import Route
from gnndask.graph.partition import even_cuts
from gnndask.plan import transfer_ops as ops
from gnndask.plan.plan import Buffer, Step
from gnndask.runtime.communicator import AllToAll
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.workspace import Workspace

Arrays = dict[int, list[Array]]  # by worker


class Transfer(ABC):
    """Sends a step's input to other workers a piece at a time, and receives theirs into `rows`."""

    rows: Any

    def __init__(self, step: Step, space: Workspace) -> None:
        self._backend, self._pieces = space.backend, space.local_graph.pieces(step)
        self._source, self._memory = space.array(step.inputs[0]), space.array(step.output)
        self._messages: dict[int, AllToAll] = {}
        self._received: dict[int, int] = {}

    @abstractmethod
    def _prepare(self, piece: int) -> None:
        """Write what the piece sends."""

    def send(self, piece: int, exchange: Exchange) -> None:
        self._prepare(piece)
        self._messages[piece].start(exchange)

    def wait(self, piece: int) -> int:
        """Gives the bytes that have arrived."""
        self._messages[piece].wait()
        return self._received[piece]

    def _address(self, piece: int, outgoing: Arrays, incoming: Arrays) -> None:
        self._messages[piece] = AllToAll(self._backend, outgoing, incoming)
        self._received[piece] = sum(each.nbytes for part in incoming.values() for each in part)


def open_transfer(step: Step, space: Workspace, earlier: Mapping[Buffer, Transfer]) -> Transfer:
    match step.op:
        case ops.SendHalo(route):
            return WholeRows(step, space, route)
        case ops.SendMasks(route):
            return Masks(step, space, route)
        case ops.SendNonZeros(route):
            return NonZeros(step, space, route, cast(Masks, earlier[step.inputs[1]]))
    return Slices(step, space)


class WholeRows(Transfer):
    """A halo that travels as it is laid out, so that the receiver sums it where it lands."""

    def __init__(self, step: Step, space: Workspace, route: Route) -> None:
        super().__init__(step, space)
        slabs, _, width = self._memory.shape
        source = self._source.reshape(slabs, self._source.shape[-2], width)
        memory = self._memory.reshape(-1)
        sent, received = ((slabs, rows, width) for rows in space.extent.halos[route])
        outgoing = memory[: prod(sent)].reshape(sent)
        self.rows = memory[prod(sent) :].reshape(received)
        backend, copy = self._backend, self._backend.epilogue([])
        edges = space.sent_edges(route) if route.kind == "cover" else None
        index = None if route.kind == "cover" else space.sent_rows(route)

        def fill(rows: slice) -> None:
            for slab in range(slabs):
                out = outgoing[slab][rows]
                if index is None:
                    backend.aggregate(edges, source[slab : slab + 1], out, copy, rows.start)
                else:
                    copy_rows(backend, source[slab], out, copy, index[rows])

        self._fills = [backend.record(partial(fill, _span(each.sent))) for each in self._pieces]
        for number, piece in enumerate(self._pieces):
            self._address(
                number, _of_slabs(outgoing, piece.sent), _of_slabs(self.rows, piece.received)
            )

    def _prepare(self, piece: int) -> None:
        self._fills[piece]()


class Masks(Transfer):
    """The masks of a halo's rows. `sent` and `rows` then say where each row's non-zeros lie."""

    def __init__(self, step: Step, space: Workspace, route: Route) -> None:
        super().__init__(step, space)
        self._compressor, self._index = cast(Compressor, space.backend), space.sent_rows(route)
        sent, received = space.extent.halos[route]
        *parts, self._own = np.split(self._memory, np.cumsum([sent, sent, received, received]))
        slabs, _, width = self._source.shape
        self.sent = Compressed(None, parts[0], parts[1], width)
        self.rows = Compressed(None, parts[2], parts[3], width)
        self.row_size = slabs * width
        # The numbers in each message, which starts where it would if the rows had no zeros.
        self.sent_spans: dict[int, dict[int, slice]] = {}
        self.received_spans: dict[int, dict[int, slice]] = {}
        for number, piece in enumerate(self._pieces):
            self._address(
                number, _of(self.sent.masks, piece.sent), _of(self.rows.masks, piece.received)
            )

    def _prepare(self, piece: int) -> None:
        if piece == 0:
            self._compressor.find_masks(self._source, self._own)
        rows = _span(self._pieces[piece].sent)
        self._own.take(self._index[rows], 0, self.sent.masks[rows], "clip")  # "raise" would buffer
        self.sent_spans[piece] = self._locate(self.sent, self._pieces[piece].sent)

    def wait(self, piece: int) -> int:
        nbytes = super().wait(piece)
        self.received_spans[piece] = self._locate(self.rows, self._pieces[piece].received)
        return nbytes

    def _locate(self, side: Compressed, ranges: Mapping[int, slice]) -> dict[int, slice]:
        def span(rows: slice) -> slice:
            first = rows.start * self.row_size
            return slice(first, self._compressor.locate(side.masks[rows], side.starts[rows], first))

        return {worker: span(rows) for worker, rows in ranges.items()}


class NonZeros(Transfer):
    """The numbers of a halo that its masks name. Their count differs from pass to pass."""

    def __init__(self, step: Step, space: Workspace, route: Route, masks: Masks) -> None:
        super().__init__(step, space)
        self._compressor, self._edges = cast(Compressor, space.backend), space.sent_edges(route)
        self._row_size = masks.row_size
        sides = [(masks.sent, masks.sent_spans), (masks.rows, masks.received_spans)]
        if route.kind == "return":
            sides.reverse()
        (outgoing, self._sent_spans), (incoming, self._received_spans) = sides
        values = np.split(self._memory.reshape(-1), [space.extent.halos[route][0] * masks.row_size])
        self._outgoing = outgoing._replace(values=values[0])
        self.rows = incoming._replace(values=values[1])

    def _prepare(self, piece: int) -> None:
        rows, size = _span(self._pieces[piece].sent), self._row_size
        self._compressor.compress(self._edges, self._source, self._outgoing, rows.start, rows.stop)
        received = self._pieces[piece].received.items()
        room = {worker: slice(each.start * size, each.stop * size) for worker, each in received}
        self._address(
            piece, _of(self._outgoing.values, self._sent_spans[piece]), _of(self.rows.values, room)
        )

    def wait(self, piece: int) -> int:
        super().wait(piece)
        numbers = sum(span.stop - span.start for span in self._received_spans[piece].values())
        return numbers * self.rows.values.itemsize


class Slices(Transfer):
    """An all-to-all between a worker's rows as [group, rows, width] and its group's matrix."""

    def __init__(self, step: Step, space: Workspace) -> None:
        super().__init__(step, space)
        assert isinstance(step.op, ops.SliceTransfer)
        self.rows, me, group = self._memory, space.local_graph.worker, step.op.group

        def part(array: Array, by_member: bool, worker: int, rows: slice) -> Array:
            matrix = array[worker % group] if by_member else array.reshape(array.shape[-2:])
            return matrix[rows]

        to_columns, copy = isinstance(step.op, ops.ToColumns), self._backend.epilogue([])
        self._copies: dict[int, Callable[[], object]] = {}
        for number, piece in enumerate(self._pieces):
            outgoing = {w: [part(self._source, to_columns, w, r)] for w, r in piece.sent.items()}
            incoming = {
                w: [part(self.rows, not to_columns, w, r)] for w, r in piece.received.items()
            }
            if me in outgoing:
                (source,), (target,) = outgoing.pop(me), incoming.pop(me)
                keep = partial(copy_rows, self._backend, source, target, copy)
                self._copies[number] = self._backend.record(keep)
            self._address(number, outgoing, incoming)

    def _prepare(self, piece: int) -> None:
        if piece in self._copies:
            self._copies[piece]()


def fetch_input_rows(space: Workspace, exchange: Exchange) -> None:
    """Fills in each halo node's row in the user's input, which keys the dropout of its edges."""
    local_graph, backend = space.local_graph, space.backend
    for route, (outgoing, incoming) in space.halo_keys.items():
        halo = local_graph.halos[route]
        keys = local_graph.node_array("input_rows", ops.sources_of(route.edges))
        backend.write(outgoing, keys[halo.outgoing.neighbours])
        for piece in halo.pieces:
            messages = AllToAll(backend, _of(outgoing, piece.sent), _of(incoming, piece.received))
            messages.start(exchange)
            messages.wait()


def copy_rows(
    backend: Backend, source: Array, out: Array, empty: Epilogue, index: Array | None = None
) -> None:
    """out = source[index], shared among the backend's threads."""

    def copy(first: int, last: int, *_: int) -> None:
        rows = slice(first, last)
        if index is None:
            backend.map(source[rows], out[rows], empty, 0)
        else:
            backend.map(source, out[rows], empty, 0, index[rows])

    chunks = min(backend.chunks, 1 + len(out) // backend.batch_rows)
    backend.run_batches(copy, even_cuts(len(out), chunks), max(1, len(out)), lambda _: None)


def _span(ranges: Mapping[int, slice]) -> slice:
    """The one range that consecutive ranges make up."""
    each = list(ranges.values()) or [slice(0, 0)]
    return slice(each[0].start, each[-1].stop)


def _of(array: Array, ranges: Mapping[int, slice]) -> Arrays:
    return {worker: [array[rows]] for worker, rows in ranges.items()}


def _of_slabs(slabs: Array, ranges: Mapping[int, slice]) -> Arrays:
    return {
        worker: [slabs[at, rows] for at in range(len(slabs))] for worker, rows in ranges.items()
    }
