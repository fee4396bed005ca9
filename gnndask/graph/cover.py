"""A small vertex cover of the edges that are cut between two workers.

A cut edge is served by sending its source's row, or by adding that row to a sum that is sent for
its target. The fewest rows are a minimum vertex cover. This one is greedy, and does not depend on
the edges' order, so both workers find the same.
"""

from typing import NamedTuple

import numpy as np

LEAF_ROUNDS = 2


class Ends(NamedTuple):
    """One end of each cut edge. Edges between different pairs of workers share no end."""

    of_edges: np.ndarray  # numbers below len(peers)
    peers: np.ndarray  # for each such number, which pair of workers it belongs to

    def marked(self, edges: np.ndarray | slice) -> np.ndarray:
        """For each number, whether it is an end of one of these edges."""
        found = np.zeros(len(self.peers), bool)
        found[self.of_edges[edges]] = True
        return found

    def per_peer(self, marked: np.ndarray, peers: int) -> np.ndarray:
        return np.bincount(self.peers[marked], minlength=peers)


def sent_sources(sources: Ends, targets: Ends, peers: int) -> np.ndarray:
    """Whether each source is sent as it is. The edges of the others are summed by target."""
    sent, summed = np.zeros(len(sources.peers), bool), np.zeros(len(targets.peers), bool)
    u, v = sources.of_edges, targets.of_edges
    for round_number in range(LEAF_ROUNDS + 1):
        out_degrees, in_degrees = np.bincount(u)[u], np.bincount(v)[v]
        # Taking a leaf's neighbour is never wrong. What is left goes to the end with more edges.
        if round_number < LEAF_ROUNDS:
            by_source, by_target = in_degrees == 1, (out_degrees == 1) & (in_degrees > 1)
        else:
            by_source, by_target = out_degrees >= in_degrees, out_degrees < in_degrees
        sent[u[by_source]] = summed[v[by_target]] = True
        left = ~(sent[u] | summed[v])
        u, v = u[left], v[left]

    # Drop each end whose edges are all covered from the other side.
    summed = targets.marked(~sent[sources.of_edges])
    sent = sources.marked(~summed[targets.of_edges])

    every_source, every_target = sources.marked(slice(None)), targets.marked(slice(None))
    sizes = [
        sources.per_peer(sent, peers) + targets.per_peer(summed, peers),
        sources.per_peer(every_source, peers),
        targets.per_peer(every_target, peers),
    ]
    return np.choose(np.argmin(sizes, axis=0)[sources.peers], [sent, every_source, False])
