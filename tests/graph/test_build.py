from collections import defaultdict

import numpy as np
import pytest
from scipy.sparse import coo_array, issparse

from gnndask.errors import InputError
from gnndask.graph.graph import NO_SPLIT, TEST, TRAIN, VAL
from gnndask.readers.arrays import from_arrays
from tests.graph.content import assert_sound, by_row, edges_of, random_arrays


def merged_by_hand(pairs, weights, undirected):
    total = defaultdict(float)
    for index, pair in enumerate(pairs):
        total[pair] = 1 if weights is None else total[pair] + weights[index]
    if not undirected:
        return dict(total)
    both = {*total, *((v, u) for u, v in total)}
    return {(u, v): max(total.get((u, v), 0), total.get((v, u), 0)) for u, v in both}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("undirected", [False, True])
def test_random_edge_lists_merge_as_a_dictionary_does(weighted, undirected):
    for seed in range(25):
        random = np.random.default_rng(seed)
        nodes = int(random.choice([1, 2, 5, 20, 200]))
        ends = random.integers(nodes, size=(2, random.integers(4 * nodes)))
        weights = random.integers(5, size=ends.shape[1]) / 2 if weighted else None
        graph = from_arrays(ends, num_nodes=nodes, edge_weight=weights, undirected=undirected)
        expected = merged_by_hand(map(tuple, ends.T.tolist()), weights, undirected)

        assert_sound(graph)
        assert edges_of(graph) == edges_of(graph, "outgoing") == expected
        assert graph.symmetric == all(expected.get((v, u)) == w for (u, v), w in expected.items())
        assert graph.weighted == any(weight != 1 for weight in expected.values())


def test_notes_count_what_was_merged():
    assert "Merged 4 repeated edges." in from_arrays([[0] * 5, [1] * 5]).notes
    graph = from_arrays([[0, 1, 1], [1, 0, 2]], undirected=True)
    assert "added 1 reverse edge, and merged 1 pair" in " ".join(graph.notes)


def test_undirected_is_suggested_only_when_few_edges_have_a_reverse():
    assert "--undirected" in " ".join(from_arrays([[0, 1], [1, 2]]).notes)
    assert "--undirected" not in " ".join(from_arrays([[0, 1, 1], [1, 0, 2]]).notes)


def test_node_arrays_follow_their_nodes():
    arrays = random_arrays(0, nodes=300, edges=900)
    graph = from_arrays(**arrays)
    assert list(graph.input_rows) != list(range(300))
    assert graph.features.flags.c_contiguous
    assert np.array_equal(by_row(graph, graph.features), arrays["x"])
    assert np.array_equal(by_row(graph, graph.labels), arrays["y"])
    assert np.array_equal(by_row(graph, graph.splits)[:, 0] == VAL, arrays["val_mask"])
    assert list(from_arrays(**arrays, reorder=False).input_rows) == list(range(300))


@pytest.mark.parametrize(
    ("width", "nonzero", "sparse"), [(100, 10, True), (100, 11, False), (63, 1, False)]
)
def test_features_are_sparse_by_content_whatever_form_they_came_in(width, nonzero, sparse):
    random = np.random.default_rng(0)
    x = random.permuted(np.tile(np.arange(width) < nonzero, (20, 1)) * 2.5, axis=1)
    graphs = [from_arrays([[3], [1]], form(x)) for form in (np.asfortranarray, coo_array)]
    assert graphs[0].fingerprint == graphs[1].fingerprint
    for graph in graphs:
        assert issparse(graph.features) == sparse
        assert not sparse or graph.features.has_sorted_indices
        assert np.array_equal(by_row(graph, graph.features), x)


@pytest.mark.parametrize("form", [np.asarray, coo_array])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e39])
def test_features_must_be_finite(form, value):
    x = np.zeros((4, 100))
    x[2, 7] = value
    with pytest.raises(InputError, match=r"column 7 .* row 2"):
        from_arrays([[0], [1]], form(x))


