"""Launches of attention, maxima and messages: the reductions of `kernels/neighbourhoods.cuh`."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partialmethod
from typing import NamedTuple

import numpy as np

from gnndask.backends.cuda.arguments import (
    address,
    dropout,
    ints,
    matrix,
    row_stride,
    typed,
)
from gnndask.backends.cuda.sources import Kernel
from gnndask.backends.cuda.structs import pack
from gnndask.backends.cuda.sums import SumKernels
from gnndask.backends.cuda.tuning import MIN_LANES, WARP, Tuning, blocks_for, lanes_for
from gnndask.backends.cuda.vectors import FLOAT32_VECTOR, RAGGED_VECTOR, Vector, vector_for
from gnndask.backends.protocol import Array, Attention, Messages, Side

STATISTICS_LANES = 8  # to a head: they load a sector of neighbours at once
PROJECTION_BYTES = 64 << 20  # for the warps' partial gradients of a projection


class EdgeReduction(NamedTuple):
    """A CUDA struct that reduces over a row's edges, and what its launch needs."""

    file: str
    name: str
    vectors: int  # how many of a side's matrices, from the first, are read a vector at a time
    state: int  # the floats that a lane accumulates

    def kernel(self, vector: Vector) -> Kernel:
        vector = vector if self.vectors else FLOAT32_VECTOR
        return Kernel(self.file, f"reduce_neighbourhoods<{self.name}, {vector.name}>")


STATISTICS = EdgeReduction("attention.cu", "Statistics", vectors=0, state=2)
ATTEND = EdgeReduction("attention.cu", "Attend", vectors=1, state=4)
TARGET_GRADIENT = EdgeReduction("attention.cu", "TargetGradient", vectors=1, state=3)
SOURCE_GRADIENT = EdgeReduction("attention.cu", "SourceGradient", vectors=1, state=5)
MAXIMUM = EdgeReduction("maxima.cu", "Maximum", vectors=1, state=4)
SHARE_AMONG_TIES = EdgeReduction("maxima.cu", "ShareAmongTies", vectors=1, state=4)
MAXIMUM_GRADIENT = EdgeReduction("maxima.cu", "MaximumGradient", vectors=2, state=4)
SUM_MESSAGES = EdgeReduction("messages.cu", "SumMessages", vectors=1, state=4)
MESSAGE_GRADIENT = EdgeReduction("messages.cu", "MessageGradient", vectors=1, state=4)
# For edges that have a value or a weight
VALUED = {
    plain: plain._replace(name=f"Valued{plain.name}")
    for plain in (STATISTICS, ATTEND, TARGET_GRADIENT, SOURCE_GRADIENT)
}
ATTEND_PROJECTION_GRADIENT = Kernel("attention.cu", "attend_projection_gradient")
MESSAGE_PROJECTION_GRADIENT = Kernel("messages.cu", "message_projection_gradient")


class RowTaskKind(IntEnum):
    """What the tasks of a launch are."""

    PIECES = 0
    SHORT_ROWS = 1
    LONG_ROWS = 2


class Columns(NamedTuple):
    """How a row's columns are shared out: `group` lanes to a head, and some heads to a sweep."""

    width: int
    heads: int
    head_width: int
    heads_per_sweep: int
    group: int
    tiles: int  # of a head, each with a quad to a lane

    @property
    def sweeps(self) -> int:
        return blocks_for(self.heads, self.heads_per_sweep)


def share_columns(width: int, how: Attention | None, tuning: Tuning) -> Columns:
    """Share out attention's heads, or else blocks of independent columns, as if they were heads."""
    if how and width % how.heads:
        raise ValueError(f"{how.heads} heads cannot share {width} columns")
    head_width = width // how.heads if how else min(width, 4 * tuning.lanes_per_row)
    return _share(width, head_width, tuning)


