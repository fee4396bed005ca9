"""The locality order: neighbours close together at every scale, for caches and for cuts.

Nodes are grouped into clusters, the clusters are ordered by recursive bisection, and inside a
cluster the nodes of highest degree, whose rows are read most, come first.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array, csr_array

from gnndask.graph.bisection import has_metis, metis_parts, order_clusters
from gnndask.graph.rows import row_blocks

SAMPLED_NEIGHBOURS = 16  # per node: enough to tell its cluster, and it bounds the work
SMALL_CLUSTER = 64  # nodes; nothing is gained by finer ones
MOST_CLUSTERS = 8192  # about; ordering takes a bisection for each
SMALL_GRAPH = 100_000  # nodes plus edges; below it METIS is done before Numba has loaded
SCALE_STEP = 4


def sample_edges(incoming: csr_array, outgoing: csr_array) -> csr_array:
    """A symmetric graph of bounded size, which is all that the order is chosen from."""
    return symmetrised(sample_rows(incoming, outgoing, SAMPLED_NEIGHBOURS, 0))


def sample_rows(incoming: csr_array, outgoing: csr_array, most: int, first: int) -> csr_array:
    """At `most` so many neighbours of each node, where the rows are the nodes from `first` on."""
    if outgoing is incoming:
        return _sample(incoming, most, first)
    return _sample(incoming, most // 2, first) + _sample(outgoing, most // 2, first)


def symmetrised(sample: csr_array) -> csr_array:
    return (sample + sample.T).tocsr()


def locality_order(sample: csr_array, degrees: np.ndarray) -> np.ndarray:
    """The input row of each new node number. The same edges always give the same order."""
    connected = np.flatnonzero(degrees)
    position = np.full(len(degrees), len(degrees))  # isolated nodes go last
    clusters = np.zeros(len(degrees), np.int64)
    if len(connected) > 2 * SMALL_CLUSTER:
        if len(connected) < len(degrees):
            sample = sample[connected][:, connected]
        parts = np.ones(sample.nnz, np.float32), sample.indices, sample.indptr
        clusters[connected], position[connected] = _clusters_and_positions(
            csr_array(parts, sample.shape)
        )
    return np.lexsort((-degrees, clusters, position)).astype(np.int32)


def _sample(edges: csr_array, most: int, first: int) -> csr_array:
    """Evenly spaced neighbours of each node, from a start that differs from node to node."""
    degrees = np.diff(edges.indptr).astype(np.int64)
    kept = np.minimum(degrees, most)
    offsets = np.concatenate([[0], np.cumsum(kept)])
    neighbours = np.empty(offsets[-1], np.int32)
    for block in row_blocks((len(degrees), most)):
        rows = np.repeat(np.arange(block.start, block.stop), kept[block])
        slots = np.arange(offsets[block.start], offsets[block.stop])
        degree = degrees[rows]
        start = (first + rows) * 2654435761 % degree
        picks = ((slots - offsets[rows]) * degree + start) // kept[rows]
        neighbours[slots] = edges.indices[edges.indptr[rows] + picks]
    offsets = offsets.astype(edges.indptr.dtype)
    return csr_array((np.ones(len(neighbours), bool), neighbours, offsets), shape=edges.shape)


def _clusters_and_positions(graph: csr_array) -> tuple[np.ndarray, np.ndarray]:
    nodes = graph.shape[0]
    least_size = max(SMALL_CLUSTER, nodes // MOST_CLUSTERS)
    if nodes + graph.nnz < SMALL_GRAPH and has_metis():
        clusters = np.unique(metis_parts(graph, nodes // least_size), return_inverse=True)[1]
        links = _contract(graph, clusters)
    else:
        clusters, links = _natural_clusters(graph, least_size)
    bundles = _bundle_small(links, np.bincount(clusters), least_size // 2)
    positions = order_clusters(_contract(links, bundles), np.bincount(bundles[clusters]))
    return clusters, positions[bundles[clusters]]


def _natural_clusters(graph: csr_array, least_size: int) -> tuple[np.ndarray, csr_array]:
    """Grow clusters scale by scale, and keep the scale at which edges are shortest.

    Each step lets whole clusters join, then single nodes change sides. Growing slowly finishes
    a community before it can merge with the next.
    """
    from gnndask.graph.propagation import propagate

    nodes = graph.shape[0]
    scale = min(float(graph.nnz), SCALE_STEP**2 * least_size * graph.nnz / nodes)
    clusters = propagate(graph, np.arange(nodes), scale, rounds=4)
    links, shortest = _contract(graph, clusters), np.inf
    while True:
        joined = propagate(links, np.arange(links.shape[0]), scale, rounds=8)
        length = _edge_length(_contract(links, joined), np.bincount(joined[clusters]), least_size)
        if length > shortest:
            return clusters, links
        if length < shortest:
            clusters = propagate(graph, joined[clusters], scale, rounds=3)
            links = _contract(graph, clusters)
            shortest = _edge_length(links, np.bincount(clusters), least_size)
        if scale >= graph.nnz:
            return clusters, links
        scale = min(float(graph.nnz), scale * SCALE_STEP)


def _edge_length(links: csr_array, sizes: np.ndarray, least_size: int) -> float:
    """Bits to name an edge's far end: within the cluster if it is there, else within the graph."""
    inside = links.diagonal().astype(np.float64)
    outside = links.sum(dtype=np.float64) - inside.sum()
    bits_inside = (inside * np.log2(np.maximum(sizes, least_size))).sum()
    return float(bits_inside + outside * np.log2(sizes.sum()))


def _contract(graph: csr_array, clusters: np.ndarray) -> csr_array:
    """The graph of clusters, with the weight inside each on the diagonal."""
    nodes, index = len(clusters), graph.indices.dtype
    ends = clusters.astype(index), np.arange(nodes, dtype=index)
    members = coo_array((np.ones(nodes, np.float32), ends)).tocsr()
    far_ends = np.empty_like(graph.indices)
    for block in row_blocks(far_ends.shape):
        np.take(ends[0], graph.indices[block], out=far_ends[block], mode="clip")
    parts = graph.data, far_ends, graph.indptr
    return members @ csr_array(parts, shape=(nodes, members.shape[0]))


def _bundle_small(links: csr_array, sizes: np.ndarray, least_size: int) -> np.ndarray:
    """Group small clusters, such as tiny components, by the large one they link to most."""
    small = np.flatnonzero(sizes < least_size)
    bundles = np.arange(len(sizes))
    if len(small):
        leaning = (links[small] * (sizes >= least_size)).tocsr().argmax(axis=1)
        small = small[np.argsort(leaning, kind="stable")]
        bundles[small] = len(sizes) + np.cumsum(sizes[small]) // least_size
    return np.unique(bundles, return_inverse=True)[1]
