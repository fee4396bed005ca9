"""A prepared graph: nodes renumbered for locality, edges merged and sorted."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gnndask.graph.kinds import NodeType, TaskName
from gnndask.graph.raw import counted

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from gnndask.graph.labelled_edges import LabelledEdges
    from gnndask.graph.links import Links
    from gnndask.graph.mapped_files import Stats
    from gnndask.graph.multigraph import Multigraph
    from gnndask.graph.texts import Texts

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST, NO_SPLIT = range(4)
NO_LABEL = -1


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Each node's neighbours in ascending order, with no repeats and no self loops."""

    offsets: np.ndarray  # int64 [nodes + 1], from 0
    neighbours: np.ndarray  # int32 [edges]
    weights: np.ndarray | None  # float32 [edges]; None where every weight is 1

    def rows(self, start: int, stop: int) -> Adjacency:
        """The nodes from `start` to `stop`. Neighbours keep their numbers in the whole graph."""
        offsets = np.asarray(self.offsets[start : stop + 1])
        edges = slice(int(offsets[0]), int(offsets[-1]))
        weights = None if self.weights is None else self.weights[edges]
        return Adjacency(offsets - offsets[0], self.neighbours[edges], weights)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A graph ready for training. Node arrays but `ids` are in the locality order.

    A graph with no labels has no classes, and one stored split that holds no node.
    """

    incoming: Adjacency  # the sources of each node's in-edges
    outgoing: Adjacency  # the targets of its out-edges; `incoming` itself in a symmetric graph
    loops: np.ndarray  # float32 [nodes]: the weight of the node's self loop, NaN if it has none
    features: np.ndarray | csr_array  # float32 [nodes, width]; sparse if mostly zeros
    labels: np.ndarray  # int32 [nodes]: an index into `class_names`, or NO_LABEL
    splits: np.ndarray  # uint8 [nodes, stored splits]: TRAIN, VAL, TEST or NO_SPLIT
    input_rows: np.ndarray  # int32 [nodes]: the node's row in the user's input
    class_names: tuple[str, ...]
    fingerprint: str  # a digest of the content, the same in memory and in a store
    notes: tuple[str, ...] = ()  # what was merged, dropped or assumed, as sentences
    location: str | None = None  # the store that holds exactly this graph
    ids: np.ndarray | Texts | None = None  # by input row, not by node; None means row numbers
    feature_names: tuple[str, ...] | None = None
    feature_recipe: dict[str, Any] = field(default_factory=dict)  # JSON; see recipe.py
    # For another task than classes, `class_names` names the columns of `targets`, and a label is
    # 0 where the node has targets.
    task: TaskName = "classes"
    targets: np.ndarray | None = None  # [nodes, outputs], in the user's units; zeros for none
    types: np.ndarray | None = None  # uint8 [nodes]: an index into `node_types`
    node_types: tuple[NodeType, ...] = ()
    # Taken off each target before a kernel sees it; see shifts.py. With any, `targets` are float64,
    # and otherwise float32.
    target_shifts: tuple[float, ...] = ()
    mapped_files: Stats = field(default_factory=dict, repr=False)  # as when they were last sound
    multigraph: Multigraph | None = None  # where edges have relations or features
    # Where it is split by time: the graph before validation begins, and the one before the test.
    earlier: tuple[Graph, ...] = ()
    links: Links | None = None  # where pairs of nodes are scored, and no node has a label

    def __repr__(self) -> str:
        kind = ("symmetric" if self.symmetric else "directed") + ", weighted" * self.weighted
        outputs = {"classes": "classes", "multi-label": "labels", "regression": "targets"}
        count = len(self.links.train if self.links and self.task == "links" else self.class_names)
        return (
            f"<Graph: {self.nodes:,} nodes, {self.edges:,} edges ({kind}), "
            f"{counted(self.features.shape[1], 'feature')}, "
            f"{count:,} {outputs.get(self.task, 'training links')}"
            f"{f', in {self.location}' if self.location else ''}>"
        )

    @property
    def nodes(self) -> int:
        return len(self.labels)

    @property
    def edges(self) -> int:
        """Directed edges after merging, self loops not counted."""
        return len(self.incoming.neighbours)

    @property
    def labelled(self) -> Graph | LabelledEdges:
        """What has the `labels`, `targets` and `splits` to learn from: its nodes, or some edges."""
        return (self.links and self.links.labelled) or self

    @property
    def unit(self) -> str:
        """What messages call a row of `labelled`."""
        return "node" if self.labelled is self else "edge"

    def relabelled(self, **arrays: Any) -> Graph:
        """The graph with other arrays in `labelled`."""
        if not (self.links and self.links.labelled):
            return replace(self, **arrays)
        labelled = replace(self.links.labelled, **arrays)
        return replace(self, links=replace(self.links, labelled=labelled))

    @property
    def for_training(self) -> Graph:
        """All that training may see: the graph itself, unless it is split by time."""
        return self.earlier[TRAIN] if self.earlier else self

    @property
    def for_validation(self) -> Graph:
        """All that validation may see: the graph itself, unless it is split by time."""
        return self.earlier[VAL] if self.earlier else self

    @property
    def relations(self) -> tuple[str, ...]:
        return self.multigraph.relations if self.multigraph else ()

    @property
    def edge_feature_names(self) -> tuple[str, ...]:
        return self.multigraph.feature_names if self.multigraph else ()

    @property
    def symmetric(self) -> bool:
        return self.outgoing is self.incoming

    @property
    def weighted(self) -> bool:
        """Whether any edge or self loop has a weight other than 1."""
        return self.incoming.weights is not None
