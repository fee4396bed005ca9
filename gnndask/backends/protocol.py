"""What the runtime asks of a device.

Arrays are the device's own, and the runtime only slices, reshapes and views them. Matrices are
row-major with unit column stride, may have any row stride and alignment, and may have no rows.
They are in the backend's `dtype`, except where *stored* says that bfloat16 (held as uint16,
rounded to nearest even) is taken too. Sums have a fixed order, so results repeat bit for bit.

A kernel works on one batch of rows. Its arrays are already cut to that batch, and `start` is the
batch's first row, for looking up what its epilogue reads.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.sparse import csr_array

from gnndask.backends.epilogue import EpilogueOp
from gnndask.graph.graph import Adjacency

Array = Any
Epilogue = Any
Edges = Any
Sparse = Any
Mark = Any
# Given a batch's first row, its last row + 1, its chunk and its thread
RunBatch = Callable[[int, int, int, int], None]
ByWorker = Mapping[int, Sequence[Array]]  # contiguous
Staged = Sequence[tuple[Array, np.ndarray]]  # contiguous arrays, each with its `staging`

BFLOAT16 = np.dtype(np.uint16)
SMALLEST_SHARED_SUM = 1 << 18  # bytes; below it, a second round of messages does not pay

# Metric sums are float64 [3 splits, METRIC_HEAD + 3 · classes]. A split's row has its summed loss,
# correct nodes and nodes; then three blocks, of each class's correct, predicted and labelled nodes.
# Regression has four blocks, of each output's Σ|error|, Σ error², Σ target and Σ target².
METRIC_HEAD = 3
RANKED_ON_DEVICE = ("roc-auc", "pr-auc")  # by a `Scorer`
PAIR_LOSSES = ("softmax", "bpr", "bce")
LEFT_OUT = -1e30  # a logit that counts for nothing, and is finite in case it is the only one


def in_dtype(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A contiguous host array in a device's dtype, which may be bfloat16."""
    if dtype != BFLOAT16:
        return np.ascontiguousarray(values, dtype)
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype(BFLOAT16)


class EdgeAttributes(NamedTuple):
    """What a side's edges carry, in their order. With a projection, they give each edge's *value*:

    value = features · projection[: width] + projection[width + relation]
    """

    features: Array | None = None  # [edges, width], contiguous
    relations: Array | None = None  # int32 [edges]


class Side(NamedTuple):
    """Some of each row's edges: those within the worker, or those from its halo."""

    edges: Edges  # maxima ignore their weights
    rows: Sequence[Array]  # the matrices that the edges read, whole
    input_rows: Array | None = None  # int32, for each of those rows; only for dropout
    attributes: EdgeAttributes = EdgeAttributes()


class Messages(NamedTuple):
    """An edge u → v has the message x[u] + its value, through ReLU if `rectified`."""

    projection: Array
    rectified: bool


class Attention(NamedTuple):
    """For an edge u → v and a head h, whose columns of z are the h-th of equal blocks:

    e = leaky(s[u, h] + t[v, h] + value[h])   the argument where it is positive, else slope times it
    α = exp(e − statistics[v, h])
    m = the edge's weight / (1 − rate) where dropout keeps the edge for this head, else 0
    """

    heads: int
    slope: float  # from 0 to 1
    rate: float = 0.0
    numbers: tuple[int, ...] = (0,)  # the dropout's, for each member; they share the heads equally
    input_rows: Array | None = None  # int32, for all own rows, uncut; only for dropout
    # These are the `part`-th of so many equal `parts` of the heads that dropout counts.
    part: int = 0
    parts: int = 1
    projection: Array | None = None  # without one, edges have no value

    @property
    def first_head(self) -> int:
        return self.part * self.heads

    @property
    def member_heads(self) -> int:
        return self.parts * self.heads // len(self.numbers)


class Compressed(NamedTuple):
    """Rows of slabs without their zeros. A slab has at most 64 columns."""

    values: Array  # flat, in the backend's dtype
    masks: Array  # int64 [rows, slabs]: bit i is set where the slab's column i is in `values`
    starts: Array  # int64 [rows, slabs]: where in `values` those begin
    slab_width: int


