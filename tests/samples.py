"""Seeded random graphs and models."""

from dataclasses import dataclass

import numpy as np

from gnndask import nn


def random_arrays(
    seed,
    nodes=60,
    degree=3.0,
    features=6,
    classes=3,
    train=0.4,
    weighted=False,
    sparse=False,
    types=0,
    relations=0,
    edge_features=0,
):
    """Directed, with repeated edges, self loops and nodes that no edge reaches."""
    random = np.random.default_rng(seed)
    edges = int(nodes * degree)
    x = random.standard_normal((nodes, 80 if sparse else features)).astype(np.float32)
    if sparse:
        x *= random.random(x.shape) < 0.05
    split = np.searchsorted([train, (1 + train) / 2, 0.95], random.random(nodes))
    split[:3] = 0, 1, 2
    y = random.integers(classes, size=nodes)
    y[:classes] = np.arange(classes)
    arrays = {
        "edge_index": (random.random((2, edges)) ** [[1], [2]] * nodes).astype(int),
        "x": x,
        "y": y,
        **{f"{name}_mask": split == code for code, name in enumerate(["train", "val", "test"])},
    }
    if types:
        arrays["node_type"] = random.permutation(nodes) % types
    if weighted:
        arrays["edge_weight"] = random.integers(1, 9, edges) / np.float32(4)
    if relations:  # the second has no edges
        arrays["edge_type"] = random.choice([0, *range(2, relations)], edges)
    if edge_features:
        values = random.standard_normal((edges, edge_features)).astype(np.float32)
        arrays["edge_attr"] = values * (random.random(values.shape) < 0.8)
    return arrays


def symmetric(arrays):
    both = {"edge_index": np.hstack([arrays["edge_index"], arrays["edge_index"][::-1]])}
    if "edge_weight" in arrays:
        both["edge_weight"] = np.tile(arrays["edge_weight"], 2)
    return arrays | both


@dataclass
class Written(nn.Model):
    """A model from a function of (x, classes)."""

    function: object

    def forward(self, x, classes):
        return self.function(x, classes)


@dataclass
class RandomModel(nn.Model):
    """Any ops of `gd.nn` in any order, with branches that join again."""

    seed: int

    def forward(self, x, classes):
        random = np.random.default_rng(self.seed)

        def pick(choices):
            return choices[random.integers(len(choices))]

        def linear(x, width=None):
            return nn.linear(x, width or pick([2, 5, 5, 9, 70]), bias=pick([True, False]))

        def aggregate(x):
            return nn.aggregate(x, pick(["sum", "mean", "gcn"]))

        def earlier(x):
            other = pick(values)
            return other if other.width == x.width else linear(other, x.width)

        layers = [
            linear,
            aggregate,
            lambda x: aggregate(linear(x)),
            lambda x: linear(aggregate(x)),
            lambda x: linear(aggregate(x), 5) + linear(x, 5),
            lambda x: nn.relu(linear(x) + 0.1),
            lambda x: nn.dropout(nn.relu(x + 0.1), 0.4),
            lambda x: nn.dropout(x, pick([0, 0.3])),
            nn.sigmoid,
            lambda x: nn.batch_norm(linear(x)),
            lambda x: nn.layer_norm(linear(x, 5)),
            lambda x: x + earlier(x),
            lambda x: 0.9 * x - earlier(x) * pick([0.1, 1]),
            lambda x: x * nn.sigmoid(earlier(x)),
            lambda x: nn.sigmoid(linear(x, 1)) * x,
            lambda x: x * (nn.parameter(1, pick([1, x.width])) + 1),
            lambda x: nn.matmul(x, 0.5 * nn.parameter(x.width, 3) + nn.parameter(1, 3)),
            lambda x: nn.linear(x, 4, name=f"shared{x.width}"),
            lambda x: nn.aggregate(pick([x, linear(x)]), pick(["max", "min"])),
            lambda x: linear(x + aggregate(x)),
            lambda x: nn.attend(
                linear(x, 6), pick([1, 2, 3]), dropout=pick([0, 0.3]), average=pick([True, False])
            ),
            lambda x: nn.by_type(x, lambda rows, _: nn.dropout(nn.sigmoid(linear(rows, 5)), 0.2)),
        ]
        values = [x]
        for _ in range(random.integers(1, 9)):
            values.append(pick(layers)(values[-1]))
        last = values[-1]
        return pick([lambda: aggregate(linear(last, classes)), lambda: linear(last, classes)])()
