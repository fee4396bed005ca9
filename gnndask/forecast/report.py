"""The plan, the memory and the time of a run, as plain data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gnndask.forecast.assumptions import Hardware
from gnndask.forecast.expected_graph import expected_graph
from gnndask.forecast.graph_model import GraphModel
from gnndask.forecast.machines import Machines, find_machines
from gnndask.forecast.meta_graph import MetaGraph, count_local_graphs
from gnndask.forecast.worker import Worker, epoch_timing, evaluation_timing
from gnndask.graph.edges import check_neighbours
from gnndask.graph.graph import TEST, Adjacency, Graph
from gnndask.graph.partition import in_same_shares, partition
from gnndask.graph.reach import hops_to_training
from gnndask.graph.shard import mapping_of
from gnndask.nn.value import ALL_NODES, in_order
from gnndask.plan import listing, passes
from gnndask.plan.kernel_ops import origin
from gnndask.plan.memory import Extent, bytes_of, map_memory
from gnndask.plan.plan import Buffer, Phase, Plan
from gnndask.plan.program import merge_repeats
from gnndask.plan.request import GraphFacts
from gnndask.runtime.job import Job
from gnndask.runtime.memory_budget import DoesNotFit, Part
from gnndask.training.settings import Placement

MOST_WORKERS, MOST_IN_ONE_HOST = 512, 8  # that are tried
NO_GAIN = 1.1  # an epoch within this factor of the quickest is as good
HOPELESS = 20  # and once one takes this many times as long, more workers are not tried
RATE_KEYS = {"offloaded": "shelved"}  # in `plan --json`, where they differ from the fields

MetaGraphs = Callable[[Plan], list[MetaGraph]]  # one per worker; equal ones may be shared


def forecast(
    job: Job, graph: Graph, hops: np.ndarray, placement: Placement, hardware: Hardware
) -> dict[str, Any]:
    whole, graph = graph, graph.for_training

    def sample(workers: int) -> Adjacency:
        edges = graph.incoming.rows(0, partition(graph, workers, workers).bounds[1] or 1)
        check_neighbours(edges.neighbours, graph.nodes)
        return edges

    job = job.with_cut_sizes(graph, hops)
    in_memory = not graph.location and isinstance(graph.features, np.ndarray)
    held = graph.features.nbytes if in_memory else 0
    machines = find_machines(job, placement, hardware, sample, graph.nodes, held)
    mapped, workers = mapping_of(graph.incoming.neighbours) is not None, machines.workers
    machines = replace(machines, job=machines.job.sharing_edges_within(None, mapped))
    cuts = partition(graph, placement.partitions or workers, workers)
    training = machines, lambda plan: count_local_graphs(job, plan, graph, hops, cuts)
    if not job.validation:
        return _report(*training)

    def evaluating(later: Graph) -> tuple[Machines, MetaGraphs]:
        hops, own_cuts = hops_to_training(later, job.split), in_same_shares(later, graph, cuts)
        own = machines.job.evaluating(GraphFacts.of(later, job.split, hops))
        own = own.with_cut_sizes(later, hops)
        return (
            replace(machines, job=own),
            lambda plan: count_local_graphs(own, plan, later, hops, own_cuts),
        )

    return _report_by_time(training, evaluating(whole.for_validation), evaluating(whole))


def forecast_by_size(
    job: Job, modelled: GraphModel, placement: Placement, hardware: Hardware
) -> dict[str, Any]:
    machines = find_machines(job, placement, hardware, lambda _: modelled.sample(), modelled.nodes)
    workers, partitions = machines.workers, placement.partitions or machines.workers
    basis = (
        f"Modelled: halos and hops, with {modelled.far_share:.0%} of edges going anywhere. "
        "The model is fitted to synthetic graphs."
    )
    return _report(
        replace(machines, basis=[*machines.basis, basis]),
        lambda plan: [expected_graph(job, plan, modelled.features, partitions)] * workers,
    )


def _report(machines: Machines, meta_graphs: MetaGraphs) -> dict[str, Any]:
    job, rates = machines.job, machines.rates
    workers = _fit(machines, meta_graphs)
    largest = max(workers, key=lambda worker: worker.footprint.total)
    plan, process = largest.plan, machines.process_bytes
    errors = [worker.memory_error for worker in workers if worker.memory_error]
    written = passes.differentiate(
        merge_repeats(passes.training_forward(job.network, job.request)), job.request
    )

    def floor(worker: Worker) -> float:
        works = worker.works.items()
        return sum(work.floor(rates) for stage, work in works if stage.phase is Phase.TRAIN)

    epoch, evaluation = epoch_timing(workers), evaluation_timing(workers)
    return {
        "device": job.request.device,
        "workers": machines.workers,
        "ops_before": listing.list_values(in_order(written.values())),
        "ops_after": [
            {"phase": stage.phase.value, "rows": str(stage.rows), "steps": steps}
            for stage, steps in zip(plan.stages, listing.list_stages(plan), strict=True)
        ],
        "buffers": _buffers(plan, largest.extent),
        "partitions": [
            {"partition": number, **entry} for number, entry in enumerate(_partitions(workers))
        ],
        "halo_bytes": sum(int(worker.halo_bytes.sum()) for worker in workers),
        "gradient_bytes": 4 * plan.parameters.summed_size,
        "memory": {**vars(largest.footprint), "process": process},
        "peak_memory_bytes": largest.footprint.total + process,
        "refusal": str(max(errors, key=lambda each: each.smallest)) if errors else None,
        "budget": _choices(plan, largest.extent),
        "rates": {RATE_KEYS.get(name, name): rate for name, rate in vars(rates).items()},
        "epoch_seconds": epoch.seconds,
        "wait_seconds": epoch.waiting,
        "eval_seconds": evaluation.seconds * job.request.evaluate,
        "floor_seconds": max(map(floor, set(workers))),
        **_scaling(machines, largest.meta, epoch.seconds),
        "basis": machines.basis,
    }


def _report_by_time(*periods: tuple[Machines, MetaGraphs]) -> dict[str, Any]:
    """Workers hold the graphs for training and validation together, and then the whole one."""
    machines, parts = periods[0][0], []
    for each, meta_graphs in periods[:TEST]:
        plan = each.job.plan(each.workers)
        workers = (Worker(each, meta, plan) for meta in meta_graphs(plan))
        parts.append(Part(each.job, plan, max(workers, key=lambda w: w.footprint.total).meta))
    budgets, refusal = [machines.memory] * len(periods), None
    try:
        budgets[:TEST] = machines.memory.divided(parts, machines.backend)
    except DoesNotFit as error:
        refusal = str(error)
    train, val, test = (
        _report(replace(each, memory=budget), meta_graphs)
        for (each, meta_graphs), budget in zip(periods, budgets, strict=True)
    )
    together = {name: size + val["memory"][name] for name, size in train["memory"].items()}
    together["process"] = machines.process_bytes
    memory = max(together, test["memory"], key=lambda sizes: sum(sizes.values()))
    basis = "Split by time: the kernels, buffers and partitions above are those of training."
    return train | {
        "memory": memory,
        "peak_memory_bytes": sum(memory.values()),
        "refusal": refusal or train["refusal"] or val["refusal"] or test["refusal"],
        "eval_seconds": val["eval_seconds"],
        "basis": [*train["basis"], basis],
    }


def _scaling(machines: Machines, like: MetaGraph, own_seconds: float) -> dict[str, Any]:
    """The epoch on other numbers of such workers, unless they would only share this machine."""
    job, seconds = machines.job, {}
    if machines.each_has_its_own:
        most = MOST_IN_ONE_HOST if machines.link.bandwidth is None else MOST_WORKERS
        seconds[machines.workers] = own_seconds
        doublings = range(min(most, job.request.graph.nodes).bit_length())
        for count in sorted({1 << doubling for doubling in doublings} - {machines.workers}):
            plan, (_, width) = job.plan(count), like.shard.features.shape
            meta = expected_graph(job, plan, width, count, like.feature_density)
            seconds[count] = epoch_timing([Worker(machines, meta, plan)] * count).seconds
            if count > machines.workers and seconds[count] > HOPELESS * min(seconds.values()):
                break
    seconds = dict(sorted(seconds.items()))
    enough = (n for n, time in seconds.items() if time <= NO_GAIN * min(seconds.values()))
    return {
        "scaling": [{"workers": n, "epoch_seconds": time} for n, time in seconds.items()],
        "most_useful_workers": next(enough, None),
    }


def _fit(machines: Machines, meta_graphs: MetaGraphs) -> list[Worker]:
    """Fit each worker's plan to its budget. That takes seconds, so a larger one's is reused."""
    job, memory, plan = machines.job, machines.memory, machines.job.plan(machines.workers)
    each = meta_graphs(plan)
    fitting = (
        memory.can_select(plan, meta) and memory.holds([Part(job, plan, meta)], machines.backend)
        for meta in set(each)
    )
    if machines.workers > 1 and not all(fitting):
        plan = job.sliced().plan(machines.workers)
        each = each if each[0].has_selected(plan) else meta_graphs(plan)
    plain = [Worker(machines, meta, plan) for meta in dict.fromkeys(each)]
    fitted: dict[MetaGraph, Worker] = {}
    searched = None
    for worker in sorted(plain, key=lambda worker: -worker.footprint.total):
        meta = worker.meta
        if searched:
            borrower = replace(worker, plan=searched.plan)
            if borrower.footprint.total <= searched.footprint.total:
                fitted[meta] = borrower
                continue
        try:
            worker = replace(worker, plan=machines.memory.fit(job, plan, meta, machines.backend))
        except DoesNotFit as error:
            worker = replace(worker, memory_error=error)
        fitted[meta] = worker
        searched = searched if worker.plan is plan else worker
    return [fitted[meta] for meta in each]


def _partitions(workers: Sequence[Worker]) -> Iterator[dict[str, int]]:
    for number, worker in enumerate(workers):
        counts = np.diff(worker.meta.cuts[ALL_NODES]).tolist(), worker.meta.partition_edges
        for nodes, edges, nbytes in zip(*counts, worker.halo_bytes.tolist(), strict=True):
            yield {"worker": number, "nodes": nodes, "edges": edges, "halo_bytes": nbytes}


def _choices(plan: Plan, extent: Extent) -> dict[str, Any] | None:
    """What was done to fit in the memory, if anything."""
    if not plan.request.sliced:
        return None
    names, memory = listing.buffer_names(plan), map_memory(plan, extent)

    def entry(buffer: Buffer) -> dict[str, Any]:
        return {"op": origin(buffer.op).title, "bytes": bytes_of(buffer, plan, extent)}

    return {
        "batch_rows": extent.batches[None],
        "recomputed": [entry(buffer) for buffer in plan.recomputed],
        "shelved": [{"name": names[buffer], **entry(buffer)} for buffer in memory.offloaded],
        "shelf_bytes": memory.offloaded_bytes,
    }


def _buffers(plan: Plan, extent: Extent) -> list[dict[str, Any]]:
    names, offsets = listing.buffer_names(plan), map_memory(plan, extent).stored
    return [
        {"name": names[out], "bytes": bytes_of(out, plan, extent), "offset": offsets[out]}
        for out in (step.output for step in plan.steps)
        if out in offsets
    ]
