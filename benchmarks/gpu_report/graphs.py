"""The report's graphs, as arrays for the peers and as stores. Each is made once."""

import shutil
import sys
import time
from functools import partial

from benchmarks.gpu_report.runner import Failed
from benchmarks.workloads import GNNDASK, GRAPHS, HERE, WORK, WORKLOADS

SEED = 41


def missing(options):
    graphs = (WORKLOADS[name].graph for name in options.workloads)
    return [graph for graph in graphs if not _store(graph, options).exists()]


def store_of(workload, options):
    store = _store(WORKLOADS[workload].graph, options)
    if not store.exists():
        raise Failed("Its graph was not made.")
    return store


def make_if_missing(workload, runner):
    if not _store(graph := WORKLOADS[workload].graph, runner.options).exists():
        _make(runner, graph)


def arrays_of(workload, options):
    return store_of(workload, options).with_name("arrays")


def measurements(runner):
    return {graph: partial(_make, runner, graph) for graph in missing(runner.options)}


def _store(graph, options):
    return WORK.resolve() / f"seed-{SEED}-scale-{options.scale:g}" / graph / f"{graph}.store"


def _make(runner, graph):
    store, started = _store(graph, runner.options), time.monotonic()
    shutil.rmtree(store.parent, ignore_errors=True)  # what a run that was cut off left
    arrays, prepared = store.with_name("arrays"), store.with_name("unfinished.store")
    shape = (
        *GRAPHS[graph].split(),
        arrays,
        "--seed",
        SEED,
        "--scale",
        runner.options.scale,
        "--thin",
    )
    made = runner.run(sys.executable, HERE / "make_graph.py", *shape, share=1)
    runner.run(*GNNDASK, "prepare", arrays, "--out", prepared, share=1)
    prepared.rename(store)
    return f"{made.output.strip()}. Made and prepared in {time.monotonic() - started:.0f} s."
