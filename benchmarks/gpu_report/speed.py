"""The parts that time things."""

import sys
from functools import partial
from statistics import median

from benchmarks.gpu_report.checks import PRECISIONS
from benchmarks.gpu_report.graphs import arrays_of, make_if_missing, store_of
from benchmarks.gpu_report.machine import CORES
from benchmarks.gpu_report.runner import Failed, Skipped
from benchmarks.workloads import GNNDASK, HERE, TRAINING, WORKLOADS

WARM_UP = 2  # epochs that are not timed
TIMED, TIMED_SLOW = 20, 6  # epochs, and those of runs whose epoch may take a second
BUDGET = "6GB"


def epochs(runner):
    measurements = {}
    for name in runner.options.workloads:
        for precision in PRECISIONS:
            options = f"--device cuda --precision {precision}"
            measurements[f"{name}, {precision}"] = partial(_time, runner, name, options, TIMED)
        for peer in ["pyg"] if name == "arxiv-gat" else ["cusparse", "pyg"]:
            measurements[f"{name}, {peer}"] = partial(_time_peer, runner, name, peer)
    return measurements


def budget(runner):
    runs = {"none": "", BUDGET: f"--memory-budget {BUDGET}"}
    return {
        label: partial(_time, runner, "products", f"--device cuda {options}")
        for label, options in runs.items()
        if "products" in runner.options.workloads
    }


def workers(runner):
    return {
        f"{name}, two workers": partial(_time, runner, name, "--device cuda --workers 2")
        for name in ("arxiv", "reddit")
        if name in runner.options.workloads
    }


def cores(runner):
    def pyg():
        command = sys.executable, HERE / "peer_epoch.py", "pyg", "arxiv"
        folder, timed = arrays_of("arxiv", runner.options), _epochs(runner, TIMED_SLOW) - WARM_UP
        found = runner.run(*command, folder, "--epochs", timed).result()
        return {"ms": 1e3 * found["epoch_seconds"]}

    few = min(4, CORES)
    runs = {
        "arxiv": [
            *(f"--threads {threads}" for threads in (1, few, CORES)),
            f"--workers {max(CORES // 2, 1)} --threads 2",
        ],
        "reddit": [f"--threads {threads}" for threads in (few, CORES)],
    }
    return {
        f"{name}, `{options}`": partial(_time, runner, name, f"--device cpu {options}")
        for name in runner.options.workloads
        for options in runs.get(name, ())
    } | ({"arxiv, PyG": pyg} if "arxiv" in runner.options.workloads else {})


def _kernel_times(runner, name, more=""):
    _require_real_gpu(runner)
    make_if_missing(name, runner)
    options = f"{WORKLOADS[name].options} {TRAINING} {more}".split()
    return runner.run_module("kernel_times", store_of(name, runner.options), *options).result()


def relations(runner):
    names = "arxiv-rgcn", "arxiv-rgcn-200", "arxiv-gine", "arxiv-gat-edges"
    return {name: partial(_kernel_times, runner, name) for name in names}


def links(runner):
    def measure(options):
        _require_real_gpu(runner)
        make_if_missing("arxiv", runner)
        store = store_of("arxiv", runner.options).with_name("links.store")
        if not store.exists():
            given = arrays_of("arxiv", runner.options), "--task", "links", "--out", store
            runner.run(*GNNDASK, "prepare", *given, share=1)
        return runner.run_module(
            "kernel_times", store, "--model", "lightgcn", *options.split()
        ).result()

    runs = "--metric recall@20", "--decoder mlp --loss bce --uniform-negatives"
    return {f"`{options}`": partial(measure, options) for options in runs}


def profile(runner):
    names = runner.options.workloads
    runs = {name: (name, "") for name in names}
    runs[f"{names[0]}, with ROC-AUC"] = names[0], "--eval-every 1 --metric roc-auc"
    runs |= {f"{name}, bfloat16": (name, "--precision bfloat16") for name in names}
    if "products" in names:
        runs[f"products, in {BUDGET}"] = "products", f"--memory-budget {BUDGET}"
    return {label: partial(_kernel_times, runner, *run) for label, run in runs.items()}


def aggregation(runner):
    def measure():
        stores = dict.fromkeys(store_of(name, runner.options) for name in runner.options.workloads)
        quick = ["--repeats", 1, "--no-sweep"] if runner.options.quick else []
        command = sys.executable, HERE / "gpu_kernels.py", *stores, *quick
        output = runner.run(*command, share=1, echo=True).output
        return output[output.index("\n|") :].strip()

    return {"gpu_kernels.py": measure}


def trials(runner):
    def measure(name):
        _require_real_gpu(runner)
        return runner.run_module("trials", name, share=1 / 8).result()["found"]

    names = {"Products": "products", "CUDA IPC": "ipc", "NCCL": "nccl"}
    return {label: partial(measure, name) for label, name in names.items()}


def _require_real_gpu(runner):
    if runner.machine.emulated:
        raise Skipped("It needs a real GPU.")


def _epochs(runner, timed):
    return WARM_UP + (1 if runner.options.quick else timed)


def _time(runner, name, more, timed=TIMED_SLOW):
    options = f"{WORKLOADS[name].options} {TRAINING} --epochs {_epochs(runner, timed)} {more}"
    finished, metrics, _ = runner.train(store_of(name, runner.options), options)
    if metrics[-1]["loss"] is None:
        raise Failed("The loss is not a number.")
    ms = [round(1e3 * each["train_seconds"], 3) for each in metrics[WARM_UP:]]
    found = {"ms": median(ms), "least_ms": min(ms), "most_ms": max(ms)}
    return found | {"device_bytes": finished.device_bytes(), "loss": metrics[-1]["loss"]}


def _time_peer(runner, name, peer):
    device = "cpu" if runner.machine.emulated else "cuda"
    folder = arrays_of(name, runner.options)
    finished = runner.run_module("peers", peer, name, folder, _epochs(runner, TIMED), device)
    found = finished.result()
    return {
        "ms": {
            key: round(1e3 * median(each[WARM_UP:]), 3) for key, each in found["seconds"].items()
        },
        "device_bytes": finished.device_bytes(since=found["started"]),
        "allocated_bytes": found["allocated_bytes"],
        "loss": found["loss"],
    }
