"""What the runtime asks of a device.

Arrays are the device's own, and the runtime only slices, reshapes and views them. Matrices are
row-major with unit column stride, may have any row stride and alignment, and may have no rows.
They are in the backend's `dtype`, except where *stored* says that bfloat16 (held as uint16,
rounded to nearest even) is taken too. Sums have a fixed order, so results repeat bit for bit.

A kernel works on one batch of rows. Its arrays are already cut to that batch, and `start` is the
batch's first row, for looking up what its epilogue reads.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array

from gnndask.backends.epilogue import Stage
from gnndask.graph.graph import Adjacency

Array = Any
Epilogue = Any
Edges = Any
Sparse = Any
Mark = Any

BFLOAT16 = np.dtype(np.uint16)

# A tally is float64 [3 splits, TALLY_HEAD + 3 · classes]. A split's row holds its summed loss,
# correct nodes and nodes; then three blocks, of each class's correct, predicted and labelled nodes.
TALLY_HEAD = 3


class Backend(Protocol):
    dtype: np.dtype
    name: str  # the device in words; workers on the same GPU give the same name
    lanes: int  # how many chunks run at once
    chunks: int  # how many chunks a partition's rows are cut into, at most
    batch_rows: int

    # Memory and scheduling

    def active(self) -> AbstractContextManager[object]:
        """Everything below is called inside this, from any one thread at a time."""

    def free_bytes(self) -> int: ...

    def allocate(self, nbytes: int) -> Array:
        """Uninitialised uint8, aligned to 256 bytes."""

    def upload(self, host: np.ndarray) -> Array:
        """A contiguous device array for reading only; it may share the host's memory."""

    def write(self, array: Array, host: np.ndarray) -> None:
        """Fill a contiguous array from the host."""

    def read(self, array: Array) -> np.ndarray:
        """A host copy of a contiguous array. Waits for the device."""

    def zero(self, array: Array) -> None:
        """Clear a contiguous array."""

    def run_chunks(self, run: Callable[[int, int], None], chunks: int) -> None:
        """Call `run(chunk, lane)` for each chunk. A lane runs one chunk at a time."""

    def mark(self) -> Mark:
        """A point in the device's stream of work. Never waits."""

    def seconds(self, first: Mark, second: Mark) -> float:
        """The time between two marks. Waits for the second."""

    # Staging for the network

    def staging(self, array: Array) -> np.ndarray:
        """Host memory of a contiguous array's shape and dtype: the array itself, or pinned."""

    def stage_out(self, array: Array, staging: np.ndarray) -> Future[None]:
        """Copy what the work so far leaves in `array`, beside later work. Never waits.

        `array` must not be written until the future is done.
        """

    def stage_in(self, array: Array, staging: np.ndarray) -> None:
        """Copy, after the work so far, for later work. `staging` is free again on return."""

    # Structures that are built once

    def epilogue(self, stages: Sequence[Stage]) -> Epilogue:
        """At most MAX_STAGES, and perhaps none."""

    def edges(self, adjacency: Adjacency, sources: int) -> Edges:
        """Row r of `adjacency` lists the rows, below `sources`, that are summed into row r."""

    def sparse(self, matrix: csr_array, input_rows: np.ndarray, transposed: bool) -> Sparse:
        """A [nodes, features] matrix, used as it is or transposed. `input_rows` keys dropout."""

    # Kernels

    def begin_pass(self, salt: int) -> None:
        """Set the salt of every dropout from here on."""

    def map(
        self, source: Array, out: Array, epilogue: Epilogue, start: int, index: Array | None = None
    ) -> None:
        """out[r] = epilogue(source[r]), or of source[index[r]], with zeros for a negative index.

        Both are *stored*. `out` may be `source`, or an operand with no index. It may also be
        slabs [slabs, rows, slab width] (see `plan/layout.py`), whose padding becomes zero.
        """

    def aggregate(
        self, edges: Edges, slabs: Array, out: Array, epilogue: Epilogue, start: int
    ) -> None:
        """out[r] = epilogue(Σ weight · slabs[source]) over the edges of row start + r.

        Both are *stored*, and `out` may be an operand with no index. This is called once for a
        whole partition, outside `run_chunks`, and shares out its own work.
        """

    def matmul(
        self, x: Array, weight: Array, out: Array, transposed: bool, wanted: Array | None = None
    ) -> None:
        """out = x · weight, or x · weightᵀ. Where `wanted` is zero, `out` may be anything."""

    def add_outer(self, x: Array, y: Array, out: Array) -> None:
        """out += xᵀ · y, where `out` is contiguous."""

    def sparse_matmul(
        self, sparse: Sparse, dense: Array, out: Array, start: int, rate: float, number: int
    ) -> None:
        """out = dropout(sparse)[start : start + len(out)] · dense. The rate may be zero."""

    def standardize(self, x: Array, out: Array, epsilon: float) -> None:
        """out = (x − mean) / √(variance + epsilon) along each row, with the biased variance."""

    def standardize_gradient(self, gradient: Array, x: Array, out: Array, epsilon: float) -> None:
        """The gradient of `standardize` at x, given that of its result."""

    def add_column_sums(self, x: Array, y: Array | None, out: Array) -> None:
        """out[0] += Σ x and, with y, out[1] += Σ x·y, over rows. Sums and `out` are float64."""

    def sum_partials(self, partials: Array, out: Array, accumulate: bool) -> None:
        """out = Σ partials[i], or +=. Both are contiguous, each in `dtype` or float64."""

    def covariance(self, sums: Array, other_sums: Array, count: int, out: Array) -> None:
        """From float64 [Σx, Σx·y] and [Σy, …]: out = [Σx, Σx·y − Σx·Σy / count] / count."""

    def softmax_cross_entropy(
        self,
        logits: Array,
        labels: Array,
        splits: Array,
        scale: float,
        gradient: Array | None,
        tally: Array,
    ) -> None:
        """Add each row that has a split to the tally; `labels` is int32 and `splits` uint8.

        `gradient` becomes scale · (softmax − one-hot) on training rows and zero on the others.
        The prediction is the first largest logit. A NaN logit makes the split's loss NaN.
        """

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
        """On flat arrays, with `moments` [2, size] holding m and v, and g = gradient + decay · p:

        m = β₁m + (1 − β₁)g;  v = β₂v + (1 − β₂)g²;  p −= step_size · m / (√v / correction + ε)
        """

    def sgd(
        self,
        parameters: Array,
        gradient: Array,
        velocity: Array,
        lr: float,
        momentum: float,
        weight_decay: float,
    ) -> None:
        """On flat arrays: velocity = momentum · velocity + g;  p −= lr · velocity."""
