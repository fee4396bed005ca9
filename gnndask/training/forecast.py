"""What a run would do and cost, without training."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gnndask.backends import host_memory
from gnndask.backends.protocol import Backend
from gnndask.graph.edges import check_neighbours
from gnndask.graph.graph import Graph
from gnndask.graph.partition import Partitioning, partition
from gnndask.graph.shard import Shard, release_pages
from gnndask.nn.value import in_order
from gnndask.plan import listing, passes
from gnndask.plan.cost import Rates, halo_bytes, stage_work
from gnndask.plan.kernel_ops import Gather, SendHalo, Visit, origin
from gnndask.plan.memory import Extent, bytes_of, map_memory
from gnndask.plan.plan import Buffer, Phase, Plan
from gnndask.plan.program import merge_repeats
from gnndask.runtime.footprint import footprint
from gnndask.runtime.job import Job
from gnndask.runtime.rates import measure_rates
from gnndask.runtime.room import DoesNotFit, NeedsSlices, Room
from gnndask.runtime.team import LocalTeam
from gnndask.runtime.territory import Territory
from gnndask.training.settings import Place
from gnndask.training.teams import open_team, placed, threads_each

DASK_BYTES = 40 << 20  # what a worker's process holds beyond this one's
UNKNOWN_ROOM = 1 << 62  # of another machine's workers
TRAINING = (Phase.SHARED, Phase.TRAIN)


def forecast(job: Job, graph: Graph, hops: np.ndarray, place: Place) -> dict[str, Any]:
    """As plain data. Rates are this machine's, and no local cluster is started."""
    remote = bool(place.cluster_flags) and not place.workers
    if remote:
        with open_team(place, None) as team:
            job, workers = placed(job, team, place), team.workers
    else:
        job, workers = placed(job, LocalTeam(), place), place.workers or 1
    partitioning = partition(graph, place.partitions or workers, workers)

    backend = job.open_backend(threads_each(place))
    first = graph.incoming.rows(0, partitioning.bounds[1] or 1)
    check_neighbours(first.neighbours, graph.nodes)
    rates = measure_rates(backend, job.request.device, first, graph.nodes)
    release_pages(first.neighbours)
    on_cpu = job.request.device == "cpu"
    process = host_memory.resident_bytes() + DASK_BYTES * bool(place.cluster_flags)
    if (
        not graph.location
        and isinstance(graph.features, np.ndarray)
        and (place.cluster_flags or not job.normalize_features)
    ):
        process -= graph.features.nbytes  # they are in memory already, and are counted below
    with backend.active():
        room = Room.now(backend, None, None)
    shared = workers if on_cpu else 1
    room = replace(
        room, free=UNKNOWN_ROOM if remote else room.free // shared, taken=process * on_cpu
    )
    if job.memory_budget is not None and job.memory_budget - room.taken < room.free:
        room = Room(job.memory_budget - room.taken, room.taken, None)

    def each_worker(job: Job) -> list[dict[str, Any]]:
        return [
            _worker(job, room, graph, hops, partitioning, worker, backend, rates)
            for worker in range(workers)
        ]

    try:
        each = each_worker(job)
    except NeedsSlices:
        each = each_worker(replace(job, request=replace(job.request, sliced=True)))
    largest = max(each, key=lambda worker: worker["footprint"].total)
    needed, plan = largest["footprint"], largest["plan"]
    refusals = [worker["refusal"] for worker in each if worker["refusal"]]
    written = passes.differentiate(
        merge_repeats(passes.training_forward(job.network, job.request)), job.request
    )
    return {
        "device": job.request.device,
        "workers": workers,
        "ops_before": listing.list_values(in_order(written.values())),
        "ops_after": [
            {"phase": stage.phase.value, "rows": str(stage.rows), "steps": steps}
            for stage, steps in zip(plan.stages, listing.list_stages(plan), strict=True)
        ],
        "buffers": _buffers(plan, largest["extent"]),
        "partitions": [entry for worker in each for entry in worker["partitions"]],
        "halo_bytes": sum(worker["halo_bytes"] for worker in each),
        "memory": {**vars(needed), "process": process * on_cpu},
        "peak_memory_bytes": needed.total + process * on_cpu,
        "refusal": str(max(refusals, key=lambda each: each.smallest)) if refusals else None,
        "budget": _choices(plan, largest["extent"]),
        "rates": vars(rates),
        **{
            name: max(worker[name] for worker in each)
            for name in ("epoch_seconds", "eval_seconds", "floor_seconds")
        },
    }


