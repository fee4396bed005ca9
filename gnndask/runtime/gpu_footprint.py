"""Every allocation that a plan leads to on a GPU. They all last as long as the run."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from gnndask.backends.cuda import needs
from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.tuning import Tuning
from gnndask.graph.graph import SPLITS, Adjacency
from gnndask.nn import edge_ops, ops
from gnndask.nn.value import ALL_NODES, Nodes
from gnndask.plan.kernel_ops import Fetch, Fused, Gather, SendHalo, Visit
from gnndask.plan.memory import Extent, bytes_of, map_memory
from gnndask.plan.parameters import ALIGNMENT
from gnndask.plan.plan import Plan, Step
from gnndask.runtime.job import Job
from gnndask.runtime.logit_scores import DENSE_CLASSES
from gnndask.runtime.readings import shapes_of_sums
from gnndask.runtime.scores import tally_width
from gnndask.runtime.territory import Territory


def gpu_footprint(
    job: Job, plan: Plan, territory: Territory, backend: CudaBackend
) -> tuple[int, int, int, int]:
    """The fields of a `Footprint`."""
    extent = territory.extent(plan, backend, backend.dtype.itemsize)
    memory, tuning = map_memory(plan, extent), backend.tuning
    given = {b.op: bytes_of(b, plan, extent) for b in plan.buffers if b.place == "given"}
    features = sum(needs.allocated(n) for op, n in given.items() if isinstance(op, ops.Features))
    products = [step.op for step in plan.steps if isinstance(step.op, ops.FeatureMatMul)]
    entries = {op: _entries(op, territory) for op in {product.features for product in products}}
    for op, transposed in {(product.features, product.transposed) for product in products}:
        nodes = extent.count(op.rows)
        rows = territory.shard.features.shape[1] if transposed else nodes
        features += backend.edge_bytes(rows, entries[op], True) + needs.allocated(4 * nodes)

    sides = dict(pair for step in plan.steps for pair in _sides(step, territory).items())
    edges = sum(
        backend.edge_bytes(len(side.offsets) - 1, len(side.neighbours), side.weights is not None)
        for side in sides.values()
    )

    tally = len(SPLITS) * tally_width(plan.request.graph.task, job.network.classes)
    looked_up = dict(pair for step in plan.steps for pair in _looked_up(step, plan, extent))
    scratch = [_scratch(step, territory, extent, entries, tally, tuning) for step in plan.steps]
    clipping = needs.sum_scratch(plan.parameters.size // ALIGNMENT, 2 * ALIGNMENT, tuning)
    others = [
        memory.batch_bytes,
        max([clipping * bool(job.optimizer.clip), _scoring_scratch(job, plan, extent), *scratch]),
        8 * sum(map(prod, shapes_of_sums(job, len(territory.partitions)))),
        8,  # the salt
        *(n for op, n in given.items() if not isinstance(op, ops.Features | ops.Parameter)),
        *looked_up.values(),
        *_state(job, plan, extent),
    ]
    return needs.allocated(memory.stored_bytes), features, edges, sum(map(needs.allocated, others))


def _state(job: Job, plan: Plan, extent: Extent) -> list[int]:
    """The weights, and the arrays of the updater and the judge."""
    layout, request = plan.parameters, plan.request
    weights, gradient = 4 * layout.size, 4 * layout.trained_size
    if not (request.train or request.evaluate):
        return [weights]
    predicts = request.evaluate and request.graph.task == "classes"
    judge = [weights, 4 * extent.count(ALL_NODES) * predicts]
    updater = [gradient * times for times in (1, job.optimizer.slots, job.schedule.passes > 1)]
    updater += [16 * ALIGNMENT * len(job.network.members), 32 * len(layout.spans)]
    return [weights, *updater, *judge * 2]  # training step by step scores with a second judge


def _scoring_scratch(job: Job, plan: Plan, extent: Extent) -> int:
    request, classes = plan.request, job.network.classes
    ranks = job.schedule.metric == "roc-auc" and not request.several_workers
    counts = request.graph.task == "classes" and classes <= DENSE_CLASSES
    sizes = 24 * extent.count(ALL_NODES) * ranks, 4 * len(SPLITS) * classes**2 * counts
    return max(sizes) * request.evaluate


def _looked_up(step: Step, plan: Plan, extent: Extent) -> Iterator[tuple[Hashable, int]]:
    """The arrays that a step's launches use besides its buffers. Equal keys share one."""
    rows = step.output.rows
    column = 4 * extent.count(rows)
    match step.op:
        case Fused(stages=stages) as op:
            if any(isinstance(stage, ops.Dropout) for stage in stages):
                yield ("input_rows", rows), column
            for source in step.inputs[isinstance(op, Gather) :]:
                if isinstance(source.rows, Nodes) and source.rows != rows:
                    yield (rows, source.rows), column
        case Fetch() if step.inputs[0].rows != rows:
            yield (rows, step.inputs[0].rows), column
        case SendHalo(edges=edge_set):
            yield edge_set, 4 * extent.halos[edge_set][0]
        case Visit(op=edge_ops.Attention() as op, edges=edge_set) if op.rate:
            for keyed in (op.rows, Nodes(edge_set.source_hops)):
                yield ("input_rows", keyed), 4 * extent.count(keyed)
            yield step, 4 * extent.halos[edge_set][1]
            yield ("table", op.numbers), 4 * len(op.numbers)
        case ops.Loss() as op:
            if op.task is None:
                yield op, bytes_of(replace(step.output, place="stored"), plan, extent)
            else:
                width = step.inputs[0].width
                yield ("truth", rows), column * (1 if op.task == "classes" else width)
                yield ("splits", rows), extent.count(rows)
                yield ("weights", op.weights), 4 * width


def _scratch(
    step: Step,
    territory: Territory,
    extent: Extent,
    entries: dict[ops.Features, int],
    tally: int,
    tuning: Tuning,
) -> int:
    edges = [len(side.neighbours) for side in _sides(step, territory).values()]
    width = step.output.width
    match step.op:
        case Gather():
            return needs.product_scratch(edges[0], width, tuning)
        case ops.FeatureMatMul() as product:
            return needs.product_scratch(entries[product.features], width, tuning)
        case Visit(op=op):
            heads = op.heads if isinstance(op, edge_ops.Attention) else None
            return needs.neighbourhood_scratch(edges, step.inputs[0].width, heads, tuning)
        case ops.ColumnSums():
            sums = len(step.inputs) * step.inputs[0].width
        case ops.Loss(task=task):
            sums = tally if task == "regression" else len(SPLITS)
        case _:
            return 0
    rows = step.inputs[0].rows
    return needs.sum_scratch(min(extent.count(rows), extent.batch(rows)), sums, tuning)


def _sides(step: Step, territory: Territory) -> dict[Hashable, Adjacency]:
    op = step.op
    if not isinstance(op, Gather | Visit):
        return {}
    edges = territory.edges[op.edges]
    if isinstance(op, Gather):
        from_halo = {op.from_halo}
    else:
        from_halo = {False, isinstance(step.inputs[0].op, SendHalo)}
    return {(op.edges, each): edges.remote if each else edges.local for each in from_halo}


def _entries(op: ops.Features, territory: Territory) -> int:
    """Of sparse features, in these rows and any column."""
    features: Any = territory.shard.features
    if op.rows == ALL_NODES:
        return int(features.size)
    return int(np.diff(features.indptr)[territory.members[op.rows]].sum())
