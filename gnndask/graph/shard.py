"""A shard is the range of nodes that one worker holds: all its partitions together."""

from __future__ import annotations

import mmap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gnndask.graph.graph import NO_LABEL, Adjacency, Graph
from gnndask.graph.links import Links
from gnndask.graph.multigraph import EdgeLists, Multigraph
from gnndask.graph.partition import Partitioning

BLOCK_BYTES = 1 << 23


@dataclass(frozen=True, eq=False)
class EdgeBlock:
    """All that an op over edges needs to know of the nodes from `start` on."""

    start: int
    incoming: Adjacency
    outgoing: Adjacency
    loops: np.ndarray
    input_rows: np.ndarray
    multigraph: Multigraph | None = None

    @classmethod
    def cut(cls, whole: Graph | EdgeBlock, start: int, stop: int) -> EdgeBlock:
        first = whole.start if isinstance(whole, EdgeBlock) else 0
        rows = slice(start - first, stop - first)
        incoming = outgoing = whole.incoming.rows(rows.start, rows.stop)
        if whole.outgoing is not whole.incoming:
            outgoing = whole.outgoing.rows(rows.start, rows.stop)
        multigraph = whole.multigraph and whole.multigraph.rows(rows.start, rows.stop)
        return cls(start, incoming, outgoing, whole.loops[rows], whole.input_rows[rows], multigraph)

    def part(self, start: int, stop: int) -> EdgeBlock:
        """The block of some of its nodes, by their numbers in the graph."""
        return self if (start, stop) == (self.start, self.stop) else self.cut(self, start, stop)

    @property
    def stop(self) -> int:
        return self.start + len(self.loops)

    @property
    def sides(self) -> dict[str, Adjacency | EdgeLists]:
        """Each of its lists of edges, once, by name."""
        sides: dict[str, Adjacency | EdgeLists] = {"incoming": self.incoming}
        if self.outgoing is not self.incoming:
            sides["outgoing"] = self.outgoing
        if graph := self.multigraph:
            sides |= {"multigraph.incoming": graph.incoming, "multigraph.outgoing": graph.outgoing}
        return sides

    def to_arrays(self) -> dict[str, Any]:
        arrays = {"start": [self.start], "loops": self.loops, "input_rows": self.input_rows}
        for side, lists in self.sides.items():
            arrays |= {f"{side}.{name}": part for name, part in vars(lists).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> EdgeBlock:
        def sides(kind: Any, prefix: str) -> list[Any]:
            names = (f"{prefix}{side}." for side in ("incoming", "outgoing"))
            found = (name for name in names if f"{name}offsets" in arrays)
            return [kind(*(arrays.get(name + f.name) for f in fields(kind))) for name in found]

        merged, apart = sides(Adjacency, ""), sides(EdgeLists, "multigraph.")
        multigraph = Multigraph(apart[0], apart[1], (), ()) if apart else None
        nodes = arrays["loops"], arrays["input_rows"]
        return cls(int(arrays["start"][0]), merged[0], merged[-1], *nodes, multigraph)


@dataclass(frozen=True, eq=False)
class Shard:
    """A `Graph`'s fields, cut to one worker's nodes.

    `splits` is one stored split, and `targets` are float32, less their shifts.
    """

    own_edges: EdgeBlock
    edges: EdgeBlock  # those, or more where groups of workers divide columns
    features: np.ndarray | csr_array
    labels: np.ndarray
    splits: np.ndarray
    targets: np.ndarray | None = None
    types: np.ndarray | None = None
    feature_scales: np.ndarray | None = None  # still to be applied, so that no copy is made early
    links: Links | None = None  # those of the whole graph

    @classmethod
    def cut(
        cls,
        graph: Graph,
        partitioning: Partitioning,
        worker: int,
        split: int,
        groups: Collection[int] = (),
    ) -> Shard:
        """A worker's nodes, with the edges of its group of each of these sizes."""
        start, stop = partitioning.nodes_of(worker)
        firsts, lasts = zip(*(partitioning.nodes_of(worker, n) for n in {1, *groups}), strict=True)
        edges = EdgeBlock.cut(graph, min(firsts), max(lasts))
        return cls(
            edges.part(start, stop),
            edges,
            graph.features[start:stop],
            graph.labels[start:stop],
            np.ascontiguousarray(graph.splits[start:stop][:, split]),
            _targets(graph, slice(start, stop)),
            None if graph.types is None else graph.types[start:stop],
            links=_links(graph),
        )

    @property
    def input_rows(self) -> np.ndarray:
        return self.own_edges.input_rows

    def normalized(self) -> Shard:
        """This shard with each node's features divided by their L1 norm, unless that is zero."""
        features = self.features
        if isinstance(features, csr_array):
            scales = np.repeat(_scales(features), np.diff(features.indptr))
            parts = features.data * scales, features.indices, features.indptr
            return replace(self, features=csr_array(parts, features.shape))
        scales = np.empty(len(features), np.float32)
        for rows in blocks_of(features, len(features)):
            scales[rows] = _scales(features[rows])
        return replace(self, feature_scales=scales)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The shard as bare arrays, which Dask sends without pickling."""
        arrays = {name: getattr(self, name) for name in _NODE_ARRAYS}
        arrays |= {"first_node": [self.own_edges.start], **self.edges.to_arrays()}
        arrays |= self.links.to_arrays() if self.links else {}
        if isinstance(self.features, csr_array):
            arrays |= {name: getattr(self.features, name) for name in _SPARSE_PARTS}
        else:
            arrays["features"] = self.features
        return {name: np.asarray(array) for name, array in arrays.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Shard:
        features = arrays.get("features")
        if features is None:
            *parts, shape = (arrays[name] for name in _SPARSE_PARTS)
            features = csr_array(tuple(parts), tuple(shape))
        nodes: dict[str, Any] = {name: arrays[name] for name in _NODE_ARRAYS if name in arrays}
        nodes["links"] = Links.from_arrays(arrays)
        edges, start = EdgeBlock.from_arrays(arrays), int(arrays["first_node"][0])
        return cls(edges.part(start, start + len(nodes["labels"])), edges, features, **nodes)


_NODE_ARRAYS = ("labels", "splits", "targets", "types")
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def _targets(graph: Graph, rows: slice) -> np.ndarray | None:
    if graph.targets is None:
        return None
    if not graph.target_shifts:
        return graph.targets[rows]
    targets = (graph.targets[rows] - graph.target_shifts).astype(np.float32)
    targets[graph.labels[rows] == NO_LABEL] = 0
    return targets


def _links(graph: Graph) -> Links | None:
    if not (graph.links and graph.target_shifts):
        return graph.links
    targets = np.asarray(graph.labelled.targets) - graph.target_shifts
    return graph.relabelled(targets=targets).links


def _scales(features: np.ndarray | csr_array) -> np.ndarray:
    sums = np.asarray(abs(features).sum(axis=1, dtype=np.float64))
    return (1 / np.where(sums > 0, sums, 1)).astype(np.float32)


def blocks_of(features: Any, rows: int) -> Iterator[slice]:
    """Yield slices over the first `rows` rows, releasing the features' pages after each."""
    step = max(1, BLOCK_BYTES // (4 * features.shape[1]))
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))
        release_pages(features)


def mapping_of(array: Any) -> mmap.mmap | None:
    """The store's file that holds an array, if its pages can be let go."""
    while isinstance(array, np.ndarray):
        array = array.base
    if not (isinstance(array, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED")):
        return None
    with memoryview(array) as view:
        return array if view.readonly else None


def release_pages(array: Any) -> None:
    """Take a store's file out of the resident memory. It is read again if it is touched."""
    if (mapping := mapping_of(array)) is not None:
        mapping.madvise(mmap.MADV_DONTNEED)
