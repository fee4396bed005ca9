"""Launches of the scores that need every node's logits, so that those stay on the device."""

from collections.abc import Sequence

import numpy as np

from gnndask.backends.cuda.arguments import contiguous, floats, ints
from gnndask.backends.cuda.sources import Kernel
from gnndask.backends.cuda.sums import SumKernels
from gnndask.backends.protocol import Array
from gnndask.graph.graph import SPLITS

RANK_BASELINES = Kernel("scores.cu", "rank_baselines")
RANK_KEYS = Kernel("scores.cu", "rank_keys")
MERGE_RUNS = Kernel("scores.cu", "merge_runs")
SUM_RANKS = Kernel("scores.cu", "sum_ranks")
MISSED_PROBABILITY = Kernel("scores.cu", "missed_probability")
COUNT_CONFUSION = Kernel("scores.cu", "count_confusion")


class ScoreKernels(SumKernels):
    """The part of `CudaBackend` that is a `Scorer`."""

    def add_ranking(
        self,
        metric: str,
        logits: Array,
        truth: Array,
        splits: Array,
        classes: Sequence[int],
        sums: Array,
    ) -> None:
        rows, width = logits.shape
        scratch, splits = self.scratch((3, rows), np.uint64), contiguous(splits, np.uint8)
        baselines, exclusive = scratch[2].view(np.float64), truth.ndim == 1
        known = (contiguous(truth, np.int32), floats(None)) if exclusive else (None, floats(truth))
        if exclusive:
            sizes = ints(rows, width, 1 - classes[0])
            self.launch_rows(RANK_BASELINES, rows, floats(logits), *sizes, baselines)
        for at, column in enumerate(classes):
            keys, spare = scratch[0], scratch[1]
            given = floats(logits), *known, splits, baselines, *ints(rows, column)
            self.launch_rows(RANK_KEYS, rows, *given, keys)
            for power in range(max(0, rows - 1).bit_length()):
                self.launch_rows(MERGE_RUNS, rows, keys, *ints(rows), np.int64(1 << power), spare)
                keys, spare = spare, keys
            counted = contiguous(sums[at], np.float64)
            self.launch_rows(SUM_RANKS, rows, keys, *ints(rows, metric == "pr-auc"), counted)

    def add_missed_probability(
        self, logits: Array, labels: Array, splits: Array, out: Array
    ) -> None:
        blocks = self._reduction_blocks(len(logits), 1)
        partials = self.scratch((blocks, 1), np.float64)
        given = floats(logits), contiguous(labels, np.int32), contiguous(splits, np.uint8)
        threads = self.tuning.threads
        self.launch(MISSED_PROBABILITY, (blocks,), threads, *given, *ints(*logits.shape), partials)
        self.sum_partials(partials, out, accumulate=True)

    def confusion(self, predicted: Array, labels: Array, splits: Array, classes: int) -> np.ndarray:
        counts, rows = self.scratch((len(SPLITS), classes, classes), np.int32), len(predicted)
        known = contiguous(labels, np.int32), contiguous(splits, np.uint8)
        self.zero(counts)
        given = contiguous(predicted, np.float32), *known, *ints(rows, classes)
        self.launch_rows(COUNT_CONFUSION, rows, *given, counts)
        return self.read(counts)
