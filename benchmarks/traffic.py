"""The bytes that all workers receive in a training pass, counted from their real messages.

The workers are threads of this process. Zeros depend on the weights, so each of the first epochs is
counted, and the most is given. "Whole rows" is the same pass with every source's row sent as it is.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

import gnndask as gd
from benchmarks.scaling import MODELS
from benchmarks.workloads import print_table, store_of
from gnndask.forecast.machines import Machines
from gnndask.forecast.meta_graph import count_local_graphs
from gnndask.forecast.worker import Worker
from gnndask.graph.partition import partition
from gnndask.plan.plan import Phase
from gnndask.plan.request import Scheme
from gnndask.plan.transfer_ops import HaloTransfer, SendNonZeros
from gnndask.runtime.job import State
from gnndask.training.jobs import make_job
from gnndask.training.settings import Settings
from tests.harness import Runner

CASES = [
    *("arxiv:2", "arxiv:8", "products-quarter:8", "reddit:8", "reddit:32"),
    *("gowalla:2", "gowalla:8", "tolokers:2", "tolokers:8"),
    *("arxiv-no-dropout:2", "arxiv-no-dropout:8"),
]


def open_case(name):
    if name == "tolokers":
        path = Path(os.environ["GNNDASK_DATA"], "tolokers.npz")
        return gd.load(path, undirected=True), MODELS["products-quarter"]
    if name == "arxiv-no-dropout":
        return gd.load(store_of("arxiv")), gd.GCN([256, 256], norm="batch", dropout=0.0)
    return gd.load(store_of(name)), MODELS.get(name, MODELS["arxiv"])


def whole_rows(job, graph, hops, workers):
    """Counted from each worker's real edges, with no training."""
    job, cuts = (
        replace(job, request=replace(job.request, scheme=Scheme())),
        partition(graph, workers, workers),
    )
    plan = job.plan(workers)
    machines = Machines(job, workers, job.open_backend(1), None, None, 0, None, [])
    each = count_local_graphs(job, plan, graph, hops, cuts)
    return sum(Worker(machines, meta, plan).halo_bytes.sum() for meta in each)


def received(job, graph, workers, epochs):
    """For each epoch, the bytes of rows and masks, and those of all messages."""
    runner = Runner(job, graph, workers, workers, np.float32, job.open_backend(1).batch_rows)
    state = State.initial(job)
    for epoch in range(epochs + 1):
        runner.post.sizes.clear()
        rounds = runner.on_each(
            lambda worker, exchange, state=state: worker.trainer.run_round(state, 1, exchange)
        )
        state = rounds[0][0]
        if epoch:  # the first also sends what is sent only once
            yield sum(report.usage[:, 2].sum() for _, (report,) in rounds), sum(runner.post.sizes)


def schemes(plan):
    def name(op):
        if not isinstance(op, HaloTransfer):
            return f"columns of {op.group}"
        return "no zeros" if isinstance(op, SendNonZeros) else op.route.kind

    steps = (stage.transfer for stage in plan.stages if stage.phase is Phase.TRAIN)
    return ", ".join(
        dict.fromkeys(name(step.op) for step in steps if step and step.op.title != "send_masks")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES, help="as graph:workers")
    parser.add_argument("--epochs", type=int, default=3)
    args, rows = parser.parse_args(), []
    for name, workers in (case.split(":") for case in args.cases):
        (graph, model), workers = open_case(name), int(workers)
        job, hops = make_job(model, graph, Settings(lr=0.01, eval_every=0, epochs=args.epochs + 2))
        job = job.with_cut_sizes(graph, hops)
        halos, everything = max(received(job, graph, workers, args.epochs))
        rows.append(
            {
                "Graph": name,
                "Workers": workers,
                "Whole rows, MB": f"{whole_rows(job, graph, hops, workers) / 1e6:,.0f}",
                "Received, MB": f"{halos / 1e6:,.0f}",
                "With the sums, MB": f"{everything / 1e6:,.0f}",
                "Schemes": schemes(job.plan(workers)),
            }
        )
        print(*rows[-1].values(), flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
