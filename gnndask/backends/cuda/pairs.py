"""Launches of the kernels on pairs of nodes."""

import numpy as np

from gnndask.backends.cuda.arguments import contiguous, floats, ints, matrix
from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.cuda.sources import Kernel
from gnndask.backends.cuda.sparse_rows import SparseRows
from gnndask.backends.cuda.tuning import WARP, blocks_for, lanes_for
from gnndask.backends.protocol import LEFT_OUT, PAIR_LOSSES, Array

PAIR_PRODUCTS = Kernel("pairs.cu", "pair_products")
PAIR_LOSS = Kernel("pairs.cu", "pair_loss")
LEAVE_OUT_LINKS = Kernel("pairs.cu", "leave_out_links")
POOL_LOSS = Kernel("pairs.cu", "pool_loss")
TAKE_VALUES = Kernel("pairs.cu", "take_values")
KEEP_BEST = Kernel("pairs.cu", "keep_best")


class PairKernels(Gpu):
    """The part of `CudaBackend` that works on pairs of nodes."""

    def pair_products(self, rows: Array, pairs: Array, out: Array) -> None:
        count, width = len(pairs), rows.shape[1]
        group = lanes_for(blocks_for(width, 4))
        given = matrix(rows), contiguous(pairs, np.int32), contiguous(out, np.float32)
        self.launch_rows(PAIR_PRODUCTS, count, *given, *ints(count, width, group), lanes=group)

    def pair_loss(self, scores: Array, losses: Array, loss: str, scale: float) -> None:
        arrays = (contiguous(array, np.float32) for array in (scores, losses))
        given = *ints(PAIR_LOSSES.index(loss)), np.float32(scale), *ints(*scores.shape)
        self.launch_rows(PAIR_LOSS, len(scores), *arrays, *given)

    def leave_out_links(
        self, scores: Array, pairs: Array, in_slots: Array, offsets: Array, known: Array
    ) -> None:
        arrays = scores, pairs, in_slots, offsets, known
        typed = map(contiguous, arrays, (np.float32, np.int32, np.int32, np.int64, np.int32))
        sizes = ints(len(pairs), len(offsets) - 1)
        self.launch_rows(LEAVE_OUT_LINKS, len(pairs), *typed, np.float32(LEFT_OUT), *sizes)

    def pool_loss(
        self,
        logits: Array,
        sources: Array,
        slots: Array,
        first: int,
        scores: Array,
        losses: Array,
        scale: float,
    ) -> None:
        self.launch_rows(
            POOL_LOSS,
            len(logits),
            floats(logits),
            *(contiguous(array, np.int32) for array in (sources, slots)),
            *ints(first),
            *(contiguous(array, np.float32) for array in (scores, losses)),
            np.float32(scale),
            np.float32(LEFT_OUT),
            *ints(*logits.shape),
            lanes=WARP,
        )

    def set_edge_weights(self, edges: SparseRows, values: Array, index: Array, start: int) -> None:
        assert edges.weights is not None
        given = contiguous(values, np.float32), contiguous(index, np.int32), edges.weights[start:]
        self.launch_rows(TAKE_VALUES, len(index), *given, np.int64(len(index)))

    def keep_best(
        self,
        scores: Array,
        candidates: Array,
        offsets: Array,
        known: Array,
        best_scores: Array,
        best: Array,
    ) -> None:
        arrays = candidates, offsets, known, best_scores, best
        typed = map(contiguous, arrays, (np.int32, np.int64, np.int32, np.float32, np.int32))
        sizes = ints(*scores.shape, best.shape[1])
        self.launch_rows(KEEP_BEST, len(scores), floats(scores), *typed, *sizes, lanes=WARP)
