"""Kipf's GCN on Cora and CiteSeer: accuracy in each precision, and wall time beside PyG's."""

import argparse
import tempfile
from pathlib import Path
from statistics import mean, median, stdev

import gnndask as gd
from benchmarks.workloads import HERE, print_table, python_of, run, train
from gnndask.readers.public import fetch

KIPF = "--hidden 16 --input-dropout 0.5 --weight-decay 5e-4 --normalize-features --device cpu"
SEEDS = 10


def accuracy(folder, precision):
    graph, model = gd.load(folder), gd.GCN([16], dropout=0.5, input_dropout=0.5)
    options = {"weight_decay": 5e-4, "normalize_features": True, "precision": precision}
    runs = (gd.train(model, graph, seed=seed, **options) for seed in range(SEEDS))
    scores = [100 * each.summary["test"]["accuracy"] for each in runs]
    return f"{mean(scores):.1f} ± {stdev(scores):.1f}"


def wall_times(cora, python, rounds):
    times = {"PyG": [], "gnndask": [], "gnndask, compiling its kernels": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name in reversed(times):
                if name == "PyG":
                    times[name].append(run([python, HERE / "pyg_cora.py", cora]).seconds)
                else:
                    times[name].append(train(cora, KIPF, NUMBA_CACHE_DIR=cache)[0].seconds)
    return {name: f"{median(seconds):.1f} s" for name, seconds in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="holds cora/ and citeseer/; else they are fetched"
    )
    parser.add_argument("--peer-python", help="a Python that already has PyG")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    folders = {
        name: args.data / name if args.data else fetch(name) for name in ("cora", "citeseer")
    }
    print_table([wall_times(folders["cora"], args.peer_python or python_of("pyg"), args.rounds)])
    print_table(
        [
            {"Precision": precision}
            | {name: accuracy(at, precision) for name, at in folders.items()}
            for precision in ("float32", "bfloat16")
        ]
    )


if __name__ == "__main__":
    main()
