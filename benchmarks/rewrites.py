"""What each rewrite is worth: epoch time and planned memory without it, over those with it."""

import argparse
import shlex
from dataclasses import replace
from statistics import median
from unittest import mock

import gnndask as gd
from benchmarks.workloads import WORKLOADS, print_table, store_of
from gnndask.backends.cpu import products
from gnndask.cli.flags import split_model
from gnndask.plan.listing import list_stages
from gnndask.plan.request import ALL_REWRITES, Rewrite
from gnndask.runtime.footprint import footprint
from gnndask.runtime.job import State
from gnndask.runtime.runner import LocalRunner
from gnndask.training.jobs import make_job
from gnndask.training.runners import load_job
from gnndask.training.settings import Placement, Settings

KIPF = "--hidden 16 --input-dropout 0.5"
UNPLANNED = Rewrite.REUSE  # it changes no step of a plan


class Trial:
    def __init__(self, job, graph, hops, device):
        self.runner = LocalRunner()
        self.job = load_job(self.runner, job, graph, hops, Placement(device=device))
        self.state = State.initial(self.job)
        self.epoch_seconds(1)

    def epoch_seconds(self, epochs):
        self.state, records = self.runner.run_round(self.state, epochs)
        return median(record["train_seconds"] + record["eval_seconds"] for record in records)

    def planned_bytes(self):
        executor = self.runner._worker_state.executor
        return footprint(
            self.job, executor.plan, executor.space.local_graph, executor.backend
        ).total


def ratio(slower, faster, pairs, epochs):
    return median(slower(epochs) / faster(epochs) for _ in range(pairs))


def measure(data, options, args):
    words = shlex.split(options)
    flags = {
        name[2:].replace("-", "_"): value
        for name, value in zip(words[::2], words[1::2], strict=True)
    }
    model, _ = split_model(
        {name: float(value) if "dropout" in name else value for name, value in flags.items()}
    )
    graph, cells = gd.load(data), {}
    epochs = 1 if graph.nodes > 100_000 else 50
    for eval_every, rewrites in ((0, ~Rewrite.SHARE), (1, Rewrite.SHARE)):
        job, hops = make_job(model, graph, Settings(epochs=10**6, eval_every=eval_every))
        whole = Trial(job, graph, hops, args.device)
        for rewrite in rewrites:
            without = replace(
                whole.job, request=replace(whole.job.request, rewrites=ALL_REWRITES ^ rewrite)
            )
            if rewrite not in UNPLANNED and list_stages(without.plan(1)) == list_stages(
                whole.job.plan(1)
            ):
                cells[rewrite.name.lower()] = "same plan"
                continue
            trial = Trial(without, graph, hops, args.device)
            time = ratio(trial.epoch_seconds, whole.epoch_seconds, args.pairs, epochs)
            cells[rewrite.name.lower()] = (
                f"{time:.2f} / {trial.planned_bytes() / whole.planned_bytes():.2f}"
            )
            del trial
        if not eval_every and args.device == "cpu":
            with mock.patch.multiple(products, DENSEST=0, DENSEST_WANTED=0):
                dense = Trial(job, graph, hops, args.device)
                time = ratio(dense.epoch_seconds, whole.epoch_seconds, args.pairs, epochs)
            del dense
            cells["skipping zeros"] = f"{time:.2f} / 1.00"
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["arxiv", "reddit", "products-quarter"])
    parser.add_argument("--cora", help="also measure on Cora: its name, or its folder")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--pairs", type=int, default=3, help="of alternating epochs")
    args = parser.parse_args()
    columns = {
        name: measure(store_of(name), WORKLOADS[name].options, args) for name in args.workloads
    }
    if args.cora:
        columns["Cora"] = measure(args.cora, KIPF, args)
    rewrites = next(iter(columns.values()))
    print_table(
        [
            {"Without": rewrite} | {name: cells[rewrite] for name, cells in columns.items()}
            for rewrite in rewrites
        ]
    )


if __name__ == "__main__":
    main()
