"""Epoch time and peak memory on the CPU, beside a peer's and an earlier version's.

The programs stay loaded, and take turns an epoch at a time.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.workloads import (
    GNNDASK,
    HERE,
    TRAINING,
    WORK,
    WORKLOADS,
    arrays_of,
    print_table,
    python_of,
    run,
    store_of,
    timing_environment,
)

DEFAULT_WORKLOADS = ("arxiv", "arxiv-gat", "reddit", "products-quarter", "reddit-uniform")
RECIPES = HERE.parent / "datasets" / "recipes"
GIB = 2**30


def take_turns(commands, rounds):
    """Each command's seconds for so many epochs, after one that warms up."""
    with ExitStack() as stack:
        started, times = {}, {name: [] for name in commands}
        for name, command in commands.items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen(list(map(str, command)), env=timing_environment(), **pipes)
            started[name] = stack.enter_context(process)
            if not process.stdout.readline():
                raise SystemExit(f"Failed: {' '.join(process.args)}")
        for _ in range(rounds):
            for name, process in started.items():
                print(file=process.stdin, flush=True)
                times[name].append(float(process.stdout.readline()))
    return times


def speed(theirs, ours):
    ratios = sorted(their / our for their, our in zip(theirs, ours, strict=True))
    return f"{median(ratios):.2f} × ({ratios[0]:.2f}–{ratios[-1]:.2f})"


def options_of(name, args):
    return f"{WORKLOADS[name].options} {TRAINING} --device cpu {args.options}".split()


def peer_command(name, args):
    python, model = args.peer_python or python_of(args.peer), WORKLOADS[name].peer_model
    return [python, HERE / "peer_epoch.py", args.peer, model, arrays_of(name)]


def compare_times(name, args):
    own = [HERE / "own_epoch.py", store_of(name), *options_of(name, args)]
    commands = {"gnndask": [sys.executable, *own]}
    if args.earlier:
        commands["earlier"] = [args.earlier, *own]
    if args.peer != "none":
        commands[args.peer] = [*peer_command(name, args), "--take-turns", "--epochs", 10**6]
        commands[args.peer] += ["--stock-allocator"] * args.stock_allocator
    return times_row(name, take_turns(commands, args.rounds))


def times_row(name, times):
    print(name, times, file=sys.stderr)
    row = {"Workload": name} | {key: f"{median(each):.3g} s" for key, each in times.items()}
    ours = times.pop("gnndask")
    return row | {f"Speed against {key}": speed(each, ours) for key, each in times.items()}


def train_with_each(args, *given):
    """How `gnndask train` finishes with this Python, and with the earlier one if there is one."""
    for key, python in {"gnndask": sys.executable, "earlier": args.earlier}.items():
        if python:  # -P keeps this folder's package from taking the earlier one's place
            with tempfile.TemporaryDirectory() as folder:
                yield key, run([python, "-P", "-m", "gnndask", "train", *given, "--out", folder])


def compare_recipes(name, args):
    """Whole runs of a recipe in datasets/recipes, start-up included."""
    data = next(args.data.glob(f"{name}*")) if args.data else name
    given = [data, "--config", RECIPES / f"{name}.toml", "--device", "cpu", *args.options.split()]
    dict(train_with_each(args, *given, "--epochs", 1))  # compiles the kernels
    runs = [dict(train_with_each(args, *given)) for _ in range(args.rounds)]
    return times_row(name, {key: [each[key].seconds for each in runs] for key in runs[0]})


def compare_memory(name, args):
    """The peaks, and what `gnndask plan` predicts."""
    given = [store_of(name), *options_of(name, args)]
    peaks = {key: each.peak_bytes for key, each in train_with_each(args, *given, "--epochs", 2)}
    if args.peer != "none":
        command = [*peer_command(name, args), "--stock-allocator", "--epochs", 1]
        peaks[args.peer] = run(command).peak_bytes
    planned = json.loads(run([*GNNDASK, "plan", *given, "--json"]).output)
    return {
        "Workload": name,
        **{f"{key} peak": f"{peak / GIB:.2f} GiB" for key, peak in peaks.items()},
        "Predicted peak": f"{planned['peak_memory_bytes'] / GIB:.2f} GiB",
        "Predicted epoch": f"{planned['epoch_seconds']:.2g} s",
        "Floor": f"{planned['floor_seconds']:.2g} s",
    }


def time_prepare(name, _):
    scratch = WORK / "prepared-again"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        seconds = run([*GNNDASK, "prepare", arrays_of(name), "--out", scratch]).seconds
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return {"Workload": name, "prepare": f"{seconds:.1f} s"}


TABLES = {
    "time": compare_times,
    "recipes": compare_recipes,
    "memory": compare_memory,
    "prepare": time_prepare,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"recipes, or of {', '.join(WORKLOADS)}")
    parser.add_argument(
        "--data", type=Path, help="holds the recipes' graphs; else they are fetched"
    )
    parser.add_argument("--peer", choices=["dgl", "pyg", "none"], default="dgl")
    parser.add_argument("--peer-python", help="a Python that already has the peer")
    parser.add_argument(
        "--stock-allocator", action="store_true", help="for a peer that runs out of memory"
    )
    parser.add_argument("--earlier", help="a Python that has an earlier gnndask")
    parser.add_argument("--options", default="", help="more for gnndask, as '--eval-every 1'")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=["time", "memory"])
    args = parser.parse_args()
    for table in args.tables:
        print_table([TABLES[table](name, args) for name in args.workloads or DEFAULT_WORKLOADS])


if __name__ == "__main__":
    main()
