"""Times aggregation against cuSPARSE, and attention, on one GPU, and sweeps the launch shapes.

    python benchmarks/gpu_kernels.py GRAPH [GRAPH ...]

A GRAPH is a store or an array folder. Both sides get the same node order and row-major float32.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import softmax

from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.sparse_rows import SparseRows
from gnndask.backends.cuda.tuning import Tuning
from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.backends.protocol import METRIC_HEAD, Array, Attention, Side
from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.readers.load import load

WIDTHS = (64, 128, 256)
HEADS, HEAD_WIDTHS, SLOPE, RATE = 4, (40, 64), 0.2, 0.5
CHECKED_ROWS = 200
CLASSES = 47
ROW_TASK_FIELDS = ("split_edges", "split_share", "sort_window")
ROW_KERNEL_FIELDS = ("threads", "quads_per_thread", "reduction_blocks")
AGGREGATION_FIELDS = ("vectors_per_lane", "rows_in_flight")
NOISE = 0.02  # a shape has to win by more than this
# From cusparse.h, since CuPy names only the first two. ALG2 is the one meant for row-major.
CUSPARSE_ALGORITHMS = {"default": 0, "CSR_ALG1": 4, "CSR_ALG2": 6, "CSR_ALG3": 12}

# What each field of `Tuning` may be. The sweep tries them all, and the tests check them all.
CHOICES: dict[str, tuple[int, ...]] = {
    "aggregate_threads": (32, 64, 128, 256),
    "lanes_per_row": (8, 16, 32),
    "vectors_per_lane": (1, 2),
    "rows_in_flight": (2, 4, 8, 16),
    "split_edges": (64, 256, 1024, 4096),
    "split_share": (8192, 32768, 131072),
    "sort_window": (1, 64, 512, 4096),
    "threads": (64, 128, 256),
    "map_rounds": (1, 2, 4, 8),
    "reduction_blocks": (384, 768, 1536),
}

Work = Callable[[], object]


class Workload:
    """One graph on the device, with random rows to aggregate."""

    def __init__(self, backend: CudaBackend, name: str, graph: Graph) -> None:
        self.backend, self.name, self.graph = backend, name, graph
        rng = np.random.default_rng(0)
        self._input = backend.upload(rng.standard_normal(graph.nodes * max(WIDTHS), np.float32))
        self._output = backend.allocate(self._input.nbytes).view(np.float32)
        self._labels = backend.upload(rng.integers(0, CLASSES, graph.nodes, np.int32))
        self._splits = backend.upload(rng.integers(0, 3, graph.nodes, np.uint8))
        self._schedule: tuple[int, ...] = ()
        self.layers = [AttentionLayer(self, head_width) for head_width in HEAD_WIDTHS]

    def matrices(self, width: int) -> tuple[Array, Array]:
        nodes = self.graph.nodes
        x, out = (
            flat[: nodes * width].reshape(nodes, width) for flat in (self._input, self._output)
        )
        return x, out

    def edges(self) -> tuple[SparseRows, SparseRows]:
        """In-edges and out-edges, scheduled by the backend's present tuning."""
        backend, graph = self.backend, self.graph
        schedule = tuple(getattr(backend.tuning, field) for field in ROW_TASK_FIELDS)
        if schedule != self._schedule:
            incoming = backend.edges(graph.incoming, graph.nodes)
            outgoing = incoming if graph.symmetric else backend.edges(graph.outgoing, graph.nodes)
            self._edges, self._schedule = (incoming, outgoing), schedule
        return self._edges

    def aggregation(self, width: int) -> Work:
        backend, (x, out) = self.backend, self.matrices(width)
        return partial(backend.aggregate, self.edges()[0], x[None], out, backend.epilogue([]), 0)

    def aggregations(self) -> list[Work]:
        return [self.aggregation(width) for width in WIDTHS]

    def edge_kernels(self) -> list[Work]:
        return [*self.aggregations(), *self.layers[-1].kernels(0.0)]

    def row_kernels(self) -> list[Work]:
        backend, (x, out) = self.backend, self.matrices(max(WIDTHS))
        bias = EpilogueOp(Code.ADD, x[:1], Spread.PER_COLUMN)
        dropout = EpilogueOp(Code.DROPOUT, index=self._labels, constant=0.5)
        sums = backend.upload(np.zeros((2, max(WIDTHS))))
        sums = backend.upload(np.zeros((3, METRIC_HEAD + 3 * CLASSES)))
        logits, gradient = self.matrices(CLASSES)
        targets = self._labels, self._splits
        return [
            partial(
                backend.map, x, out, backend.epilogue([bias, EpilogueOp(Code.RELU), dropout]), 0
            ),
            partial(backend.row_wise, "standardize", [1e-5], x, out),
            partial(backend.add_column_sums, x, x, sums),
            partial(
                backend.softmax_cross_entropy,
                logits,
                *targets,
                1.0,
                gradient,
                sums,
                backend.upload(np.ones(CLASSES, np.float32)),
            ),
        ]