def test_no_features_gives_degree_features():
    graph = from_arrays([[0, 1, 2], [3, 3, 3]])
    features = dict(zip(graph.feature_names, by_row(graph, graph.features).T, strict=True))
    assert np.allclose(features["log in-degree"], np.log([1, 1, 1, 4]))
    assert np.allclose(features["log out-degree"], np.log([2, 2, 2, 1]))
    assert list(features["in-degree from 2"]) == [0, 0, 0, 1]
    assert "There are no features" in " ".join(graph.notes)


def test_no_split_gives_a_stratified_one_that_the_edges_do_not_affect():
    y = np.repeat([0, 1, 2, -1], [100, 10, 1, 5])
    graphs = [from_arrays(edges, y=y) for edges in ([[0], [1]], [[7, 9], [50, 50]])]
    first, second = (by_row(graph, graph.splits)[:, 0] for graph in graphs)
    assert np.array_equal(first, second)
    counts = [[np.sum(first[y == c] == s) for s in (TRAIN, VAL, TEST)] for c in (0, 1, 2, -1)]
    assert counts == [[60, 20, 20], [6, 2, 2], [1, 0, 0], [0, 0, 0]]
    assert "There is no split" in " ".join(graphs[0].notes)


def test_unlabelled_nodes_are_refused_in_training_and_left_out_of_test():
    with pytest.raises(InputError, match="node 'b' is marked for training but has no label"):
        from_arrays([], y=[0, -1, 1], train_mask=[1, 1, 0], ids=list("abc"))
    graph = from_arrays([], y=[0, -1, 1], train_mask=[1, 0, 0], test_mask=[0, 1, 1])
    assert list(by_row(graph, graph.splits)[:, 0]) == [TRAIN, NO_SPLIT, TEST]


def test_a_graph_for_prediction_needs_no_labels():
    graph = from_arrays([[0], [1]], np.ones((3, 2)), train_mask=[1, 0, 0])
    assert graph.class_names == ()
    assert np.all(graph.labels == -1) and np.all(graph.splits == NO_SPLIT)


def test_the_fingerprint_changes_with_anything_that_training_sees():
    arrays = random_arrays(1)
    changes = [
        {},
        {"edge_index": arrays["edge_index"][::-1]},
        {"edge_weight": np.full(90, 2)},
        {"x": arrays["x"] * 2},
        {"y": arrays["y"][::-1]},
        {"val_mask": None},
        {"class_names": list("abc")},
    ]
    prints = [from_arrays(**arrays | change).fingerprint for change in changes]
    assert len(set(prints)) == len(changes)
    reversed_rows = {"edge_index": arrays["edge_index"][:, ::-1]}
    assert from_arrays(**arrays | reversed_rows).fingerprint == prints[0]


def test_a_recipe_carries_undirected_and_degree_features_over():
    recipe = from_arrays([[0], [1]], undirected=True).feature_recipe
    graph = from_arrays([[0], [2]], np.ones((3, 5)), recipe=recipe)
    assert graph.symmetric and graph.feature_recipe == recipe


def test_another_feature_width_is_refused_naming_both():
    recipe = from_arrays([], np.ones((2, 3))).feature_recipe
    with pytest.raises(InputError, match="has 5 features, but the model was trained on 3"):
        from_arrays([], np.ones((2, 5)), recipe=recipe)
    with pytest.raises(InputError, match="version 99"):
        from_arrays([], np.ones((2, 3)), recipe=recipe | {"version": 99})


def test_sizes_past_the_limits_are_refused_before_allocating():
    with pytest.raises(InputError, match="nodes; the limit is 2,147,483,646"):
        from_arrays([[5], [10**12]])
    with pytest.raises(InputError, match="features; the limit is"):
        from_arrays([], coo_array((2, 2**25)))
    with pytest.raises(InputError, match="classes; the limit is"):
        from_arrays([], y=np.arange(2**16 + 1))
    with pytest.raises(InputError, match="past float32"):
        from_arrays([[0, 0], [1, 1]], edge_weight=[3e38, 3e38])
