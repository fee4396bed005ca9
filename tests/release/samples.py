"""The runs that the archive holds, and what is recorded of them. It uses the public interface."""

import numpy as np

import gnndask as gd
from tests.graph.content import content

EPOCHS, STOPPED_AFTER = 7, 1
STORES = ("tables", "regression", "sparse", "typed")
# By the run's name: its data, model and options.
RUNS = {
    "tables": ("tables.store", gd.GCN([4], norm="batch"), {"eval_every": 2}),
    "regression": ("regression.store", gd.GraphSAGE([4]), {"optimizer": "sgd", "momentum": 0.9}),
    "sparse": ("sparse.store", gd.GAT([4], heads=2), {"normalize_features": True}),
    "typed": ("typed.store", gd.GIN([3]), {"members": 2, "lr_schedule": "cosine"}),
    "offset": ("offset.npz", gd.GCN([4]), {}),
}
MODELS = {
    "gcn": gd.GCN([8]),
    "gcn-residual": gd.GCN([8, 8], norm="layer", residual=True, input_dropout=0.2),
    "sage": gd.GraphSAGE([8]),
    "sage-max": gd.GraphSAGE([8], aggregation="max", norm="batch", output_layer=True),
    "gat": gd.GAT([8], heads=2, attention_dropout=0.2),
    "gin": gd.GIN([8]),
    "gcnii": gd.GCNII([8, 8]),
}


def train(name, **changes):
    data, model, options = RUNS[name]
    return gd.train(model, data, **{"epochs": EPOCHS, "device": "cpu"} | options | changes)


def losses(run):
    return [line["loss"] for line in run.history]


def first_losses(name):
    return losses(gd.train(MODELS[name], "tables.store", epochs=4, lr=0.001, device="cpu"))


def described(graph):
    found = content(graph)
    return found | {
        "edges": sorted([*ends, weight] for ends, weight in found["edges"].items()),
        "transposed": sorted([*ends, weight] for ends, weight in found["transposed"].items()),
        "meaning": [graph.task, [[kind.name, kind.columns] for kind in graph.node_types]],
        "feature_names": graph.feature_names,
        "feature_recipe": graph.feature_recipe,
    }


def plain(value):
    """As JSON would give it back."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [*map(plain, value)] if isinstance(value, list | tuple) else value
