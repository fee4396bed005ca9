"""Write a synthetic graph with the size and skew of a public benchmark, as an array folder.

    make_graph.py arxiv OUT [--scale 0.25] [--seed 0] [--uniform] [--thin] [--pairs FILE]

The graph is a degree-corrected block model with two levels: small communities inside
classes. Degrees are heavy-tailed, node ids are shuffled, every edge is stored in both
directions, and there are no duplicates or self loops. `--scale` multiplies nodes and
edges alike. `--uniform` draws both ends of every edge uniformly, which leaves no communities.
`--thin` lowers the degree where a small scale leaves too few nodes for it.
`--pairs` takes real edges instead, from a Parquet table of `user`, `item` and `split`.
These graphs are for timing; their accuracy says nothing about the originals.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Shape(NamedTuple):
    nodes: int
    edges: int
    features: int
    classes: int
    train: float
    val: float


SHAPES = {
    "arxiv": Shape(169_343, 2_315_598, 128, 40, 0.537, 0.176),
    "reddit": Shape(232_965, 114_615_892, 602, 41, 0.659, 0.102),
    "products": Shape(2_449_029, 123_718_280, 100, 47, 0.080, 0.016),
}
INSIDE_COMMUNITY, INSIDE_CLASS = 0.60, 0.20  # the other edges go anywhere
CHUNK = 1 << 22


def draw_pairs(rng, count, mass, community, label):
    """`count` pairs as `low * n + high`. Nodes are sorted by class and community."""
    n = len(community)
    ids = np.arange(n)
    spans = [
        (np.searchsorted(group, group, "left"), np.searchsorted(group, group, "right"))
        for group in (community, label, np.zeros_like(ids))
    ]
    low, high = (mass[np.stack(side)] for side in zip(*spans, strict=True))
    source = np.searchsorted(mass, np.sort(rng.random(count)) * mass[-1], "right") - 1
    reach = np.searchsorted([INSIDE_COMMUNITY, INSIDE_COMMUNITY + INSIDE_CLASS], rng.random(count))
    point = rng.uniform(low[reach, source], high[reach, source])
    target = np.minimum(np.searchsorted(mass, point, "right") - 1, n - 1)
    return (np.minimum(source, target) * n + np.maximum(source, target))[source != target]


def distinct(values):
    values.sort()
    return values[np.concatenate([[True], values[1:] != values[:-1]])]


def make(shape, scale, rng, uniform=False, thin=False):
    n, wanted = round(shape.nodes * scale), round(shape.edges * scale / 2)
    if wanted > n * n // 16:
        if not thin:
            raise SystemExit("that scale leaves too few nodes for this shape's degree: see --thin")
        wanted = n * n // 64
    communities = max(shape.classes, n // max(200, 8 * shape.edges // shape.nodes))
    community = np.sort(rng.integers(communities, size=n))
    label = community * shape.classes // communities
    mass = np.concatenate([[0], np.cumsum(np.minimum(rng.pareto(1.8, n) + 0.3, 1000))])

    def draw(count):
        if not uniform:
            return draw_pairs(rng, count, mass, community, label)
        low, high = np.sort(rng.integers(n, size=(2, count)), axis=0)
        return (low * n + high)[low != high]

    pairs = np.empty(0, np.int64)
    while len(pairs) < wanted:
        rounds = -(-int((wanted - len(pairs)) * 1.3) // CHUNK)
        size = min(CHUNK, wanted)
        fresh = [draw(size) for _ in range(rounds)]
        pairs = distinct(np.concatenate([pairs, *fresh]))
    pairs = np.delete(pairs, rng.choice(len(pairs), len(pairs) - wanted, replace=False))

    return with_features(shape, n, pairs, label, rng)


def from_pairs(shape, path, rng):
    """The training pairs of a table, between users and items with random features and labels."""
    table = pd.read_parquet(path).query("split == 'train'")
    users, items = (table[name].to_numpy(np.int64) for name in ("user", "item"))
    n = users.max() + items.max() + 2
    pairs = distinct(users * n + users.max() + 1 + items)
    return with_features(shape, n, pairs, rng.integers(shape.classes, size=n), rng)


def with_features(shape, n, pairs, label, rng):
    new_id = rng.permutation(n)
    a, b = new_id[pairs // n], new_id[pairs % n]
    both = np.concatenate([a * n + b, b * n + a])
    both.sort()
    y = np.empty(n, np.int64)
    y[new_id] = label
    x = rng.standard_normal((n, shape.features), np.float32)
    x += 0.12 * rng.standard_normal((shape.classes, shape.features), np.float32)[y]
    split = np.searchsorted([shape.train, shape.train + shape.val], rng.random(n))
    return {
        "edge_index": np.stack([both // n, both % n], dtype=np.int32, casting="unsafe"),
        "x": x,
        "y": y,
        "train_mask": split == 0,
        "val_mask": split == 1,
        "test_mask": split == 2,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--uniform", action="store_true")
    parser.add_argument("--thin", action="store_true")
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--relations", type=int, help="give each edge one of so many, evenly")
    parser.add_argument("--edge-features", type=int)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    if args.pairs:
        arrays = from_pairs(SHAPES[args.shape], args.pairs, rng)
    else:
        arrays = make(SHAPES[args.shape], args.scale, rng, args.uniform, args.thin)
    edges = arrays["edge_index"].shape[1]
    if args.relations:
        arrays["edge_type"] = rng.integers(args.relations, size=edges, dtype=np.int32)
    if args.edge_features:
        arrays["edge_attr"] = rng.standard_normal((edges, args.edge_features), np.float32)
    args.out.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(args.out / f"{name}.npy", array)
    degree = np.bincount(arrays["edge_index"][1], minlength=len(arrays["y"]))
    print(f"{len(degree)} nodes, {degree.sum()} edges, largest degree {degree.max()}")


if __name__ == "__main__":
    main()
