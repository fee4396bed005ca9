"""The least memory that a run's workers could do with, worked out before there are any."""

from dataclasses import replace
from math import ceil

from gnndask.backends import host_memory
from gnndask.errors import InputError
from gnndask.graph.partition import partition
from gnndask.graph.shard import Shard
from gnndask.graph.store import is_url
from gnndask.plan.plan import Plan
from gnndask.runtime.footprint import unmapped_feature_bytes
from gnndask.runtime.job import Job
from gnndask.runtime.local_graph import LocalGraph
from gnndask.runtime.memory_budget import DoesNotFit, MemoryBudget
from gnndask.sizes import size_text
from gnndask.training.setting_up import Setup

PROCESS_BYTES = 128 << 20  # less than any worker holds once it has imported Dask and Numba
SELECTION_FACTOR = 8  # selecting edges takes at most about so many times their bytes


def refuse_small_workers(setup: Setup, workers: int, threads: int, memory: int) -> None:
    """Raises if no plan could fit in `memory` bytes on each worker, or in the memory budget."""
    if is_url(setup.graph.location or ""):  # all of it would be downloaded
        return
    needed, on_cpu = least_memory(setup, workers, threads), setup.placement.device != "cuda"
    budget = setup.placement.budget_bytes if on_cpu else None  # a GPU's budget is for the device
    if needed > memory:
        sizes = f"{size_text(needed)}, and the profile's memory is {size_text(memory)}"
    elif budget is not None and needed > budget:
        sizes = f"{ceil(needed / 1e6)}MB, and --memory-budget is {setup.placement.memory_budget}"
    else:
        return
    raise InputError(
        f"Even with all that can be moved out of memory, a worker of this run needs more than "
        f"{sizes}. Give it more, or use more workers. gnndask plan shows what it would take."
    )


def least_memory(setup: Setup, workers: int, threads: int) -> int:
    """A lower bound on the host memory of the largest worker, in bytes."""
    job, graph, hops, placement, _ = setup
    device = "cuda" if placement.device == "cuda" else "cpu"
    request = replace(
        job.request, device=device, precision=placement.precision, layout=placement.layout
    )
    job = replace(job, request=request, threads=threads)
    workers = min(workers, placement.partitions or workers)
    cuts = partition(graph, placement.partitions or workers, workers)
    plan, needs = job.sliced().plan(workers), []
    for worker in range(workers):
        shard = Shard.cut(graph, cuts, worker, job.split, plan.groups)
        local_graph = LocalGraph(plan, shard, hops, cuts, worker)
        # A login node may be smaller than a worker. The bound then leaves out the halos.
        if (
            SELECTION_FACTOR * shard.edges.incoming.neighbours.nbytes
            < host_memory.available_bytes()
        ):
            local_graph.select_edges()
        needs.append(
            _on_host(local_graph)
            if device == "cuda"
            else _smallest_cpu_budget(job, plan, local_graph)
        )
    return PROCESS_BYTES + max(needs)


def _smallest_cpu_budget(job: Job, plan: Plan, local_graph: LocalGraph) -> int:
    """The bytes that a CPU worker needs with every memory fallback in use."""
    try:
        MemoryBudget(0, 0, None).fit(job, plan, local_graph, job.open_backend(1))
    except DoesNotFit as error:
        return error.smallest
    return 0


def _on_host(local_graph: LocalGraph) -> int:
    """What a GPU's worker holds before it uploads: its edges, and features that are not mapped."""
    edges = sum(part.neighbours.nbytes for part in local_graph.adjacencies)
    return edges + unmapped_feature_bytes(local_graph.shard)
