"""The `Backend` protocol on one GPU: each method picks a kernel and its launch shape."""

from collections.abc import Sequence
from functools import partialmethod
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from gnndask.backends.cuda import counting
from gnndask.backends.cuda.aggregation import multiply_rows
from gnndask.backends.cuda.arguments import PackedEpilogue, contiguous, ints, matrix, pack_epilogue
from gnndask.backends.cuda.blas import Blas
from gnndask.backends.cuda.losses import LossKernels
from gnndask.backends.cuda.maps import only_slab
from gnndask.backends.cuda.neighbourhoods import NeighbourhoodKernels
from gnndask.backends.cuda.offload_space import open_offload
from gnndask.backends.cuda.pairs import PairKernels
from gnndask.backends.cuda.relation_rows import RelationRowKernels
from gnndask.backends.cuda.scores import ScoreKernels
from gnndask.backends.cuda.sources import Kernel
from gnndask.backends.cuda.sparse_rows import SparseRows, upload_rows
from gnndask.backends.cuda.tuning import WARP, Tuning, blocks_for, lanes_for
from gnndask.backends.protocol import Array
from gnndask.graph.graph import Adjacency

ADAM = Kernel("optimisers.cu", "adam")
SGD = Kernel("optimisers.cu", "sgd")
CLIP_SCALE = Kernel("optimisers.cu", "clip_scale")


class CudaBackend(LossKernels, NeighbourhoodKernels, PairKernels, RelationRowKernels, ScoreKernels):
    """The `Backend` on one GPU, whose arrays are CuPy's."""

    dtype: np.dtype = np.dtype(np.float32)
    threads = 1  # of the host
    chunks = 1
    batch_rows = 2**18

    edges = upload_rows
    epilogue = staticmethod(pack_epilogue)
    open_offload = open_offload
    sparse_matmul = multiply_rows

    def __init__(self, device: int = 0, tuning: Tuning | None = None, tf32: bool = False) -> None:
        super().__init__(device, tuning or Tuning())
        with self.active():
            self._blas = Blas(tf32)

    @classmethod
    def unopened(cls) -> Self:
        """A backend that needs no GPU. It estimates memory, and can run nothing."""
        backend = cls.__new__(cls)
        backend.tuning = Tuning()
        return backend

    def reserved_bytes(self, batch_bytes: int) -> int:
        buffers = 2 * counting.allocated(batch_bytes)  # the offload space's, one each way
        return counting.LIBRARY_BYTES + buffers

    def edge_bytes(self, rows: int, edges: int, weighted: bool) -> int:
        return counting.sparse_rows_bytes(rows, edges, weighted, self.tuning)

    def sparse(self, matrix: csr_array, input_rows: np.ndarray, transposed: bool) -> SparseRows:
        rows = matrix.T.tocsr() if transposed else matrix
        entries = Adjacency(rows.indptr, rows.indices, rows.data)
        return upload_rows(self, entries, rows.shape[1], input_rows, transposed)

    def aggregate(
        self, edges: SparseRows, slabs: Array, out: Array, epilogue: PackedEpilogue, start: int
    ) -> None:
        multiply_rows(self, edges, only_slab(slabs), out, start, 0.0, 0, epilogue)

    def matmul(
        self, x: Array, weight: Array, out: Array, transposed: bool, wanted: Array | None = None
    ) -> None:
        call = self._blas.product(x, weight, out, transpose_b=transposed)
        if out.size:
            self.enqueue(call)

    def add_weight_gradient(self, x: Array, y: Array, out: Array, clear: bool = False) -> None:
        call = self._blas.product(x, y, out, transpose_a=True, accumulate=not clear)
        if len(x):
            self.enqueue(call)
        elif clear:
            self.zero(out)

    def row_wise(self, name: str, settings: Sequence[float], *matrices: Array) -> None:
        rows, width = matrices[0].shape
        group = lanes_for(blocks_for(width, 4))
        given = *map(matrix, matrices), *ints(rows, width, group), *map(np.float32, settings)
        self.launch_rows(Kernel("row_wise.cu", name), rows, *given, lanes=group)

    def _step(
        self, kernel: Kernel, parameters: Array, gradient: Array, moments: Array, scalars: Array
    ) -> None:
        arrays = parameters, gradient, *(moments[at] for at in range(len(moments))), scalars
        checked = (contiguous(array, np.float32) for array in arrays)
        self.launch_rows(kernel, parameters.size, *checked, np.int64(parameters.size))

    adam = partialmethod(_step, ADAM)
    sgd = partialmethod(_step, SGD)

    def clip_scale(self, squares: Array, limit: float, scale: Array) -> None:
        given = contiguous(squares, np.float64), *ints(squares.size), np.float64(limit)
        self.launch(CLIP_SCALE, (1,), WARP, *given, contiguous(scale, np.float32))
