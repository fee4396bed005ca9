"""The `Backend` protocol on one GPU: each method picks a kernel and its launch shape."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from gnndask.backends.cuda.aggregation import SparseRows, multiply_rows, upload_rows
from gnndask.backends.cuda.arguments import (
    PackedEpilogue,
    contiguous,
    matrix,
    pack_epilogue,
    row_stride,
    typed,
)
from gnndask.backends.cuda.blas import Blas
from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.cuda.sources import C_TYPES, Kernel
from gnndask.backends.cuda.tuning import Tuning, blocks_for, lanes_for
from gnndask.backends.epilogue import Stage
from gnndask.backends.protocol import Array
from gnndask.graph.graph import SPLITS, Adjacency

MAP_ROWS = Kernel("map.cu", "map_rows")
STANDARDIZE = Kernel("standardize.cu", "standardize")
STANDARDIZE_GRADIENT = Kernel("standardize.cu", "standardize_gradient")
SOFTMAX_CROSS_ENTROPY = Kernel("loss.cu", "softmax_cross_entropy")
ADAM = Kernel("optimisers.cu", "adam")
SGD = Kernel("optimisers.cu", "sgd")
COLUMN_SUMS = {terms: Kernel("sums.cu", f"column_sums<{terms}>") for terms in (1, 2)}
COVARIANCE = {dtype: Kernel("sums.cu", f"covariance<{name}>") for dtype, name in C_TYPES.items()}
SUM_PARTIALS = {
    (partial, total): Kernel("sums.cu", f"sum_partials<{C_TYPES[partial]}, {C_TYPES[total]}>")
    for partial in C_TYPES
    for total in C_TYPES
}


class CudaBackend(Gpu):
    dtype: np.dtype = np.dtype(np.float32)
    lanes = 1
    chunks = 1
    batch_rows = 2**18

    def __init__(self, device: int = 0, tuning: Tuning | None = None) -> None:
        super().__init__(device)
        self.tuning = tuning or Tuning()
        self._salt = np.uint64(0)
        self._no_epilogue = pack_epilogue(())
        with self.active():
            self._blas = Blas()

    def epilogue(self, stages: Sequence[Stage]) -> PackedEpilogue:
        return pack_epilogue(stages)

    def edges(self, adjacency: Adjacency, sources: int) -> SparseRows:
        return upload_rows(self, self.tuning, adjacency, sources)

    def sparse(self, matrix: csr_array, input_rows: np.ndarray, transposed: bool) -> SparseRows:
        rows = matrix.T.tocsr() if transposed else matrix
        entries = Adjacency(rows.indptr, rows.indices, rows.data)
        return upload_rows(self, self.tuning, entries, rows.shape[1], input_rows, transposed)

    def begin_pass(self, salt: int) -> None:
        self._salt = np.uint64(salt)

    def map(
        self,
        source: Array,
        out: Array,
        epilogue: PackedEpilogue,
        start: int,
        index: Array | None = None,
    ) -> None:
        out = _only_slab(out) if out.ndim == 3 else out
        rows, padded_width = out.shape
        if out.size == 0:
            return
        block_quads = self.tuning.threads * self.tuning.quads_per_thread
        rows_per_block = max(block_quads // blocks_for(padded_width, 4), 1)
        self.launch(
            MAP_ROWS,
            (blocks_for(rows, rows_per_block),),
            self.tuning.threads,
            matrix(source),
            None if index is None else contiguous(index, np.int32),
            matrix(out),
            *_ints(start, rows, source.shape[1], padded_width, rows_per_block),
            epilogue.struct,
            self._salt,
        )

    def aggregate(
        self, edges: SparseRows, slabs: Array, out: Array, epilogue: PackedEpilogue, start: int
    ) -> None:
        multiply_rows(self, self.tuning, edges, _only_slab(slabs), out, start, epilogue, self._salt)

    def matmul(
        self, x: Array, weight: Array, out: Array, transposed: bool, wanted: Array | None = None
    ) -> None:
        self._blas.multiply(x, weight, out, transpose_b=transposed)

    def add_outer(self, x: Array, y: Array, out: Array) -> None:
        self._blas.multiply(x, y, out, transpose_a=True, accumulate=True)

    def sparse_matmul(
        self, sparse: SparseRows, dense: Array, out: Array, start: int, rate: float, number: int
    ) -> None:
        epilogue = self._no_epilogue
        multiply_rows(
            self, self.tuning, sparse, dense, out, start, epilogue, self._salt, rate, number
        )

    def standardize(self, x: Array, out: Array, epsilon: float) -> None:
        self._launch_on_rows(STANDARDIZE, (x, out), epsilon)

    def standardize_gradient(self, gradient: Array, x: Array, out: Array, epsilon: float) -> None:
        self._launch_on_rows(STANDARDIZE_GRADIENT, (gradient, x, out), epsilon)

    def _launch_on_rows(self, kernel: Kernel, arrays: tuple[Array, ...], epsilon: float) -> None:
        rows, width = arrays[0].shape
        group = lanes_for(blocks_for(width, 4))
        self.launch(
            kernel,
            (blocks_for(rows, self.tuning.threads // group),),
            self.tuning.threads,
            *(matrix(array) for array in arrays),
            *_ints(rows, width, group),
            np.float32(epsilon),
        )

    def add_column_sums(self, x: Array, y: Array | None, out: Array) -> None:
        rows, width = x.shape
        if x.size == 0:
            return
        terms = 1 if y is None else 2
        group = lanes_for(blocks_for(width, 4))
        blocks = self._reduction_blocks(rows, group)
        partials = self.scratch((terms, blocks, width), np.float64)
        self.launch(
            COLUMN_SUMS[terms],
            (blocks, blocks_for(width, 4 * group)),
            self.tuning.threads,
            matrix(x),
            matrix(x if y is None else y),
            *_ints(rows, width, group),
            partials,
        )
        self._sum_terms(partials, typed(out, np.float64), accumulate=True)

    def sum_partials(self, partials: Array, out: Array, accumulate: bool) -> None:
        terms = contiguous(partials).reshape(1, len(partials), out.size)
        self._sum_terms(terms, contiguous(out).reshape(1, out.size), accumulate)

    def _sum_terms(self, partials: Array, out: Array, accumulate: bool) -> None:
        """out[term, : size] = Σ partials[term, i], or +=."""
        terms, count, size = partials.shape
        self.launch(
            SUM_PARTIALS[partials.dtype, out.dtype],
            (blocks_for(size, self.tuning.threads), terms),
            self.tuning.threads,
            partials,
            np.int32(count),
            np.int64(size),
            out,
            np.int64(row_stride(out)),
            np.int32(accumulate),
        )

    def _reduction_blocks(self, rows: int, group: int) -> int:
        # At least a few rows to each group, so that small inputs leave few partial sums.
        rows_per_block = 4 * (self.tuning.threads // group)
        return min(blocks_for(rows, rows_per_block), self.tuning.reduction_blocks)

    def covariance(self, sums: Array, other_sums: Array, count: int, out: Array) -> None:
        width = out.shape[1]
        self.launch(
            COVARIANCE[out.dtype],
            (blocks_for(width, self.tuning.threads),),
            self.tuning.threads,
            *(contiguous(row, np.float64) for row in (sums[0], sums[1], other_sums[0])),
            np.float64(count),
            np.int32(width),
            out[0],
            out[1],
        )

    def softmax_cross_entropy(
        self,
        logits: Array,
        labels: Array,
        splits: Array,
        scale: float,
        gradient: Array | None,
        tally: Array,
    ) -> None:
        rows, classes = logits.shape
        if rows == 0:
            return
        group = lanes_for(blocks_for(classes, 8))
        blocks = self._reduction_blocks(rows, group)
        block_losses = self.scratch((len(SPLITS), blocks, 1), np.float64)
        self.launch(
            SOFTMAX_CROSS_ENTROPY,
            (blocks,),
            self.tuning.threads,
            typed(logits, np.float32),
            np.int64(row_stride(logits)),
            contiguous(labels, np.int32),
            contiguous(splits, np.uint8),
            *_ints(rows, classes, group),
            np.float32(scale),
            None if gradient is None else typed(gradient, np.float32),
            np.int64(0 if gradient is None else row_stride(gradient)),
            typed(tally, np.float64),
            np.int64(row_stride(tally)),
            block_losses,
        )
        self._sum_terms(block_losses, tally, accumulate=True)

    def adam(
        self,
        parameters: Array,
        gradient: Array,
        moments: Array,
        step_size: float,
        correction: float,
        beta1: float,
        beta2: float,
        epsilon: float,
        weight_decay: float,
    ) -> None:
        self._launch_on_parameters(
            ADAM,
            (parameters, gradient, moments[0], moments[1]),
            (step_size, correction, 1 - beta1, 1 - beta2, epsilon, weight_decay),
        )

    def sgd(
        self,
        parameters: Array,
        gradient: Array,
        velocity: Array,
        lr: float,
        momentum: float,
        weight_decay: float,
    ) -> None:
        self._launch_on_parameters(
            SGD, (parameters, gradient, velocity), (lr, momentum, weight_decay)
        )

    def _launch_on_parameters(
        self, kernel: Kernel, arrays: tuple[Array, ...], settings: tuple[float, ...]
    ) -> None:
        size = arrays[0].size
        self.launch(
            kernel,
            (blocks_for(size, self.tuning.threads),),
            self.tuning.threads,
            *(contiguous(array, np.float32) for array in arrays),
            np.int64(size),
            *(np.float32(setting) for setting in settings),
        )


def _only_slab(slabs: Array) -> Array:
    if slabs.shape[0] != 1:
        raise ValueError(f"a GPU holds rows in one slab, not {slabs.shape[0]}")
    return slabs[0]


def _ints(*values: int) -> list[np.int32]:
    """NumPy refuses a value that does not fit, so no size ever wraps."""
    return [np.int32(int(value)) for value in values]
