"""The CPU's side of the backend protocol."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from gnndask.backends import dropout, host_memory
from gnndask.backends.cpu import (
    aggregate,
    attention,
    loss,
    maxima,
    optimizers,
    pointwise,
    row_wise,
    sparse_features,
    sums,
)
from gnndask.backends.cpu.aggregate import CpuEdges
from gnndask.backends.cpu.jit import address, aligned_bytes, matrix
from gnndask.backends.cpu.pointwise import CpuEpilogue
from gnndask.backends.cpu.products import Products
from gnndask.backends.cpu.sparse_features import CpuSparse
from gnndask.backends.cpu.threads import ThreadPool, serial_blas
from gnndask.backends.disk_offload import DiskOffload
from gnndask.backends.epilogue import EpilogueOp
from gnndask.backends.protocol import Attention, Side
from gnndask.graph.graph import Adjacency

Sides = Sequence[Side]
Own = Sequence[np.ndarray]

COMPILER_BYTES = 160 << 20  # what compiling the kernels leaves in a process, in a first run
THREAD_BYTES = 8 << 20  # a thread's stack, and its scratch for products


class CpuBackend:
    """The `Backend` on the host's cores, whose arrays are NumPy's."""

    name = "cpu"
    # Few enough to stay in the cache, and enough that threads seldom meet at the GIL.
    batch_rows = 1024

    def __init__(self, threads: int = 1, dtype: DTypeLike = np.float32) -> None:
        self.dtype = np.dtype(dtype)
        self.threads = threads
        self.chunks = max(32, 4 * threads)
        self._pool = ThreadPool(threads)
        self._zero: Any = self.dtype.type(0)
        self._salt = 0
        self._products = Products(self.dtype)

    def active(self) -> AbstractContextManager[object]:
        return serial_blas()

    def free_bytes(self) -> int:
        return host_memory.available_bytes()

    def reserved_bytes(self, batch_bytes: int) -> int:
        return COMPILER_BYTES + self.threads * THREAD_BYTES

    def edge_bytes(self, rows: int, edges: int, weighted: bool) -> int:
        return 8 * rows + (4 + self.dtype.itemsize * weighted) * edges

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
        array.fill(0)

    def run_chunks(self, run: Callable[[int, int], None], chunks: int) -> None:
        self._pool.run(run, chunks)

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        return work

    def enqueue(self, function: Callable[..., object], *arguments: Any) -> None:
        function(*arguments)

    def mark(self) -> float:
        return time.perf_counter()

    def seconds(self, first: float, second: float) -> float:
        return second - first

    def staging(self, array: np.ndarray) -> np.ndarray:
        return array

    def stage_out(self, array: np.ndarray, staging: np.ndarray) -> Future[None]:
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def stage_in(self, array: np.ndarray, staging: np.ndarray) -> None:
        """The network has written straight into the array."""

    def epilogue(self, ops: Sequence[EpilogueOp]) -> CpuEpilogue:
        return pointwise.encode(ops)

    def edges(self, adjacency: Adjacency, sources: int) -> CpuEdges:
        return aggregate.encode(adjacency, self.dtype)

    def sparse(self, matrix: csr_array, input_rows: np.ndarray, transposed: bool) -> CpuSparse:
        return sparse_features.encode(matrix, input_rows, transposed, self.dtype)

    def begin_pass(self, salt: int) -> None:
        self._salt = int(np.uint64(salt).view(np.int64))  # one integer type for the kernels

    def map(
        self,
        source: np.ndarray,
        out: np.ndarray,
        epilogue: CpuEpilogue,
        start: int,
        index: np.ndarray | None = None,
    ) -> None:
        width = source.shape[1]
        slabs = (len(out), out.shape[2], out.strides[0]) if out.ndim == 3 else (1, width, 0)
        pointwise.map_rows(
            self._zero,
            matrix(source),
            address(index),
            matrix(out),
            slabs,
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
        aggregate.aggregate(
            self._pool, self._zero, edges, slabs, out, epilogue.table, self._salt, start
        )

    def matmul(
        self,
        x: np.ndarray,
        weight: np.ndarray,
        out: np.ndarray,
        transposed: bool,
        wanted: np.ndarray | None = None,
    ) -> None:
        self._products.matmul(x, weight, out, transposed, wanted)

    def add_weight_gradient(
        self, x: np.ndarray, y: np.ndarray, out: np.ndarray, clear: bool = False
    ) -> None:
        if clear:
            out.fill(0)
        self._products.add_weight_gradient(x, y, out)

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

    def row_wise(self, name: str, settings: Sequence[float], *matrices: np.ndarray) -> None:
        getattr(row_wise, name)(self._zero, *map(matrix, matrices), *matrices[0].shape, *settings)

    def add_column_sums(
        self, x: np.ndarray, y: np.ndarray | None, out: np.ndarray, clear: bool = False
    ) -> None:
        if clear:
            out[: 1 if y is None else 2] = 0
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

    # The next two are the size of the parameters, not of the graph, so NumPy is quick enough.
    # A run that diverges is stopped by its loss, not by NumPy's warnings.

    @np.errstate(all="ignore")
    def sum_partials(self, partials: np.ndarray, out: np.ndarray, accumulate: bool) -> None:
        if partials.dtype != out.dtype:
            partials = partials.sum(axis=0, keepdims=True)  # a few columns, in float64
        if not accumulate:
            out.fill(0)
        for partial in partials:
            out += partial

    @np.errstate(all="ignore")
    def covariance(self, own: np.ndarray, others: np.ndarray, count: int, out: np.ndarray) -> None:
        out[0] = own[0] / count
        out[1] = (own[1] - own[0] * others[0] / count) / count

    def adam(
        self, parameters: np.ndarray, gradient: np.ndarray, moments: np.ndarray, scalars: np.ndarray
    ) -> None:
        optimizers.adam(parameters, gradient, moments[0], moments[1], scalars)

    def sgd(
        self, parameters: np.ndarray, gradient: np.ndarray, moments: np.ndarray, scalars: np.ndarray
    ) -> None:
        optimizers.sgd(parameters, gradient, moments[0], scalars)

    @np.errstate(all="ignore")
    def clip_scale(self, squares: np.ndarray, limit: float, scale: np.ndarray) -> None:
        scale *= np.minimum(1, limit / (scale * np.sqrt(squares.sum()) + 1e-6))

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

    def maximum(self, sides: Sides, own: Own, out: np.ndarray, start: int) -> None:
        maxima.run(self._pool, maxima.MAXIMUM, sides, own, out, start)

    def share_among_ties(self, sides: Sides, own: Own, out: np.ndarray, start: int) -> None:
        maxima.run(self._pool, maxima.SHARES, sides, own, out, start)

    def maximum_gradient(self, sides: Sides, own: Own, out: np.ndarray, start: int) -> None:
        maxima.run(self._pool, maxima.GRADIENT, sides, own, out, start)
