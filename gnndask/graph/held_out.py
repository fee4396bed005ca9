"""Takes the test labels out of a graph, so that nothing chosen on it can depend on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gnndask.graph.graph import NO_LABEL, NO_SPLIT, TEST, TRAIN, VAL, Graph
from gnndask.graph.shard import Shard

Labelled = TypeVar("Labelled", Graph, Shard)


def held_out(periods: Sequence[Graph], split: int) -> Graph:
    """All that a search may see: a graph without its test labels, or its `earlier` graphs."""
    blind = tuple(without_test_labels(graph, split) for graph in periods)
    return replace(blind[-1], earlier=blind if len(blind) > 1 else ())


def periods_of(graph: Graph) -> tuple[Graph, ...]:
    """The graphs that training and validation read."""
    return graph.earlier or (graph,)


def without_test_labels(whole: Labelled, split: int) -> Labelled:
    """A graph or shard with labels for the training and validation nodes of one split alone."""
    splits = np.array(whole.splits[:])
    known = np.isin(splits if splits.ndim == 1 else splits[:, split], (TRAIN, VAL))
    splits[splits == TEST] = NO_SPLIT
    labels, targets = np.array(whole.labels[:]), whole.targets
    labels[~known] = NO_LABEL
    if targets is not None:
        targets = np.array(targets[:])
        targets[~known] = 0
    links = whole.links and whole.links.without_test()
    return replace(whole, labels=labels, splits=splits, targets=targets, links=links)
