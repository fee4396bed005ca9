"""The built-in space for links, and for labels on edges."""

from gnndask.graph.graph import Graph
from gnndask.tuning.space import Dimension, Family, Range, Space, Values, choices

EVALUATIONS = 20  # in a trial


def link_space(graph: Graph) -> Space:
    """LightGCN, and where the nodes have features, one or two layers on those."""
    scoring: dict[str, Dimension] = {
        "dimensions": choices(64, 128, 256),
        "temperature": Range(0.05, 0.5, log=True),
        "epochs": choices(100),
    }
    rows: dict[str, Dimension] = {
        "model": choices("lightgcn"),
        "hops": Range(1, 4),
        "lr": Range(0.01, 0.1, log=True),
    }
    plain: dict[str, Dimension] = {
        "temperature": choices(0.0),
        "weight_decay": Range(1e-8, 1e-4, log=True),
    }
    families = [
        Family(n, rows | scoring | own, _evaluated)
        for n, own in (("rows", {}), ("plain rows", plain))
    ]
    known = {"model": "lightgcn", "hops": 3, "lr": 0.05, "dimensions": 64, "temperature": 0.1}
    starts: list[tuple[str, Values]] = [("rows", known)]
    features: dict[str, Dimension] = {
        "model": choices("gcn", "sage", *["rgcn"] * (len(graph.relations) > 1)),
        "layers": Range(0, 1),
        "width": choices(128),
        "dropout": Range(0.0, 0.5),
        "input_dropout": Range(0.0, 0.8),
        "lr": Range(0.002, 0.03, log=True),
    }
    if degrees := graph.feature_recipe["kind"] == "degrees":
        features["node_embedding"] = choices(64)
    families.append(Family("features", features | scoring, _evaluated))
    known = {"model": "gcn", "layers": 0, "dropout": 0.0, "input_dropout": 0.0, "lr": 0.01}
    starts.insert(degrees, ("features", known | {"dimensions": 256, "temperature": 0.2}))
    if graph.task != "links":
        families = [family.without({"temperature"}) for family in families]
        starts = [
            (name, {k: v for k, v in own.items() if k != "temperature"}) for name, own in starts
        ]
    return Space(tuple(families), tuple(starts))


def _evaluated(values: Values) -> Values:
    return values | {"eval_every": max(1, values["epochs"] // EVALUATIONS)}
