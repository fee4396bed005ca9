"""The part that trains on two workers over NCCL, and their preload where they share a GPU."""

import os
from functools import cache, partial
from statistics import median

from benchmarks.gpu_report.checks import SLOWLY, compare, kill_a_worker
from benchmarks.gpu_report.graphs import store_of
from benchmarks.gpu_report.runner import Failed
from benchmarks.workloads import WORKLOADS
from gnndask.backends.cuda.devices import count_gpus


def dask_setup(worker):
    # NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
    os.environ |= {"NCCL_HOSTID": f"host{os.getpid()}", "NCCL_IB_DISABLE": "1"}


def measurements(runner):
    shared = count_gpus() == 1
    under = ("env", f"DASK_DISTRIBUTED__WORKER__PRELOAD=['{__name__}']") if shared else ()
    where = "one GPU, over loopback, which tests the logic and not NVLink" if shared else "two GPUs"
    killed_at, epochs = (1, 12) if runner.options.quick else (12, 100)

    @cache
    def train(name, epochs, more=""):
        options = f"{WORKLOADS[name].options} {SLOWLY} --eval-every 0 --epochs {epochs} {more}"
        store = store_of(name, runner.options)
        _, metrics, events = runner.train(store, f"{options} --device cuda", under)
        ms = 1e3 * median(each["train_seconds"] for each in metrics[1:])
        return [each["loss"] for each in metrics], ms, events

    def both_transports(name):
        few = 2 if runner.options.quick else 12
        (found, nccl_ms, events), (over_dask, dask_ms, _) = (
            train(name, few, f"--workers 2 --transport {each}") for each in ("nccl", "dask")
        )
        require_nccl(events)
        if found != over_dask:
            raise Failed("The losses over NCCL and over Dask's connections differ.")
        alone, alone_ms, _ = train(name, few)
        agreement = compare(found, alone, "float32", "one worker's")
        return (
            f"On {where}, an epoch takes {nccl_ms:,.1f} ms over NCCL, and {dask_ms:,.1f} over "
            f"Dask's connections with the same bits; one worker takes {alone_ms:,.1f}. {agreement}"
        )

    def killed_rank(name):
        found, lost_at, events = kill_a_worker(runner, name, killed_at, epochs, under)
        require_nccl(events)
        agreement = compare(found, train(name, epochs)[0], "float32", "one worker's")
        return f"One rank was killed at epoch {lost_at}. {agreement}"

    names = runner.options.workloads
    return {name: partial(both_transports, name) for name in names if name != "products"} | {
        f"{name}, a killed rank": partial(killed_rank, name) for name in names if name == "arxiv"
    }


def require_nccl(events):
    """Fails unless the run used NCCL, and never did without it."""
    said = {event["kind"]: event["message"] for event in events}
    if "transport-failed" in said or "transport" not in said:
        raise Failed(said.get("transport-failed", "The run did not use NCCL."))
