"""Opens the workers that the settings ask for, and hands them a job."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from gnndask.backends import host_memory
from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.partition import partition
from gnndask.runtime.job import Job
from gnndask.runtime.runner import LocalRunner, OnEvent, Runner, gpus_here, usable_cores
from gnndask.training.settings import Placement


@contextmanager
def open_runner(
    place: Placement, client: object | None, on_event: OnEvent | None = None
) -> Iterator[Runner]:
    if client is None and not place.cluster_flags:
        yield LocalRunner()
        return

    from gnndask.cluster import connect
    from gnndask.cluster.local import START_SECONDS, local_cluster
    from gnndask.cluster.runner import ClusterRunner, RunnerConfig

    with ExitStack() as stack:
        config = RunnerConfig(place.worker_timeout, place.worker_wait, place.partitions)
        if client is not None:
            if place.cluster_flags:
                raise InputError(
                    f"client and {place.cluster_flags[0]} each name a cluster. Give one."
                )
        elif place.workers:
            gpus = 0 if place.device == "cpu" else gpus_here(required=place.device == "cuda")
            wait = min(place.worker_wait, START_SECONDS)  # no queue holds these workers up
            config = replace(config, worker_wait=wait, shared_memory=host_memory.available_bytes())
            client = stack.enter_context(local_cluster(place.workers, threads_each(place), gpus))
        else:
            client = stack.enter_context(
                connect.existing_cluster(place.scheduler, place.scheduler_file)
            )
        runner = ClusterRunner(connect.check_client(client), config, on_event)
        stack.callback(runner.close)
        yield runner


def threads_each(place: Placement) -> int:
    """For workers on this machine."""
    return place.threads or max(1, usable_cores() // (place.workers or 1))


def placed(job: Job, runner: Runner, place: Placement) -> Job:
    """The job with its device, precision and threads."""
    on_gpu = place.device != "cpu" and runner.count_gpus(required=place.device == "cuda") > 0
    request = replace(job.request, device="cuda" if on_gpu else "cpu", precision=place.precision)
    return replace(
        job,
        request=request,
        threads=place.threads,
        memory_budget=place.budget_bytes,
        scratch=place.scratch,
    )


def load_job(runner: Runner, job: Job, graph: Graph, hops: np.ndarray, place: Placement) -> Job:
    job = placed(job, runner, place)
    runner.load(
        job, graph, hops, partition(graph, place.partitions or runner.workers, runner.workers)
    )
    return job
