"""The built-in space, where a search starts, and the metric that suits a graph's labels.

All three follow from a few facts about the graph, and from its training labels alone.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from gnndask.graph.graph import TRAIN, Graph
from gnndask.nn.tasks import TASKS
from gnndask.tuning.space import Choice, Dimension, Family, Range, Space, Values, choices

RARE = 0.2  # a class is rare below this part of an even share: 10 % of two classes
UNEVEN = 0.8  # and weights are worth trying below this part
LARGE = 10.0  # features whose root mean square is above this need scaling
MANY_EDGES = 30  # to a node. A few hops then reach most nodes, and attention is slow
SAMPLED_ROWS = 4096
# In a trial. At a constant rate the score wanders, so it matters more which epoch is kept.
EVALUATIONS = {"cosine": 30, "constant": 200}
MOST_WORK = 12 * 32 * 400  # layers × width × epochs of a residual network


@dataclass(frozen=True)
class Facts:
    """What the built-in space depends on."""

    directed: bool
    many_edges: bool
    relations: bool
    edge_features: bool
    sparse: bool  # features such as bags of words
    unscaled: bool  # dense features with large numbers
    uneven: bool  # classes or labels of very different sizes

    @classmethod
    def of(cls, graph: Graph, split: int) -> "Facts":
        rows = graph.features[:SAMPLED_ROWS]
        sparse = issparse(rows)
        squares = None if sparse else np.square(rows, dtype=np.float64).mean(axis=0)
        return cls(
            directed=is_directed(graph),
            many_edges=graph.edges > MANY_EDGES * graph.nodes,
            relations=len(graph.relations) > 1,
            edge_features=bool(graph.edge_feature_names),
            sparse=sparse,
            unscaled=squares is not None and bool(squares.max() > LARGE**2),
            uneven=_rarity(graph, split) < UNEVEN,
        )


def is_directed(graph: Graph) -> bool:
    """Whether `undirected` would add edges. A relation may lack reverses that the graph has."""
    if graph.multigraph:
        return not graph.feature_recipe["undirected"]
    return not all(each.symmetric for each in (graph, *graph.earlier))


def suitable_metric(graph: Graph, split: int) -> str:
    """A score that a model which ignores the rare classes cannot do well on."""
    task, rare = TASKS[graph.task], _rarity(graph, split) < RARE
    if task.continuous:
        return task.metric
    if task.exclusive and len(graph.class_names) > 2:
        return "f1" if rare else "accuracy"
    return "pr-auc" if rare else "roc-auc" if task.exclusive else "f1"


def built_in_space(graph: Graph, split: int) -> Space:
    facts = Facts.of(graph, split)
    return Space(_families(facts), _starts(facts))


def own_space(dimensions: Mapping[str, Dimension], built_in: Space) -> Space:
    """The user's dimensions, starting from as much of the known settings as lies within them."""
    family = Family("own", dimensions)
    starts = (values for _, values in built_in.starts if family.allows("model", values["model"]))
    return Space((family,), tuple((family.name, values) for values in starts))


def _rarity(graph: Graph, split: int) -> float:
    """The rarest class's share of the training nodes, over an even share. For labels, the mean."""
    task, rows = TASKS[graph.task], graph.labelled
    train = rows.splits[:][:, split] == TRAIN
    if task.continuous:
        return 1.0
    if rows.targets is not None:
        return 2 * float(rows.targets[:][train].mean())
    counts = np.bincount(rows.labels[:][train])
    return float(counts[counts > 0].min() / counts[counts > 0].mean())


def _families(facts: Facts) -> tuple[Family, ...]:
    """Narrow ranges around three designs, so that even a random point of one is a fair model."""
    yes_or_no = choices(False, True)
    data: dict[str, Dimension] = {"normalize_features": yes_or_no}
    if not facts.sparse:
        data = {"input_norm": choices(True) if facts.unscaled else yes_or_no}
    data |= {"undirected": yes_or_no} if facts.directed else {}
    data |= {"balance_classes": yes_or_no} if facts.uneven else {}
    # Dropping one of a few columns of a table loses too much.
    input_dropout = Range(0.3, 0.8) if facts.sparse else choices(0.0)
    # gine's first messages are as wide as the features, unless an input layer comes before.
    models = _models(facts)
    narrow = Choice(tuple(each for each in models.values if each != "gine"))
    residual: dict[str, Dimension] = {
        "model": models,
        "layers": Range(2, 6 if facts.many_edges else 14, log=True),
        "width": choices(32, 64, 128),
        "norm": choices("batch", "layer"),
        "residual": yes_or_no,
        "dropout": Range(0.05, 0.5),
        "optimizer": choices("adamw"),
        "lr": Range(0.005, 0.05, log=True),
        "weight_decay": Range(0.005, 0.5, log=True),
        "epochs": choices(200, 300, 400),
    }
    shallow: dict[str, Dimension] = {
        "model": narrow,
        "layers": Range(1, 2),
        "width": choices(32, 64, 128),
        "dropout": Range(0.3, 0.8),
        "input_dropout": input_dropout,
        "optimizer": choices("adam"),
        "lr": Range(0.003, 0.03, log=True),
        "weight_decay": Range(1e-4, 3e-3, log=True),
        "epochs": choices(200),
    }
    gcnii: dict[str, Dimension] = {
        "model": choices("gcnii"),
        "layers": Range(8, 20),
        "width": choices(64),
        "alpha": Range(0.05, 0.3, log=True),
        "dropout": Range(0.4, 0.7),
        "input_dropout": input_dropout,
        "optimizer": choices("adam"),
        "lr": Range(0.01, 0.03, log=True),
        "weight_decay": Range(2e-4, 1e-3, log=True),
        "epochs": choices(400, 800),
    }
    return (
        Family("residual", residual | data, _residual),
        Family("shallow", shallow | data, _evaluated),
        *[Family("gcnii", gcnii | data, _gcnii)] * facts.sparse,
    )


