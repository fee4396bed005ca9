"""Launches of the losses, and of the pooling of an ensemble's logits."""

import numpy as np

from gnndask.backends.cuda.arguments import (
    LOSS_BATCH,
    address,
    contiguous,
    floats,
    ints,
    row_stride,
    typed,
)
from gnndask.backends.cuda.sources import Kernel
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

    def softmax_cross_entropy(
        self,
        logits: Array,
        labels: Array,
        splits: Array,
        scale: float,
        gradient: Array | None,
        metric_sums: Array,
        weights: Array,
        form: tuple[float, float] = (0.0, 0.0),
        predicted: Array | None = None,
    ) -> None:
        batch = _batch(logits, splits, scale, gradient, form, COLUMNS_PER_LANE)
        weights = contiguous(weights, np.float32)
        own = contiguous(labels, np.int32), weights, floats(predicted), *_counted(metric_sums)
        self._launch_loss(SOFTMAX_CROSS_ENTROPY, batch, own, metric_sums[:, :1])

    def binary_cross_entropy(
        self,
        logits: Array,
        targets: Array,
        splits: Array,
        scale: float,
        gradient: Array | None,
        metric_sums: Array,
        weights: Array,
        form: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        batch = _batch(logits, splits, scale, gradient, form, COLUMNS_PER_LANE)
        own = floats(targets), contiguous(weights, np.float32), *_counted(metric_sums)
        self._launch_loss(BINARY_CROSS_ENTROPY, batch, own, metric_sums[:, :1])

    def squared_error(
        self,
        outputs: Array,
        targets: Array,
        splits: Array,
        scale: float,
        gradient: Array | None,
        metric_sums: Array,
        weights: Array,
        form: tuple[float, float] = (np.inf, 1.0),
    ) -> None:
        batch = _batch(outputs, splits, scale, gradient, form, columns_per_lane=1)
        own = floats(targets), contiguous(weights, np.float32)
        summed = metric_sums[:, : METRIC_HEAD + 4 * outputs.shape[1]]
        self._launch_loss(SQUARED_ERROR, batch, own, summed)

    def _launch_loss(
        self, kernel: Kernel, batch: np.ndarray, own: tuple[object, ...], summed: Array
    ) -> None:
        """Runs a loss kernel, and adds its blocks' partial sums to `summed`."""
        blocks = self._reduction_blocks(int(batch["rows"]), int(batch["group"]))
        if blocks == 0:
            return
        partials = self.scratch((len(SPLITS), blocks, summed.shape[1]), np.float64)
        self.launch(kernel, (blocks,), self.tuning.threads, batch, *own, partials)
        self._sum_terms(partials, typed(summed, np.float64), accumulate=True)

    def pool_members(self, logits: Array, out: Array, exclusive: bool) -> None:
        rows, classes = out.shape
        group = lanes_for(blocks_for(classes, COLUMNS_PER_LANE if exclusive else 1))
        kernel = POOL_SOFTMAXES if exclusive else POOL_SIGMOIDS
        sizes = ints(rows, classes, logits.shape[1] // classes, group)
        self.launch_rows(kernel, rows, floats(logits), floats(out), *sizes, lanes=group)


def _batch(
    outputs: Array,
    splits: Array,
    scale: float,
    gradient: Array | None,
    form: tuple[float, float],
    columns_per_lane: int,
) -> np.ndarray:
    rows, width = outputs.shape
    group = lanes_for(blocks_for(width, columns_per_lane))
    arrays = floats(outputs), floats(gradient), address(splits, np.uint8)
    return np.array((*arrays, rows, width, group, scale, form), LOSS_BATCH)


def _counted(metric_sums: Array) -> tuple[Array, np.int64]:
    return typed(metric_sums, np.float64), np.int64(row_stride(metric_sums))
