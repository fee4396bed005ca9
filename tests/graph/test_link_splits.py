"""A held-out link leaves no trace in the graph that a model sees."""

from dataclasses import replace

import numpy as np
import pytest

import gnndask as gd
from gnndask.graph.build import build_graph
from gnndask.graph.graph import TEST, TRAIN, VAL
from gnndask.graph.multigraph import owners_of
from gnndask.graph.store import write_store
from gnndask.link_options import LinkSplit
from gnndask.readers.arrays import read_arrays
from tests.link_samples import community_arrays, in_input_rows, link_graph


def unordered(pairs):
    return {frozenset(pair) for pair in pairs}


def edges_of(graph):
    targets = np.repeat(np.arange(graph.nodes), np.diff(graph.incoming.offsets))
    return in_input_rows(graph, np.column_stack([graph.incoming.neighbours, targets]))


def splits_of(graph):
    links = graph.links
    return [in_input_rows(graph, p) for p in (links.train, *(h.pairs for h in links.held_out))]


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("bipartite", [False, True])
def test_a_drawn_split(undirected, bipartite):
    arrays = community_arrays(0, nodes=120, degree=12, bipartite=bipartite)
    del arrays["x"]  # so that the features are the degrees
    graph = gd.from_arrays(**arrays, task="links", undirected=undirected, num_nodes=120)
    given = {pair for pair in map(tuple, arrays["edge_index"].T.tolist()) if pair[0] != pair[1]}
    train, val, test = map(unordered, splits := splits_of(graph))
    assert train | val | test == unordered(given) and unordered(edges_of(graph)) == train
    sizes = np.array([len(train), len(val), len(test)])
    assert np.abs(sizes - np.array([0.7, 0.1, 0.2]) * len(unordered(given))).max() <= 1
    assert graph.links.undirected == (undirected and not bipartite)
    if not graph.links.undirected:
        assert sorted(pair for split in splits for pair in split) == sorted(given)

    drawn = [in_input_rows(graph, each.negatives) for each in graph.links.held_out]
    assert list(map(len, drawn)) == list(map(len, splits[1:]))
    apart = unordered(drawn[0] + drawn[1]) - unordered(given)
    assert len(apart) == sum(map(len, drawn)) and min(map(len, apart)) == 2
    if bipartite:
        assert {tuple(arrays["node_type"][list(pair)]) for pair in drawn[1]} == {(0, 1)}

    kept = [frozenset(pair) not in val | test for pair in arrays["edge_index"].T.tolist()]
    without = arrays | {"edge_index": arrays["edge_index"][:, kept]}
    plain = gd.from_arrays(**without, undirected=undirected, num_nodes=120)
    np.testing.assert_array_equal(graph.input_rows, plain.input_rows)
    np.testing.assert_array_equal(graph.features, plain.features)


def test_the_split_depends_on_its_seed_and_not_on_the_order_of_the_edges():
    arrays = community_arrays(0)
    flipped = arrays | {"edge_index": arrays["edge_index"][::-1, ::-1]}
    first = gd.from_arrays(**flipped, task="links", undirected=True)
    assert first.fingerprint == link_graph().fingerprint
    assert splits_of(link_graph(split={"split_seed": 1}))[2] != splits_of(first)[2]


@pytest.mark.parametrize(
    ("by_time", "expected"),
    [
        (False, [[(1, 2), (4, 5)], [(2, 3)], [(1, 0)]]),
        (True, [[(0, 1), (1, 2), (4, 5)], [(2, 3)], []]),
    ],
)
def test_a_link_in_several_given_splits(by_time, expected):
    rows = [(0, 1, TRAIN), (1, 0, TEST), (1, 2, TRAIN), (2, 3, VAL), (2, 3, VAL), (4, 5, TRAIN)]
    *ends, splits = np.array([*rows, (3, 3, TEST)]).T
    raw = replace(read_arrays("g", ends), link_split=LinkSplit(), edge_splits=splits)
    graph = build_graph(replace(raw, edges_split_by_time=by_time))
    assert splits_of(graph) == expected and sorted(edges_of(graph)) == expected[0]
    assert np.isnan(graph.loops).all() and any("several splits" in note for note in graph.notes)
    more = build_graph(replace(raw, edge_splits=splits & TEST, link_split=LinkSplit(val_share=0.3)))
    assert list(map(len, splits_of(more))) == [2, 1, 1]
    with pytest.raises(gd.InputError, match="has its own val links"):
        build_graph(replace(raw, link_split=LinkSplit(val_share=0.5)))


def test_one_relation_of_several():
    arrays = community_arrays(0, bipartite=True, degree=12)
    bought = arrays["edge_index"]
    arrays["edge_index"] = np.hstack([bought, bought[::-1], [[0, 1], [1, 2]]])
    arrays["edge_type"] = np.repeat(["buys", "bought", "knows"], [*[bought.shape[1]] * 2, 2])
    graph = gd.from_arrays(**arrays, task="links", relation="buys")
    train, val, test = map(unordered, splits_of(graph))
    assert train | val | test == unordered(bought.T.tolist())
    lists = graph.multigraph.incoming
    typed = in_input_rows(graph, np.column_stack([lists.neighbours, owners_of(lists)]))
    assert unordered(typed) == unordered(edges_of(graph)) == train | unordered([(0, 1), (1, 2)])
    assert (len(graph.links.sources), len(graph.links.candidates)) == (20, 40)
    with pytest.raises(gd.InputError, match="Name the links to predict with --relation"):
        gd.from_arrays(**arrays, task="links")
    with pytest.raises(gd.InputError, match="Did you mean buys"):
        gd.from_arrays(**arrays, task="links", relation="buy")


def test_a_store_keeps_the_links_and_checks_them(tmp_path):
    graph = link_graph(undirected=False)
    stored = write_store(graph, tmp_path / "s")
    assert (
        splits_of(stored) == splits_of(graph) == splits_of(gd.load(tmp_path / "s", undirected=True))
    )
    assert gd.load(tmp_path / "s", task="links").fingerprint == graph.fingerprint
    assert splits_of(gd.load(f"file://{tmp_path}/s")) == splits_of(graph)
    with pytest.raises(gd.InputError, match="held out already"):
        gd.load(tmp_path / "s", task="links", split_seed=1)
    np.save(tmp_path / "s/links.test.pairs.npy", graph.links.held_out[1].pairs + graph.nodes)
    with pytest.raises(gd.InputError, match="is damaged"):
        gd.load(tmp_path / "s")


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ([[0, 1], [0, 1]], {}, "no link to predict"),
        ([[0, 0, 1], [1, 2, 2]], {}, "Every pair of nodes"),
        ([[0], [1]], {"test_share": 0.9}, "leaves no link for training"),
        ([[0], [1]], {"test_share": 0.5, "val_share": 0.5}, "leave no link for training"),
        ([[0], [1]], {"val_share": 0.5, "task": None}, "--val-share is for --task links"),
    ],
)
def test_refusals(edges, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.from_arrays(edges, **{"task": "links"} | options)