def _worker(
    job: Job,
    room: Room,
    graph: Graph,
    hops: np.ndarray,
    partitioning: Partitioning,
    worker: int,
    backend: Backend,
    rates: Rates,
) -> dict[str, Any]:
    start, stop = partitioning.bounds[worker : worker + 2]
    shard = Shard.cut(graph, start, stop, job.split)
    shard = shard.normalized() if job.normalize_features else shard
    plan, refusal = job.plan(partitioning.workers), None
    territory = Territory(plan, shard, hops, partitioning, worker)
    territory.select_edges()
    try:
        plan = room.fit(job, plan, territory, backend)
    except DoesNotFit as error:
        refusal = error
    extent = territory.extent(plan, backend, 4)

    def edges_of(op: Gather | Visit) -> int:
        edges = territory.edges[op.edges]
        if isinstance(op, Visit):
            return len(edges.local.neighbours) + len(edges.remote.neighbours)
        return len((edges.remote if op.from_halo else edges.local).neighbours)

    density = shard.features.size / max(1, np.prod(shard.features.shape))
    works = stage_work(plan, extent, edges_of, float(density))

    def total(phases: Sequence[Phase], cost: str) -> float:
        chosen = (work for stage, work in works.items() if stage.phase in phases)
        return sum(getattr(work, cost)(rates) for work in chosen)

    received = np.zeros(len(territory.partitions))
    for stage in plan.stages:
        step = stage.steps[0]
        if isinstance(step.op, SendHalo) and stage.phase in TRAINING:
            rows = territory.halo_rows_by_partition(step.op.edges)
            received += rows * (halo_bytes(step, plan, extent) / max(1, rows.sum()))
    offsets = graph.incoming.offsets
    cuts = pairwise(partitioning.cuts_of(worker))
    return {
        "plan": plan,
        "refusal": refusal,
        "extent": extent,
        "footprint": footprint(job, plan, territory, backend),
        "halo_bytes": int(received.sum()),
        "partitions": [
            {
                "partition": number,
                "worker": worker,
                "nodes": stop - start,
                "edges": int(offsets[stop] - offsets[start]),
                "halo_bytes": int(nbytes),
            }
            for number, (start, stop), nbytes in zip(
                territory.partitions, cuts, received, strict=True
            )
        ],
        "epoch_seconds": total([Phase.TRAIN], "seconds"),
        "eval_seconds": total([Phase.SHARED, Phase.EVALUATE], "seconds"),
        "floor_seconds": total([Phase.TRAIN], "floor"),
    }


def _choices(plan: Plan, extent: Extent) -> dict[str, Any] | None:
    """What was done to fit in the memory, if anything."""
    if not plan.request.sliced:
        return None
    names, memory = listing.buffer_names(plan), map_memory(plan, extent)

    def entry(buffer: Buffer) -> dict[str, Any]:
        return {"op": listing.op_name(origin(buffer.op)), "bytes": bytes_of(buffer, plan, extent)}

    return {
        "batch_rows": extent.batches[None],
        "recomputed": [entry(buffer) for buffer in plan.recomputed],
        "shelved": [{"name": names[buffer], **entry(buffer)} for buffer in memory.shelved],
        "shelf_bytes": memory.shelved_bytes,
    }


def _buffers(plan: Plan, extent: Extent) -> list[dict[str, Any]]:
    names, offsets = listing.buffer_names(plan), map_memory(plan, extent).stored
    return [
        {"name": names[out], "bytes": bytes_of(out, plan, extent), "offset": offsets[out]}
        for out in (step.output for step in plan.steps)
        if out.place == "stored"
    ]
