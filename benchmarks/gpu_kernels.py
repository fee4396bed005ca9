"""Times aggregation against cuSPARSE on one GPU, and sweeps the kernels' launch shapes.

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

from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.tuning import CHOICES, Tuning
from gnndask.backends.epilogue import Code, Spread, Stage
from gnndask.backends.protocol import TALLY_HEAD, Array
from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.readers.load import load

WIDTHS = (64, 128, 256)
CLASSES = 47
SCHEDULE_FIELDS = ("split_edges", "split_share", "sort_window")
ROW_KERNEL_FIELDS = ("threads", "quads_per_thread", "reduction_blocks")
NOISE = 0.02  # a shape has to win by more than this
# From cusparse.h, since CuPy names only the first two. ALG2 is the one meant for row-major.
CUSPARSE_ALGORITHMS = {"default": 0, "CSR_ALG1": 4, "CSR_ALG2": 6, "CSR_ALG3": 12}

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

    def matrices(self, width: int) -> tuple[Array, Array]:
        nodes = self.graph.nodes
        x, out = (
            flat[: nodes * width].reshape(nodes, width) for flat in (self._input, self._output)
        )
        return x, out

    def aggregation(self, width: int) -> Work:
        backend = self.backend
        schedule = tuple(getattr(backend.tuning, field) for field in SCHEDULE_FIELDS)
        if schedule != self._schedule:
            self._edges = backend.edges(self.graph.incoming, self.graph.nodes)
            self._schedule = schedule
        x, out = self.matrices(width)
        return partial(backend.aggregate, self._edges, x[None], out, backend.epilogue([]), 0)

    def aggregations(self) -> list[Work]:
        return [self.aggregation(width) for width in WIDTHS]

    def row_kernels(self) -> list[Work]:
        backend, (x, out) = self.backend, self.matrices(max(WIDTHS))
        bias = Stage(Code.ADD, x[:1], Spread.PER_COLUMN)
        dropout = Stage(Code.DROPOUT, index=self._labels, constant=0.5)
        sums = backend.upload(np.zeros((2, max(WIDTHS))))
        tally = backend.upload(np.zeros((3, TALLY_HEAD + 3 * CLASSES)))
        logits, gradient = self.matrices(CLASSES)
        targets = self._labels, self._splits
        return [
            partial(backend.map, x, out, backend.epilogue([bias, Stage(Code.RELU), dropout]), 0),
            partial(backend.standardize, x, out, 1e-5),
            partial(backend.add_column_sums, x, x, sums),
            partial(backend.softmax_cross_entropy, logits, *targets, 1.0, gradient, tally),
        ]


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


def sweep(backend: CudaBackend, workloads: Sequence[Workload], repeats: int) -> None:
    """Tries each field in turn, and leaves the backend with the best value of each."""
    print("\n| Field | Time with each value, relative (geometric mean over graphs and kernels) |")
    print("|---|---|")
    for field, values in CHOICES.items():
        works = Workload.row_kernels if field in ROW_KERNEL_FIELDS else Workload.aggregations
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
            if not options.no_sweep:
                sweep(backend, workloads, options.repeats)
                print(f"\nBest: {backend.tuning}")
                if backend.tuning != Tuning():
                    compare(workloads, options.repeats)
    except InputError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
