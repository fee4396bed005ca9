"""Partitions, subsets and halos, against dense matrices."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, maximum_bipartite_matching

from gnndask.errors import InputError
from gnndask.graph import cut_sizes
from gnndask.graph.cover import Ends, sent_sources
from gnndask.graph.edges import EdgeSet, select_edges, within
from gnndask.graph.halo import HaloBuilder, Route
from gnndask.graph.kinds import EdgeView
from gnndask.graph.partition import EDGES_PER_NODE, partition
from gnndask.graph.reach import FAR, LARGEST_SUBSET, hops_to_training, subset_sizes
from gnndask.graph.shard import EdgeBlock, Shard
from gnndask.readers.arrays import from_arrays
from tests.samples import random_arrays


def dense(adjacency, sources):
    weights = np.ones(len(adjacency.neighbours)) if adjacency.weights is None else adjacency.weights
    shape = len(adjacency.offsets) - 1, sources
    return csr_array((weights, adjacency.neighbours, adjacency.offsets), shape).toarray()


def random_edge_set(seed, group=1):
    """A graph, its hops, an edge set, and that set as a dense [targets, sources] matrix."""
    random = np.random.default_rng(seed)
    arrays = random_arrays(seed, degree=2 + seed % 3, train=0.1, weighted=seed % 2 == 0)
    graph = from_arrays(**arrays, reorder=False)
    hops = hops_to_training(graph, 0)
    gcn, transposed = random.random(2) < 0.5
    edge_set = EdgeSet(EdgeView(gcn, gcn), transposed, *random.choice([None, 0, 1], 2), group)

    matrix = np.zeros((60, 60))
    np.add.at(matrix, tuple(arrays["edge_index"][::-1]), arrays.get("edge_weight", 1))
    if not (gcn and "edge_weight" in arrays):
        matrix = (matrix > 0).astype(float)
    if gcn:
        matrix += np.diag(np.diag(matrix) == 0)
    matrix = matrix.T if edge_set.transposed else matrix
    return graph, hops, edge_set, matrix


@pytest.mark.parametrize("kind", ["rows", "cover"])
@pytest.mark.parametrize("seed", range(20))
def test_local_edges_and_halos_make_up_the_whole_matrix(seed, kind):
    graph, hops, edge_set, matrix = random_edge_set(seed, group=1 + seed % 4 // 3)
    is_source, is_target = within(hops, edge_set.source_hops), within(hops, edge_set.target_hops)
    placed, route = partition(graph, 6, 6), Route(edge_set, kind, 1 + seed % 3)
    sums, halos, sent, expected = [], [], [], []
    for worker in range(6):
        own = np.arange(*placed.nodes_of(worker, edge_set.group))
        block = EdgeBlock.cut(graph, *placed.nodes_of(worker, edge_set.group))
        local, cut = select_edges(block, edge_set, hops)
        halos.append(HaloBuilder(block, cut, hops, placed.bounds, worker, route).build())
        sources = np.eye(60)[own[is_source[own]]]
        sums.append(dense(local, len(sources)) @ sources)
        sent.append(dense(halos[-1].outgoing, len(sources)) @ sources)
        expected.append(matrix[own[is_target[own]]] * is_source)

    for worker, halo in enumerate(halos):
        received, incoming = (
            np.full((halo.received, 60), np.nan),
            dense(halo.incoming, halo.received),
        )
        for number, piece in enumerate(halo.pieces):
            for peer, rows in piece.received.items():
                received[rows] = sent[peer][halos[peer].pieces[number].sent[worker]]
                assert not incoming[: piece.needed, rows].any(), "read before it is waited for"
        assert incoming.any(axis=0).all(), "a row was sent that nothing reads"
        if kind == "rows":
            assert (received.sum(axis=0) <= 1).all(), "a row was sent twice"
        np.testing.assert_allclose(sums[worker] + incoming @ received, expected[worker], 1e-6)


@pytest.mark.parametrize("degree", [0.5, 1.5, 3, 20])
def test_a_cover_is_near_the_size_of_a_maximum_matching(degree):
    random = np.random.default_rng(0)
    chances = random.lognormal(size=(2, 2000))
    ends = [random.choice(2000, int(2000 * degree), p=each / each.sum()) for each in chances]
    sources, targets = np.unique(ends, axis=1)
    peers = np.zeros(2000, np.uint16)
    sent = sent_sources(Ends(sources, peers), Ends(targets, peers), 1)
    rows = sent.sum() + len(set(targets[~sent[sources]]))
    cut = csr_array((np.ones(len(sources)), (sources.astype("i4"), targets.astype("i4"))))
    fewest = np.count_nonzero(maximum_bipartite_matching(cut) >= 0)  # by König's theorem
    assert fewest <= rows <= 1.08 * fewest


@pytest.mark.parametrize("ranges", [2, 8])
def test_a_sample_estimates_the_cut(ranges, monkeypatch):
    monkeypatch.setattr(cut_sizes, "SAMPLED_EDGES", 20_000)
    graph = from_arrays(**random_arrays(0, nodes=20_000, degree=6, train=0.2))
    hops, bounds = hops_to_training(graph, 0), partition(graph, ranges, ranges).bounds
    targets = np.repeat(np.arange(graph.nodes), np.diff(graph.incoming.offsets))
    edges = np.stack([graph.incoming.neighbours, targets])
    for limit, sizes in zip((0, None), cut_sizes.sample_cut_sizes(graph, hops, [0]), strict=True):
        chosen = edges[:, within(hops[targets], limit)]
        owners = np.searchsorted(bounds, chosen, "right")
        cut = owners[0] != owners[1]
        rows = [
            len(set(zip(chosen[end, cut], owners[1 - end, cut], strict=True))) for end in (0, 1)
        ]
        counted = chosen.shape[1], cut.sum(), *rows
        assert cut_sizes.interpolate(sizes, ranges)[:4] == pytest.approx(counted, rel=0.15)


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
    graph = from_arrays(**random_arrays(1, weighted=True, sparse=sparse))
    shard = Shard.cut(graph, partition(graph, 4, 4), 3, 0, groups={2})
    arrays, again = shard.to_arrays(), Shard.from_arrays(shard.to_arrays())
    assert all(type(array) is np.ndarray for array in arrays.values())
    assert abs(again.features - shard.features).sum() == 0
    for found, block in ((again.edges, shard.edges), (again.own_edges, shard.own_edges)):
        assert (found.start, found.stop) == (block.start, block.stop)
        np.testing.assert_array_equal(dense(found.outgoing, 60), dense(block.outgoing, 60))
        np.testing.assert_array_equal(dense(found.incoming, 60), dense(block.incoming, 60))


@pytest.mark.parametrize("wrong", [-1, 60])
def test_a_neighbour_that_is_no_node_is_refused(wrong):
    graph = from_arrays(**random_arrays(2))
    neighbours = np.full_like(graph.incoming.neighbours, wrong)
    with pytest.raises(InputError, match="damaged"):
        hops_to_training(replace(graph, incoming=replace(graph.incoming, neighbours=neighbours)), 0)
