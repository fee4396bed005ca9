"""Launches of the losses, and of the pooling of an ensemble's logits."""

from functools import partialmethod

import numpy as np

from gnndask.backends.cuda.arguments import address, contiguous, floats, ints, row_stride, typed
from gnndask.backends.cuda.sources import Kernel
from gnndask.backends.cuda.structs import pack
from gnndask.backends.cuda.sums import SumKernels
from gnndask.backends.cuda.tuning import blocks_for, lanes_for
from gnndask.backends.protocol import METRIC_HEAD, Array
from gnndask.graph.graph import SPLITS

SOFTMAX_CROSS_ENTROPY = Kernel("loss.cu", "softmax_cross_entropy")
BINARY_CROSS_ENTROPY = Kernel("loss.cu", "binary_cross_entropy")
SQUARED_ERROR = Kernel("loss.cu", "squared_error")
POOL_SOFTMAXES = Kernel("pool.cu", "pool_softmaxes")
POOL_SIGMOIDS = Kernel("pool.cu", "pool_sigmoids")

COLUMNS_PER_LANE = 8  # so that a row's shuffles are few beside its loads


class LossKernels(SumKernels):
    """The part of `CudaBackend` that computes losses and pools an ensemble."""

    def _loss(
        self,
        kernel: Kernel,
        outputs: Array,
        truth: Array,
        splits: Array,
        scale: float,
        gradient: Array | None,
        metric_sums: Array,
        weights: Array,
        form: tuple[float, float] | None = None,
        predicted: Array | None = None,
    ) -> None:
        """Runs a loss kernel, and adds its blocks' partial sums to `metric_sums`."""
        (rows, width), weights = outputs.shape, contiguous(weights, np.float32)
        if kernel is SOFTMAX_CROSS_ENTROPY:
            given = [contiguous(truth, np.int32), weights, floats(predicted)]
        else:
            given = [floats(truth), weights]
        if kernel is SQUARED_ERROR:
            group, summed, form = lanes_for(width), METRIC_HEAD + 4 * width, form or (np.inf, 1.0)
        else:  # it adds its counts itself, which leaves only the loss
            group, summed, form = lanes_for(blocks_for(width, COLUMNS_PER_LANE)), 1, form or (0, 0)
            given += [metric_sums, np.int64(row_stride(metric_sums))]
        arrays = floats(outputs), floats(gradient), address(splits, np.uint8)
        batch = pack("LossBatch", *arrays, rows, width, group, scale, form)
        totals = typed(metric_sums, np.float64)[:, :summed]
        if blocks := self._reduction_blocks(rows, group):
            partials = self.scratch((len(SPLITS), blocks, summed), np.float64)
            self.launch(kernel, (blocks,), self.tuning.threads, batch, *given, partials)
            self._sum_terms(partials, totals, accumulate=True)

    softmax_cross_entropy = partialmethod(_loss, SOFTMAX_CROSS_ENTROPY)
    binary_cross_entropy = partialmethod(_loss, BINARY_CROSS_ENTROPY)
    squared_error = partialmethod(_loss, SQUARED_ERROR)

    def pool_members(self, logits: Array, out: Array, exclusive: bool) -> None:
        rows, classes = out.shape
        group = lanes_for(blocks_for(classes, COLUMNS_PER_LANE if exclusive else 1))
        kernel = POOL_SOFTMAXES if exclusive else POOL_SIGMOIDS
        sizes = ints(rows, classes, logits.shape[1] // classes, group)
        self.launch_rows(kernel, rows, floats(logits), floats(out), *sizes, lanes=group)