def _models(facts: Facts) -> Choice:
    attending = [] if facts.many_edges else ["gat"]
    return choices("gcn", "sage", *attending, *_edge_readers(facts))


def _edge_readers(facts: Facts) -> list[str]:
    """The models that read what the graph's edges have."""
    attends = (facts.relations or facts.edge_features) and not facts.many_edges
    return ["rgcn"] * facts.relations + ["gine"] * facts.edge_features + ["hgn"] * attends


def _starts(facts: Facts) -> tuple[tuple[str, Values], ...]:
    """Settings that are known to work, those for the graph's kind of features first."""
    data = {
        "normalize_features": True,
        "input_norm": facts.unscaled,
        "undirected": True,
        "balance_classes": False,
    }
    small = {"model": "gcn", "layers": 4, "width": 32, "norm": "batch", "residual": True}
    small |= {"dropout": 0.2, "lr": 0.01, "weight_decay": 0.01, "epochs": 300}
    deep = small | {"model": "sage", "layers": 12, "dropout": 0.1, "epochs": 400}
    deep |= {"lr": 0.03, "weight_decay": 0.4}
    wide = small | {"layers": 3, "width": 64, "dropout": 0.3, "epochs": 200}
    wide |= {"lr": 0.02, "weight_decay": 0.05, "input_norm": True}
    weighted = small | {"epochs": 200, "balance_classes": True}
    kipf = {"model": "gcn", "layers": 1, "width": 128, "dropout": 0.8, "input_dropout": 0.6}
    kipf |= {"lr": 0.005, "weight_decay": 1e-3}
    gat = kipf | {"model": "gat", "width": 64, "dropout": 0.6, "weight_decay": 5e-4}
    chen = gat | {"model": "gcnii", "layers": 16, "alpha": 0.1, "lr": 0.01, "epochs": 800}
    designs = (small, wide, weighted) if facts.many_edges else (small, deep, weighted, wide)
    residual = [("residual", each) for each in designs]
    starts = [*residual, ("shallow", kipf | {"dropout": 0.3, "input_dropout": 0.0})]
    if facts.sparse:
        starts = [("gcnii", chen), ("gcnii", chen | {"lr": 0.02, "epochs": 400})]
        starts += [("shallow", kipf), ("shallow", gat), ("residual", wide)]
    starts[:0] = [("residual", wide | {"model": model}) for model in _edge_readers(facts)]
    if facts.directed:  # whose edges' direction may matter
        starts.append((starts[0][0], starts[0][1] | {"undirected": False}))
    return tuple((family, data | values) for family, values in starts)


def _evaluated(values: Values) -> Values:
    evaluations = EVALUATIONS["cosine" if "warmup" in values else "constant"]
    heads = math.gcd(4, *values.get("hidden", ()))
    return values | {"heads": heads, "eval_every": max(1, values["epochs"] // evaluations)}


def _residual(values: Values) -> Values:
    """As in Luo et al.'s tuned classic GNNs. A larger network gets fewer epochs."""
    size = sum(values.get("hidden", ())) or values.get("layers", 1) * values.get("width", 1)
    size *= 3 if values.get("model") in ("gat", "hgn") else 1
    epochs = min(values["epochs"], max(100, MOST_WORK // size // 10 * 10))
    ends = {"input_layer": True, "output_layer": True}
    schedule = {"epochs": epochs, "lr_schedule": "cosine", "warmup": epochs // 30}
    return _evaluated(ends | values | schedule)


def _gcnii(values: Values) -> Values:
    """Chen et al. keep the convolutions near the identity, by a weight decay of their own."""
    return _evaluated(values | {"group_weight_decay": {"convs": 0.01}})
