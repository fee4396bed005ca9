"""Cuts, balance and compute time by the number of workers, and the cost of ten times the graph."""

import argparse
import os
import time
from concurrent.futures import Future
from dataclasses import replace
from itertools import cycle, groupby, pairwise, product
from math import nan
from statistics import mean, median
from unittest.mock import patch

import numpy as np

import gnndask as gd
from benchmarks.workloads import (
    GRAPHS,
    SAGE,
    TRAINING,
    WORKLOADS,
    Workload,
    print_table,
    store_of,
    train,
)
from gnndask.forecast import machines
from gnndask.forecast.assumptions import GraphSize, Hardware
from gnndask.forecast.graph_model import GraphModel
from gnndask.forecast.meta_graph import count_local_graphs
from gnndask.forecast.report import forecast_by_size
from gnndask.graph.cut_sizes import interpolate
from gnndask.graph.partition import partition
from gnndask.graph.shard import Shard
from gnndask.plan.request import Scheme
from gnndask.runtime.job import State
from gnndask.runtime.rates import measure_rates
from gnndask.runtime.runner import usable_cores
from gnndask.runtime.worker_state import WorkerState
from gnndask.training.jobs import make_job
from gnndask.training.settings import Placement, Settings

MODELS = {  # those of the workloads
    "arxiv": gd.GCN([256, 256], norm="batch", dropout=0.5),
    "reddit": gd.GCN([256], input_dropout=0.5, dropout=0.5),
    "products-quarter": gd.GraphSAGE([256, 256], dropout=0.5),
}
COUNTS = [1, 2, 4, 8, 16, 32, 64]
GRAPHS["products-tenth"] = "products --scale 0.1"
WORKLOADS["products-tenth"] = Workload("products-tenth", "products", SAGE)
SIZES = {  # with the edges in one direction, and the numbers of workers
    "products": (GraphSize(2_449_029, 61_859_140, 100, 47, 0.08), COUNTS),
    "papers100M": (GraphSize(111_059_956, 1_615_685_872, 128, 172, 0.011), [8, 16, 32, 64, 128]),
}
MACHINES = {
    "8 cores, 1Gbit": (Hardware("1Gbit"), Placement("cpu", threads=8)),
    "8 cores, 10Gbit": (Hardware("10Gbit"), Placement("cpu", threads=8)),
    "8 cores, 100Gbit": (Hardware("100Gbit"), Placement("cpu", threads=8)),
    "H100, 8 to a host, 400Gbit": (Hardware("400Gbit", gpu="h100", gpus_per_host=8), Placement()),
    "A100, 10Gbit": (Hardware("10Gbit", gpu="a100"), Placement()),
}


class Echo:
    """Stands in for the other workers: what arrives is made of what was sent."""

    def __init__(self, worker, workers):
        self.worker, self.workers, self.seconds = worker, workers, 0.0

    def transfer(self, sends, receives, ready=None):
        started, received = time.process_time(), 0
        sent = [array for arrays in sends.values() for array in arrays]
        wanted = [array for arrays in receives.values() for array in arrays]
        for array, echoed in zip(wanted, cycle(sent), strict=False):
            array.reshape(-1)[...] = np.resize(echoed, array.size)
            received += array.nbytes
        self.seconds += time.process_time() - started
        done = Future()
        done.set_result(received)
        return done

    def check(self):
        pass


def run_alone(job, graph, hops, partitioning, worker, epochs):
    """One worker's least CPU time for an epoch on one thread."""
    shard = Shard.cut(graph, partitioning, worker, job.split, job.plan(partitioning.workers).groups)
    worker_state = WorkerState(job, shard, hops, partitioning, worker, job.open_backend(1))
    worker_state.set_up()
    state, times = State.initial(job), []
    for _ in range(epochs):  # the first also makes the constants and touches the pages
        exchange, started = Echo(worker, partitioning.workers), time.process_time()
        state, _ = worker_state.trainer.run_round(state, 1, exchange)
        times.append(time.process_time() - started - exchange.seconds)
    return min(times)


def cut_edges(graph, bounds):
    offsets, neighbours = graph.incoming.offsets, graph.incoming.neighbours
    sources = ((a, b, neighbours[offsets[a] : offsets[b]]) for a, b in pairwise(bounds))
    return sum(np.count_nonzero((each < a) | (each >= b)) for a, b, each in sources)


