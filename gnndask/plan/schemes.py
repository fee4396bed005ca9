"""Chooses how the workers share an op over edges, from its bytes, its work and its memory.

Costs are one worker's, in bytes of rows that it could aggregate in the same time. They are those of
one reference machine and link, and are not measured, so that the same command gets the same plan.
"""

from collections.abc import Iterator
from math import gcd
from typing import NamedTuple

from gnndask.graph.cut_sizes import CutSize, interpolate
from gnndask.nn import ops
from gnndask.nn.value import Value
from gnndask.plan.layout import slab_shape
from gnndask.plan.request import HaloKind, Request, Scheme
from gnndask.plan.transfer_ops import slice_width

# As for 16 cores on 10 Gbit/s, or a GPU on InfiniBand.
SENT_BYTE = 128
COPIED_BYTE = 2
FLOP = 1 / 14
TRANSFER = 1.5e8  # about a millisecond
SLAB_EDGE = 16  # what an edge costs for each slab, besides the row's bytes
EXPANDED_SLAB = 64  # and what it costs more if the slab has no zeros
SELECTED_EDGE, COVERED_EDGE = 5e3, 1e5  # to set up, which counts for an op that runs only once

PIECES = 4
SMALLEST_PIECE = {"cpu": 1 << 12, "cuda": 1 << 14}  # rows, for one worker
# A cover's saving grows with the spread of the degrees, and is gone where rows have many cut edges.
SAVING_PER_SPREAD, MOST_SAVING, FEW_EDGES, MANY_EDGES = 0.23, 0.5, 4, 14


class EdgeWork(NamedTuple):
    """What decides the scheme of an op over edges."""

    width: int
    source_hops: int | None = None
    target_hops: int | None = None
    backward: bool = False  # it follows the edges from their targets to their sources
    linear: bool = True
    heads: int | None = None  # columns can be divided only between these
    density: float = 1.0  # the share of non-zeros in the rows
    once: bool = False  # it is a constant


def edge_work(value: Value) -> EdgeWork:
    op, x = value.op, value.inputs[0]
    assert isinstance(op, ops.Aggregate | ops.OverEdges)
    sizes = x.width, x.nodes.hops, op.rows.hops
    if isinstance(op, ops.Aggregate):
        return EdgeWork(*sizes, op.transposed, density=density_of(x))
    if op.out_edges:  # it takes the scheme of its forward op, whose transfers it can then reuse
        sizes = x.width, op.rows.hops, x.nodes.hops
    return EdgeWork(
        *sizes, linear=False, heads=1 if op.has_projection else getattr(op, "heads", None)
    )


def density_of(value: Value) -> float:
    """The share of non-zeros to expect."""
    match value.op:
        case ops.ReluGradient():
            return density_of(value.inputs[1])
        case ops.Add() | ops.Shift() | ops.Sigmoid():
            return 1.0
        case ops.Pointwise() as op:
            return op.density(density_of(value.inputs[0]))
        case ops.Take() | ops.Columns() | ops.Join():
            return max(map(density_of, value.inputs))
    return 1.0


def choose(work: EdgeWork, request: Request) -> Scheme:
    """The cheapest scheme that the request allows."""
    if forced := request.scheme:
        group = gcd(forced.group, request.workers, work.heads or 0)
        halo = forced.halo if forced.halo in _halos(work, request, group) else "rows"
        return Scheme(group, halo, forced.pieces)
    return min(_schemes(work, request), key=lambda scheme: cost(work, scheme, request))


def least_cost(work: EdgeWork, request: Request) -> float:
    return cost(work, choose(work, request), request)


def cost(work: EdgeWork, scheme: Scheme, request: Request) -> float:
    group, workers = scheme.group, request.workers
    size, width = cut_size(work, request, group), slice_width(work.width, group)
    slabs, slab_width = slab_shape(request.device, width)
    itemsize = 2 if request.precision == "bfloat16" and work.linear else 4
    row_bytes = slabs * slab_width * itemsize
    gathered = group * size.edges * (row_bytes + slabs * SLAB_EDGE)

    rows, transfers = size.sources, float(group < workers)
    if scheme.halo == "cover":
        rows, transfers = cover_rows(size), transfers + 0.5  # for finding it
    elif scheme.halo == "zeros":
        row_bytes, transfers = round(slabs * (8 + 4 * slab_width * work.density)), transfers + 1
        gathered += size.cut_edges * slabs * EXPANDED_SLAB
    sent = group * rows * row_bytes
    if group > 1:
        sources, targets = map(request.graph.count, (work.source_hops, work.target_hops))
        sent += (group - 1) * width * (sources * itemsize + targets * 4)
        transfers += 2
    if work.once or not request.train:
        gathered += group * size.edges * SELECTED_EDGE
        gathered += group * size.cut_edges * COVERED_EDGE * (scheme.halo == "cover")
    return (gathered + (SENT_BYTE + COPIED_BYTE) * sent) / workers + transfers * TRANSFER


def cover_rows(size: CutSize) -> float:
    """The rows that a vertex cover is expected to send."""
    rows = min(size.sources, size.targets)
    crowding = (size.cut_edges / max(1.0, rows) - FEW_EDGES) / (MANY_EDGES - FEW_EDGES)
    saving = min(MOST_SAVING, SAVING_PER_SPREAD * size.spread)
    return rows * (1 - saving * min(1, max(0, 1 - crowding)))


def slice_pieces(rows: int, request: Request) -> int:
    """How many pieces a transfer of slices has, for so many rows in the graph."""
    return request.scheme.pieces if request.scheme else _pieces(rows / request.workers, request)


def _pieces(rows: float, request: Request) -> int:
    return PIECES if rows >= PIECES * SMALLEST_PIECE[request.device] else 1


def _schemes(work: EdgeWork, request: Request) -> Iterator[Scheme]:
    workers, graph = request.workers, request.graph
    divisible = gcd(workers, work.heads or 0)
    groups = [group for group in range(1, divisible + 1) if divisible % group == 0]
    if request.layout == "columns":
        groups = groups[-1:]
    elif request.layout == "rows" or request.sliced:
        groups = [1]
    else:
        edges = cut_size(EdgeWork(1), request, 1).edges * (1 if graph.symmetric else 2)
        groups = [n for n in groups if n == 1 or edges * n / workers <= request.most_shared_edges]
    for group in groups:
        ranges = workers // group
        rows = cut_size(work, request, group).sources / max(1, ranges * (ranges - 1))
        for halo in _halos(work, request, group):
            yield Scheme(group, halo, _pieces(rows, request))


def _halos(work: EdgeWork, request: Request, group: int) -> list[HaloKind]:
    halos: list[HaloKind] = ["rows"]
    if work.linear and group < request.workers:
        # Sums would be rounded in 16 bits, and finding a cover takes memory that a budget lacks.
        if request.precision != "bfloat16" and not request.sliced:
            halos.append("cover")
        # A GPU would have to tell its host each message's length, and NCCL the receiver's too.
        if request.device == "cpu" and group == 1 and work.density < 1:
            halos.append("zeros")
    return halos


def cut_size(work: EdgeWork, request: Request, group: int) -> CutSize:
    """The expected size of the op's cut between groups of so many workers."""
    hops, sizes = work.source_hops if work.backward else work.target_hops, request.graph.cut_sizes
    if not sizes:
        return CutSize()
    size = interpolate(sizes[[*request.graph.subsets, None].index(hops)], request.workers // group)
    return size.reversed() if work.backward else size
