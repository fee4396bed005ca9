"""Trains the recipes for links over drawn splits or seeds, and prints their scores."""

import argparse
import time
from pathlib import Path
from statistics import mean

import gnndask as gd
from benchmarks.accuracy import RECIPES, mean_and_spread
from benchmarks.workloads import print_table
from gnndask.cli.flags import TRAIN_OPTIONS, read_config, split_model

RUNS = {"cora": 5, "citeseer": 5, "gowalla": 1, "ogbl-ddi": 3}


def load(name, data, number, validation):
    """Gowalla has a split with no validation links. Cora's and CiteSeer's is drawn for each run."""
    if name == "ogbl-ddi":
        return gd.load(data / name)
    if name != "gowalla":
        return gd.load(data / name if data else name, task="links", split_seed=number)
    ends = {"source": "user", "target": "item", "bipartite": True, "val_share": 0.1 * validation}
    return gd.from_tables(data / name / "pairs.parquet", task="links", **ends)


def measure(name, data, config, runs, validation, threads):
    """A row of the table. With `validation`, no test score is shown."""
    model, options = split_model(read_config(config, TRAIN_OPTIONS) | {"threads": threads})
    split, scores, rivals, seconds = "val" if validation else "test", [], [], []
    for number in range(runs or RUNS[name]):
        graph, started = load(name, data, number, validation), time.process_time()
        summary = gd.train(model, graph, **options | {"seed": number}).summary
        seconds.append(time.process_time() - started)
        scores.append(100 * summary[split][metric := summary["metric"]])
        rivals.append(100 * summary["trivial"][split][metric])
        print(f"{name}, run {number}: epoch {summary['best_epoch']}  {scores[-1]:.2f}", flush=True)
    return {
        "Graph": name,
        "Score": f"{split} {metric}",
        "Model": mean_and_spread(scores),
        "Better rival": mean_and_spread(rivals),
        "CPU time a run": f"{mean(seconds):.1f} s",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+", choices=RUNS)
    parser.add_argument("--data", type=Path, help="a folder with the graphs; else they are fetched")
    parser.add_argument("--config", type=Path, help="settings to try in place of the recipe")
    parser.add_argument("--validation", action="store_true", help="show no test score")
    parser.add_argument("--runs", type=int, help="how many splits or seeds")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if {"gowalla", "ogbl-ddi"} & {*args.graphs} and not args.data:
        parser.error("--data must have ogbl-ddi/, or gowalla/pairs.parquet with user, item, split")
    rows = []
    for name in args.graphs:
        config = args.config or RECIPES / f"{name.replace('citeseer', 'cora')}-links.toml"
        rows.append(measure(name, args.data, config, args.runs, args.validation, args.threads))
    print_table(rows)


if __name__ == "__main__":
    main()
