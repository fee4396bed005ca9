"""The links that a graph's model learns from, and those that it is scored on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gnndask.graph.graph import TEST
from gnndask.graph.labelled_edges import LabelledEdges
from gnndask.graph.store_files import Shape, StoreFiles, Values
from gnndask.validation import require

_MIX = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))  # SplitMix64's
_HELD_OUT = ("val", "test")


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A split's links, which are no edges of the graph, and the pairs that they should outrank."""

    pairs: np.ndarray  # int32 [links, 2]: a source and a target
    negatives: np.ndarray  # int32 [pairs, 2], shared by all the links; or else
    own_negatives: np.ndarray  # int32 [links, k]: other targets for each one's source; k may be 0


@dataclass(frozen=True, eq=False)
class Links:
    """Each link once, in the numbers of the graph's nodes."""

    train: np.ndarray  # int32 [links, 2]
    held_out: tuple[HeldOut, ...]  # for validation and for test
    sources: np.ndarray  # int32, ascending: the nodes that a link may start at
    candidates: np.ndarray  # and those that it may end at
    undirected: bool  # whether each link stands for its reverse too
    # Where their labels are predicted. `train` has the pairs of some, and `held_out` is empty.
    labelled: LabelledEdges | None = None

    def directed(self, pairs: np.ndarray) -> np.ndarray:
        """Some of the links, with their reverses if they stand for them."""
        return np.concatenate([pairs, pairs[:, ::-1]]) if self.undirected else np.asarray(pairs)

    def renumbered(self, numbers: np.ndarray) -> Links:
        """The same links, where node i has become `numbers[i]`."""
        new = np.asarray(numbers, np.int32)
        held_out = (HeldOut(*(new[part] for part in vars(each).values())) for each in self.held_out)
        ends = np.sort(new[self.sources]), np.sort(new[self.candidates])
        labelled = self.labelled and replace(self.labelled, pairs=new[self.labelled.pairs])
        return Links(new[self.train], tuple(held_out), *ends, self.undirected, labelled)

    def without_test(self) -> Links:
        val, test = self.held_out
        none = HeldOut(test.pairs[:0], test.negatives[:0], test.own_negatives[:0])
        labelled = self.labelled and self.labelled.rows(self.labelled.splits[:, 0] != TEST)
        return replace(self, held_out=(val, none), labelled=labelled)

    def counts(self) -> dict[str, int]:
        """The links of each split, their negatives, and the nodes that they may join."""
        counts = {"train": len(self.train)}
        for split, each in zip(_HELD_OUT, self.held_out, strict=True):
            negatives = len(each.negatives) + each.own_negatives.size
            counts |= {split: len(each.pairs), f"{split}_negatives": negatives}
        return counts | {"sources": len(self.sources), "candidates": len(self.candidates)}

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Its arrays, under the names that their files have in a store."""
        arrays = {name: getattr(self, name) for name in ("train", "sources", "candidates")}
        arrays["undirected"] = np.array([self.undirected], np.uint8)
        for split, each in zip(_HELD_OUT, self.held_out, strict=True):
            arrays |= {f"{split}.{name}": array for name, array in vars(each).items()}
        arrays = {f"links.{name}": array for name, array in arrays.items()}
        return arrays | (self.labelled.to_arrays() if self.labelled else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Links | None:
        if "links.train" not in arrays:
            return None
        held_out = tuple(
            HeldOut(*(arrays[f"links.{split}.{name}"] for name in HeldOut.__dataclass_fields__))
            for split in _HELD_OUT
        )
        ends = arrays["links.sources"], arrays["links.candidates"]
        undirected, labelled = (
            bool(arrays["links.undirected"][0]),
            LabelledEdges.from_arrays(arrays),
        )
        return cls(arrays["links.train"], held_out, *ends, undirected, labelled)


def open_links(files: StoreFiles, nodes: int, labelled: LabelledEdges | None) -> Links:
    """A store's links. Every node number is checked, since kernels check no bounds."""

    def read(name: str, shape: Shape = (None, 2)) -> np.ndarray:
        return np.asarray(files.array(f"links.{name}", shape, "i4", Values(0, nodes - 1)))

    def held_out(split: str) -> HeldOut:
        pairs, negatives = read(f"{split}.pairs"), read(f"{split}.negatives")
        return HeldOut(pairs, negatives, read(f"{split}.own_negatives", (len(pairs), None)))

    train, sources, candidates = (
        read("train"),
        read("sources", (None,)),
        read("candidates", (None,)),
    )
    undirected = bool(np.asarray(files.array("links.undirected", (1,), "u1"))[0])
    links = Links(train, tuple(map(held_out, _HELD_OUT)), sources, candidates, undirected, labelled)
    ascend = all(len(each) and np.all(each[:-1] < each[1:]) for each in (sources, candidates))
    sound = ascend and np.isin(links.directed(train)[:, 0], sources).all()
    require(bool(sound), "its links do not suit their sources and candidates")
    return links


def starting_in(pairs: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The rows of the pairs whose source is in a range of nodes, by source and then by target."""
    rows = np.flatnonzero((pairs[:, 0] >= start) & (pairs[:, 0] < stop))
    return rows[np.argsort(pair_keys(pairs[rows]), kind="stable")]


def pair_keys(pairs: np.ndarray) -> np.ndarray:
    """An int64 for each pair, which sorts as the pairs do."""
    return pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1]


def are_among(keys: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """As `np.isin`, which would sort both again."""
    return ascending.searchsorted(keys, "left") < ascending.searchsorted(keys, "right")


def hashed(*keys: Any) -> np.ndarray:
    """A uint64 hash of some arrays of whole numbers, which are broadcast against each other."""
    x = np.zeros(1, np.uint64)
    for key in keys:
        x = x + np.asarray(key).astype(np.uint64) + _MIX[0]
        x = (x ^ x >> np.uint64(30)) * _MIX[0]
        x = (x ^ x >> np.uint64(27)) * _MIX[1]
        x ^= x >> np.uint64(31)
    return x
