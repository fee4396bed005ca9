"""Records, summaries and run folders of runs that never were, in any shape."""

import json

import numpy as np

from gnndask.runs.folder import RUN_VERSION

SPLITS = ("train", "val", "test")


def record(epoch, partitions=2, task="classes", splits=SPLITS, members=0, seed=0):
    random = np.random.default_rng([seed, epoch])

    def scores(floor):
        loss = floor + 1 / (1 + epoch / (20 + 5 * seed)) + 0.02 * random.random()
        if task == "regression":
            return {"loss": loss, "total": 50, "rmse": loss**0.5, "mae": loss / 2, "r2": 1 - loss}
        correct = int(1000 * np.exp(-loss))
        return {"loss": loss, "total": 1000, "correct": correct, "accuracy": correct / 1000}

    def evaluation():
        return {split: scores(0.1 * at) for at, split in enumerate(splits)}

    def of_partition(at):
        """The last is much the worst."""
        floor = 0.01 * (at % 7) + (at == partitions - 1)
        return {split: scores(floor) for split in splits}

    computing = [0.1 + 0.01 * at + 0.01 * random.random() for at in range(partitions)]
    return {
        "epoch": epoch,
        "loss": scores(0.05)["loss"],
        "train_seconds": max(computing),
        "eval_seconds": 0.04 * bool(splits),
        **evaluation(),
        **({"members": [evaluation() for _ in range(members)]} if members else {}),
        "partitions": [
            {
                "partition": at,
                "worker": f"w{at}",
                "compute_seconds": seconds,
                "wait_seconds": max(computing) - seconds,
                "halo_bytes": 10**6 * (at + 1),
                "memory_bytes": 10**9 + 10**8 * at,
                **of_partition(at),
            }
            for at, seconds in enumerate(computing)
        ],
    }


def event(epoch, kind, message="Something happened."):
    return {"time": 1.8e9 + epoch, "epoch": epoch, "kind": kind, "message": message}


def summary(history=(), ending="running", task="classes", classes=("a", "b", "c"), **settings):
    metric, choose = ("rmse", min) if task == "regression" else ("accuracy", max)
    scored = [each for each in history if "val" in each]
    best = choose(scored, key=lambda each: each["val"][metric], default={"epoch": len(history)})
    made = {
        "version": RUN_VERSION,
        "ending": ending,
        "epochs": len(history),
        "best_epoch": best["epoch"],
        **{split: best[split] for split in SPLITS if split in best},
        "recoveries": 0,
        "device": "cpu",
        "workers": 2,
        "task": task,
        "metric": metric,
        "classes": list(classes),
        "graph": {"nodes": 3000, "edges": 18000, "fingerprint": "0" * 32},
        "settings": {"data": "demo", "model": "gcn", "epochs": 200, **settings},
        "versions": {"gnndask": "0"},
    }
    if not scored:
        return made
    if task == "regression":
        rows = [{"name": name, "rmse": 0.5, "mae": 0.25, "r2": None} for name in classes]
        return made | {"per_class": {"test": rows}}
    # Class k has 10 (k + 1) nodes right, and k + 1 taken for the next class.
    count = len(classes)
    cells = [[at, at, 10 * (at + 1)] for at in range(count)]
    cells += [[at, (at + 1) % count, at + 1] for at in range(count)]
    rows = [
        {"name": name, "precision": 0.75, "recall": 10 / 11, "f1": 0.82, "total": 11 * (at + 1)}
        for at, name in enumerate(classes)
    ]
    return made | {"per_class": {"val": rows, "test": rows}, "confusion": {"test": cells}}


def write_run(folder, history, events=(), ending="epochs", **options):
    folder.mkdir(parents=True)
    (folder / "summary.json").write_text(json.dumps(summary(history, ending, **options)))
    for name, lines in (("metrics", history), ("events", events)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines))
    return folder