def partitions(args):
    for name in args.workloads or MODELS:
        graph, rows, alone = gd.load(store_of(name)), [], nan
        job, hops = make_job(MODELS[name], graph, Settings(lr=0.0, eval_every=0))
        job = job.with_cut_sizes(graph, hops)
        for count in args.counts:
            cuts = partition(graph, count, count)
            timed = range(0, count, -(-count // args.timed)) if args.timed else []
            seconds = [run_alone(job, graph, hops, cuts, at, args.epochs) for at in timed] or [nan]
            alone = seconds[0] if count == 1 else alone
            nodes, edges = np.diff(cuts.bounds), np.diff(graph.incoming.offsets[list(cuts.bounds)])
            rows.append(
                {
                    "Graph": name,
                    "Workers": count,
                    "Cut edges": f"{cut_edges(graph, cuts.bounds) / graph.edges:.0%}",
                    "Most nodes": f"{nodes.max() / nodes.mean():.2f}",
                    "Most edges": f"{edges.max() / edges.mean():.2f}",
                    "Mean, s": f"{mean(seconds):.3g}",
                    "Slowest, s": f"{max(seconds):.3g}",
                    "Efficiency": f"{alone / count / max(seconds):.0%}",
                }
            )
            if args.each:
                print(*rows[-1].values(), *(f"{time:.3g}" for time in seconds), flush=True)
        print_table(rows)


def halos(args):
    """Fits the model of `plan --nodes` to the halo rows of every aggregation in training."""
    cases = []
    for name in args.workloads or MODELS:
        graph = gd.load(store_of(name) if name in MODELS else name, undirected=True)
        job, hops = make_job(MODELS.get(name, gd.GCN()), graph, Settings(eval_every=0))
        share = job.request.graph.training_nodes / graph.nodes
        size = GraphSize(graph.nodes, graph.edges, 1, 2, share)
        for count in (count for count in args.counts if count > 1):
            plan = replace(job, request=replace(job.request, scheme=Scheme())).plan(count)
            cuts = partition(graph, count, count)
            each = count_local_graphs(job, plan, graph, hops, cuts)
            for route in plan.routes:
                rows = sum(meta.halos[route].received for meta in each)
                cases.append((name, GraphModel.of(size, False), route.edges, count, rows))

    def ratios(cases, **constants):
        models = {graph_model: replace(graph_model, **constants) for _, graph_model, *_ in cases}
        return np.array([modelled(models[key], *case) / rows for _, key, *case, rows in cases])

    def modelled(graph_model, edges, count):
        limits = [each for each in (edges.source_hops, edges.target_hops) if each is not None]
        size = interpolate(graph_model.cut_sizes(min(limits, default=None)), count)
        return size.targets if limits and edges.source_hops == min(limits) else size.sources

    def misfit(constants):
        return np.square(np.log(ratios(cases, **constants))).sum()

    grid = product(np.arange(5, 101) / 100, np.arange(5, 21) / 10)
    print(
        "Best fit:", min(({"far_share": float(a), "spread": float(b)} for a, b in grid), key=misfit)
    )
    for name, own in groupby(cases, lambda case: case[0]):
        found = ratios(list(own))
        print(f"{name}: the defaults give {found.min():.2f} to {found.max():.2f} of the rows")


def time_and_memory(report):
    seconds, gigabytes = report["epoch_seconds"], report["peak_memory_bytes"] / 1e9
    return f"{seconds:.3g} s, {gigabytes:.1f} GB{' *' * bool(report['budget'])}"


def predictions(args):
    """What `plan --nodes` prints, with this machine's rates measured only once for each graph."""
    model, settings = MODELS["products-quarter"], Settings()
    for name, (size, counts) in SIZES.items():
        graph_model, rows = GraphModel.of(size, undirected=True), []
        job, cores = graph_model.job(model, settings), usable_cores()
        rates = measure_rates(
            job.open_backend(cores), "cpu", graph_model.sample(), graph_model.nodes
        )
        for count in counts:
            rows.append({"Graph": name, "Workers": count})
            for heading, (hardware, place) in MACHINES.items():
                with patch.object(machines, "measure_rates", return_value=rates):
                    report = forecast_by_size(
                        job, graph_model, replace(place, workers=count), hardware
                    )
                rows[-1][heading] = "no room" if report["refusal"] else time_and_memory(report)
        print_table(rows)
        print(rates)


def tenfold(args):
    """The small graph runs before and after the large one, in case the machine's speed drifts."""
    options = f"{SAGE} {TRAINING} --device cpu --epochs {args.epochs + 1}"
    stores = {name: store_of(name) for name in ("products-tenth", "products")}
    times, peaks = {name: [] for name in stores}, {}
    for name in (*stores, "products-tenth"):
        finished, epochs = train(stores[name], options)
        times[name] += [epoch["train_seconds"] for epoch in epochs[1:]]
        peaks[name] = finished.peak_bytes
    print_table(
        [
            {
                "Graph": name,
                "Epoch": f"{median(each):.3g} s ({min(each):.3g}–{max(each):.3g})",
                "Peak": f"{peaks[name] / 2**30:.2f} GiB",
            }
            for name, each in times.items()
        ]
    )
    (small, large), (less, more) = map(median, times.values()), peaks.values()
    print(f"{large / small:.1f} times the time, and {more / less:.1f} times the memory")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["partitions", "halos", "predictions", "tenfold"])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--counts", type=int, nargs="+", default=COUNTS, help="of workers")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--timed", type=int, default=64, help="the most workers to time in a row")
    parser.add_argument("--each", action="store_true", help="print every partition's time")
    args = parser.parse_args()
    globals()[args.part](args)
    print(f"Load average: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
