"""The work in each stage of a plan, and the time that it takes at given rates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce
from math import inf, prod
from typing import NamedTuple, get_args

from gnndask.nn import ops
from gnndask.nn.operands import Matrix, Sizes
from gnndask.plan.kernel_ops import Fetch, Fused, Move, NeighbourReduce, SpMM, origin
from gnndask.plan.memory import Extent, bytes_of, itemsize_of, shape_of
from gnndask.plan.plan import Buffer, Plan, Stage, Step
from gnndask.plan.request import Precision
from gnndask.plan.transfer_ops import HaloTransfer

SKIPPING_EFFICIENCY = 0.6  # of the CPU's products that skip zeros, beside the dense one

# Of a GPU's data sheet, as measured. Aggregation finds most of its rows in the cache.
PRODUCT_SHARES = 0.65, 0.35, 0.5  # in each precision
STREAMED_SHARE, GATHERED_SHARE = 0.8, 1.9
# These two are assumed.
BUS_SHARE = 0.6
GPU_LAUNCHES = 2e5  # a second


@dataclass(frozen=True)
class Rates:
    """How much work of each kind one worker does in a second."""

    flops: float
    streamed: float  # bytes read and written in order
    gathered: float  # bytes of source rows that aggregation reads
    # From and to the offload space. Reads mostly find the system's cache; writes wait for disk.
    fetched: float = 2e9
    offloaded: float = 3e8
    launches: float = inf  # of kernels, which Python starts one at a time

    @classmethod
    def typical(cls, device: str, threads: int, precision: Precision = "float32") -> "Rates":
        if device == "cuda":
            return GPUS["h100"].rates(precision)
        memory = min(threads, 8) * 1e10
        return cls(threads * 7e10, memory, memory)

    def shared(self, workers: int) -> "Rates":
        """The rates of one of several workers on a device. Each launches kernels as quickly."""
        parts = {name: rate / workers for name, rate in vars(self).items()}
        return replace(Rates(**parts), launches=self.launches)

    def grown(self, before: "Rates", after: "Rates") -> "Rates":
        names = "flops", "streamed", "gathered"
        growth = {name: getattr(after, name) / getattr(before, name) for name in names}
        return replace(self, **{name: getattr(self, name) * growth[name] for name in names})


class DataSheet(NamedTuple):
    """A GPU's published peak rates and memory."""

    name: str
    teraflops: tuple[float, float, float]  # dense, in each precision
    bandwidth: float
    memory: float
    bus: float  # to the host, each way
    nvlink: float | None  # to the other GPUs of the host, each way

    def rates(self, precision: Precision) -> Rates:
        """Its rates, at the shares of its peaks that an H200 reached; see docs/scaling.md."""
        plain, *_ = self.teraflops
        at, bus = get_args(Precision).index(precision), BUS_SHARE * self.bus
        flops = 1e12 * max(PRODUCT_SHARES[at] * self.teraflops[at], PRODUCT_SHARES[0] * plain)
        streamed, gathered = STREAMED_SHARE * self.bandwidth, GATHERED_SHARE * self.bandwidth
        return Rates(flops, streamed, gathered, bus, bus, GPU_LAUNCHES)


GPUS = {
    "v100": DataSheet("V100 (SXM2, 32 GB)", (15.7, 15.7, 15.7), 900e9, 32e9, 16e9, 150e9),
    "a100": DataSheet("A100 (SXM, 80 GB)", (19.5, 156, 312), 2039e9, 80e9, 32e9, 300e9),
    "h100": DataSheet("H100 (SXM, 80 GB)", (67, 495, 989), 3350e9, 80e9, 64e9, 450e9),
    "h200": DataSheet("H200 (SXM, 141 GB)", (67, 495, 989), 4800e9, 141e9, 64e9, 450e9),
    "l4": DataSheet("L4 (24 GB)", (30.3, 60, 121), 300e9, 24e9, 32e9, None),
}


