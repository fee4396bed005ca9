"""What a model has to know of a graph. It imports no NumPy, so that `--help` is instant."""

from dataclasses import dataclass
from typing import Literal

# One class for each node, any number of labels for each, numbers, or the links between nodes.
TaskName = Literal["classes", "multi-label", "regression", "links"]
# What an undirected edge weighs, of the weights of its two directions.
BothWays = Literal["max", "sum"]
# What becomes of an empty cell among a table's numbers.
Missing = Literal["median", "refuse"]
MAX_CATEGORIES = 1000  # of a column's values get a feature each, by default


@dataclass(frozen=True)
class NodeType:
    """A type of node, and the feature columns that it uses."""

    name: str
    columns: tuple[int, ...]  # its features, in ascending order; its other columns are zero


@dataclass(frozen=True)
class Relation:
    """A type of edge. One between two known node types is named like `user:buys:item`."""

    name: str
    source: str | None = None  # the node type that its edges start at
    target: str | None = None
    columns: tuple[int, ...] | None = None  # its edge features, if not all; the others are zero
    reverses: str | None = None  # the relation whose edges it was made from

    @classmethod
    def between(cls, source: str, verb: str, target: str) -> "Relation":
        return cls(f"{source}:{verb}:{target}", source, target)

    @property
    def verb(self) -> str:
        """The name without its node types."""
        if self.source is None:
            return self.name
        return self.name.removeprefix(f"{self.source}:").removesuffix(f":{self.target}")

    @property
    def reverse(self) -> "Relation":
        """The relation of the same edges the other way, named as PyG names it."""
        verb = f"rev_{self.verb}"
        name = verb if self.source is None else f"{self.target}:{verb}:{self.source}"
        return Relation(name, self.target, self.source, self.columns, self.name)

    def columns_among(self, width: int) -> tuple[int, ...]:
        return tuple(range(width)) if self.columns is None else self.columns


@dataclass(frozen=True)
class EdgeView:
    """Which edges an op sees, and what it reads of each; see `views.py`."""

    one_loop: bool = False  # each node has exactly one self loop, and not just the user's
    weighted: bool = False
    # With these, it sees their edges in the multigraph. Otherwise it sees the merged graph.
    relations: tuple[int, ...] | None = None
    relation_means: bool = False  # a weight is divided by the target's in-degree in the relation
    features: int = 0  # all of the edges' features, or none
    one_hot: int = 0  # the graph's relations, if it reads each edge's; added loops get this number
