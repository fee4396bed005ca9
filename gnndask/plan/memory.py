"""Give every buffer its offset, once: those whose lifetimes don't overlap share memory."""

from bisect import insort
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Protocol, TypeVar

from gnndask.graph.halo import Route
from gnndask.nn import ops
from gnndask.nn.value import Nodes, Rows
from gnndask.plan.kernel_ops import Fused, NeighbourReduce, makes_slabs
from gnndask.plan.layout import CPU_PADDING, round_up, slab_shape
from gnndask.plan.plan import Buffer, Phase, Plan, Stage, Step
from gnndask.plan.request import Rewrite
from gnndask.plan.transfer_ops import (
    HaloTransfer,
    SendMasks,
    SliceTransfer,
    SplitSlices,
    ToRows,
    Transfer,
)

ALIGNMENT = 256
USUAL_WIDTH = 256  # what a backend's batches are sized for
CPU_PIECE = 32  # batches; an aggregation shares each piece out among its threads
CHUNK_ROWS = 256  # fewer are not worth their partial sums
MOST_PARTIAL_BYTES = 64 << 20
MOST_RELATION_BATCH = 1 << 16

Key = TypeVar("Key", bound=Hashable)


class Batching(Protocol):
    """How a backend goes through rows."""

    batch_rows: int
    threads: int
    chunks: int


@dataclass(frozen=True)
class Extent:
    """The row counts, halo sizes and batch sizes of one worker."""

    cuts: Mapping[Nodes, tuple[int, ...]]  # for each set of nodes, where its partitions lie
    halos: Mapping[Route, tuple[int, int]]  # rows sent, and rows received
    itemsize: int
    batching: Batching
    batches: Mapping[int | None, int]  # rows at a time, by node type

    def batch(self, rows: Rows) -> int:
        return self.batches[getattr(rows, "type", None)]

    def count(self, rows: Rows) -> int:
        return self.cuts[rows][-1] if isinstance(rows, Nodes) else rows


class Life(NamedTuple):
    """When a buffer is first and last needed, and its size."""

    first: int
    last: int
    nbytes: int


@dataclass(frozen=True)
class MemoryMap:
    """Each buffer's offset in the arena, the threads' scratch or the offload space."""

    stored: dict[Buffer | Step, int]  # offsets; a step stands for its partial sums, one per chunk
    stored_bytes: int
    batch: dict[Buffer, int]  # offsets in each thread's scratch
    batch_bytes: int
    offloaded: dict[Buffer, int]
    offloaded_bytes: int


class Lives(NamedTuple):
    """Each buffer's lifetime, counted in stages or, for `batch`, in steps."""

    stored: dict[Buffer | Step, Life]
    owners: dict[Buffer, Buffer]  # of those that are written over another
    batch: dict[Buffer, Life]
    offloaded: dict[Buffer, Life]