class RowIndex(NamedTuple):
    """Which rows of a matrix to fetch, as ascending int32, with −1 for a row of zeros."""

    on_host: np.ndarray
    on_device: Array
    rows: int  # of the matrix

    def cut(self, start: int, stop: int) -> "RowIndex":
        return RowIndex(self.on_host[start:stop], self.on_device[start:stop], self.rows)


class OffloadSpace(Protocol):
    """Memory a level below the device's. Arrays are contiguous, and offsets are in bytes.

    Its methods keep their order with the kernels, and threads may call them at the same time.
    """

    def put(self, array: Array, offset: int) -> None: ...

    def put_from_host(self, host: np.ndarray, offset: int) -> None: ...

    def get(self, array: Array, offset: int) -> None: ...

    def get_to_host(self, host: np.ndarray, offset: int) -> None: ...

    def get_rows(self, array: Array, offset: int, index: RowIndex) -> None:
        """Row r is row index[r] of the matrix at `offset`, or zeros for −1. `array` is *stored*."""

    def expect(self, offset: int, nbytes: int) -> None:
        """Prefetch these bytes, which will be asked for next, beside other work."""


class Link(Protocol):
    """A path from device to device. All workers make their calls in one order, and none waits."""

    def start(self, outgoing: ByWorker, incoming: ByWorker) -> Callable[[], None]:
        """Send and fill arrays of matching sizes, after the work so far and beside later work.

        Only work that follows a call of the result may write the first, or touch the second.
        """

    def all_reduce(self, share: Array, total: Array) -> None:
        """total = Σ share over the workers, in their order. The two may be one array."""


