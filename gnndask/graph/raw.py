"""A graph as a reader found it: in the user's order, with nothing merged or assumed yet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from gnndask.errors import InputError
    from gnndask.graph.graph import NodeType, TaskName
    from gnndask.graph.kinds import Relation
    from gnndask.graph.links import Links
    from gnndask.graph.texts import Texts
    from gnndask.link_options import LinkSplit


@dataclass(frozen=True, eq=False)
class Labels:
    """What is to be predicted: a `Graph`'s `labels`, `class_names`, `task` and `targets`."""

    codes: np.ndarray
    names: tuple[str, ...]
    task: TaskName = "classes"
    targets: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    shifts: tuple[float, ...] | None = None  # of the targets, where they are not to be fitted


@dataclass(frozen=True)
class EdgeFiles:
    """Edges in Parquet files of the scratch folder."""

    files: list[Path]
    query: str  # SQL for `source`, `target` and any `weight` or `period`, of the files $1
    count: int
    weighted: bool


@dataclass(frozen=True, eq=False)
class RawGraph:
    """A reader's result, with edges and shapes checked. `build_graph` checks the rest."""

    origin: str  # how messages name the input
    nodes: int
    sources: np.ndarray  # integers [edges]
    targets: np.ndarray
    weights: np.ndarray | None = None  # finite and not negative
    features: np.ndarray | csr_array | None = None  # any real dtype
    labels: Labels | InputError | None = None  # an error matters only if they are to be trained on
    splits: np.ndarray | None = None  # as in `Graph`
    types: np.ndarray | None = None  # as in `Graph`
    node_types: tuple[NodeType, ...] = ()  # one may have no columns yet
    ids: np.ndarray | Texts | None = None
    feature_names: tuple[str, ...] | None = None
    feature_recipe: dict[str, Any] | None = None  # set by a reader that computed the features
    undirected: bool = False  # the format stores each edge once for both directions
    notes: tuple[str, ...] = ()
    notes_if_directed: tuple[str, ...] = ()
    edge_files: EdgeFiles | None = None  # in place of the three arrays, while spilling
    edge_types: np.ndarray | None = None  # uint16 [edges]: an index into `relations`
    relations: tuple[Relation, ...] = ()
    edge_features: np.ndarray | None = None  # [edges, width], of any real dtype
    edge_feature_names: tuple[str, ...] = ()
    reverse_relations: bool = False  # building is to give each relation a reverse one
    edge_periods: np.ndarray | None = None  # uint8 [edges]: TRAIN, VAL or TEST, by their own times
    earlier: tuple[Callable[[], RawGraph], ...] = ()  # each makes one of `Graph.earlier`
    link_split: LinkSplit | None = None  # how building is to hold links out, and so make
    links: Links | None = None  # these, in the input's rows
    edge_splits: np.ndarray | None = None  # uint8 [edges]: TRAIN, VAL or TEST, if the data says
    edges_split_by_time: bool = False
    edge_labels: Labels | None = None  # of every edge, until they are held out
    # By split, the data's own: [pairs, 2] for all its links, or [its edges, k, 1] targets for each
    negatives: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def edges(self) -> int:
        return self.edge_files.count if self.edge_files else len(self.sources)

    @property
    def has_multigraph(self) -> bool:
        """Whether the edges have relations or features, and so are also kept unmerged."""
        return bool(self.relations) or self.edge_features is not None

    def with_edges(self, rows: np.ndarray | slice) -> RawGraph:
        """The graph with the edges that `rows` pick from its arrays."""
        names = ["sources", "targets", "weights", "edge_types", "edge_features"]
        names += ["edge_periods", "edge_splits"]
        arrays: dict[str, Any] = {name: getattr(self, name) for name in names}
        return replace(self, **{name: a[rows] for name, a in arrays.items() if a is not None})

    def node_name(self, row: int) -> str:
        if self.types is not None and "node_roles" in (self.feature_recipe or {}):
            return f"{self.node_types[self.types[row]].name} {str(cast('Any', self.ids)[row])!r}"
        return f"node {row}" if self.ids is None else f"node {str(self.ids[row])!r}"


def counted(count: int, noun: str) -> str:
    """'1 edge' or '1,200 edges'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more


def note_on_case(names: Sequence[str], what: str) -> list[str]:
    spellings = Counter(name.casefold() for name in names)
    alike = [name for name in names if spellings[name.casefold()] > 1]
    note = f"Kept as separate {what}, though only letter case differs: {alike[:12]}."
    return [note] if alike else []
