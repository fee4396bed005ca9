"""The workers that a prediction is for: how fast each is, its memory, and its link."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gnndask.backends.protocol import Backend
from gnndask.errors import InputError
from gnndask.forecast.assumptions import Hardware
from gnndask.forecast.timeline import Link
from gnndask.graph.graph import Adjacency
from gnndask.graph.raw import counted
from gnndask.plan.cost import GPUS, DataSheet, Rates
from gnndask.runtime.job import Job
from gnndask.runtime.memory_budget import MemoryBudget
from gnndask.runtime.rates import measure_rates
from gnndask.runtime.runner import LocalRunner, gpus_here, usable_cores
from gnndask.training.runners import open_runner, placed, threads_each
from gnndask.training.settings import Placement

TRAINER_BYTES = 24 << 20  # what `train` has imported by the time it plans, and `plan` never does
DASK_BYTES = 40 << 20  # what a worker's process holds beyond this one's
UNKNOWN_MEMORY = 1 << 62  # of another machine's workers
NVLINK_SHARE = 0.7  # of the data sheet; assumed
USUAL_BANDWIDTH = "10Gbit"  # of a running cluster, unless one is given


@dataclass(frozen=True)
class Machines:
    job: Job  # with its device, precision and budget
    workers: int
    backend: Backend  # only to size things by
    rates: Rates
    memory: MemoryBudget
    process_bytes: int  # what a worker holds beside the plan, once its kernels are loaded
    link: Link
    basis: list[str]  # what was measured and what assumed, as sentences
    each_has_its_own: bool = False  # machine or GPU, so that more workers bring more of them


def find_machines(
    job: Job,
    placement: Placement,
    hardware: Hardware,
    sample: Callable[[int], Adjacency],
    nodes: int,
    counted_bytes: int = 0,
) -> Machines:
    """No local cluster is started.

    `sample(workers)` gives edges to measure on. `counted_bytes` are in this process already, and
    will be counted again with the plan.
    """
    if hardware.gpu and placement.device == "cpu":
        raise InputError("--gpu and --device cpu each name a device. Give one.")
    running = bool(placement.cluster_flags) and not placement.workers
    if hardware.bandwidth and not placement.cluster_flags:
        raise InputError("--bandwidth is between machines. Say how many, with --workers.")
    asked = replace(placement, device="cpu") if hardware.gpu else placement
    if running:
        with open_runner(placement, None) as runner:
            job, workers = placed(job, runner, asked), runner.workers
        hardware = replace(hardware, bandwidth=hardware.bandwidth or USUAL_BANDWIDTH)
    else:
        job, workers = placed(job, LocalRunner(), asked), placement.workers or 1
    apart = hardware.bandwidth is not None

    if hardware.gpu:
        machines = _with_assumed_gpus(job, workers, GPUS[hardware.gpu])
    elif job.request.device == "cuda":
        machines = _with_own_gpu(job, workers, apart, sample, nodes)
    else:
        machines = _with_own_cores(job, workers, apart, placement, sample, nodes, counted_bytes)

    memory, link, basis = machines.memory, machines.link, machines.basis
    budget = job.memory_budget
    if budget is not None and budget - memory.taken < memory.free:
        memory = MemoryBudget(budget - memory.taken, memory.taken, None)
    if apart:
        link = replace(
            link,
            bandwidth=hardware.bytes_per_second,
            latency=hardware.latency / 1e3,
            per_host=hardware.gpus_per_host or 1,
        )
        each = f"for each host of {link.per_host} GPUs" if link.per_host != 1 else "each"
        basis = [
            *basis,
            f"Assumed: TCP at {hardware.bandwidth} and {hardware.latency:g} ms {each}.",
        ]
    if placement.transport == "dask":
        link = replace(link, direct=None)
    if link.direct and workers > 1:
        advice = " If the cluster uses TLS, give --transport dask." * (
            placement.transport == "auto"
        )
        basis = [*basis, f"Assumed: NCCL, at {link.direct / 1e9:.0f} GB/s within a host.{advice}"]
    return replace(
        machines,
        memory=memory,
        link=link,
        basis=basis,
        each_has_its_own=apart or bool(hardware.gpu),
    )


def _with_own_cores(
    job: Job,
    workers: int,
    apart: bool,
    placement: Placement,
    sample: Callable[[int], Adjacency],
    nodes: int,
    counted_bytes: int,
) -> Machines:
    """Workers that share this machine are measured together, since they share its memory too."""
    cores, sharing = usable_cores(), 1 if apart else workers
    threads = (placement.threads or cores) if apart else threads_each(placement)
    used = min(cores, sharing * threads)
    backend = replace(job, threads=used).open_backend(used)
    # As in a run: before any kernel is loaded.
    memory = MemoryBudget.now(backend, None, None, counted_bytes)
    rates = measure_rates(backend, "cpu", sample(workers), nodes)
    basis = [f"Measured: the rates of {counted(used, 'core')} here"]
    if apart and threads > cores:
        rates = rates.grown(Rates.typical("cpu", cores), Rates.typical("cpu", threads))
        basis[0] += f", assumed to grow to {threads}"
    elif workers > 1:
        basis[0] += ", for each worker" if apart else f", which {workers} workers share"
    own_cores = threads if apart else used / sharing
    rates = replace(rates.shared(sharing), launches=rates.launches * min(1, own_cores))
    dask_bytes = DASK_BYTES * bool(placement.cluster_flags)
    process = MemoryBudget.now(backend, None, None, counted_bytes).taken + dask_bytes
    free = UNKNOWN_MEMORY if apart else memory.free // sharing
    memory = replace(memory, free=free, taken=memory.taken + TRAINER_BYTES + dask_bytes)
    backend, link = job.open_backend(threads), Link(None, hindrance=1 / own_cores)
    return Machines(job, workers, backend, rates, memory, process, link, [f"{basis[0]}."])


def _with_own_gpu(
    job: Job, workers: int, apart: bool, sample: Callable[[int], Adjacency], nodes: int
) -> Machines:
    if not (gpus := gpus_here(required=False)):
        raise InputError("The workers have GPUs, and there is none here to measure. Give --gpu.")
    backend, sharing = job.open_backend(1), 1 if apart else -(-workers // gpus)
    rates = measure_rates(backend, "cuda", sample(workers), nodes).shared(sharing)
    with backend.active():
        memory = MemoryBudget.now(backend, None, None)
    memory = replace(memory, free=memory.free // sharing)
    # NCCL takes one rank for each GPU. Whether these have NVLink is not known.
    link = Link(None, staging=rates.fetched, direct=rates.fetched if sharing == 1 else None)
    basis = ["Measured: the GPU's rates here."]
    return Machines(job, workers, backend, rates, memory, backend.reserved_bytes(0), link, basis)


def _with_assumed_gpus(job: Job, workers: int, sheet: DataSheet) -> Machines:
    from gnndask.backends.cuda.backend import CudaBackend

    backend = CudaBackend.unopened()
    rates = sheet.rates(job.request.precision)
    return Machines(
        replace(job, request=replace(job.request, device="cuda")),
        workers,
        backend,
        rates,
        MemoryBudget(int(sheet.memory), 0, f"on the {sheet.name}"),
        backend.reserved_bytes(0),
        Link(
            None, staging=rates.fetched, direct=NVLINK_SHARE * (sheet.nvlink or 0) or rates.fetched
        ),
        [
            f"Assumed: the data sheet of the {sheet.name}, at the shares of one that kernels have "
            "reached, and no waiting for Python. No such run has been timed."
        ],
    )