class Backend(Protocol):
    """A device: its memory, its stream of work, and its kernels."""

    dtype: np.dtype
    name: str  # the device in words; workers on the same GPU give the same name
    threads: int  # how many chunks run at once
    chunks: int  # how many chunks a partition's rows are cut into, at most
    batch_rows: int
    link: Link | None  # without one, arrays reach other workers through the host

    # Memory and scheduling

    def active(self) -> AbstractContextManager[object]:
        """Make the device current. All else is called inside this, by one thread at a time."""

    def free_bytes(self) -> int: ...

    def reserved_bytes(self, batch_bytes: int) -> int:
        """The most of the device's memory that the backend takes for itself while it runs.

        `batch_bytes` is the most that one stage gets from the offload space for one batch, or 0.
        """

    def edge_bytes(self, rows: int, edges: int, weighted: bool) -> int:
        """The device memory that `edges` takes for an adjacency of this size."""

    def open_offload(
        self, nbytes: int, batch_bytes: int, scratch: Path | None, memory_limit: int | None = None
    ) -> OffloadSpace:
        """Open an offload space, or refuse if it does not fit. Its files are in `scratch`.

        `memory_limit` is the most that this process may hold of the host's memory.
        """

    def allocate(self, nbytes: int) -> Array:
        """Allocate uninitialised uint8, aligned to 256 bytes."""

    def upload(self, host: np.ndarray) -> Array:
        """A contiguous device array for reading only; it may share the host's memory."""

    def write(self, array: Array, host: np.ndarray) -> None:
        """Fill a contiguous array from the host."""

    def write_scalars(self, array: Array, host: np.ndarray) -> None:
        """Like `write`, for a few numbers of four or eight bytes. Never waits."""

    def read(self, array: Array) -> np.ndarray:
        """A host copy of a contiguous array. Waits for the device."""

    def zero(self, array: Array) -> None:
        """Clear a contiguous array."""

    def run_chunks(self, run: Callable[[int, int], None], chunks: int) -> None:
        """Call `run(chunk, thread)` for each chunk. A thread runs one chunk at a time."""

    def run_batches(
        self, run: RunBatch, cuts: Sequence[int], batch: int, begin: Callable[[int], None]
    ) -> None:
        """For each chunk of rows between `cuts`: `begin(chunk)`, then `run` on each batch in turn.

        A batch has at most `batch` rows. A backend with several chunks may call both for a few
        batches only and work out the rest. So they must always make the same calls, of `zero`,
        `enqueue` and the kernels on a batch, with arguments that are linear in rows and chunk.
        """

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        """A function that does what `work` does, but may run it only once and replay its calls.

        So `work` must always make the same calls: of kernels, `zero`, `enqueue` and the two above.
        Their arrays must outlive the recording.
        """

    def enqueue(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call a function now or, if this is being recorded, at this point of every replay."""

    def mark(self) -> Mark:
        """A point in the device's stream of work. Never waits."""

    def seconds(self, first: Mark, second: Mark) -> float:
        """The time between two marks. Waits for the second."""

    # Staging for the network

    def staging(self, array: Array) -> np.ndarray:
        """Host memory of a contiguous array's shape and dtype: the array itself, or pinned."""

    def stage_out(self, staged: Staged) -> Future[Mark]:
        """Copy what the work so far leaves in the arrays, beside later work. Never waits.

        They must not be written until the future is done.
        """

    def stage_in(self, staged: Staged, after: Mark) -> None:
        """Copy for later work, beside the work since the `stage_out` that gave `after`, which must
        not touch the arrays. Their staging is free again on return."""

    # Structures that are built once

    def epilogue(self, ops: Sequence[EpilogueOp]) -> Epilogue:
        """Encode a chain of up to MAX_EPILOGUE_OPS ops for this device. It may be empty."""

    def edges(self, adjacency: Adjacency, sources: int) -> Edges:
        """Upload an adjacency, whose row r lists the rows, below `sources`, to sum into row r."""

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

    def map_and_sum(
        self,
        source: Array,
        out: Array,
        epilogue: Epilogue,
        start: int,
        index: Array | None,
        *summing: Any,
    ) -> None:
        """`map` into a matrix, and then `add_column_sums(out, *summing)`."""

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
        """out = x · weight, or x · weightᵀ. Where `wanted` is zero, `out` may be anything.

        On a GPU both factors may be bfloat16, and then `out` may be too. Sums are in 32 bits.
        """

    def add_weight_gradient(self, x: Array, y: Array, out: Array, clear: bool = False) -> None:
        """out += xᵀ · y, or with `clear`, =. `out` is contiguous. Factors are as in `matmul`."""

    def sparse_matmul(
        self, sparse: Sparse, dense: Array, out: Array, start: int, rate: float, number: int
    ) -> None:
        """out = dropout(sparse)[start : start + len(out)] · dense. The rate may be zero."""

    def sum_neighbours(self, sides: Sequence[Side], out: Array, start: int) -> None:
        """out[r] = Σ weight · x[source] over the sides' edges of row start + r, for one batch."""

    def take_rows(self, source: Array, out: Array, index: Array, start: int) -> None:
        """out[r] = source[index[r] − start]."""

    def add_to_rows(self, source: Array, out: Array, index: Array, start: int) -> None:
        """out[index[r] − start] += source[r]. No index is repeated."""

    def row_wise(self, name: str, settings: Sequence[float], *matrices: Array) -> None:
        """The kernel of a `RowWise` op. The last matrix is its result, and may be an input."""

    def add_column_sums(self, x: Array, y: Array | None, out: Array, clear: bool = False) -> None:
        """out[0] += Σ x and, with y, out[1] += Σ x·y, over rows; or with `clear`, =.

        Sums and `out` are float64. On a GPU, x and y are *stored*, and `out` may be float32.
        """

    def sum_partials(self, partials: Array, out: Array, accumulate: bool) -> None:
        """out = Σ partials[i], or +=. Both are contiguous, each in `dtype` or float64."""

    def covariance(self, own: Array, others: Array, count: int, out: Array) -> None:
        """From float64 [Σx, Σx·y] and [Σy, …]: out = [Σx, Σx·y − Σx·Σy / count] / count."""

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
        """Add each row that has a split to `metric_sums`; `labels` is int32 and `splits` uint8.

        With p the softmax, w the classes' `weights` and (γ, ε) the `form`, a row of class y has

        loss = −(1 − ε) · w[y] · (1 − p[y])^γ · log p[y] − ε · mean(w · log p)

        `gradient` becomes `scale` times its gradient on training rows, and zero on the others.
        The prediction is the first largest logit. A NaN logit makes the split's loss NaN.
        `predicted` is [rows, 1] in `dtype`, and gets the prediction of each row that has a split.
        """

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
        """Like `softmax_cross_entropy`, for targets of 0 or 1 in each column.

        A row's loss is the mean two-class loss, with logits (0, logit) and weights (1, weight).
        A label is predicted where its logit is positive, and a row is correct if all its labels
        are. A label's count of correct nodes is of those that have it and are predicted to.
        """

    def squared_error(
        self,
        outputs: Array,
        targets: Array,
        splits: Array,
        scale: float,
        gradient: Array | None,
        metric_sums: Array,
        weights: Array,
        form: tuple[float, float] = (math.inf, 1.0),
    ) -> None:
        """The regression losses. With e = √weight · |output − target| and the `form` (δ, c),
        a row's loss is the mean of c · e² up to e = δ, and of c · δ · (2e − δ) beyond.
        """

    def pool_members(self, logits: Array, out: Array, exclusive: bool) -> None:
        """Logits of the members' mean probabilities. `logits` holds the members side by side.

        out = log(mean softmax) if the classes are exclusive, else logit(mean sigmoid). It is
        finite wherever the logits are, however large.
        """

    # Kernels on pairs of nodes. All arrays but `rows`, `logits` and a block of `scores` are
    # contiguous. Nodes are int32.

    def pair_products(self, rows: Array, pairs: Array, out: Array) -> None:
        """out[p] = rows[pairs[p, 0]] · rows[pairs[p, 1]]."""

    def pair_loss(self, scores: Array, losses: Array, loss: str, scale: float) -> None:
        """Each link's loss, from a row of its score s and its negatives' scores n:

        softmax  −log(eˢ / (eˢ + Σ eⁿ))
        bpr      mean softplus(n − s)
        bce      softplus(−s) + mean softplus(n)

        `scores` become `scale` times their gradient.
        """

    def leave_out_links(
        self, scores: Array, pairs: Array, in_slots: Array, offsets: Array, known: Array
    ) -> None:
        """Give the score LEFT_OUT to each pair of a source and a slot whose node it knows.

        There are len(offsets) − 1 nodes, and the rows after theirs are slots. A source's `known`
        nodes ascend between its int64 `offsets`.
        """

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
        """As `pair_loss` for softmax, where a source's links share their negatives, its `logits`.

        A row of `sources` has a node, and the range of its links in `scores` and `losses`. The
        logit in the column slots[node] − first is of the node itself, and is left out. `logits`
        become `scale` times their gradient too.
        """

    def set_edge_weights(self, edges: Edges, values: Array, index: Array, start: int) -> None:
        """Give edge start + i the weight values[index[i]]. The edges were made with weights."""

    def keep_best(
        self,
        scores: Array,
        candidates: Array,
        offsets: Array,
        known: Array,
        best_scores: Array,
        best: Array,
    ) -> None:
        """Merge a block of [sources, candidates] `scores` into each source's descending list.

        A source's `known` nodes, which ascend between its int64 `offsets`, are left out. Of equal
        scores, the one that was offered first stays ahead.
        """

    # The optimisers' arrays are flat. `scalars` is on the device too, so steps can be recorded.

    def adam(self, parameters: Array, gradient: Array, moments: Array, scalars: Array) -> None:
        """A step by `AdamScalars`. `moments` is [2, size] with any row stride: m and v."""

    def sgd(self, parameters: Array, gradient: Array, moments: Array, scalars: Array) -> None:
        """A step by `SgdScalars`. `moments` is [1, size]: the velocity."""

    def clip_scale(self, squares: Array, limit: float, scale: Array) -> None:
        """scale[0] ·= min(1, limit / (scale[0] · √Σ squares + 10⁻⁶)), for float64 squares."""

    # Kernels over neighbourhoods. They keep no value per edge. Row r of `own` and of `out` has the
    # edges of row start + r of every side; there are one or two. Like `aggregate`, each is called
    # once for a whole partition and shares out its own work. `out` overlaps no input. Each
    # docstring begins with the sides' matrices, and after the bar, those of `own`. A backend gets
    # three more from `relational.py`.

    def attention_statistics(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int, how: Attention
    ) -> None:
        """s | t.  out = log Σ exp(e) over in-edges, without overflow; 0 where there are none."""

    def attend(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int, how: Attention
    ) -> None:
        """z, s | t, statistics.  out = Σ α · m · z[u] over in-edges."""

    def attend_target_gradient(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int, how: Attention
    ) -> None:
        """z, s | t, statistics, g.  out = [∂t, d] side by side, where g is the result's gradient:

        d = Σ α · m · (g[v] · z[u]);  ∂e = α · (m · (g[v] · z[u]) − d);  ∂t = Σ ∂e · leaky′
        """

    def attend_source_gradient(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int, how: Attention
    ) -> None:
        """g, [t, statistics, d] side by side | z, s.  out = [∂z, ∂s] side by side.

        Own rows are the sources u, and the sides list their out-edges:
        ∂z = Σ α · m · g[v];  ∂s = Σ ∂e · leaky′
        """

    def attend_projection_gradient(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int, how: Attention
    ) -> None:
        """z, s | [t, statistics, d], g.  `out` is whole, and gains the projection's gradient."""

    def sum_messages(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int, how: Messages
    ) -> None:
        """x | nothing.  out = Σ weight · message over in-edges."""

    def message_gradient(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int, how: Messages
    ) -> None:
        """g | x.  out = Σ weight · g[v] over out-edges, in the columns that ReLU lets through."""

    def message_projection_gradient(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int, how: Messages
    ) -> None:
        """g | x.  `out` is whole, and gains the projection's gradient."""

    def maximum(self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int) -> None:
        """x | nothing.  out = each column's largest x[u], or NaN if one is; 0 with no edges."""

    def share_among_ties(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int
    ) -> None:
        """x | maxima, g.  out = g / the number of edges whose x[u] equals the maximum; or 0."""

    def maximum_gradient(
        self, sides: Sequence[Side], own: Sequence[Array], out: Array, start: int
    ) -> None:
        """maxima, shares | x.  out = Σ shares[v] over the out-edges where maxima[v] equals x."""


class Compressor(Protocol):
    """A backend whose arrays are the host's, and which can leave a halo's zeros out.

    `slabs` are *stored*. Each method shares out its own work.
    """

    def find_masks(self, slabs: Array, masks: Array) -> None:
        """Fill `masks` with those of the slabs' non-zeros."""

    def locate(self, masks: Array, starts: Array, first: int) -> int:
        """Fill `starts`, for values that lie together from `first` on. Gives where they end."""

    def compress(self, edges: Edges, slabs: Array, out: Compressed, start: int, stop: int) -> None:
        """For these rows of `out`: Σ weight · slabs[source] over its edges, under its mask."""

    def aggregate_compressed(
        self, edges: Edges, rows: Compressed, out: Array, epilogue: Epilogue, start: int
    ) -> None:
        """As `Backend.aggregate`."""


@runtime_checkable
class Scorer(Protocol):
    """A backend whose arrays are not the host's, and which computes scores where they are.

    `labels` and `splits` are as in the losses.
    """

    def add_ranking(
        self,
        metric: str,
        logits: Array,
        truth: Array,
        splits: Array,
        classes: Sequence[int],
        sums: Array,
    ) -> None:
        """For each class, the two sides of the ratio that `runtime/ranking.py` would average.

        `truth` is labels, or a column of targets for each logit. `sums` is float64 [classes, 2,
        3 splits], and gains nothing where a split has only nodes of the class, or none.
        """

    def add_missed_probability(
        self, logits: Array, labels: Array, splits: Array, out: Array
    ) -> None:
        """The float64 out[0] += Σ 1 − softmax(logits)[label], over training rows."""

    def confusion(self, predicted: Array, labels: Array, splits: Array, classes: int) -> np.ndarray:
        """The nodes of each [split, label, predicted class], on the host. Waits for the device."""
