import sys

import numpy as np
import pytest

from gnndask.readers.arrays import from_arrays
from tests.graph.content import assert_sound


@pytest.fixture(autouse=True, params=["with METIS", "without"])
def partitioner(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setitem(sys.modules, "pymetis", None)


def planted(nodes, size, per_class, degree):
    """Edges of which 60 % stay in a community of `size` nodes and 20 % more in its class."""
    random = np.random.default_rng(0)
    sources = random.integers(nodes, size=nodes * degree)
    span = random.choice([size, size * per_class, nodes], len(sources), p=[0.6, 0.2, 0.2])
    return np.stack([sources, sources // span * span + random.integers(span)])


def shuffled_graph(ends, nodes, **options):
    """The graph under shuffled ids, and where each original node ends up."""
    names = np.random.default_rng(1).permutation(nodes)
    graph = from_arrays(names[ends], num_nodes=nodes, **options)
    return graph, np.argsort(graph.input_rows)[names]


def cut(ends, parts, nodes):
    return np.mean(ends[0] * parts // nodes != ends[1] * parts // nodes)


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize(("nodes", "size", "slack"), [(2400, 100, 0.1), (24000, 200, 0.03)])
def test_the_order_is_nearly_as_good_as_the_planted_one(nodes, size, slack, undirected):
    ends = planted(nodes, size, per_class=6, degree=10)
    _, places = shuffled_graph(ends, nodes, undirected=undirected)
    found = places[ends]
    for reach in (size, 6 * size):
        near, planted_near = (np.mean(abs(e[0] - e[1]) < reach) for e in (found, ends))
        assert near > planted_near - slack
    for parts in (2, 3, 7):
        assert cut(found, parts, nodes) < cut(ends, parts, nodes) + slack


def test_a_community_starts_with_its_busiest_nodes():
    graph, _ = shuffled_graph(planted(12000, 200, 6, 10), 12000, undirected=True)
    rises = np.count_nonzero(np.diff(np.diff(graph.incoming.offsets)) > 0)
    assert rises < 2 * 12000 / 200


def test_ranges_of_a_grid_have_small_cuts():
    cells = np.arange(200 * 200).reshape(200, 200)
    ends = np.hstack(
        [[cells[1:].ravel(), cells[:-1].ravel()], [cells.T[1:].ravel(), cells.T[:-1].ravel()]]
    )
    _, places = shuffled_graph(ends, cells.size)
    assert cut(places[ends], 5, cells.size) < 0.06


def awkward_edges(nodes):
    numbers = np.arange(nodes)
    return {
        "none": np.empty((2, 0), int),
        "star": np.stack([0 * numbers[1:], numbers[1:]]),
        "pairs": numbers[: nodes // 4 * 2].reshape(-1, 2).T,
        "uniform": np.random.default_rng(0).integers(nodes, size=(2, 3 * nodes)),
        "clique": np.argwhere(np.ones((min(nodes, 400),) * 2)).T,
    }


@pytest.mark.parametrize("nodes", [300, 120_000])
@pytest.mark.parametrize("kind", awkward_edges(4))
def test_graphs_without_communities_get_an_order_quietly(kind, nodes, capfd):
    nodes = min(nodes, 20_000) if kind == "uniform" else nodes
    assert_sound(from_arrays(awkward_edges(nodes)[kind], num_nodes=nodes))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("nodes", [1200, 12000])
def test_the_same_edges_give_the_same_order(nodes):
    ends = planted(nodes, 100, 6, 8)
    assert from_arrays(ends).fingerprint == from_arrays(ends[:, ::-1]).fingerprint
