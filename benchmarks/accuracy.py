"""Trains the recipes in datasets/recipes over seeds or stored splits, and prints their scores."""

import argparse
import time
from pathlib import Path
from statistics import mean, stdev

import gnndask as gd
from benchmarks.workloads import HERE, print_table
from gnndask.cli.flags import TRAIN_OPTIONS, read_config, split_model

RECIPES = HERE.parent / "datasets" / "recipes"
REPEATS = {
    "cora": ("seed", 10),
    "citeseer": ("seed", 10),
    "minesweeper": ("split", 5),
    "tolokers": ("split", 5),
    "dblp": ("seed", 5),
    "imdb": ("seed", 5),
}
# HGB's graphs have no download, and are scored by micro-F1, which for classes is accuracy.
HGB = {"dblp": ("hgb/DBLP.zip", "accuracy"), "imdb": ("hgb/IMDB.zip", "micro_f1")}


def measure(name, data, config, runs, splits, threads):
    """A row of the table. Only the scores of `splits` are read or shown."""
    varied, count = REPEATS[name]
    model, options = split_model(read_config(config, TRAIN_OPTIONS) | {"threads": threads})
    file, score = HGB.get(name, (f"{name}*", None))
    graph = gd.load(next(data.glob(file), data / file.rstrip("*")) if data else name)
    scores, seconds = {split: [] for split in splits}, []
    for number in range(runs or count):
        started = time.process_time()
        summary = gd.train(model, graph, **options | {varied: number}).summary
        seconds.append(time.process_time() - started)
        for split in splits:
            scores[split].append(100 * summary[split][score or summary["metric"]])
        found = "  ".join(f"{split} {scores[split][-1]:.2f}" for split in splits)
        print(f"{name}, {varied} {number}: epoch {summary['best_epoch']}  {found}", flush=True)
    return {
        "Graph": name,
        "Over": f"{len(seconds)} {varied}s",
        **{split: mean_and_spread(each) for split, each in scores.items()},
        "CPU time a run": f"{mean(seconds):.1f} s",
    }


def mean_and_spread(scores):
    return f"{mean(scores):.2f}" + (f" ± {stdev(scores):.2f}" if len(scores) > 1 else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", help=f"of {', '.join(REPEATS)}; by default, all")
    parser.add_argument("--data", type=Path, help="a folder with the graphs; else they are fetched")
    parser.add_argument("--config", type=Path, help="settings to try in place of the recipe")
    parser.add_argument("--validation", action="store_true", help="show no test score")
    parser.add_argument("--runs", type=int, help="how many seeds or splits")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    for name in set(args.graphs) - REPEATS.keys():
        parser.error(f"there is no recipe for {name}")
    splits = ("val",) if args.validation else ("val", "test")
    rows = []
    for name in args.graphs or [name for name in REPEATS if args.data or name not in HGB]:
        config = args.config or RECIPES / f"{name}.toml"
        rows.append(measure(name, args.data, config, args.runs, splits, args.threads))
    print_table(rows)


if __name__ == "__main__":
    main()
