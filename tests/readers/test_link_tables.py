"""Tables whose edges are the links to predict."""

import numpy as np
import pytest

import gnndask as gd

ROWS = [(7, 7, "train", 1), (7, 10, "", 2), (10, 7, "Train", 3), (2, 5, "train", 4)]
ROWS += [(2, 7, "valid", 5), (10, 5, "test", 8), (2, 5, "test", 9), (3, 10, "train", 1)]


def table(tmp_path, header="user,item,part,day", rows=ROWS, name="edges.csv"):
    width = len(header.split(",")) if header else 2
    lines = [header] * bool(header) + [",".join(map(str, row[:width])) for row in rows]
    (tmp_path / name).write_text("\n".join(lines) + "\n")
    return tmp_path / name


def splits_of(graph, kind=int):
    ids, links = np.asarray(graph.ids).astype(kind)[graph.input_rows], graph.links
    splits = (links.train, *(each.pairs for each in links.held_out))
    return [sorted(map(tuple, ids[pairs].tolist())) for pairs in splits]


def bipartite(path, nodes=None, **options):
    ends = {"source": "user", "target": "item"}
    return gd.from_tables(path, nodes, task="links", bipartite=True, **ends | options)


@pytest.mark.parametrize(
    ("header", "options"), [("user,item,part", {"split_column": "part"}), ("user,item,Split", {})]
)
def test_two_types_split_by_a_column(tmp_path, header, options):
    graph = bipartite(table(tmp_path, header), **options)
    assert splits_of(graph) == [[(3, 10), (7, 7), (7, 10), (10, 7)], [(2, 7)], [(2, 5), (10, 5)]]
    assert (graph.nodes, graph.edges, graph.symmetric, graph.multigraph) == (7, 8, True, None)
    names = [kind.name for kind in graph.node_types]
    assert {names[at] for at in graph.types[graph.links.candidates]} == {"item"}
    shuffled = bipartite(table(tmp_path, header, ROWS[::-1]), **options)
    assert shuffled.fingerprint == graph.fingerprint


def test_a_frames_whole_numbers_stay_numbers():
    frame = pytest.importorskip("polars").DataFrame({"user": [10, 9, 9], "item": [1, 1, 2]})
    assert np.asarray(bipartite(frame, test_share=0).ids).tolist() == [9, 10, 1, 2]


def test_split_by_time(tmp_path):
    graph = bipartite(table(tmp_path), time="day", val_from=5, test_from=8, weight="day")
    assert splits_of(graph) == [[(2, 5), (3, 10), (7, 7), (7, 10), (10, 7)], [(2, 7)], [(10, 5)]]
    assert sorted(graph.incoming.weights) == sorted([1, 2, 3, 4, 1] * 2) and not graph.earlier


def test_the_test_period_changes_no_edge_no_direction_and_no_validation_negative():
    pd = pytest.importorskip("pandas")
    nodes = pd.DataFrame({"id": range(8), "x": np.arange(8) % 3, "day": np.arange(8) % 2})
    ring = [(n, (n + 1) % 8, 1) for n in range(8)]
    past = [*ring, *((b, a, day) for a, b, day in ring), (0, 2, 6), (2, 0, 6), (1, 3, 6), (3, 1, 6)]
    future = [(a, b, 9) for a in range(8) for b in range(a + 2, 8)]
    views = pd.DataFrame([(0, 4, 2)], columns=["source", "target", "day"])

    def seen(links, views):
        edges = {"knows": pd.DataFrame(links, columns=["source", "target", "day"]), "views": views}
        when = {"time": "day", "val_from": 5, "test_from": 8}
        graph = gd.from_tables(edges, nodes, task="links", relation="knows", **when)
        assert graph.links.undirected and graph.feature_names == ("x",)
        return graph.edges, splits_of(graph)[:2], graph.links.held_out[0].negatives.tolist()

    later = past + future[:8]
    assert seen(later, views) == seen(past, views)
    assert (seen(later, views)[0], seen(later, views.drop(columns="day"))[0]) == (17, 16)


