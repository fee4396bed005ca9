"""Scores `gd.tune` with its defaults, beside LightGBM on features and neighbours' means."""

import argparse
import time
from functools import partial
from pathlib import Path
from statistics import mean

import lightgbm
import numpy as np
from scipy import sparse
from sklearn.metrics import accuracy_score, average_precision_score, roc_auc_score

import gnndask as gd
from benchmarks.accuracy import mean_and_spread
from benchmarks.workloads import print_table
from gnndask.graph.graph import TEST, TRAIN, VAL
from gnndask.readers.public import fetch

VARIED = {"tolokers-rare": "seed", "tolokers": "split", "cora": "seed", "minesweeper": "split"}
# By our metric: LightGBM's, which stops it early, and the score of its probabilities.
SCORES = {
    "accuracy": ("multi_error", lambda y, p: accuracy_score(y, p.argmax(axis=1))),
    "roc_auc": ("auc", roc_auc_score),
    "pr_auc": ("average_precision", average_precision_score),
}
# A few settings for LightGBM, among which the validation score chooses too.
BOOSTERS = [
    {"num_leaves": leaves, "min_data_in_leaf": least, "feature_fraction": share}
    for leaves in (7, 31)
    for least in (5, 20)
    for share in (0.3, 0.8)
]


def open_graph(name, data):
    if name != "tolokers-rare":
        return gd.load(next(data.glob(f"{name}.*"), data / name) if data else name)
    # Split 0 of tolokers, with 85 % of its positives unlabelled and each edge given one way only.
    arrays = np.load(data / "tolokers.npz" if data else fetch("tolokers"))
    y = arrays["node_labels"]
    known = (y == 0) | (np.random.default_rng(0).random(len(y)) <= 0.15)
    masks = {
        f"{part}_mask": arrays[f"{part}_masks"][0] & known for part in ("train", "val", "test")
    }
    return gd.from_arrays(
        arrays["edges"].T, arrays["node_features"], np.where(known, y, -1), **masks
    )


def with_neighbours(graph):
    """Each node's features, its degree, and the mean features of its neighbours either way."""
    edges = graph.incoming
    shape, ones = (graph.nodes, graph.nodes), np.ones(graph.edges, np.float32)
    adjacency = sparse.csr_array((ones, edges.neighbours, edges.offsets), shape)
    adjacency = adjacency.maximum(adjacency.T)
    degrees, x = adjacency.sum(axis=1)[:, None], sparse.csr_array(graph.features)
    means = (adjacency @ x) / np.maximum(1, degrees)
    return sparse.csr_matrix(sparse.hstack([x, sparse.csr_array(degrees), means]))


def boosted(graph, metric, threads, seed=0, split=0):
    """The test score of the booster that validates best."""
    x, y, part = with_neighbours(graph), graph.labels, graph.splits[:, split]
    (stopping, score), classes = SCORES[metric], len(graph.class_names)
    task = (
        {"objective": "multiclass", "num_class": classes}
        if classes > 2
        else {"objective": "binary"}
    )
    task |= {"metric": stopping, "learning_rate": 0.05, "seed": seed}
    task |= {"num_threads": threads or 0, "verbose": -1}

    def trained(settings):
        train, val = (lightgbm.Dataset(x[part == at], y[part == at]) for at in (TRAIN, VAL))
        patience = lightgbm.early_stopping(100, verbose=False)
        return lightgbm.train(task | settings, train, 2000, [val], callbacks=[patience])

    def scored(booster, at):
        return score(y[part == at], booster.predict(x[part == at]))

    return scored(max(map(trained, BOOSTERS), key=lambda booster: scored(booster, VAL)), TEST)


def measure(name, args):
    graph, scores, seconds = open_graph(name, args.data), {"val": [], "test": [], "peer": []}, []
    for number in args.runs:
        varied, started = {VARIED[name]: number}, time.process_time()
        summary = gd.tune(graph, trials=args.trials, threads=args.threads, **varied).summary
        seconds.append(time.process_time() - started)
        metric, search = summary["metric"], summary["search"]
        for split in ("val", "test"):
            scores[split].append(100 * summary[split][metric])
        scores["peer"].append(100 * boosted(graph, metric, args.threads, **varied))
        found = "  ".join(f"{key} {each[-1]:.2f}" for key, each in scores.items())
        best = search["trials"][search["best"] - 1]
        print(f"{name}, {varied}: {found}  {seconds[-1]:.0f} s\n    {best}", flush=True)
    return {
        "Graph": name,
        "Score": metric,
        "Over": f"{len(seconds)} {VARIED[name]}s",
        "Validation": mean_and_spread(scores["val"]),
        "Test": mean_and_spread(scores["test"]),
        "LightGBM, test": mean_and_spread(scores["peer"]),
        "CPU time a search": f"{mean(seconds):.0f} s, at most {max(seconds):.0f} s",
    }


def on_workers(name, args):
    """Times the same trials on one worker and on two, each of one thread."""
    graph, rows, searches = open_graph(name, args.data), [], []
    for workers in (1, 2):
        ends, started = [], time.monotonic()
        note = partial(lambda ends, _: ends.append(time.monotonic()), ends)
        run = gd.tune(graph, trials=args.trials, workers=workers, threads=1, on_trial=note)
        trials, whole = run.summary["search"]["trials"], time.monotonic() - started
        searches.append([(each["settings"], each["epochs"], each["score"]) for each in trials])
        rows.append(
            {
                "Graph": name,
                "Workers": workers,
                "To the last trial": f"{ends[-1] - started:.1f} s",
                "In trials": f"{sum(each['seconds'] for each in trials):.1f} s",
                "With the winner's run": f"{whole:.1f} s",
            }
        )
        print(rows[-1], flush=True)
    assert searches[0] == searches[1], "the trials differ"
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", help=f"of {', '.join(VARIED)}; by default, all")
    parser.add_argument("--data", type=Path, help="a folder with the graphs; else they are fetched")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--runs", type=int, nargs="+", default=[0, 1, 2], help="seeds or splits")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--workers", action="store_true", help="time two workers against one")
    args = parser.parse_args()
    for name in set(args.graphs) - VARIED.keys():
        parser.error(f"there is no graph {name}")
    names = args.graphs or VARIED
    if args.workers:
        print_table([row for name in names for row in on_workers(name, args)])
    else:
        print_table([measure(name, args) for name in names])


if __name__ == "__main__":
    main()
