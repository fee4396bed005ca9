"""On Gowalla: the time to a recall@20 beside PyG's LightGCN, and that of `recommend`.

The programs take turns. Each is timed from the pairs in memory until its rows reach the recall,
which is checked every few steps. The time of those checks is left out.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import gnndask as gd
from benchmarks.epochs import speed, times_row
from benchmarks.link_accuracy import load
from benchmarks.peer_epoch import KEEP_PAGES
from benchmarks.workloads import GNNDASK, HERE, print_table, run
from gnndask.graph.store import write_store

RECALL, MOST_STEPS, EVERY, BLOCK = 0.17, 80, 10, 1024
OURS = {"dimensions": 128, "negatives": 512, "temperature": 0, "lr": 0.07, "weight_decay": 7e-7}
OURS |= {"epochs": MOST_STEPS, "lr_schedule": "cosine"}
PEERS = "--dimensions 128 --loss softmax --lr 0.07 --weight-decay 7e-7"
# From a small process, since a child's peak begins at its parent's size.
PEAK_OF = "import sys; from benchmarks.workloads import run; print(run(sys.argv[1:]).peak_bytes)"


def write_pairs(graph, path):
    """The training links and the held-out ones, with the users numbered first."""
    links = graph.links
    numbers = np.argsort(np.concatenate([links.sources, links.candidates]))
    held_out = next(each.pairs for each in links.held_out if len(each.pairs))
    train = numbers[links.train]
    np.savez(path, train=train[np.lexsort(train.T[::-1])], held_out=numbers[held_out])
    return path


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def race(graph, folder, rounds):
    pairs = write_pairs(graph, folder / "pairs.npz")

    def peer(*options):
        command = sys.executable, HERE / "peer_links.py", pairs, *PEERS.split(), *options
        return json.loads(run(command, **KEEP_PAGES).output)

    def train(**options):
        return gd.train(gd.LightGCN(), graph, **OURS, **options)

    def seconds_until(epoch):
        ends, started = [], time.perf_counter()
        train(eval_every=0, on_epoch=lambda _: ends.append(time.perf_counter()))
        return ends[epoch - 1] - started

    scored = (
        each for each in train(eval_every=EVERY, metric="recall@20").history if "test" in each
    )
    steps = next(each["epoch"] for each in scored if each["test"]["recall@20"] >= RECALL)
    times = {"gnndask": [], "pyg": []}
    for _ in range(rounds):
        seconds = seconds_until(steps)
        found = peer("--steps", MOST_STEPS, "--every", EVERY, "--until", RECALL)
        times = {"gnndask": [*times["gnndask"], seconds], "pyg": [*times["pyg"], found["seconds"]]}
        print(steps, seconds, found, file=sys.stderr, flush=True)
    theirs, recall = found["recall"].popitem()
    return times_row(f"{steps} steps to {RECALL}; PyG's {theirs} to {recall:.4f}", times)


def recommend(graph, folder, rounds):
    """Against NumPy's product of the same rows, in blocks and with nothing selected."""
    store, links = write_store(graph, folder / "store"), graph.links
    trained = gd.train(gd.LightGCN(), store, epochs=20, eval_every=0, out=folder / "run")
    rows = trained.predict(embeddings=True).embeddings[graph.input_rows]
    users, items = rows[links.sources], np.ascontiguousarray(rows[links.candidates].T)
    out = np.empty((BLOCK, items.shape[1]), np.float32)

    def product():
        for first in range(0, len(users), BLOCK):
            np.matmul(some := users[first : first + BLOCK], items, out=out[: len(some)])

    works = product, lambda: trained.recommend(top=20)
    bare, ours = np.array([[*map(seconds_of, works)] for _ in range(rounds + 1)])[1:].T
    command = *GNNDASK, "recommend", folder / "run", "--top", 20, "--out", folder / "top.csv"
    whole = run([sys.executable, "-c", PEAK_OF, *command])
    return {
        "recommend": f"{np.median(ours):.2f} s",
        "The bare product": f"{np.median(bare):.2f} s",
        "Ratio": speed(ours, bare),
        "The whole command": f"{whole.seconds:.1f} s, {int(whole.output) / 1e9:.2f} GB",
    }


TABLES = {"race": race, "recommend": recommend}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has gowalla/pairs.parquet")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    graph = load("gowalla", args.data, 0, validation=False)
    for name in args.tables:
        with tempfile.TemporaryDirectory() as folder:
            print_table([TABLES[name](graph, Path(folder), args.rounds)])


if __name__ == "__main__":
    main()