def test_one_type_with_and_without_a_node_table(tmp_path):
    edges = table(tmp_path, "source,target,split")
    expected = [[(3, 10), (7, 10), (10, 7)], [(2, 7)], [(2, 5), (10, 5)]]
    assert splits_of(gd.from_tables(edges, task="links")) == expected
    table(tmp_path, "id,x,label,split", [(n, n / 2, "a", "?") for n in range(12)], "nodes.csv")
    graph = gd.load(tmp_path, task="links")
    assert splits_of(graph) == expected and (graph.nodes, graph.feature_names) == (12, ("x",))


def test_a_type_may_have_a_table_of_features(tmp_path):
    items = table(tmp_path, "id,price", [(5, 1.5), (7, 2.5), (10, 3.5), (11, 4.5)], "items.csv")
    graph = bipartite(table(tmp_path), {"item": items}, split_column="part")
    assert len(graph.links.candidates) == 4 and "item.price" in graph.feature_names
    run = gd.train(gd.GraphSAGE(hidden=[4]), graph, epochs=1, dimensions=4)
    pairs = table(tmp_path, "item,user", [(11, 2), (7, 7)], "pairs.csv")
    found = run.predict(pairs=pairs, embeddings=True)
    assert (found["source"].tolist(), found["target"].tolist()) == (["2", "7"], ["11", "7"])
    rows = dict(zip(zip(*found.nodes.values(), strict=True), found.embeddings, strict=True))
    assert found["score"][1] == pytest.approx(rows["7", "user"] @ rows["7", "item"], abs=1e-4)


def test_one_relation_of_several_tables(tmp_path):
    nodes = {name: table(tmp_path, "id", [(n,) for n in range(11)], f"{name}.csv") for name in "ab"}
    views = table(tmp_path, "a,b", [(2, 7), (4, 4)], "views.csv")
    edges = {"a:buys:b": table(tmp_path, "a,b,split"), "a:views:b": views}
    graph = gd.from_tables(edges, nodes, task="links", relation="buys", undirected=True)
    assert splits_of(graph)[1] == [(2, 7)] and graph.multigraph.edges == 2 * (4 + 1)
    assert (
        gd.train(gd.RGCN(hidden=[4]), graph, epochs=1, dimensions=4).summary["test"]["total"] == 2
    )


@pytest.mark.parametrize(
    ("header", "rows", "options"),
    [
        ("", [(1, 2), (2, 30), (4, 1)], {}),
        ("who,what", [(1, 2), (2, 30), (4, 1)], {}),
        ("", [("a", "b"), ("b", "007"), ("c", "a")], {"source": 0, "target": 1}),
        ("from,to", [("a", "b"), ("b", "007"), ("c", "a")], {}),
    ],
)
@pytest.mark.parametrize("two_types", [False, True])
def test_headers(tmp_path, header, rows, options, two_types):
    options = options | {"val_share": 0, "test_share": 0, "bipartite": two_types}
    graph = gd.from_tables(table(tmp_path, header, rows), task="links", **options)
    assert splits_of(graph, type(rows[0][0]))[0] == rows


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"split_column": "day"}, "data row 1: the split column 'day' holds '1'"),
        (ROWS, {"split_column": "fold"}, "--split-column names a column of the edges"),
        (ROWS, {"source": None}, "Name the two ends"),
        (ROWS, {"nodes": {"users": "u.csv"}}, "--nodes user=FILE --nodes item=FILE"),
        (ROWS, {"memory_budget": "2GB"}, "in memory"),
        ([*ROWS, (4, "", "", 1)], {}, "data row 9: the target '' is not"),
        ([*ROWS, (4, 5)], {}, "data row 9 does not have the table's 4 cells"),
        ([], {}, "has no edges"),
    ],
)
def test_refusals(tmp_path, rows, options, message):
    with pytest.raises(gd.InputError, match=message):
        bipartite(table(tmp_path, rows=rows), **options)


def test_what_is_only_for_links(tmp_path):
    with pytest.raises(gd.InputError, match="may be a header or an edge"):
        gd.from_tables(table(tmp_path, "who,whom", [("a", "b")]), task="links")
    with pytest.raises(gd.InputError, match="needs a node table"):
        gd.from_tables(table(tmp_path))
    with pytest.raises(gd.InputError, match="--bipartite is for --task links"):
        gd.from_tables(table(tmp_path), bipartite=True)
