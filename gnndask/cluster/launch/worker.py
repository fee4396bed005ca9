"""One machine's workers, as a command: `dask worker`, with a GPU and a share of the cores each."""

import argparse
import asyncio
import itertools
import os
import sys
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Nanny, Security
from distributed.comm import get_address_host
from distributed.system import MEMORY_LIMIT
from distributed.utils import get_ip

from gnndask.cluster import openssl
from gnndask.cluster.launch.gpu_claims import claim_gpu
from gnndask.cluster.launch.keys import security_options
from gnndask.cluster.launch.network import LOOPBACK, address_of

SCHEDULER_SECONDS = 120  # a job that starts after its run has ended gives up

SETTINGS = {
    # A run checks its own needs against the limit. Dask would count a store's mapped pages too.
    **{f"distributed.worker.memory.{rule}": False for rule in ("target", "spill", "pause")},
    "distributed.worker.memory.terminate": False,
    "distributed.worker.profile.enabled": False,  # it cannot see into kernels
}

_local_ranks = itertools.count()


def nanny(
    scheduler: str,
    *,
    count: int,
    gpu: bool,
    threads: int | None,
    memory: int | str | None,
    keys: str | None,
    interface: str | None,
    **options: Any,
) -> Nanny:
    """The next of this machine's `count` workers. Its nanny starts it again if it dies."""
    local_rank = next(_local_ranks)
    dask.config.set(SETTINGS)
    openssl.isolate_errors()
    cores = min(CPU_COUNT, int(os.environ.get("SLURM_CPUS_ON_NODE", CPU_COUNT)))
    return Nanny(
        scheduler,
        # Left to itself, a nanny's worker listens on every interface.
        host=address_of(interface) if interface else get_ip(get_address_host(scheduler)),
        nthreads=threads or max(1, cores // count),
        memory_limit=memory or MEMORY_LIMIT // count,
        env={"CUDA_VISIBLE_DEVICES": own_gpu(local_rank, count)} if gpu else {},
        # With no file, Dask's own settings hold: on Kubernetes, they carry the keys.
        security=Security(**security_options(str(Path(keys).expanduser())) if keys else {}),
        dashboard_address=f"{LOOPBACK}:0",
        death_timeout=SCHEDULER_SECONDS,
        **options,
    )


def own_gpu(local_rank: int, count: int) -> str:
    """A worker's GPU, among those that the queue gave this job, or else the machine's."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        # Without its cgroups hook, PBS counts a node's GPUs and tells no job which are its own.
        return claim_gpu() if "PBS_JOBID" in os.environ else str(local_rank)
    devices = visible.replace(",", " ").split()
    if len(devices) < count:
        sys.exit(f"{count} workers need a GPU each, and CUDA_VISIBLE_DEVICES is {visible!r}.")
    return devices[local_rank]


def parse(words: list[str]) -> dict[str, Any]:
    """Parse the flags of `dask worker`, since dask-jobqueue writes some of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler")
    parser.add_argument("--nworkers", dest="count", type=int, default=1)
    parser.add_argument("--nthreads", dest="threads", type=int)
    parser.add_argument("--memory-limit", dest="memory")
    parser.add_argument("--tls-key", dest="keys")
    parser.add_argument("--gpu", action="store_true")
    for flag in ("name", "interface", "local-directory"):
        parser.add_argument(f"--{flag}")
    implied = "--protocol", "--death-timeout", "--tls-ca-file", "--tls-cert"
    parser.add_argument(*implied, dest="implied", help="Follows from the others.")
    return vars(parser.parse_args(words))


async def serve(name: str | None, implied: str | None, **options: Any) -> None:
    name = name or os.environ.get("SLURMD_NODENAME")
    nannies = [
        nanny(name=f"{name}.{local_rank}" if name and local_rank else name, **options)
        for local_rank in range(options["count"])
    ]
    await asyncio.gather(*nannies)
    await asyncio.gather(*(each.finished() for each in nannies))


if __name__ == "__main__":
    asyncio.run(serve(**parse(sys.argv[1:])))
