"""What the planner is asked for, and what it may know about the graph."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gnndask.graph.cut_sizes import CutSizes
from gnndask.graph.graph import TRAIN, Graph
from gnndask.graph.kinds import TaskName
from gnndask.graph.reach import subset_sizes


class Rewrite(Flag):
    """The planner's optimisations. Each is exact up to rounding, and can be turned off."""

    SIMPLIFY = auto()
    HOIST = auto()
    NARROW = auto()
    SPARSE = auto()
    RESTRICT = auto()
    RECOMPUTE = auto()
    FUSE = auto()
    SKIP = auto()
    BATCH = auto()
    REUSE = auto()
    SHARE = auto()
    HORIZONTAL_FUSION = auto()


Precision = Literal["float32", "tf32", "bfloat16"]

Layout = Literal["auto", "rows", "columns"]
HaloKind = Literal["rows", "cover", "zeros"]

ALL_REWRITES = ~Rewrite(0)


class Scheme(NamedTuple):
    """How the workers share one op over edges; see docs/scaling.md."""

    group: int = 1  # so many consecutive workers pool their nodes, and divide the columns
    halo: HaloKind = "rows"  # what travels between groups
    pieces: int = 1


@dataclass(frozen=True)
class GraphFacts:
    """All that the planner knows about the graph."""

    nodes: int
    training_nodes: int
    subset_sizes: tuple[int, ...]  # the nodes within 0, 1, … hops of a training node
    symmetric: bool
    sparse_features: bool
    task: TaskName = "classes"
    scored_sizes: tuple[int, ...] = ()  # the same for scored nodes, if evaluation needs no others
    # For each of the `subsets`, and last for all nodes. Without them, halos are of whole rows.
    cut_sizes: tuple[CutSizes, ...] = ()

    @classmethod
    def of(cls, graph: Graph, split: int, hops: np.ndarray) -> "GraphFacts":
        training_nodes = int(np.count_nonzero(graph.splits[:][:, split] == TRAIN))
        sparse = issparse(graph.features[:0])
        sizes, scored = subset_sizes(hops), subset_sizes(hops, scored=True)
        return cls(graph.nodes, training_nodes, sizes, graph.symmetric, sparse, graph.task, scored)

    @property
    def subsets(self) -> list[int]:
        """The numbers of the subsets of nodes; see `graph/reach.py`."""
        return list(range(-len(self.scored_sizes), len(self.subset_sizes)))

    def count(self, hops: int | None) -> int:
        """The nodes in a subset, or all of them."""
        if hops is None:
            return self.nodes
        return self.scored_sizes[~hops] if hops < 0 else self.subset_sizes[hops]


@dataclass(frozen=True)
class Request:
    """Which passes and outputs to plan, and for what device."""

    graph: GraphFacts
    device: str = "cpu"
    train: bool = True
    evaluate: bool = True  # score every split in a pass without dropout
    outputs: tuple[str, ...] = ()  # "logits", "pooled" or "embeddings", to be kept from that pass
    alternate: bool = True  # every training pass is followed by an evaluation
    summed_loss: bool = False  # the gradient of the loss's sum, not of its mean
    drop_training: bool = False  # plan that pass, since it decides what is stored, then drop it
    loss_form: tuple[float, float] | None = None  # see `nn/losses.py`; by default, the task's
    loss_weights: tuple[float, ...] | None = None  # of the classes or outputs
    handed_gradient: bool = False  # the loss is the caller's, who hands over its gradient
    # Differentiate the model as it is evaluated, by its features too. Read no node out of reach.
    probe: bool = False
    recompute_all: bool = False  # keep no forward value for the backward pass
    type_batches: tuple[tuple[int, int], ...] = ()  # node types, and their rows per batch
    sliced: bool = False  # aggregate a slab of columns at a time, each in a buffer of its own
    workers: int = 1
    layout: Layout = "auto"
    most_shared_edges: int = 1 << 29  # that a worker holds for its group, in the layout "auto"
    scheme: Scheme | None = None  # in place of the planner's choice, wherever an op allows it
    precision: Precision = "float32"
    rewrites: Rewrite = ALL_REWRITES
