"""Relations and edge features, from arrays, against plain lists of edges."""

from collections import Counter

import numpy as np
import pytest

from gnndask.errors import InputError
from gnndask.graph.build import build_graph, unbuild_graph
from gnndask.graph.recipe import check_feature_recipe
from gnndask.graph.summary import summarize
from gnndask.readers.arrays import from_arrays
from gnndask.readers.load import fit_to_recipe, load
from tests.graph.content import content, edges_of, multi_edges_of

NAMES = ("likes", "unused", "owes")


def arrays(seed, nodes=7, edges=120):
    """So many edges on so few nodes that there are loops, and parallel and opposite equal ones."""
    random = np.random.default_rng(seed)
    return {
        "edge_index": random.integers(nodes, size=(2, edges)),
        "x": random.standard_normal((nodes, 2)),
        "y": np.arange(nodes) % 2,
        "edge_weight": random.integers(1, 3, edges),
        "edge_type": random.integers(2, size=edges) * 2,
        "relation_names": NAMES,
        "edge_attr": random.choice([-1.5, 2], (edges, 1)),
    }


def listing(given):
    names = [NAMES[number] for number in given["edge_type"]]
    columns = *given["edge_index"].tolist(), names, given["edge_weight"], *given["edge_attr"].T
    return sorted(zip(*columns, strict=True))


def plain(given):
    return {name: given[name] for name in ("edge_index", "x", "y", "edge_weight")}


@pytest.mark.parametrize("seed", range(3))
def test_every_edge_is_kept_beside_the_same_merged_graph(seed):
    graph = from_arrays(**(given := arrays(seed)))
    assert multi_edges_of(graph) == multi_edges_of(graph, "outgoing") == listing(given)
    assert edges_of(graph) == edges_of(from_arrays(**plain(given)))
    counts, summary = Counter(edge[2] for edge in listing(given)), summarize(graph)
    assert summary["relations"] == [{"name": name, "edges": counts[name]} for name in NAMES]
    assert summary["edge_features"] == 1
    check_feature_recipe(graph.feature_recipe)


@pytest.mark.parametrize("weights", ["max", "sum"])
@pytest.mark.parametrize("seed", range(3))
def test_undirected_reverses_the_edges_that_have_no_equal_reverse(seed, weights):
    options = {"undirected": True, "undirected_weights": weights}
    graph = from_arrays(**(given := arrays(seed)), **options)
    wanted = Counter(listing(given)) | Counter((t, s, *rest) for s, t, *rest in listing(given))
    assert multi_edges_of(graph) == sorted(wanted.elements())
    assert edges_of(graph) == edges_of(from_arrays(**plain(given), **options))
    later = fit_to_recipe(from_arrays(**given), None, "It", **options)
    assert content(later) == content(graph)


def test_reverse_relations_hold_every_edge_the_other_way():
    graph = from_arrays(**(given := arrays(0)), reverse_relations=True)
    back = [(t, s, f"rev_{name}", *rest) for s, t, name, *rest in listing(given)]
    assert multi_edges_of(graph) == sorted(listing(given) + back) and graph.symmetric
    assert graph.relations == (*NAMES, "rev_likes", "rev_unused", "rev_owes")
    bare = from_arrays([[0], [1]], reverse_relations=True)
    assert multi_edges_of(bare) == [(0, 1, "edges", 1), (1, 0, "rev_edges", 1)]
    assert from_arrays([[0], [1]], recipe=bare.feature_recipe).fingerprint == bare.fingerprint


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"undirected": True},
        {"undirected": True, "undirected_weights": "sum"},
        {"reverse_relations": True},
        {"reverse_relations": True, "undirected": True},
        {"edge_attr": 1.7e9 + np.arange(120)},
        {"edge_type": None, "relation_names": None, "undirected": True},
    ],
)
def test_building_again_or_by_the_recipe_gives_the_same_graph(options):
    graph = from_arrays(**(given := arrays(1) | options))
    for recipe in (None, graph.feature_recipe):
        again = build_graph(unbuild_graph(graph, "It"), recipe=recipe)
        assert (again.fingerprint, again.feature_recipe) == (
            graph.fingerprint,
            graph.feature_recipe,
        )
    given = {k: v for k, v in given.items() if not k.startswith(("undirected", "reverse"))}
    assert from_arrays(**given, recipe=recipe).fingerprint == graph.fingerprint
    assert fit_to_recipe(from_arrays(**given), recipe, "It").fingerprint == graph.fingerprint


def test_the_fingerprint_tells_relations_and_features_apart():
    given = arrays(0)
    changes = [{}, {"relation_names": ("a", "b", "c")}, {"edge_attr": -given["edge_attr"]}]
    changes += [{"edge_type": 2 - given["edge_type"]}, {"edge_attr": None}]
    assert len({from_arrays(**given | change).fingerprint for change in changes}) == len(changes)


def test_times_on_edges_keep_their_digits():
    graph = from_arrays([[0, 0, 0], [1, 1, 1]], edge_attr=1.7e9 + np.array([1, 2, 4]))
    assert np.diff([edge[-1] for edge in multi_edges_of(graph)]).tolist() == [1, 2]


