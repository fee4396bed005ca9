"""Epoch time and peak memory of gnndask and a peer on the CPU, run in alternation."""

import argparse
import json
import shutil
import sys
from collections import defaultdict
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
    train,
)

EPOCHS = 3  # timed, after one that warms up
DEFAULT_WORKLOADS = ("arxiv", "arxiv-gat", "reddit", "products-quarter", "reddit-uniform")
GIB = 2**30


def variants(name):
    """Further options to train with, beside the same runs of the peer."""
    two_workers = ["--workers 2"] if name == "reddit" else []
    return ["", *two_workers, "--precision bfloat16"]


def compare(name, args):
    workload, store = WORKLOADS[name], store_of(name)
    options = f"{workload.options} {TRAINING} --device cpu --epochs {EPOCHS + 1}"
    peer = [args.peer_python or python_of(args.peer), HERE / "peer_epoch.py", args.peer]
    peer += [workload.peer_model, arrays_of(name), "--epochs", EPOCHS]

    theirs, ours, peaks = [], defaultdict(list), {}
    for _ in range(args.rounds):
        theirs.append(json.loads(run(peer).output.splitlines()[-1])["epoch_seconds"])
        for variant in variants(name):
            finished, epochs = train(store, f"{options} {variant}")
            ours[variant].append(median(epoch["train_seconds"] for epoch in epochs[1:]))
            peaks[variant] = finished.peak_bytes  # of the last round, when nothing is compiled
        print(
            name,
            args.peer,
            theirs[-1],
            {key: times[-1] for key, times in ours.items()},
            file=sys.stderr,
        )
    their_peak = run([*peer, "--stock-allocator", "--epochs", 1]).peak_bytes

    for variant, times in ours.items():
        planned = json.loads(
            run([*GNNDASK, "plan", store, "--json", *f"{options} {variant}".split()]).output
        )
        ratios = sorted(their / our for their, our in zip(theirs, times, strict=True))
        row = {
            "Workload": f"{name} {variant}".strip(),
            args.peer: f"{median(theirs):.3g} s",
            "gnndask": f"{median(times):.3g} s",
            "Speed (range)": f"{median(ratios):.1f} × ({ratios[0]:.1f}–{ratios[-1]:.1f})",
            "Floor": f"{planned['floor_seconds']:.2g} s",
            "Predicted": f"{planned['epoch_seconds']:.2g} s",
            f"{args.peer} peak": f"{their_peak / GIB:.2f} GiB",
            "gnndask peak": f"{peaks[variant] / GIB:.2f} GiB",
            "Memory": (
                "per worker" if "--workers" in variant else f"{peaks[variant] / their_peak:.2f} ×"
            ),
            "Predicted peak": f"{planned['peak_memory_bytes'] / GIB:.2f} GiB",
        }
        yield row, planned["rates"], median(theirs)


def time_prepare(name):
    scratch = WORK / "prepared-again"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        return run([*GNNDASK, "prepare", arrays_of(name), "--out", scratch]).seconds
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--peer", choices=["dgl", "pyg"], default="dgl")
    parser.add_argument("--peer-python", help="a Python that already has the peer")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    rows, notes = [], []
    for name in args.workloads or DEFAULT_WORKLOADS:
        measured = list(compare(name, args))
        rows += [row for row, _, _ in measured]
        _, rates, their_seconds = measured[0]
        flops, copied = rates["flops"] / 1e9, rates["streamed"] / 1e9
        notes.append(f"{name}: BLAS {flops:.0f} GFLOP/s, copy {copied:.0f} GB/s")
        if name == "reddit":
            seconds = time_prepare(name)
            notes.append(
                f"prepare: {seconds:.1f} s, {seconds / their_seconds:.1f} of the peer's epochs"
            )
    print_table(rows)
    print(*notes, sep="\n")


if __name__ == "__main__":
    main()
