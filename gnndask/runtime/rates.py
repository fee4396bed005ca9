"""Measures, in about a second, the rates from which a plan's time is predicted."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gnndask.backends.protocol import Array, Backend
from gnndask.graph.graph import Adjacency
from gnndask.graph.shard import release_pages
from gnndask.plan.cost import Rates
from gnndask.plan.layout import slab_shape
from gnndask.runtime.workspace import carve

ROWS, WIDTH = 1 << 17, 256  # 128 MiB, well past the caches
PRODUCT_WIDTH = 1024
SAMPLED_EDGES = 1 << 23
MOST_SOURCES = 1 << 20
LAUNCHES = 100


def measure_rates(backend: Backend, device: str, adjacency: Adjacency, nodes: int) -> Rates:
    """Time a copy, a product, launches, and an aggregation over the graph's first nodes."""

    def matrix(*shape: int) -> Array:
        array = carve(backend.allocate(4 * int(np.prod(shape))), 0, shape, np.float32)
        backend.write(array, np.broadcast_to(np.float32(1), shape))
        return array

    def best_seconds(work: Callable[[], object]) -> float:
        times = []
        for _ in range(4):
            start = backend.mark()
            work()
            times.append(backend.seconds(start, backend.mark()))
        return min(times)

    def in_threads(kernel: Callable[[Array, Array], None], x: Array, out: Array) -> None:
        def run(thread: int, _: int) -> None:
            rows = slice(
                len(x) * thread // backend.threads, len(x) * (thread + 1) // backend.threads
            )
            kernel(x[rows], out[rows])

        backend.run_chunks(run, backend.threads)

    with backend.active():
        x, out, copy = matrix(ROWS, WIDTH), matrix(ROWS, WIDTH), backend.epilogue([])
        copied = best_seconds(lambda: in_threads(lambda a, b: backend.map(a, b, copy, 0), x, out))

        weight = matrix(PRODUCT_WIDTH, PRODUCT_WIDTH)
        rows = 2 * PRODUCT_WIDTH * backend.threads if device == "cpu" else ROWS
        left, product = (each.reshape(-1, PRODUCT_WIDTH)[:rows] for each in (x, out))
        multiplied = best_seconds(
            lambda: in_threads(lambda a, b: backend.matmul(a, weight, b, False), left, product)
        )

        targets = min(ROWS, max(1, int(np.searchsorted(adjacency.offsets, SAMPLED_EDGES)) - 1))
        sample, sources = adjacency.rows(0, targets), min(nodes, MOST_SOURCES)
        edges = backend.edges(Adjacency(sample.offsets, sample.neighbours % sources, None), sources)
        slabs, slab_width = slab_shape(device, 64)
        packed, sums = matrix(slabs, sources, slab_width), out[:targets, :64]
        gathered = best_seconds(lambda: backend.aggregate(edges, packed, sums, copy, 0))
        release_pages(adjacency.neighbours)

        def launch_many() -> None:
            for _ in range(LAUNCHES):
                backend.map(x[:1], out[:1], copy, 0)

        launched = best_seconds(launch_many)
    return replace(
        Rates.typical(device, backend.threads),  # for the offload space
        launches=LAUNCHES / launched,
        flops=2 * len(left) * PRODUCT_WIDTH**2 / multiplied,
        streamed=2 * 4 * ROWS * WIDTH / copied,
        gathered=4 * 64 * (len(sample.neighbours) + targets) / gathered,
    )
