"""A worker for each GPU of this machine, through dask-cuda."""

from typing import Any

import dask

from gnndask.cluster.launch import context, worker
from gnndask.cluster.launch.context import ClusterLaunch, Started
from gnndask.cluster.launch.network import LOOPBACK
from gnndask.cluster.launch.profile import Cuda
from gnndask.errors import InputError
from gnndask.runtime.runner import gpus_here


def describe(profile: Cuda) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in _options(profile).items())
    return f"dask_cuda.LocalCUDACluster({arguments})"


def start(profile: Cuda, launch: ClusterLaunch) -> Started:
    package = context.require_package("dask_cuda", "dask-cuda")
    gpus = gpus_here(required=True)
    if profile.workers and profile.workers > gpus:
        raise InputError(f"{profile.workers} workers need a GPU each, and this machine has {gpus}.")
    launch.stack.enter_context(dask.config.set(worker.SETTINGS))
    cluster = launch.cluster_here(package.LocalCUDACluster, **_options(profile))
    client = launch.connect(cluster, direct_to_workers=True)
    return Started(client, profile.workers or gpus, context.dashboard_of(profile, cluster))


def _options(profile: Cuda) -> dict[str, Any]:
    return {
        "n_workers": profile.workers,
        "threads_per_worker": profile.threads or 1,
        "host": LOOPBACK,  # the workers' HTTP ports follow it
        "dashboard_address": profile.dashboard,
    }