def test_another_graph_gets_the_models_relations():
    recipe = from_arrays(**arrays(0)).feature_recipe
    new = {"edge_index": [[0, 1], [1, 0]], "x": np.eye(2), "edge_attr": [3, 4]}
    for graph in (
        from_arrays(**new, edge_type=["owes"] * 2, recipe=recipe),
        fit_to_recipe(from_arrays(**new, edge_type=["owes"] * 2), recipe, "It"),
    ):
        assert graph.relations == NAMES and graph.multigraph.incoming.relations.tolist() == [2, 2]
    for change, message in [
        ({"edge_type": ["owes", "hates"]}, "not trained on: 'hates'. It knows 'likes'"),
        ({}, "has no relations, and the model needs them"),
        ({"edge_type": ["owes"] * 2, "edge_attr": None}, "'owes' has 0 features, but the model"),
        ({"edge_type": ["owes"] * 2, "edge_attr": np.eye(2)}, "has 2 features, but the model"),
    ]:
        with pytest.raises(InputError, match=message):
            from_arrays(**new | change, recipe=recipe)


def test_a_recipe_without_relations_gives_the_graph_without_them():
    merged = from_arrays(**plain(given := arrays(0)))
    recipe = merged.feature_recipe
    for graph in (
        from_arrays(**given, recipe=recipe),
        fit_to_recipe(from_arrays(**given), recipe, "It"),
    ):
        assert (graph.fingerprint, graph.feature_recipe) == (merged.fingerprint, recipe)


def test_an_array_file_has_relations_and_edge_features(tmp_path):
    given = {name: value for name, value in arrays(0).items() if name != "relation_names"}
    np.savez(tmp_path / "graph.npz", **given)
    assert content(load(tmp_path / "graph.npz")) == content(from_arrays(**given))
    assert from_arrays(**given).relations == ("0", "1", "2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_type": [0]}, r"shape \(1,\) for 2 edges"),
        ({"edge_type": [0, -1]}, "holds -1 in row 1"),
        ({"edge_type": [0.5, 1]}, "holds 0.5 in row 0"),
        ({"edge_type": [0, 70000]}, "70,001 relations; the limit is 65,535"),
        ({"edge_type": ["a", None]}, "empty in row 1"),
        ({"edge_type": [0, 1], "relation_names": ["a"]}, "holds 1, but there are 1 relation name"),
        ({"edge_type": [0, 1], "relation_names": ["a", "a"]}, "'a' is given twice"),
        ({"edge_type": ["a", "b"], "relation_names": ["a"]}, "'b', which relation_names lacks"),
        ({"relation_names": ["a"]}, "needs edge_type"),
        ({"edge_attr": [1, np.nan]}, "holds nan in row 1, the edge from node 1 to node 0"),
        ({"edge_attr": [1, 1e39]}, "finite float32"),
        ({"edge_attr": np.ones((3, 2))}, r"should be \(2, width\)"),
        ({"edge_attr": np.ones((2, 1025))}, "the limit is 1,024"),
        ({"edge_attr": [1, 2], "edge_feature_names": ["a", "b"]}, "2 edge feature names for 1"),
        ({"edge_weight": [1, -2]}, "give them as edge_attr"),
    ],
)
def test_bad_arrays_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        from_arrays([[0, 1], [1, 0]], **options)


@pytest.mark.parametrize(
    "change",
    [
        {"relations": [{"name": "a"}, {"name": "a"}]},
        {"relations": [{"name": "a", "columns": [1]}]},
        {"relations": [{"name": "b", "reverses": "a"}, {"name": "a"}]},
        {"edge_features": {"kind": "given", "width": 2, "names": ["a"]}},
        {"edge_features": None},
    ],
)
def test_a_damaged_recipe_is_found(change):
    with pytest.raises(ValueError, match=r"relation|edge features"):
        check_feature_recipe(from_arrays(**arrays(0)).feature_recipe | change)


@pytest.mark.parametrize(
    "odd",
    [
        {"edge_attr": np.zeros((3, 2, 2))},
        {"edge_attr": np.zeros(7)},
        {"edge_attr": np.array([1, np.nan, 2])},
        {"edge_attr": np.array([{}, {}, {}], object)},
        {"edge_type": np.array([0, -1, 2])},
    ],
)
def test_an_array_that_nobody_asked_for_is_left_out_if_it_is_unusable(odd, tmp_path):
    arrays = {"edge_index": np.array([[0, 1, 2], [1, 2, 0]]), "y": np.array([0, 1, 0])}
    np.savez(tmp_path / "graph.npz", **arrays, **odd)
    graph = load(tmp_path / "graph.npz")
    assert graph.fingerprint == from_arrays(**arrays).fingerprint
    assert any(note.endswith("Left that array out.") for note in graph.notes)


def test_load_adds_reverse_relations(tmp_path):
    np.savez(tmp_path / "graph.npz", edge_index=[[0, 1], [1, 2]], y=[0, 1, 0], edge_type=[0, 1])
    graph = load(tmp_path / "graph.npz", reverse_relations=True)
    assert (graph.relations, graph.multigraph.edges) == (("0", "1", "rev_0", "rev_1"), 4)
