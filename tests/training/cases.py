"""One small case for each kind of model, target and features."""

from dataclasses import dataclass, field

import numpy as np

import gnndask as gd
from tests.samples import random_arrays, symmetric


@dataclass
class Case:
    model: object
    data: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    task: str = "classes"
    undirected: bool = False

    def arrays(self, **changes):
        arrays = random_arrays(1, **self.data | changes)
        values = np.random.default_rng(2).standard_normal((len(arrays["y"]), 2))
        arrays["y"] = {"multi-label": values > 0, "regression": 50 + 9 * values}.get(
            self.task, arrays["y"]
        )
        return symmetric(arrays) if self.undirected else arrays

    def graph(self, arrays=None):
        return gd.from_arrays(**arrays or self.arrays(), task=self.task)


CASES = {
    "weighted gcn": Case(gd.GCN(hidden=[8], input_dropout=0.2), {"weighted": True}),
    "undirected gcn": Case(gd.GCN(hidden=[8, 5], norm="batch", residual=True), undirected=True),
    "gat": Case(gd.GAT(hidden=[8], heads=2, attention_dropout=0.3)),
    "gin": Case(gd.GIN(hidden=[8], norm="layer"), task="regression"),
    "max": Case(gd.GraphSAGE(hidden=[8], aggregation="max"), task="multi-label"),
    "typed": Case(gd.GraphSAGE(hidden=[8]), {"types": 3}),
    "sparse": Case(gd.GCN(hidden=[8]), {"sparse": True}, {"normalize_features": True}),
    "committee": Case(gd.GAT(hidden=[4]), {}, {"members": 3, "member_features": {"0": 1}}),
    "normalised ensemble": Case(
        gd.GraphSAGE(hidden=[8], norm="batch"),
        options={"members": 2, "normalize_features": True},
        task="regression",
    ),
    "no edges": Case(gd.GCN(hidden=[], output_layer=True)),
}