class AttentionLayer:
    """The arrays of one layer's forward and backward pass."""

    def __init__(self, workload: Workload, head_width: int) -> None:
        self.workload, self.width = workload, HEADS * head_width
        backend, graph, rng = workload.backend, workload.graph, np.random.default_rng(1)

        def random(width: int) -> Array:
            return backend.upload(rng.standard_normal((graph.nodes, width), np.float32))

        self._z, self._out = workload.matrices(self.width)
        self._g, self._s = random(self.width), random(HEADS)
        self._at_targets = random(3 * HEADS)  # t, statistics and d
        self._of_targets, self._of_sources = random(2 * HEADS), random(self.width + HEADS)
        self._input_rows = backend.upload(graph.input_rows)

    def kernels(self, rate: float) -> list[Work]:
        """In the order in which they read each other's results."""
        backend, (incoming, outgoing) = self.workload.backend, self.workload.edges()
        how = Attention(HEADS, SLOPE, rate, input_rows=self._input_rows)
        z, s, g, packed = self._z, self._s, self._g, self._at_targets
        t, stats, d = (packed[:, i * HEADS : (i + 1) * HEADS] for i in range(3))
        scores, sources = [Side(incoming, [s])], [Side(incoming, [z, s], self._input_rows)]
        targets, plain = [Side(outgoing, [g, packed], self._input_rows)], backend.epilogue([])

        def target_gradient() -> None:
            backend.attend_target_gradient(sources, [t, stats, g], self._of_targets, 0, how)
            backend.map(self._of_targets[:, HEADS:], d, plain, 0)

        return [
            partial(backend.attention_statistics, scores, [t], stats, 0, how),
            partial(backend.attend, sources, [t, stats], self._out, 0, how),
            target_gradient,
            partial(backend.attend_source_gradient, targets, [z, s], self._of_sources, 0, how),
        ]

    def error(self) -> float:
        """Without dropout: of some rows against float64, and of sums that have to be equal."""
        for kernel in self.kernels(0.0):
            kernel()
        graph, read = self.workload.graph, self.workload.backend.read
        z, g, out, s, t = map(read, (self._z, self._g, self._out, self._s, self._at_targets))
        errors = []
        for v in np.linspace(0, graph.nodes - 1, CHECKED_ROWS, dtype=int):
            sources = graph.incoming.rows(v, v + 1).neighbours
            if len(sources):
                e = s[sources].astype(np.float64) + t[v, :HEADS]
                alpha = softmax(np.maximum(e, SLOPE * e), axis=0)
                expected = (alpha.repeat(self.width // HEADS, axis=1) * z[sources]).sum(axis=0)
                errors.append(np.linalg.norm(out[v] - expected) / np.linalg.norm(expected))
        of_t, d = np.hsplit(read(self._of_targets), 2)
        of_z, of_s = np.hsplit(read(self._of_sources), [self.width])
        for left, right in [(g * out, d), (z * of_z, d), (of_s, of_t)]:
            difference = left.sum(dtype=np.float64) - right.sum(dtype=np.float64)
            errors.append(abs(difference) / np.linalg.norm(right))
        return float(np.max(errors))


def median_seconds(backend: CudaBackend, work: Work, repeats: int) -> float:
    work()  # compiles
    marks = [backend.mark()]
    for _ in range(repeats):
        work()
        marks.append(backend.mark())
    return statistics.median(map(backend.seconds, marks, marks[1:]))


def time_cusparse(workload: Workload, width: int, repeats: int) -> tuple[float, str]:
    """Its fastest algorithm, with descriptors and buffers made beforehand."""
    import cupy

    cusparse, real = cupy.cuda.cusparse, cupy.cuda.runtime.CUDA_R_32F
    backend, graph, edges = workload.backend, workload.graph, workload.graph.incoming
    if graph.edges >= 2**31:
        raise InputError(f"{workload.name} has too many edges for cuSPARSE's 32-bit offsets.")
    weights = np.ones(graph.edges, np.float32) if edges.weights is None else edges.weights
    csr = [backend.upload(a) for a in (edges.offsets.astype(np.int32), edges.neighbours, weights)]
    x, out = workload.matrices(width)
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)

    with ExitStack() as cleanup:
        handle = cusparse.create()
        cleanup.callback(cusparse.destroy, handle)
        index_types = (cusparse.CUSPARSE_INDEX_32I,) * 2
        sizes, pointers = (graph.nodes, graph.nodes, graph.edges), [a.data.ptr for a in csr]
        a = cusparse.createCsr(
            *sizes, *pointers, *index_types, cusparse.CUSPARSE_INDEX_BASE_ZERO, real
        )
        cleanup.callback(cusparse.destroySpMat, a)
        b, c = (
            cusparse.createDnMat(*m.shape, width, m.data.ptr, real, cusparse.CUSPARSE_ORDER_ROW)
            for m in (x, out)
        )
        cleanup.callback(cusparse.destroyDnMat, b)
        cleanup.callback(cusparse.destroyDnMat, c)

        as_is = cusparse.CUSPARSE_OPERATION_NON_TRANSPOSE
        product = (handle, as_is, as_is, one.ctypes.data, a, b, zero.ctypes.data, c, real)
        timings = []
        for name, algorithm in CUSPARSE_ALGORITHMS.items():
            try:
                buffer = backend.allocate(cusparse.spMM_bufferSize(*product, algorithm))
                work = partial(cusparse.spMM, *product, algorithm, buffer.data.ptr)
                timings.append((median_seconds(backend, work, repeats), name))
            except cusparse.CuSparseError as error:
                print(f"cuSPARSE's {name} did not run: {error}", file=sys.stderr)
    return min(timings)


def compare(workloads: Sequence[Workload], repeats: int) -> None:
    print("\n| Graph | Width | Ours, ms | Gathered GB/s | cuSPARSE, ms | Speed-up | Difference |")
    print("|---|---|---|---|---|---|---|")
    for workload in workloads:
        backend = workload.backend
        for width in WIDTHS:
            _, out = workload.matrices(width)
            theirs, algorithm = time_cusparse(workload, width, repeats)
            expected = backend.read(out)
            backend.zero(out)
            ours = median_seconds(backend, workload.aggregation(width), repeats)
            difference = np.linalg.norm(backend.read(out) - expected) / np.linalg.norm(expected)
            if not difference < 1e-4:
                sys.exit(f"{workload.name}, width {width}: the results differ by {difference:.1e}")
            gathered = workload.graph.edges * width * 4 / ours / 1e9
            print(
                f"| {workload.name} | {width} | {1e3 * ours:.3f} | {gathered:.0f} "
                f"| {1e3 * theirs:.3f} ({algorithm}) | {theirs / ours:.2f} | {difference:.0e} |"
            )


def time_attention(workloads: Sequence[Workload], repeats: int) -> None:
    """Aggregation gathers the same rows as each kernel but the first, so it is their floor."""
    print(
        "\n| Graph | Heads | Dropout | Statistics, ms | Attend | Target gradient | Source gradient "
        "| Aggregation | Error |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    for workload in workloads:
        for layer in workload.layers:
            name, error = f"{workload.name} | {HEADS} × {layer.width // HEADS}", layer.error()
            if not error < 1e-3:
                sys.exit(f"{workload.name}: attention's results differ by {error:.1e}")
            for rate in (0.0, RATE):
                works = [*layer.kernels(rate), workload.aggregation(layer.width)]
                times = (f"{1e3 * median_seconds(workload.backend, w, repeats):.3f}" for w in works)
                print(f"| {name} | {rate} | {' | '.join(times)} | {error:.0e} |")


def sweep(backend: CudaBackend, workloads: Sequence[Workload], repeats: int) -> None:
    """Tries each field in turn, and leaves the backend with the best value of each."""
    print("\n| Field | Time with each value, relative (geometric mean over graphs and kernels) |")
    print("|---|---|")
    for field, values in CHOICES.items():
        works = Workload.row_kernels if field in ROW_KERNEL_FIELDS else Workload.edge_kernels
        works = Workload.aggregations if field in AGGREGATION_FIELDS else works
        before, seconds = backend.tuning, {}
        for value in values:
            backend.tuning = replace(before, **{field: value})
            seconds[value] = statistics.geometric_mean(
                median_seconds(backend, work, repeats) for w in workloads for work in works(w)
            )
        relative = {value: seconds[value] / seconds[getattr(before, field)] for value in values}
        best = min(relative, key=relative.__getitem__)
        backend.tuning = replace(before, **{field: best}) if relative[best] < 1 - NOISE else before
        print(f"| {field} | {', '.join(f'{v}: {r:.2f}' for v, r in relative.items())} |")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="+", metavar="GRAPH", help="a store or an array folder")
    parser.add_argument("--device", type=int, default=0, help="which GPU")
    parser.add_argument("--repeats", type=int, default=11, help="timed calls for each median")
    parser.add_argument("--no-sweep", action="store_true", help="compare the defaults only")
    options = parser.parse_args(argv)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        backend = CudaBackend(options.device)
        print(backend.name)
        with backend.active():
            workloads = [Workload(backend, Path(path).name, load(path)) for path in options.graphs]
            compare(workloads, options.repeats)
            time_attention(workloads, options.repeats)
            if not options.no_sweep:
                sweep(backend, workloads, options.repeats)
                print(f"\nBest: {backend.tuning}")
                if backend.tuning != Tuning():
                    compare(workloads, options.repeats)
                    time_attention(workloads, options.repeats)
    except InputError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
