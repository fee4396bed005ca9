"""Partitions, subsets and halos, against dense matrices."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from gnndask.errors import InputError
from gnndask.graph.edges import EdgeSet, select_edges, within
from gnndask.graph.partition import EDGES_PER_NODE, partition
from gnndask.graph.reach import FAR, LARGEST_SUBSET, hops_to_training, subset_sizes
from gnndask.graph.shard import Shard
from gnndask.readers.arrays import from_arrays
from tests.samples import random_arrays


def dense(adjacency, sources):
    weights = np.ones(len(adjacency.neighbours)) if adjacency.weights is None else adjacency.weights
    shape = len(adjacency.offsets) - 1, sources
    return csr_array((weights, adjacency.neighbours, adjacency.offsets), shape).toarray()


@pytest.mark.parametrize("seed", range(20))
def test_local_edges_and_halos_make_up_the_whole_matrix(seed):
    random = np.random.default_rng(seed)
    arrays = random_arrays(seed, degree=2, train=0.1, weighted=seed % 2 == 0)
    graph = from_arrays(**arrays, reorder=False)
    hops = hops_to_training(graph, 0)
    edge_set = EdgeSet(*random.random(2) < 0.5, *random.choice([None, 0, 1], 2))

    matrix = np.zeros((60, 60))
    np.add.at(matrix, tuple(arrays["edge_index"][::-1]), arrays.get("edge_weight", 1))
    if not (edge_set.gcn and "edge_weight" in arrays):
        matrix = (matrix > 0).astype(float)
    if edge_set.gcn:
        matrix += np.diag(np.diag(matrix) == 0)
    matrix = matrix.T if edge_set.transposed else matrix
    is_source, is_target = within(hops, edge_set.source_hops), within(hops, edge_set.target_hops)

    bounds = partition(graph, 4, 4).bounds
    owned = [np.arange(*span) for span in pairwise(bounds)]
    sources = [nodes[is_source[nodes]] for nodes in owned]
    selected = [
        select_edges(Shard.cut(graph, *span, 0), edge_set, hops, bounds, worker)
        for worker, span in enumerate(pairwise(bounds))
    ]
    for worker, edges in enumerate(selected):
        sent = [rows[peer.sends[worker]] for rows, peer in zip(sources, selected, strict=True)]
        assert edges.halo_counts.tolist() == list(map(len, sent))
        halo = np.concatenate(sent)
        remote = dense(edges.remote, len(halo))
        assert remote.any(axis=0).all(), "a row was sent that nothing reads"
        assert len(set(halo)) == len(halo), "a row was sent twice"

        rows = owned[worker][is_target[owned[worker]]]
        rebuilt = np.zeros((len(rows), 60))
        rebuilt[:, sources[worker]] = dense(edges.local, len(sources[worker]))
        rebuilt[:, halo] += remote
        np.testing.assert_array_equal(rebuilt, matrix[rows] * is_source)


@pytest.mark.parametrize("seed", range(10))
def test_hops_are_shortest_paths_to_a_training_node(seed):
    arrays = random_arrays(seed, nodes=200, degree=1 + seed / 3, train=0.03)
    hops = hops_to_training(from_arrays(**arrays, reorder=False), 0)
    backwards = csr_array(
        (np.ones(arrays["edge_index"].shape[1]), tuple(arrays["edge_index"][::-1])), (200, 200)
    )
    starts = np.flatnonzero(arrays["train_mask"])
    distances = dijkstra(backwards, indices=starts, unweighted=True, min_only=True)
    sizes = subset_sizes(hops)
    np.testing.assert_array_equal(hops, np.where(distances < len(sizes), distances, FAR))
    assert sizes == tuple((distances <= hop).sum() for hop in range(len(sizes)))
    assert len(sizes) > 1
    assert sizes[-1] <= LARGEST_SUBSET * 200


@pytest.mark.parametrize(("partitions", "workers"), [(1, 1), (4, 4), (7, 2), (9, 4)])
def test_workers_get_equal_work_however_many_partitions_each_has(partitions, workers):
    graph = from_arrays(**random_arrays(0, nodes=3000, degree=80))
    placed = partition(graph, partitions, workers)
    assert (placed.cuts[0], placed.cuts[-1], len(placed.cuts)) == (0, 3000, partitions + 1)
    edges = (graph.incoming.offsets + graph.outgoing.offsets)[list(placed.bounds)] / 2
    work = np.diff(edges + EDGES_PER_NODE * np.array(placed.bounds))
    assert work.max() < 1.02 * work.min()


@pytest.mark.parametrize("sparse", [False, True])
def test_a_shard_survives_as_bare_arrays(sparse):
    shard = Shard.cut(from_arrays(**random_arrays(1, weighted=True, sparse=sparse)), 10, 45, 0)
    arrays, again = shard.to_arrays(), Shard.from_arrays(shard.to_arrays())
    assert all(type(array) is np.ndarray for array in arrays.values())
    assert abs(again.features - shard.features).sum() == 0
    np.testing.assert_array_equal(dense(again.outgoing, 60), dense(shard.outgoing, 60))
    np.testing.assert_array_equal(dense(again.incoming, 60), dense(shard.incoming, 60))


@pytest.mark.parametrize("wrong", [-1, 60])
def test_a_neighbour_that_is_no_node_is_refused(wrong):
    graph = from_arrays(**random_arrays(2))
    neighbours = np.full_like(graph.incoming.neighbours, wrong)
    with pytest.raises(InputError, match="damaged"):
        hops_to_training(replace(graph, incoming=replace(graph.incoming, neighbours=neighbours)), 0)