def batch_sizes(plan: Plan, batching: Batching) -> dict[int | None, int]:
    """Rows per batch by node type: more for a type with narrow rows, and fewer for wide."""
    widest: dict[int, int] = {}
    for buffer in plan.buffers:
        if isinstance(buffer.rows, Nodes) and (kind := buffer.rows.type) is not None:
            widest[kind] = max(widest.get(kind, USUAL_WIDTH // 4), buffer.width)
    usual = plan.batch_rows or batching.batch_rows
    fitting = {
        kind: usual * USUAL_WIDTH // min(width, 4 * USUAL_WIDTH) for kind, width in widest.items()
    }
    return dict([(None, usual), *fitting.items(), *plan.request.type_batches])


def shape_of(buffer: Buffer, plan: Plan, extent: Extent) -> tuple[int, ...]:
    op, rows = buffer.op, extent.count(buffer.rows)
    if buffer.is_partial:
        batches = CPU_PIECE if buffer.storage == "piece" and plan.request.device == "cpu" else 1
        rows = min(rows, batches * extent.batch(buffer.rows))
    slabs, slab_width = slab_shape(plan.request.device, max(1, buffer.width))
    if isinstance(op, SendMasks):  # with each slab's offset, and the masks of the worker's own rows
        return 2 * sum(extent.halos[op.route]) + rows, slabs
    if isinstance(op, SplitSlices | ToRows):
        return op.group, rows, buffer.width
    if isinstance(op, HaloTransfer):
        rows = sum(extent.halos[op.route])
    if makes_slabs(op):
        return slabs, rows, slab_width
    return (1, rows, buffer.width) if isinstance(op, HaloTransfer) else (rows, buffer.width)


def itemsize_of(buffer: Buffer, extent: Extent) -> int:
    return {"working": extent.itemsize, "float64": 8, "bfloat16": 2, "int64": 8}[buffer.precision]


def bytes_of(buffer: Buffer, plan: Plan, extent: Extent) -> int:
    return prod(shape_of(buffer, plan, extent)) * itemsize_of(buffer, extent)


def partial_bytes(step: Step, extent: Extent) -> int:
    """The size of one chunk's partial sums. A backend with one chunk needs none."""
    if extent.batching.chunks == 1:
        return 0
    itemsize = 8 if isinstance(step.op, ops.ColumnSums) else extent.itemsize
    size = extent.count(step.output.rows) * step.output.width
    return size * itemsize if isinstance(step.op, ops.Reduction) else 0


def chunks_of(stage: Stage, extent: Extent) -> int:
    """The most chunks that a partition's rows are cut into for this sweep."""
    partials = sum(partial_bytes(step, extent) for step in stage.steps)
    affordable = max(extent.batching.threads, MOST_PARTIAL_BYTES // max(1, partials))
    wanted = chunks_for(extent.count(stage.rows), extent.batch(stage.rows))
    return min(extent.batching.chunks, affordable, wanted)


def chunks_for(rows: int, batch: int) -> int:
    """How many chunks are worth making. Several come in fours, to be shared out evenly."""
    chunks = max(1, -(-rows // min(batch, CHUNK_ROWS)))
    return chunks if chunks < 4 else round_up(chunks, 4)


def relation_scratch_shapes(plan: Plan, extent: Extent) -> list[tuple[int, ...]]:
    """Two batches for each thread, and a weight's partial gradient for each chunk."""
    rows = width = size = 0
    for step in plan.steps:
        if isinstance(step.op, NeighbourReduce) and isinstance(op := step.op.op, ops.ByRelation):
            projection = step.inputs[-1]
            inner = extent.count(projection.rows) // len(op.relations or ())
            rows, width = max(rows, extent.count(op.rows)), max(width, inner, projection.width)
            size = max(size, inner * projection.width * op.sums_all_edges)
    threads, chunks = extent.batching.threads, extent.batching.chunks
    affordable = max(threads, MOST_PARTIAL_BYTES // max(1, size * extent.itemsize))
    rows = min(rows, extent.batches[None], MOST_RELATION_BATCH)
    return [
        (threads, 2, rows, round_up(width, CPU_PADDING)),
        (min(chunks, affordable), size * (chunks > 1)),
    ]


def map_memory(plan: Plan, extent: Extent) -> MemoryMap:
    reuse, lives = Rewrite.REUSE in plan.request.rewrites, lives_of(plan, extent)
    stored = dict(lives.stored)
    for buffer, owner in lives.owners.items():
        stored[owner] = stored[owner]._replace(last=stored.pop(buffer).last)
    offsets, stored_bytes = _pack(stored, reuse)
    offsets |= {buffer: offsets[owner] for buffer, owner in lives.owners.items()}
    return MemoryMap(
        offsets, stored_bytes, *_pack(lives.batch, reuse), *_pack(lives.offloaded, reuse)
    )


def lives_of(plan: Plan, extent: Extent) -> Lives:
    """Find each buffer's lifetime. One that is overwritten ends with the stage before."""
    reuse = Rewrite.REUSE in plan.request.rewrites
    stored, owners, batch, offloaded = lives = Lives({}, {}, {}, {})
    last_stage, last_step = _last_uses(plan)
    for buffer in plan.buffers:
        if buffer.storage == "offloaded" and isinstance(buffer.op, ops.Features):
            offloaded[buffer] = Life(0, len(plan.stages), bytes_of(buffer, plan, extent))
    clock = 0
    for time, stage in enumerate(plan.stages):
        overwritten: set[Buffer] = set()
        for position, step in enumerate(stage.steps):
            out, nbytes = step.output, bytes_of(step.output, plan, extent)
            if out.storage == "batch":
                batch[out] = Life(clock, last_step[out], nbytes)
            elif out.storage == "offloaded":
                offloaded[out] = Life(time, last_stage[out], nbytes)
            elif isinstance(step.op, Transfer):
                early = isinstance(step.op, SliceTransfer)  # see `overlap.py`
                stored[out] = Life(max(0, time - early), last_stage[out], nbytes)
            elif out not in plan.gradients:
                stored[out] = Life(time, last_stage[out], nbytes)
                dead = (
                    source
                    for earlier in stage.steps[: position + 1]
                    for source in earlier.inputs
                    if last_stage[source] == time
                    and last_step[source] < clock + isinstance(step.op, Fused)
                    and source not in overwritten
                    and _same_rows(source, out, plan, extent)
                )
                if reuse and (source := next(dead, None)):
                    overwritten.add(source)
                    owners[out] = owners.get(source, source)
                    stored[source] = stored[source]._replace(last=time - 1)
            if partials := partial_bytes(step, extent) * chunks_of(stage, extent):
                stored[step] = Life(time, time, partials)
            clock += 1
    return lives


def _same_rows(source: Buffer, out: Buffer, plan: Plan, extent: Extent) -> bool:
    """Whether each row of `out` could be written over the same row of `source`."""
    shape = shape_of(out, plan, extent)
    if makes_slabs(out.op) and shape[::2] == (1, out.width):
        shape = shape[1:]
    return (
        source.storage == out.storage == "stored"
        and isinstance(out.rows, Nodes)
        and (source.rows, source.precision) == (out.rows, out.precision)
        and len(shape) == 2
        and shape == shape_of(source, plan, extent)
    )


def _last_uses(plan: Plan) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """The last stage that needs each buffer, and the last step, counted through the whole plan."""
    last_stage: dict[Buffer, int] = {}
    last_step: dict[Buffer, int] = {}
    made_in: dict[Buffer, Phase] = {}
    forever = set()
    held: dict[Buffer, Buffer] = {}  # by transfers whose results have yet to be read
    steps = ((time, stage, step) for time, stage in enumerate(plan.stages) for step in stage.steps)
    for clock, (time, stage, step) in enumerate(steps):
        made_in[step.output] = stage.phase
        released = [held.pop(source) for source in step.inputs if source in held]
        if isinstance(step.op, Transfer) and step.op.holds_last_input:
            held[step.output] = step.inputs[-1]
        for buffer in (*step.inputs, *released, step.output):
            last_stage[buffer], last_step[buffer] = time, clock
            if made_in.get(buffer) is Phase.CONSTANTS is not stage.phase:
                forever.add(buffer)
    # Results are read when their pass is over.
    evaluation_ends = sum(stage.phase not in (Phase.FORWARD, Phase.TRAIN) for stage in plan.stages)
    for result, buffer in plan.results.items():
        if (result.training and result.kind != "loss") or made_in.get(buffer) is Phase.CONSTANTS:
            forever.add(buffer)
        elif not result.training:
            last_stage[buffer] = max(last_stage.get(buffer, 0), evaluation_ends)
    return last_stage | dict.fromkeys(forever, len(plan.stages)), last_step


def _pack(lives: dict[Key, Life], reuse: bool) -> tuple[dict[Key, int], int]:
    """Offsets and total size: the largest first, each in the lowest gap free for its life."""
    offsets: dict[Key, int] = {}
    taken: list[tuple[int, int, int, int]] = []  # by offset
    for key, (first, last, nbytes) in sorted(lives.items(), key=lambda item: -item[1].nbytes):
        size, offset = round_up(nbytes, ALIGNMENT), 0
        for start, stop, since, until in taken:
            if stop > offset and (not reuse or (since <= last and first <= until)):
                if offset + size <= start:
                    break
                offset = stop
        offsets[key] = offset
        insort(taken, (offset, offset + size, first, last))
    return offsets, max((stop for _, stop, _, _ in taken), default=0)
