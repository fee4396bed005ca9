"""A graph as a reader found it: in the user's order, with nothing merged or assumed yet."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from gnndask.graph.texts import Texts


@dataclass(frozen=True, eq=False)
class RawGraph:
    """Readers check shapes, edge ends and weights; `build_graph` checks features and splits."""

    origin: str  # how messages name the input
    nodes: int
    sources: np.ndarray  # integers [edges]
    targets: np.ndarray
    weights: np.ndarray | None = None  # finite and not negative
    features: np.ndarray | csr_array | None = None  # any real dtype
    labels: np.ndarray | None = None  # int32 [nodes]: an index into `class_names`, or NO_LABEL
    class_names: tuple[str, ...] = ()
    splits: np.ndarray | None = None  # as in `Graph`
    ids: np.ndarray | Texts | None = None
    feature_names: tuple[str, ...] | None = None
    feature_recipe: dict[str, Any] | None = None  # set by a reader that computed the features
    undirected: bool = False  # the format stores each edge once for both directions
    notes: tuple[str, ...] = ()

    def node_name(self, row: int) -> str:
        return f"node {row}" if self.ids is None else f"node {str(self.ids[row])!r}"


def counted(count: int, noun: str) -> str:
    """'1 edge' or '1,200 edges'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
