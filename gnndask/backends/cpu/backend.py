"""The CPU's side of the backend protocol.

A method that may be recorded touches arrays only through kernels and `enqueue`: see `jit.py`.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from gnndask.backends import dropout, host_memory
from gnndask.backends.cpu import (
    aggregate,
    attention,
    attention_projection,
    loss,
    maxima,
    messages,
    optimizers,
    pointwise,
    products,
    recording,
    relation_rows,
    row_wise,
    source_blocks,
    sparse_features,
    sums,
)
from gnndask.backends.cpu.aggregate import CpuEdges
from gnndask.backends.cpu.compressed import CpuCompressor
from gnndask.backends.cpu.jit import address, aligned_bytes, enqueue, matrix
from gnndask.backends.cpu.pairs import PairKernels
from gnndask.backends.cpu.pointwise import CpuEpilogue
from gnndask.backends.cpu.sparse_features import CpuSparse
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.cpu.vector import LANES
from gnndask.backends.disk_offload import DiskOffload
from gnndask.backends.epilogue import EpilogueOp
from gnndask.backends.protocol import Attention, Link, Messages, RunBatch, Side, Staged
from gnndask.backends.relational import RelationalKernels
from gnndask.graph.graph import Adjacency

Sides = Sequence[Side]
Own = Sequence[np.ndarray]

COMPILER_BYTES = 160 << 20  # what compiling the kernels leaves in a process, in a first run
THREAD_BYTES = 8 << 20  # a thread's stack, which holds its scratch for products
CACHED_ROWS = 256  # the most in a batch that is replayed natively
FLAT_PIECE = 1 << 15  # elements of a flat array that are worth handing to a thread


class CpuBackend(CpuCompressor, PairKernels, RelationalKernels):
    """The `Backend` on the host's cores, whose arrays are NumPy's."""

    name = "cpu"
    batch_rows = 1024  # for a sweep that goes through Python, as one that offloads does
    link: Link | None = None

    def __init__(self, threads: int = 1, dtype: DTypeLike = np.float32) -> None:
        self.dtype = np.dtype(dtype)
        self.threads = threads
        self.chunks = max(32, 4 * threads)
        self._pool = ThreadPool(threads)
        self._carried = source_blocks.CarriedSums()
        self._zero: Any = self.dtype.type(0)
        self._pass_salt = np.zeros(1, np.uint64)
        self._salt = address(self._pass_salt)

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def free_bytes(self) -> int:
        return host_memory.available_bytes()

    def reserved_bytes(self, batch_bytes: int) -> int:
        return COMPILER_BYTES + self.threads * THREAD_BYTES

    def edge_bytes(self, rows: int, edges: int, weighted: bool) -> int:
        lists = 8 * rows + (4 + self.dtype.itemsize * weighted) * edges
        return lists + source_blocks.most_bytes(rows, edges)

    def open_offload(
        self, nbytes: int, batch_bytes: int, scratch: Path | None, memory_limit: int | None = None
    ) -> DiskOffload:
        return DiskOffload(nbytes, scratch)

    def allocate(self, nbytes: int) -> np.ndarray:
        return aligned_bytes(nbytes)

    def upload(self, host: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(host)

    def write(self, array: np.ndarray, host: np.ndarray) -> None:
        array[...] = host

    write_scalars = write

    def read(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    def zero(self, array: np.ndarray) -> None:
        sums.clear(address(array), array.nbytes)

    def run_chunks(self, run: Callable[[int, int], None], chunks: int) -> None:
        self._pool.run(run, chunks)

    def run_batches(
        self, run: RunBatch, cuts: Sequence[int], batch: int, begin: Callable[[int], None]
    ) -> None:
        native = min(batch, CACHED_ROWS)
        recording.run_batches(self._pool, run, cuts, native, begin, batch, threads_alike=False)

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        return recording.Recording(self._pool, work)

    def enqueue(self, function: Callable[..., object], *arguments: Any) -> None:
        enqueue(function, *arguments)

    def mark(self) -> float:
        return time.perf_counter()

    def seconds(self, first: float, second: float) -> float:
        return second - first

    def staging(self, array: np.ndarray) -> np.ndarray:
        return array

    def stage_out(self, staged: Staged) -> Future[None]:
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def stage_in(self, staged: Staged, after: None) -> None:
        """The network has written straight into the array."""

    def epilogue(self, ops: Sequence[EpilogueOp]) -> CpuEpilogue:
        return pointwise.encode(ops, self.dtype)

    def edges(self, adjacency: Adjacency, sources: int) -> CpuEdges:
        return aggregate.encode(adjacency, sources, self.dtype)

    def sparse(self, matrix: csr_array, input_rows: np.ndarray, transposed: bool) -> CpuSparse:
        return sparse_features.encode(matrix, input_rows, transposed, self.dtype)

    def begin_pass(self, salt: int) -> None:
        self._pass_salt[0] = salt

    def map(
        self,
        source: np.ndarray,
        out: np.ndarray,
        epilogue: CpuEpilogue,
        start: int,
        index: np.ndarray | None = None,
    ) -> None:
        width = source.shape[1]
        pieces = out.shape[-1] if out.ndim == 3 else width, LANES, LANES * out.itemsize
        if out.ndim == 3 and len(out) > 1:
            pieces = len(out) * out.shape[2], out.shape[2], out.strides[0]
        pointwise.map_rows(
            self._zero,
            matrix(source),
            address(index),
            matrix(out),
            pieces,
            out.shape[-2],
            width,
            epilogue.table,
            self._salt,
            start,
        )

    def map_and_sum(
        self,
        source: np.ndarray,
        out: np.ndarray,
        epilogue: CpuEpilogue,
        start: int,
        index: np.ndarray | None,
        *summing: Any,
    ) -> None:
        self.map(source, out, epilogue, start, index)
        self.add_column_sums(out, *summing)

    def aggregate(
        self, edges: CpuEdges, slabs: np.ndarray, out: np.ndarray, epilogue: CpuEpilogue, start: int
    ) -> None:
        given = edges, slabs, out, epilogue, self._salt, start
        aggregate.aggregate(self._pool, self._carried, self._zero, *given)

    def matmul(
        self,
        x: np.ndarray,
        weight: np.ndarray,
        out: np.ndarray,
        transposed: bool,
        wanted: np.ndarray | None = None,
    ) -> None:
        products.matmul(x, weight, out, transposed, wanted)

    def add_weight_gradient(
        self, x: np.ndarray, y: np.ndarray, out: np.ndarray, clear: bool = False
    ) -> None:
        if clear:
            self.zero(out)
        products.add_weight_gradient(x, y, out)

    def sparse_matmul(
        self,
        sparse: CpuSparse,
        dense: np.ndarray,
        out: np.ndarray,
        start: int,
        rate: float,
        number: int,
    ) -> None:
        sparse_features.sparse_matmul(
            self._zero,
            sparse.entries,
            sparse.transposed,
            matrix(dense),
            matrix(out),
            start,
            *out.shape,
            (self._salt, number, dropout.threshold(rate)),
            1 / (1 - rate),
        )

    def sum_neighbours(self, sides: Sides, out: np.ndarray, start: int) -> None:
        for number, side in enumerate(sides):
            given = side.edges.lists, matrix(side.rows[0]), matrix(out), *out.shape, start
            relation_rows.sum_neighbours(self._zero, *given, number > 0)

    def take_rows(self, source: np.ndarray, out: np.ndarray, index: np.ndarray, start: int) -> None:
        given = matrix(out), matrix(source), address(index), *out.shape, start
        relation_rows.move_rows(self._zero, *given, False)

    def add_to_rows(
        self, source: np.ndarray, out: np.ndarray, index: np.ndarray, start: int
    ) -> None:
        given = matrix(source), matrix(out), address(index), *source.shape, start
        relation_rows.move_rows(self._zero, *given, True)

    def row_wise(self, name: str, settings: Sequence[float], *matrices: np.ndarray) -> None:
        getattr(row_wise, name)(self._zero, *map(matrix, matrices), *matrices[0].shape, *settings)

    def add_column_sums(
        self, x: np.ndarray, y: np.ndarray | None, out: np.ndarray, clear: bool = False
    ) -> None:
        if clear:
            for terms in out[: 1 if y is None else 2]:
                self.zero(terms)
        sums.add_column_sums(self._zero, matrix(x), matrix(y), matrix(out), *x.shape)

    def softmax_cross_entropy(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        splits: np.ndarray,
        scale: float,
        gradient: np.ndarray | None,
        metric_sums: np.ndarray,
        weights: np.ndarray,
        form: tuple[float, float] = (0.0, 0.0),
        predicted: np.ndarray | None = None,
    ) -> None:
        loss.softmax_cross_entropy(
            self._zero,
            matrix(logits),
            address(labels),
            address(splits),
            float(scale),
            matrix(gradient),
            matrix(metric_sums),
            address(weights),
            *map(float, form),
            matrix(predicted),
            *logits.shape,
        )

    def _columnwise_loss(
        self,
        kernel: Callable[..., None],
        outputs: np.ndarray,
        targets: np.ndarray,
        splits: np.ndarray,
        scale: float,
        gradient: np.ndarray | None,
        metric_sums: np.ndarray,
        weights: np.ndarray,
        form: tuple[float, float],
    ) -> None:
        kernel(
            self._zero,
            matrix(outputs),
            matrix(targets),
            address(splits),
            float(scale),
            matrix(gradient),
            matrix(metric_sums),
            matrix(weights.reshape(1, -1)),
            *map(float, form),
            *outputs.shape,
        )

    def binary_cross_entropy(
        self,
        logits: np.ndarray,
        targets: np.ndarray,
        splits: np.ndarray,
        scale: float,
        gradient: np.ndarray | None,
        metric_sums: np.ndarray,
        weights: np.ndarray,
        form: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        given = splits, scale, gradient, metric_sums, weights, form
        self._columnwise_loss(loss.binary_cross_entropy, logits, targets, *given)

    def squared_error(
        self,
        outputs: np.ndarray,
        targets: np.ndarray,
        splits: np.ndarray,
        scale: float,
        gradient: np.ndarray | None,
        metric_sums: np.ndarray,
        weights: np.ndarray,
        form: tuple[float, float] = (np.inf, 1.0),
    ) -> None:
        given = splits, scale, gradient, metric_sums, weights, form
        self._columnwise_loss(loss.squared_error, outputs, targets, *given)

    def pool_members(self, logits: np.ndarray, out: np.ndarray, exclusive: bool) -> None:
        pool = loss.pool_softmaxes if exclusive else loss.pool_sigmoids
        members, lowest = logits.shape[1] // out.shape[1], np.finfo(self._zero).min
        pool(self._zero, matrix(logits), matrix(out), *out.shape, members, lowest)

    def sum_partials(self, partials: np.ndarray, out: np.ndarray, accumulate: bool) -> None:
        flat, total = partials.reshape(len(partials), out.size), out.reshape(1, -1)

        def run(span: slice) -> None:
            some = flat[:, span]
            sums.sum_partials(matrix(some), matrix(total[:, span]), *some.shape, bool(accumulate))

        self._in_spans(run, out.size, max(256, 4 * FLAT_PIECE // max(1, len(partials))))

    def _in_spans(self, run: Callable[[slice], None], size: int, span: int = FLAT_PIECE) -> None:
        """Share out the elements of flat arrays."""
        cuts = [*range(0, size, max(span, size // self.chunks) // LANES * LANES), size]
        recording.run_batches(self._pool, lambda a, b, *_: run(slice(a, b)), cuts, size)

    def covariance(self, own: np.ndarray, others: np.ndarray, count: int, out: np.ndarray) -> None:
        given = matrix(own), address(others), count, matrix(out), out.shape[1]
        sums.covariance(out.dtype.type(0), *given)

    def adam(
        self, parameters: np.ndarray, gradient: np.ndarray, moments: np.ndarray, scalars: np.ndarray
    ) -> None:
        self._descend(optimizers.adam, (parameters, gradient, *moments[:2]), scalars)

    def sgd(
        self, parameters: np.ndarray, gradient: np.ndarray, moments: np.ndarray, scalars: np.ndarray
    ) -> None:
        self._descend(optimizers.sgd, (parameters, gradient, moments[0]), scalars)

    def _descend(self, kernel: Any, arrays: Sequence[np.ndarray], scalars: np.ndarray) -> None:
        def run(span: slice) -> None:
            starts = (address(array[span]) for array in arrays)
            kernel(self._zero, *starts, address(scalars), span.stop - span.start)

        self._in_spans(run, len(arrays[0]))

    def clip_scale(self, squares: np.ndarray, limit: float, scale: np.ndarray) -> None:
        given = address(squares), squares.size, float(limit), address(scale)
        sums.clip_scale(scale.dtype.type(0), *given)

    def attention_statistics(
        self, sides: Sides, own: Own, out: np.ndarray, start: int, how: Attention
    ) -> None:
        attention.run(self._pool, attention.STATISTICS, sides, own, out, start, how, self._salt)

    def attend(self, sides: Sides, own: Own, out: np.ndarray, start: int, how: Attention) -> None:
        attention.run(self._pool, attention.ATTEND, sides, own, out, start, how, self._salt)

    def attend_target_gradient(
        self, sides: Sides, own: Own, out: np.ndarray, start: int, how: Attention
    ) -> None:
        attention.run(
            self._pool, attention.TARGET_GRADIENT, sides, own, out, start, how, self._salt
        )

    def attend_source_gradient(
        self, sides: Sides, own: Own, out: np.ndarray, start: int, how: Attention
    ) -> None:
        attention.run(
            self._pool, attention.SOURCE_GRADIENT, sides, own, out, start, how, self._salt
        )

    def attend_projection_gradient(
        self, sides: Sides, own: Own, out: np.ndarray, start: int, how: Attention
    ) -> None:
        attention_projection.run(self._pool, sides, own, out, start, how, self._salt)

    def sum_messages(
        self, sides: Sides, own: Own, out: np.ndarray, start: int, how: Messages
    ) -> None:
        messages.run(self._pool, messages.SUM, sides, own, out, start, how)

    def message_gradient(
        self, sides: Sides, own: Own, out: np.ndarray, start: int, how: Messages
    ) -> None:
        messages.run(self._pool, messages.GRADIENT, sides, own, out, start, how)

    def message_projection_gradient(
        self, sides: Sides, own: Own, out: np.ndarray, start: int, how: Messages
    ) -> None:
        messages.run(self._pool, messages.PROJECTION_GRADIENT, sides, own, out, start, how)

    def maximum(self, sides: Sides, own: Own, out: np.ndarray, start: int) -> None:
        maxima.run(self._pool, maxima.MAXIMUM, sides, own, out, start)

    def share_among_ties(self, sides: Sides, own: Own, out: np.ndarray, start: int) -> None:
        maxima.run(self._pool, maxima.SHARES, sides, own, out, start)

    def maximum_gradient(self, sides: Sides, own: Own, out: np.ndarray, start: int) -> None:
        maxima.run(self._pool, maxima.GRADIENT, sides, own, out, start)
