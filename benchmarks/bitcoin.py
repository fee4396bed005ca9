"""Whether a Bitcoin OTC user's next rating is negative, with and without the earlier ratings.

A user belongs to the period of their first rating, given or received. The label is the last rating
that they receive in that period, if they have had another. That rating and any reply to it, which
often retaliates, are taken out of the graph.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

import gnndask as gd
from benchmarks.workloads import print_table

VAL_FROM, TEST_FROM = "2013-01-01", "2013-07-01"
SHAPE = {"hidden": [32, 32], "norm": "batch", "dropout": 0.2, "input_layer": True}
SHAPE |= {"output_layer": True, "aggregation": "mean"}
SETTINGS = {"epochs": 200, "lr": 0.005, "weight_decay": 5e-4, "metric": "roc-auc"}


def tables(path):
    ratings = pd.read_csv(path, names=["source", "target", "rating", "time"])
    ratings = ratings.assign(time=pd.to_datetime(ratings.time, unit="s")).sort_values("time")
    joined = ratings.melt("time", ["source", "target"], value_name="id").groupby("id").time.min()
    period = pd.to_datetime([VAL_FROM, TEST_FROM]).searchsorted
    own = ratings[period(ratings.time, "right") == period(joined[ratings.target], "right")]
    last = own[own.duplicated("target")].drop_duplicates("target", keep="last")
    users = joined.to_frame().assign(label=last.set_index("target").rating.lt(0).astype("Int64"))
    hidden = {*zip(last.source, last.target, strict=True)}
    pairs = zip(ratings.source, ratings.target, strict=True)
    kept = [(a, b) not in hidden and (b, a) not in hidden for a, b in pairs]
    return ratings[kept], users.reset_index()


def scores(users, risk):
    test = users[(users.time >= TEST_FROM) & users.label.notna()]
    given = test.label.astype(int), risk.reindex(test.id).fillna(0)
    return 100 * roc_auc_score(*given), 100 * average_precision_score(*given)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("GNNDASK_DATA", "."))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    ratings, users = tables(args.data / "soc-sign-bitcoinotc.csv.gz")
    split = {"time": "time", "val_from": VAL_FROM, "test_from": TEST_FROM}
    found = {
        "Chance": [scores(users, pd.Series(dtype=float))],
        "The mean of the ratings received": [
            scores(users, -ratings.groupby("target").rating.mean())
        ],
    }
    for title, model, features in (
        ("GIN, without the ratings", gd.GIN(**SHAPE), []),
        ("GINE, with the ratings", gd.GINE(**SHAPE), ["rating"]),
    ):
        graph = gd.from_tables(ratings, users, edge_features=features, standardize=True, **split)
        for seed in range(args.seeds):
            run = gd.train(model, graph, seed=seed, threads=args.threads, **SETTINGS)
            predicted = run.predict()
            risk = pd.Series(predicted["p_1"], predicted["id"])
            found.setdefault(title, []).append(scores(users, risk))
    print({name: run.summary[name]["total"] for name in ("train", "val", "test")})
    rows = []
    for title, each in found.items():
        cells = (f"{v.mean():.1f}" + f" ± {v.std():.1f}" * (len(v) > 1) for v in np.array(each).T)
        rows.append({"": title, **dict(zip(("ROC-AUC", "PR-AUC"), cells, strict=True))})
    print_table(rows)


if __name__ == "__main__":
    main()
