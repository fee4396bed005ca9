"""Checks and times gnndask on a GPU, in parts that can be run alone, and writes Markdown tables."""

import argparse
import math
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu_report import checks, graphs, ranks, speed, tables
from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.results import Results
from benchmarks.gpu_report.runner import Runner
from benchmarks.workloads import WORK
from gnndask import InputError


class Part(NamedTuple):
    title: str
    measurements: Callable  # of a Runner: functions by name, which each give a result as JSON
    table: Callable  # of those results: Markdown
    needs_graphs: bool = True


# The weightiest come first, in case time runs out.
PARTS = {
    "graphs": Part("Making the graphs", graphs.measurements, tables.statements),
    "tests": Part("Tests", checks.tests, tables.statements, needs_graphs=False),
    "epochs": Part("Epochs and device memory", speed.epochs, tables.epochs),
    "budget": Part("Within a budget", speed.budget, tables.budget),
    "profile": Part("Where the time goes", speed.profile, tables.profile),
    "relations": Part("The same with relations and edge features", speed.relations, tables.profile),
    "links": Part("The same for links", speed.links, tables.profile),
    "cora": Part("Kipf's GCN on Cora", checks.cora, tables.cora, needs_graphs=False),
    "checks": Part("Losses, memory errors and a killed worker", checks.checks, tables.statements),
    "aggregation": Part("Aggregation and attention", speed.aggregation, tables.verbatim),
    "workers": Part("Two workers that share the GPU", speed.workers, tables.times),
    "ranks": Part("Two ranks of NCCL", ranks.measurements, tables.statements),
    "trials": Part("Trials", speed.trials, tables.statements, needs_graphs=False),
    "cores": Part("The host's cores", speed.cores, tables.times),
}
WORKLOADS = ("arxiv", "arxiv-gat", "reddit", "products")


def positive(text):
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse(argv):
    listed = "".join(f"\n  {name:12} {part.title}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_report",
        description=__doc__,
        epilog=f"parts:{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all")
    add("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="by default, all")
    add("--cora", help="its folder, or cora to download it; by default, $GNNDASK_DATA/cora")
    add("--commit", help="the commit to name, where the tree has no .git")
    add("--out", type=Path, default=WORK / "gpu-report", help="results add up in this folder")
    add("--minutes", type=positive, default=8, help="the most that a part may take")
    add("--scale", type=positive, default=1.0, help="multiplies the graphs' nodes and edges")
    add("--quick", action="store_true", help="few epochs and seeds, to try the report itself")
    options = parser.parse_intermixed_args(argv)
    for name in set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {name}: choose from {', '.join(PARTS)}")
    if not options.cora and "GNNDASK_DATA" in os.environ:
        folder = Path(os.environ["GNNDASK_DATA"], "cora")
        options.cora = folder if folder.is_dir() else None
    return options


def run_parts(options, machine, results):
    """Gives the names of the parts that were run."""
    chosen = set(options.parts or PARTS)
    if any(PARTS[name].needs_graphs for name in chosen) and graphs.missing(options):
        chosen.add("graphs")

    def run(name, at_once=1):
        if name in chosen:
            runner = Runner(name, options, machine, results)
            runner.measure(PARTS[name].measurements(runner), at_once)

    # Neither of these two is timed, so they may share the cores.
    with ThreadPoolExecutor() as pool:
        making = pool.submit(run, "graphs", at_once=len(WORKLOADS))
        run("tests")
        making.result()
    for name in PARTS:
        if name not in ("graphs", "tests"):
            run(name)
    return [name for name in PARTS if name in chosen]


def main(argv=None):
    options = parse(argv)
    try:
        machine = Machine(options)
        results = Results(options.out, machine.setup, PARTS)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    print(machine.setup, flush=True)
    ran = run_parts(options, machine, results)
    print(f"\n{results.markdown(ran)}\nEvery part so far is in {results.report}.")
    print(f"The commands and their output are in {results.log}.")
    print(f"Failed: {', '.join(results.failures)}." if results.failures else "Nothing failed.")
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
