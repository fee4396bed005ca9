"""Trains Kipf's GCN on a GPU, once for each seed: cora DATA PRECISION SEEDS EPOCHS."""

import json
import sys
from statistics import median

import gnndask as gd


def measure(data, precision, seeds, epochs):
    graph, model = gd.load(data), gd.GCN([16], dropout=0.5, input_dropout=0.5)
    options = {"weight_decay": 5e-4, "normalize_features": True, "epochs": epochs}
    runs = [
        gd.train(model, graph, seed=seed, device="cuda", precision=precision, **options)
        for seed in range(seeds)
    ]
    later = [epoch for run in runs for epoch in run.history[2:]]
    return {
        "ms": round(1e3 * median(epoch["train_seconds"] for epoch in later), 3),
        "evaluation_ms": round(1e3 * median(epoch["eval_seconds"] for epoch in later), 3),
        "accuracies": [run.summary["test"]["accuracy"] for run in runs],
    }


if __name__ == "__main__":
    data, precision, seeds, epochs = sys.argv[1:]
    print(json.dumps(measure(data, precision, int(seeds), int(epochs))))
