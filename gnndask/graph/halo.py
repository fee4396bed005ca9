"""The rows that travel between workers for the edges that are cut.

Sender and receiver each work them out from their own edges, with no messages. Rows are ordered by
piece, then by worker, then by node. A row goes in the piece of the first target that reads it, so
the receiver can start on its first targets while later pieces travel.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numba
import numpy as np
from scipy.sparse import csr_array

from gnndask.graph.cover import Ends, sent_sources
from gnndask.graph.edges import EdgeSet, read_only, select_edges, within
from gnndask.graph.graph import Adjacency
from gnndask.graph.partition import even_cuts
from gnndask.graph.shard import EdgeBlock
from gnndask.graph.views import AttributedEdges, lists_of

UNSENT = 255  # in place of a piece


@dataclass(frozen=True)
class Route:
    """How the cut edges of an edge set are served.

    rows    each source's row goes to each worker that reads it
    cover   some rows are summed by their sender, one for each target; see `cover.py`
    return  the transpose of "rows": each row that was received goes back as a sum over its edges
    """

    edges: EdgeSet
    kind: Literal["rows", "cover", "return"] = "rows"
    pieces: int = 1


class Piece(NamedTuple):
    """One all-to-all of a transfer: the ranges of rows that go to and come from each worker."""

    sent: dict[int, slice]
    received: dict[int, slice]
    needed: int = 0  # the first row of the receiving stage that reads any of it


@dataclass(frozen=True, eq=False)
class Halo:
    """A route on one worker. Together, the workers' two matrices give the cut edges' sums."""

    outgoing: Adjacency  # each row that is sent, as a sum of local sources
    incoming: Adjacency  # each target's edges from the rows that are received
    pieces: tuple[Piece, ...]

    @property
    def sent(self) -> int:
        return len(self.outgoing.offsets) - 1

    @property
    def received(self) -> int:
        return sum(r.stop - r.start for piece in self.pieces for r in piece.received.values())

    def returned(self, sources: int) -> "Halo":
        """The transpose of this halo, on a worker with so many sources."""
        pieces = tuple(Piece(piece.received, piece.sent) for piece in self.pieces)
        outgoing = _transposed(self.incoming, self.received)
        return Halo(outgoing, _transposed(self.outgoing, sources), pieces)

    def first_readers(self) -> np.ndarray:
        """For each row that is received, the first target that reads it."""
        return _first_readers(self.incoming.offsets, self.incoming.neighbours, self.received)


class HaloBuilder:
    """Makes one worker's halos for an edge set, from its cut edges."""

    def __init__(
        self,
        block: EdgeBlock,
        cut: Adjacency,
        hops: np.ndarray,
        bounds: tuple[int, ...],
        worker: int,
        route: Route,
    ) -> None:
        """`hops` and the workers' `bounds` cover the whole graph."""
        self._block, self._cut, self._hops, self._route = block, cut, hops, route
        group, own = route.edges.group, slice(block.start, block.stop)
        self._me, self._peers = worker // group, range(worker % group, len(bounds) - 1, group)
        self._sources = np.flatnonzero(within(hops[own], route.edges.source_hops))
        targets = np.flatnonzero(within(hops[own], route.edges.target_hops))
        count = route.pieces
        sizes = np.diff([even_cuts(b - a, count) for a, b in pairwise(bounds[::group])])
        peers, pieces = np.indices(sizes.shape).reshape(2, -1)
        self._peer_of = np.repeat(peers.astype(np.uint16), sizes.ravel())  # for every node
        self._piece_of = np.repeat(pieces.astype(np.uint8), sizes.ravel())
        self._target_pieces = self._piece_of[own][targets]

    def build(self) -> Halo:
        sides = (self._covering if self._route.kind == "cover" else self._plain)()
        outgoing, sent, incoming, received = sides
        needed = np.searchsorted(self._target_pieces, range(self._route.pieces))
        needed[: np.argmax(received.any(axis=1)) + 1] = 0  # no kernel is given a halo still empty
        pieces = tuple(map(Piece, self._ranges(sent), self._ranges(received), needed.tolist()))
        return Halo(outgoing, incoming, pieces)

    def _plain(self) -> tuple[Adjacency, np.ndarray, Adjacency, np.ndarray]:
        edge_set, cut, block = self._route.edges, self._cut, self._block
        pushed = lists_of(block, replace(edge_set.view, features=0), not edge_set.transposed)
        pieces = np.full((len(self._peers), len(self._sources)), UNSENT, np.uint8)
        wanted = np.where(within(self._hops, edge_set.target_hops), self._piece_of, UNSENT)
        lists = read_only(pushed.offsets), read_only(pushed.neighbours)
        _mark_pieces(*lists, self._sources, self._peer_of, wanted, pieces)
        pieces[self._me] = UNSENT
        peers, sources = np.nonzero(pieces != UNSENT)
        places, sent = self._order(pieces[peers, sources], peers)
        picked = np.empty(len(places), np.int32)
        picked[places] = sources

        rows = _first_readers(cut.offsets, cut.neighbours, len(self._hops))
        nodes = np.flatnonzero(rows >= 0)
        rows[nodes], received = self._order(self._target_pieces[rows[nodes]], self._peer_of[nodes])
        outgoing = Adjacency(np.arange(len(picked) + 1), picked, None)
        incoming = replace(cut, neighbours=rows[cut.neighbours])
        if not isinstance(cut, AttributedEdges):  # whose attributes would have to move too
            matrix = _csr(incoming, received.sum()).sorted_indices()
            incoming = _adjacency(matrix, cut.weights is not None)
        return outgoing, sent, incoming, received

    def _covering(self) -> tuple[Adjacency, np.ndarray, Adjacency, np.ndarray]:
        _, pushed = select_edges(self._block, self._route.edges.reversed(), self._hops)
        sources, own, remote = self._ends(pushed)
        plain, places, sent = self._cover(own, remote, self._piece_of[pushed.neighbours])
        kept = _once_each(places, plain)
        weights = None if pushed.weights is None else np.where(plain, 1, pushed.weights)[kept]
        outgoing = _matrix(places[kept], sources[kept], weights, (sent.sum(), len(self._sources)))

        targets, own, remote = self._ends(self._cut)
        plain, places, received = self._cover(remote, own, self._target_pieces[targets])
        kept = _once_each(places, ~plain)
        weights = None if self._cut.weights is None else np.where(plain, self._cut.weights, 1)[kept]
        shape = len(self._target_pieces), received.sum()
        return outgoing, sent, _matrix(targets[kept], places[kept], weights, shape), received

    def _ends(self, cut: Adjacency) -> tuple[np.ndarray, Ends, Ends]:
        """Each cut edge's own row, its own end (apart for each peer), and its remote end."""
        count, peers = len(cut.offsets) - 1, np.arange(len(self._peers), dtype=np.uint16)
        rows = np.repeat(np.arange(count, dtype=np.int32), np.diff(cut.offsets))
        own = self._peer_of[cut.neighbours].astype(np.int64) * count + rows
        return rows, Ends(own, np.repeat(peers, count)), Ends(cut.neighbours, self._peer_of)

    def _cover(
        self, sources: Ends, targets: Ends, pieces: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each edge, whether its source is sent, and the row that serves it; and the counts."""
        plain = sent_sources(sources, targets, len(self._peers))[sources.of_edges]
        ends = np.where(plain, sources.of_edges, targets.of_edges + np.int64(len(sources.peers)))
        peers = np.concatenate([sources.peers, targets.peers])
        first_pieces = np.full(len(peers), UNSENT, np.uint8)
        np.minimum.at(first_pieces, ends, pieces)
        used, places = np.flatnonzero(first_pieces != UNSENT), np.empty(len(peers), np.int32)
        places[used], counts = self._order(first_pieces[used], peers[used])
        return plain, places[ends], counts

    def _order(self, pieces: np.ndarray, peers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place in the order of sending, and the rows as [pieces, peers]."""
        keys = pieces.astype(np.uint16) * np.uint16(len(self._peers)) + peers.astype(np.uint16)
        places = np.empty(len(keys), np.int32)
        places[np.argsort(keys, kind="stable")] = np.arange(len(keys))
        counts = np.bincount(keys, minlength=self._route.pieces * len(self._peers))
        return places, counts.reshape(self._route.pieces, -1)

    def _ranges(self, counts: np.ndarray) -> list[dict[int, slice]]:
        spans = pairwise([0, *np.cumsum(counts).tolist()])
        each = [list(zip(self._peers, spans, strict=False)) for _ in counts]
        return [{peer: slice(a, b) for peer, (a, b) in piece if a < b} for piece in each]


def _once_each(places: np.ndarray, merged: np.ndarray) -> np.ndarray:
    """A mask that keeps every edge but the `merged` ones, of which it keeps one for each place."""
    edges, chosen = np.flatnonzero(merged), np.empty(places.max(initial=0) + 1, np.int64)
    chosen[places[edges]] = edges
    kept = ~merged
    kept[chosen[places[edges]]] = True
    return kept


def _matrix(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray | None, shape: tuple[int, int]
) -> Adjacency:
    values = np.ones(len(rows), bool) if weights is None else weights
    matrix = csr_array((values, (rows, columns)), shape)
    if weights is None and matrix.nnz < len(rows):  # parallel edges each count
        return _matrix(rows, columns, values.astype(np.float32), shape)
    return _adjacency(matrix, weights is not None)


def _transposed(edges: Adjacency, columns: int) -> Adjacency:
    return _adjacency(_csr(edges, columns).T.tocsr(), edges.weights is not None)


def _csr(edges: Adjacency, columns: int) -> csr_array:
    values = np.ones(len(edges.neighbours), bool) if edges.weights is None else edges.weights
    # With int64 offsets, SciPy would widen the neighbours too.
    offsets = edges.offsets.astype(np.int32 if len(values) < 1 << 31 else np.int64)
    return csr_array((values, edges.neighbours, offsets), (len(offsets) - 1, columns))


def _adjacency(matrix: csr_array, weighted: bool) -> Adjacency:
    lists = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    return Adjacency(*lists, matrix.data if weighted else None)


@numba.njit(nogil=True, cache=True)
def _first_readers(offsets: np.ndarray, neighbours: np.ndarray, sources: int) -> np.ndarray:
    readers = np.full(sources, -1, np.int32)
    for row in range(len(offsets) - 2, -1, -1):
        for edge in range(offsets[row], offsets[row + 1]):
            readers[neighbours[edge]] = row
    return readers


@numba.njit(nogil=True, cache=True)
def _mark_pieces(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    sources: np.ndarray,
    peer_of: np.ndarray,
    piece_of: np.ndarray,
    pieces: np.ndarray,
) -> None:
    """Lower pieces[peer, row] to the earliest piece among the row's targets on that peer."""
    for row, source in enumerate(sources):
        for edge in range(offsets[source], offsets[source + 1]):
            target = np.uint32(neighbours[edge])
            peer = peer_of[target]
            pieces[peer, row] = min(pieces[peer, row], piece_of[target])