def _share(width: int, head_width: int, tuning: Tuning, lanes: int = MIN_LANES) -> Columns:
    heads = blocks_for(width, head_width)
    sweeps = blocks_for(heads, max(4 * tuning.lanes_per_row // head_width, 1))
    group = lanes_for(blocks_for(head_width, 4), lanes, tuning.lanes_per_row)
    tiles = blocks_for(head_width, 4 * group)
    return Columns(width, heads, head_width, blocks_for(heads, sweeps), group, tiles)


def projection_blocks(projection_size: int, edges: int, tuning: Tuning) -> int:
    """The blocks that sum a projection's gradient, each of whose warps has a partial sum."""
    warps = tuning.threads // WARP
    wanted = min(blocks_for(edges, 64 * warps), tuning.reduction_blocks)
    return max(1, min(wanted, PROJECTION_BYTES // (4 * projection_size * warps)))


class NeighbourhoodKernels(SumKernels):
    """The part of `CudaBackend` that computes attention, maxima and messages."""

    def _reduce(
        self,
        reduction: EdgeReduction,
        sides: Sequence[Side],
        own: Sequence[Array],
        out: Array,
        start: int,
        settings: Attention | Messages | None = None,
    ) -> None:
        if len(out) == 0:
            return
        how = settings if isinstance(settings, Attention) else None
        if how and reduction is STATISTICS:  # they are those of the weights before dropout
            settings = how = how._replace(rate=0.0)
            columns = _share(how.heads, 1, self.tuning, STATISTICS_LANES)
        else:
            columns = share_columns((sides[0].rows[0] if how else out).shape[1], how, self.tuning)
        stop = start + len(out)
        _check_rows(sides, own, start, stop, needs_input_rows=how is not None and how.rate > 0)
        whole_quads = columns.head_width % 4 == 0
        vectors = {vector_for(x, columns.width) for s in sides for x in s.rows[: reduction.vectors]}
        aligned = whole_quads and vectors == {FLOAT32_VECTOR}
        if how and (how.projection is not None or sides[0].edges.weights is not None):
            reduction = VALUED[reduction]
        kernel = reduction.kernel(FLOAT32_VECTOR if aligned else RAGGED_VECTOR)
        job = self._pack_job(sides, own, out, start, len(out), columns, settings)

        def launch(
            kind: RowTaskKind, packed: list[np.ndarray], tasks: Array, first: int = 0
        ) -> None:
            job["sides"][: len(packed)], job["side_count"] = packed, len(packed)
            threads = self.tuning.aggregate_threads
            blocks = blocks_for(len(tasks) * columns.heads_per_sweep * columns.group, threads)
            grid = blocks, columns.sweeps
            self.launch(kernel, grid, threads, job, tasks, *ints(len(tasks), first, kind))

        pieces = [len(side.edges.pieces) for side in sides]
        lanes = columns.heads * columns.tiles * columns.group
        states = self.scratch((sum(pieces), lanes, reduction.state), np.float32)
        packed = [_pack_side(side, states[sum(pieces[:i]) :]) for i, side in enumerate(sides)]
        for side, alone in zip(sides, packed, strict=True):
            wanted = side.edges.piece_range(start, stop)
            launch(RowTaskKind.PIECES, [alone], side.edges.pieces[wanted], wanted.start)
        launch(RowTaskKind.SHORT_ROWS, packed, sides[0].edges.tasks_of(start, stop))
        launch(RowTaskKind.LONG_ROWS, packed, sides[0].edges.joins_of(start, stop))

    attention_statistics = partialmethod(_reduce, STATISTICS)
    attend = partialmethod(_reduce, ATTEND)
    attend_target_gradient = partialmethod(_reduce, TARGET_GRADIENT)
    attend_source_gradient = partialmethod(_reduce, SOURCE_GRADIENT)
    maximum = partialmethod(_reduce, MAXIMUM)
    share_among_ties = partialmethod(_reduce, SHARE_AMONG_TIES)
    maximum_gradient = partialmethod(_reduce, MAXIMUM_GRADIENT)
    sum_messages = partialmethod(_reduce, SUM_MESSAGES)
    message_gradient = partialmethod(_reduce, MESSAGE_GRADIENT)

    def _sum_into_projection(
        self,
        kernel: Kernel,
        sides: Sequence[Side],
        own: Sequence[Array],
        out: Array,
        start: int,
        settings: Attention | Messages,
    ) -> None:
        how, rows = settings if isinstance(settings, Attention) else None, len(own[0])
        _check_rows(sides, own, start, start + rows, how is not None and how.rate > 0)
        columns = share_columns(sides[0].rows[0].shape[1], how, self.tuning)
        threads, edges = self.tuning.threads, sum(len(side.edges.sources) for side in sides)
        blocks = projection_blocks(out.size, edges, self.tuning)
        partials = self.scratch((blocks * threads // WARP, out.size), np.float32)
        self.zero(partials)
        job = self._pack_job(sides, own, partials, start, rows, columns, settings)
        for side in sides:
            job["sides"][0], tasks = (
                _pack_side(side, None),
                side.edges.tasks_of(start, start + rows),
            )
            given = tasks, np.int32(len(tasks)), side.edges.pieces, np.int32(len(out))
            self.launch(kernel, (blocks,), threads, job, *given)
        self.sum_partials(partials, out, accumulate=True)

    attend_projection_gradient = partialmethod(_sum_into_projection, ATTEND_PROJECTION_GRADIENT)
    message_projection_gradient = partialmethod(_sum_into_projection, MESSAGE_PROJECTION_GRADIENT)

    def _pack_job(
        self,
        sides: Sequence[Side],
        own: Sequence[Array],
        out: Array,
        start: int,
        rows: int,
        columns: Columns,
        settings: Attention | Messages | None,
    ) -> np.ndarray:
        job, whole_quads = pack("Neighbourhoods"), columns.head_width % 4 == 0
        job["start"], job["rows"], job["columns"] = start, rows, columns
        for position, array in enumerate(own):
            job["own"][position] = matrix(typed(array, np.float32), whole_quads)
        job["out"] = matrix(typed(out, np.float32), whole_quads)
        if isinstance(settings, Attention):
            job["attention"] = self._pack_attention(settings)
        elif settings is not None:
            job["rectified"] = settings.rectified
        if settings is not None and (projection := settings.projection) is not None:
            features = sides[0].attributes.features
            job["projection"] = matrix(typed(projection, np.float32), whole_quads)
            job["feature_count"] = 0 if features is None else features.shape[1]
        return job

    def _pack_attention(self, how: Attention) -> np.ndarray:
        numbers = address(self.table(how.numbers), np.uint32) if how.rate > 0 else 0
        salt, drops = address(self.salt, np.uint64), dropout(how.input_rows, how.rate, 0)
        return pack("Attention", how.slope, how.member_heads, how.first_head, numbers, salt, drops)


def _check_rows(
    sides: Sequence[Side], own: Sequence[Array], start: int, stop: int, needs_input_rows: bool
) -> None:
    """Refuse arrays that are too short, since a kernel would read past their end in silence."""
    if any(len(array) < stop - start for array in own):
        raise ValueError(f"every own matrix needs {stop - start} rows")
    for side in sides:
        rows, neighbours = side.edges.shape
        if stop > rows or any(len(array) < neighbours for array in side.rows):
            shapes = [array.shape for array in side.rows]
            raise ValueError(f"rows {start} to {stop} of {side.edges.shape} cannot read {shapes}")
        if needs_input_rows and side.input_rows is None:
            raise ValueError("dropout needs each row's number in the input")


def _pack_side(side: Side, piece_states: Array | None) -> np.ndarray:
    packed, edges = pack("Side"), side.edges
    packed["neighbours"] = address(edges.sources, np.int32)
    packed["tasks"] = address(edges.tasks, np.int64)
    packed["joins"] = address(edges.joins, np.int64)
    packed["task_of_row"] = address(edges.task_of_row, np.int32)
    packed["piece_states"] = address(piece_states, np.float32)
    packed["input_rows"] = address(side.input_rows, np.int32)
    packed["weights"] = address(edges.weights, np.float32)
    packed["features"] = address(side.attributes.features, np.float32)
    packed["relations"] = address(side.attributes.relations, np.int32)
    for position, array in enumerate(side.rows):
        packed["rows"][position] = typed(array, np.float32).data.ptr, 4 * row_stride(array)
    return packed
