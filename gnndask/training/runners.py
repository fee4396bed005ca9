"""Opens the workers that the settings ask for, and hands them a job."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gnndask.backends import host_memory
from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.node_ids import numbers_in
from gnndask.graph.partition import partition
from gnndask.graph.reach import hops_to_training
from gnndask.plan.request import Rewrite
from gnndask.runtime.job import Job
from gnndask.runtime.runner import LoadedJob, LocalRunner, OnEvent, Runner, gpus_here, usable_cores
from gnndask.training.settings import Placement

if TYPE_CHECKING:
    from gnndask.cluster.runner import RunnerConfig

EDGES_SHARE = 0.6  # of the free memory; the store's pages and the rows need the rest
MOST_EDGE_SETS = 64  # so many hardly occur, so smaller graphs are not planned twice

log = logging.getLogger(__name__)


class Cluster(NamedTuple):
    """An open cluster, and how runs use it. It can stand in for a client, in several runs."""

    client: Any
    config: "RunnerConfig"


@contextmanager
def open_runner(
    placement: Placement, client: object | None, on_event: OnEvent | None = None
) -> Iterator[Runner]:
    with open_cluster(placement, client) as cluster:
        if cluster is None:
            yield LocalRunner()
            return

        from gnndask.cluster.runner import ClusterRunner

        config = replace(cluster.config, partitions=placement.partitions)
        with closing(ClusterRunner(cluster.client, config, on_event)) as runner:
            yield runner


@contextmanager
def open_cluster(placement: Placement, client: object | None) -> Iterator[Cluster | None]:
    """The cluster of the client, or the one that the placement names, or else None."""
    if isinstance(client, Cluster) or (client is None and not placement.cluster_flags):
        yield client
        return

    from gnndask.cluster import connect
    from gnndask.cluster.local import START_SECONDS, local_cluster
    from gnndask.cluster.runner import RunnerConfig

    with ExitStack() as stack:
        config = RunnerConfig(
            placement.worker_timeout, placement.worker_wait, transport=placement.transport
        )
        if client is not None:
            if placement.cluster_flags:
                raise InputError(
                    f"client and {placement.cluster_flags[0]} each name a cluster. Give one."
                )
        elif placement.workers:
            device = placement.device
            gpus = 0 if device == "cpu" else gpus_here(required=device == "cuda")
            wait = min(placement.worker_wait, START_SECONDS)  # no queue holds these workers up
            config = replace(config, worker_wait=wait, shared_memory=host_memory.available_bytes())
            client = stack.enter_context(
                local_cluster(placement.workers, threads_each(placement), gpus)
            )
        else:
            client = stack.enter_context(
                connect.existing_cluster(placement.scheduler, placement.scheduler_file)
            )
        yield Cluster(connect.check_client(client), config)


def threads_each(placement: Placement) -> int:
    """The threads of each worker that shares this machine."""
    return placement.threads or max(1, usable_cores() // (placement.workers or 1))


def placed(job: Job, runner: Runner, placement: Placement) -> Job:
    """The job with its device, precision and threads."""
    device, precision = placement.device, placement.precision
    on_gpu = device != "cpu" and runner.count_gpus(required=device == "cuda") > 0
    request = replace(
        job.request,
        device="cuda" if on_gpu else "cpu",
        precision=precision,
        layout=placement.layout,
    )
    return replace(
        job,
        request=request,
        threads=placement.threads,
        memory_budget=placement.budget_bytes,
        scratch=placement.scratch,
    )


def load_job(runner: Runner, job: Job, graph: Graph, hops: np.ndarray, placement: Placement) -> Job:
    """Hand a job to the workers. Of a split by time, one that trains gets the earlier graphs."""
    job, validation, origins = placed(job, runner, placement), None, None
    if job.validation:
        validation = graph.for_validation, hops_to_training(graph.for_validation, job.split)
        if job.network.tables:
            origins = numbers_in(graph.for_training, graph.for_validation)
    graph = graph.for_training if job.trains else graph
    if not isinstance(runner, LocalRunner):
        job, workers = job.with_cut_sizes(graph, hops), runner.workers
        if validation:
            job = replace(job, validation=job.parts[1].with_cut_sizes(*validation).request.graph)
        if placement.layout == "columns" and workers > 1 and not job.plan(workers).groups:
            log.warning(
                "--layout columns has nothing to divide among %d workers. For attention, their "
                "number must share a factor with the heads.",
                workers,
            )
    elif job.memory_budget is None and not job.request.handed_gradient:
        job = _with_edges_that_fit(job, graph.edges, host_memory.available_bytes())
    cuts = partition(graph, placement.partitions or runner.workers, runner.workers)
    runner.load(LoadedJob(job, graph, hops, validation, origins), cuts)
    return job


def _with_edges_that_fit(job: Job, edges: int, free: int) -> Job:
    """The job, computing every row if the edges of its subsets of nodes would fill the memory.

    Each subset has lists of its own, and the process would be killed while it selects them.
    """
    facts, room = job.request.graph, EDGES_SHARE * free
    if 4 * edges * MOST_EDGE_SETS <= room:
        return job
    ends = ((each.source_hops, each.target_hops) for each in job.plan(1).edge_sets)
    if 4 * edges * sum(min(map(facts.count, pair)) for pair in ends) / facts.nodes <= room:
        return job
    log.info("To spare memory for edges, every row is computed, needed or not.")
    rewrites = job.request.rewrites & ~Rewrite.RESTRICT
    return replace(job, request=replace(job.request, rewrites=rewrites))