@dataclass
class Work:
    """The arithmetic, memory traffic and launches of a stage."""

    flops: float = 0.0  # of dense products
    multiplied: float = 0.0  # bytes that a GPU's products read and write, beside their arithmetic
    skipping_flops: float = 0.0  # on the non-zeros, where zeros are skipped
    streamed: float = 0.0  # each stored input read once, and each stored output written once
    cached: float = 0.0  # passes over a batch, whose arithmetic takes about as long as a copy
    gathered: float = 0.0
    fetched: float = 0.0
    offloaded: float = 0.0
    launches: int = 0

    def seconds(self, rates: Rates) -> float:
        flops = self.flops + self.skipping_flops / SKIPPING_EFFICIENCY
        streamed = (self.streamed + self.cached) / rates.streamed
        gathered = self.gathered / rates.gathered
        moved = self.fetched / rates.fetched + self.offloaded / rates.offloaded
        products = max(flops / rates.flops, self.multiplied / rates.streamed)
        return products + max(streamed, gathered) + moved + self.launches / rates.launches

    def floor(self, rates: Rates) -> float:
        """The least seconds: arithmetic at the dense rate, beside perfectly cached reads."""
        additions = self.gathered / 4  # each takes the place of a multiply-add
        flops = self.flops + self.skipping_flops + 2 * additions
        return max(flops / rates.flops, (self.streamed + self.multiplied) / rates.streamed)


def stage_work(
    plan: Plan,
    extent: Extent,
    edges_of: Callable[[SpMM | NeighbourReduce | HaloTransfer], int],
    feature_density: float,
) -> dict[Stage, Work]:
    """The work in each stage: the sum of its ops' costs, on the plan's kind of device."""
    on_cpu, works = plan.request.device == "cpu", {}

    @cache
    def matrix(buffer: Buffer) -> Matrix:
        return Matrix(extent.count(buffer.rows), buffer.width, row_bytes(buffer, plan, extent))

    def sizes(step: Step, rows: int) -> Sizes:
        op, edges = step.op, 0
        if isinstance(op, SpMM | NeighbourReduce):
            edges = edges_of(op)
        elif isinstance(op, ops.FeatureMatMul):
            edges = int(extent.count(op.features.rows) * op.features.width * feature_density)
        elif isinstance(op, HaloTransfer):
            rows, edges = extent.halos[op.route][0], edges_of(op)
        elif isinstance(op, Fetch) and on_cpu:  # a file is read in spans, whatever is picked
            rows = matrix(step.inputs[0]).rows
        return Sizes(rows, list(map(matrix, step.inputs)), matrix(step.output), edges)

    for stage in plan.stages:
        rows, barrier = extent.count(stage.rows), stage.barrier
        batches = 1 if barrier else -(-rows // extent.batch(stage.rows))
        replayed = on_cpu and not any(isinstance(step.op, Move) for step in stage.steps)
        work = works[stage] = Work(launches=1 if replayed else batches * len(stage.steps))
        if not stage.transfer if barrier else on_cpu:
            touched = {buffer for step in stage.steps for buffer in (*step.inputs, step.output)}
            whole = (each for each in touched if each.storage in ("given", "stored"))
            work.streamed = sum(bytes_of(each, plan, extent) for each in whole)
        for step in stage.steps:
            size = sizes(step, rows)
            cost, width = step.op.cost(size), size.inputs[0].width
            work.gathered += cost.gathered
            work.streamed += cost.streamed
            work.fetched += cost.fetched
            work.offloaded += cost.offloaded
            if isinstance(step.op, NeighbourReduce):
                work.flops += cost.flops
            elif not on_cpu:  # whose batches are far larger than its cache
                work.flops += cost.flops
                work.multiplied += _traffic(step, size) if cost.flops else 0
                work.streamed += _traffic(step, size) if cost.passes else 0
            elif cost.flops and (density := min(map(_density, step.inputs))) < SKIPPING_EFFICIENCY:
                work.skipping_flops += cost.flops * density
                work.cached += 2 * rows * max(width, size.output.width) * extent.itemsize
            else:
                work.flops += cost.flops
                work.cached += cost.passes * rows * width * extent.itemsize
    return works


def row_bytes(buffer: Buffer, plan: Plan, extent: Extent) -> int:
    """The size of one row, with the padding that it is stored and sent with."""
    *slabs, _, width = shape_of(buffer, plan, extent)
    return prod(slabs) * width * itemsize_of(buffer, extent)


def _traffic(step: Step, sizes: Sizes) -> float:
    """The bytes that a row-wise step reads and writes."""
    widest = step.output.width if isinstance(step.op, Fused) else inf
    matrices = dict(zip((*step.inputs, step.output), (*sizes.inputs, sizes.output), strict=True))
    return sum(
        min(sizes.rows, each.rows) * each.row_bytes * min(1, widest / max(1, each.width))
        for each in matrices.values()
    )


def _density(buffer: Buffer) -> float:
    """The share of non-zeros to expect."""
    op = origin(buffer.op)
    epilogue = op.epilogue if isinstance(op, Fused) else ()
    return reduce(lambda density, each: each.density(density), epilogue, 1.0)
