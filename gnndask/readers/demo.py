"""A generated graph on which neighbours tell far more than a node's own features."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gnndask.graph.raw import RawGraph
from gnndask.readers.arrays import read_arrays

TOPICS = ("astronomy", "biology", "chemistry", "geology", "mathematics", "physics")
NODES, WIDTH, GROUP = 4800, 32, 100
CITATIONS = 5  # per paper, on average
INSIDE_GROUP = 0.75  # the other citations go anywhere
SIGNAL = 0.22  # the size of a topic's mean beside noise of size 1


def read_demo() -> RawGraph:
    """Made-up papers in research groups of one topic each, which mostly cite their own."""
    random = np.random.default_rng(0)
    seats = random.permutation(NODES)  # the papers in seats 0 to 99 are one group, and so on
    topics = np.empty(NODES, np.int64)
    topics[seats] = np.arange(NODES) // GROUP % len(TOPICS)

    citing = random.integers(NODES, size=NODES * CITATIONS)
    renown = (GROUP * random.random(len(citing)) ** 2).astype(np.int64)
    inside = random.random(len(citing)) < INSIDE_GROUP
    group = np.where(inside, citing // GROUP, random.integers(NODES // GROUP, size=len(citing)))
    pairs = np.unique(np.sort([citing, group * GROUP + renown], axis=0), axis=1)
    pairs = seats[pairs[:, pairs[0] != pairs[1]]]

    means = SIGNAL * random.standard_normal((len(TOPICS), WIDTH))
    part = random.choice(3, NODES, p=[0.2, 0.3, 0.5])
    raw = read_arrays(
        "demo",
        np.hstack([pairs, pairs[::-1]]),
        means[topics] + random.standard_normal((NODES, WIDTH)),
        topics,
        masks=[part == split for split in range(3)],
        class_names=TOPICS,
    )
    return replace(raw, notes=("This graph is generated: made-up papers that cite each other.",))
