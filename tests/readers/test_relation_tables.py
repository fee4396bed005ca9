"""A table for each type and relation, one edge table with a type column, and edge features."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.errors import InputError
from gnndask.graph.recipe import check_feature_recipe
from gnndask.graph.store import write_store
from gnndask.readers.load import fit_to_recipe
from tests.graph.content import by_row, content, labels_of, multi_edges_of
from tests.shop_tables import BUYS, FOLLOWS, OPTIONS, pd, shop_tables
from tests.timed_tables import SPLIT, VAL_FROM, timed_tables, with_another_future

NODES = "id,x,label\na,1,p\nb,2,q\nc,3,p\n"


def expected_edges(edges, users=40):
    found = [
        (each.who, each.whom, "user:follows:user", 1, 0, 0, 0, each.trust)
        for each in edges[FOLLOWS].itertuples()
    ]
    for each in edges[BUYS].itertuples():
        features = each.amount, each.channel == "app", each.channel == "web", 0
        found.append((each.user_id, users + each.sku - 3, "user:buys:item", 1, *features))
    return sorted(found)


def test_each_type_has_its_own_ids_and_columns():
    edges, nodes = shop_tables()
    graph = gd.from_tables(edges, nodes, **OPTIONS)
    assert multi_edges_of(graph) == expected_edges(edges)
    assert graph.feature_names == ("item.age", "user.age")
    assert graph.edge_feature_names[::3] == ("user:buys:item.amount", "user:follows:user.trust")
    features = [[0, age] for age in nodes["user"].age] + [[age, 0] for age in nodes["item"].age]
    assert by_row(graph, graph.features).tolist() == features
    assert labels_of(graph) == [*map(str, nodes["user"].fraud), *[None] * 12]
    assert graph.ids.tolist() == [*range(40), *range(3, 15)]
    check_feature_recipe(graph.feature_recipe)


def test_a_type_that_gets_no_messages_earns_a_note():
    edges, nodes = shop_tables()
    for reverse in (False, True):
        graph = gd.from_tables({BUYS: edges[BUYS]}, nodes, label="fraud", reverse_relations=reverse)
        assert any("No relation leads to the type 'user'" in n for n in graph.notes) != reverse


def test_too_many_edges_for_the_budget_are_refused(monkeypatch):
    monkeypatch.setattr("gnndask.graph.relations.BYTES_PER_EDGE", 1 << 24)
    with pytest.raises(InputError, match=r"in --memory-budget\. Edges with relations or features"):
        gd.from_tables(*shop_tables(), **OPTIONS, memory_budget="1GB")


def test_a_table_is_read_as_it_would_be_alone():
    edges, nodes = shop_tables()
    nodes["user"] = nodes["user"].assign(joined=pd.date_range("2024-01-01", periods=40))
    nodes["user"].loc[::3, "age"] = None
    options = {"label": "fraud", "quantile": ["joined"], "standardize": True}
    alone = gd.from_tables(edges[FOLLOWS], nodes["user"], source=0, target=1, **options)
    graph = gd.from_tables(edges, nodes, source="follows.0", target="follows.1", **options)
    columns = list(graph.node_types[1].columns)
    assert np.array_equal(
        by_row(graph, graph.features)[:40, columns], by_row(alone, alone.features)
    )
    assert np.array_equal(by_row(graph, graph.splits)[:40], by_row(alone, alone.splits))


def test_files_and_every_kind_of_frame_give_one_graph(tmp_path):
    polars, dask = pytest.importorskip("polars"), pytest.importorskip("dask.dataframe")
    edges, nodes = shop_tables()
    wanted = content(gd.from_tables(edges, nodes, **OPTIONS))
    edges[BUYS].to_csv(tmp_path / "orders.csv", sep=";", decimal=",", index=False)
    nodes["item"].to_parquet(tmp_path / "items.parquet")
    for convert in (polars.from_pandas, lambda frame: dask.from_pandas(frame, 3)):
        graph = gd.from_tables(
            {"user:buys:item": tmp_path / "orders.csv", FOLLOWS: convert(edges[FOLLOWS])},
            {"user": convert(nodes["user"]), "item": tmp_path / "items.parquet"},
            **OPTIONS,
        )
        assert content(graph) == wanted


def test_edge_features_are_made_as_those_of_nodes():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": range(30),
            "target": random.integers(30, size=30),
            "amount": np.where(random.random(30) < 0.2, np.nan, random.normal(size=30)),
            "size": random.lognormal(size=30),
            "code": random.integers(3, size=30),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.random(30) * 400, "D"),
            "pair": [[each, -1.5] for each in random.random(30)],
        }
    )
    columns = list(table.columns[2:])
    options = {"quantile": ["size"], "categorical": ["code"], "standardize": True}
    edges = {"edges": table, "source": "id", "edge_features": columns}
    graph = gd.from_tables(nodes=table.drop(columns="target"), features=columns, **edges, **options)
    assert graph.edge_feature_names == graph.feature_names and not graph.relations
    found = [edge[4:] for edge in multi_edges_of(graph)]
    assert np.array_equal(found, by_row(graph, graph.features))


def test_a_type_column_gives_relations_with_their_own_columns(read):
    edges = (
        "source,target,type,stars,weight\na,b,rates,-2,\na,b,pays,,-5\nb,c,rates,,\nc,c,rates,4,\n"
    )
    options = {"edge_type_column": "type", "edge_features": ["stars", "weight"]}
    graph = read(NODES, edges, **options)
    assert graph.edge_feature_names == ("stars", "stars is missing", "weight")
    assert multi_edges_of(graph) == [
        (0, 1, "pays", 1, 0, 0, -5),
        (0, 1, "rates", 1, -2, 0, 0),
        (1, 2, "rates", 1, 1, 1, 0),
        (2, 2, "rates", 1, 4, 0, 0),
    ]
    assert read(NODES, edges, recipe=graph.feature_recipe).fingerprint == graph.fingerprint
    later = read(NODES, "source,target,type,stars\nc,a,rates,\n", recipe=graph.feature_recipe)
    assert later.relations == ("pays", "rates")
    assert multi_edges_of(later) == [(2, 0, "rates", 1, 1, 1, 0)]
    with pytest.raises(InputError, match=r"not trained on: 'sues'. It knows 'pays', 'rates'"):
        read(NODES, "source,target,type\nc,a,sues\n", recipe=graph.feature_recipe)


def test_a_type_column_in_a_relations_table_replaces_its_verb():
    edges, nodes = shop_tables()
    graph = gd.from_tables(
        edges, nodes, label="fraud", edge_type_column="channel", target="whom,sku"
    )
    assert graph.relations == ("user:app:item", "user:web:item", "user:follows:user")


def test_a_table_without_a_header_and_one_without_rows(read, tmp_path):
    graph = read(NODES, "a,b,-10,1289241911.7\nb,a,4,1289241941.5\n", edge_features=[2, 3])
    first, second = multi_edges_of(graph)
    assert (first[4], second[4], second[5] - first[5]) == (-10, 4, pytest.approx(29.8))
    (tmp_path / "none.csv").write_text("source,target,stars\n")
    tables = {"sues": tmp_path / "none.csv", "rates": tmp_path / "edges.csv"}
    graph = gd.from_tables(tables, tmp_path / "nodes.csv", edge_features=["stars", "rates.2"])
    assert graph.relations == ("sues", "rates") and graph.edge_feature_names == ("rates.2",)


@pytest.mark.parametrize("options", [{}, {"reverse_relations": True}, {"undirected": True}])
def test_a_models_recipe_makes_the_same_features_from_some_of_the_tables(options, tmp_path):
    edges, nodes = shop_tables()
    graph = gd.from_tables(edges, nodes, **OPTIONS, **options, standardize=True)
    recipe = write_store(graph, tmp_path).feature_recipe
    assert gd.from_tables(edges, nodes, recipe=recipe).fingerprint == graph.fingerprint
    assert fit_to_recipe(graph, recipe, "It") is graph or options.get("undirected")
    few = {FOLLOWS: edges[FOLLOWS][:9]}, {"user": nodes["user"].drop(columns="fraud")}
    later = gd.from_tables(*few, recipe=recipe)
    assert (later.relations, later.node_types) == (graph.relations, graph.node_types)
    assert len(multi_edges_of(later)) >= 9 and set(multi_edges_of(later)) < set(
        multi_edges_of(graph)
    )
    assert np.array_equal(by_row(later, later.features), by_row(graph, graph.features)[:40])
    for more_edges, more_nodes, message in [
        ({("user", "sues", "user"): edges[FOLLOWS][["who", "whom"]]}, {}, "on: 'user:sues:user'"),
        ({}, {"shop": nodes["item"]}, "node types that the model was not trained on: 'shop'"),
        ({FOLLOWS: edges[FOLLOWS][["who", "whom"]]}, {}, "has no column 'trust'"),
    ]:
        with pytest.raises(InputError, match=message):
            gd.from_tables(edges | more_edges, nodes | more_nodes, recipe=recipe)


def test_an_edge_to_an_id_that_its_type_lacks_is_refused():
    edges, nodes = shop_tables()
    edges[BUYS].loc[6, "sku"] = 20  # a user's id
    message = "'user:buys:item', data row 7: the target '20' is not an id in The node table 'item'"
    with pytest.raises(InputError, match=message):
        gd.from_tables(edges, nodes, **OPTIONS)
    graph = gd.from_tables(edges, nodes, **OPTIONS, drop_unknown_edges=True)
    assert multi_edges_of(graph) == expected_edges(edges | {BUYS: edges[BUYS].drop(6)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": "user.frad"}, "'user' has no column 'frad' for --label"),
        ({"label": "frad"}, "No table has a column 'frad' for --label"),
        ({"label": "age", "task": "classes"}, "'user.age', 'item.age' could each be them"),
        ({"edge_features": ["buys.trust"]}, "no column 'trust' for --edge-features"),
        ({"categorical": ["order"]}, "must also be in --edge-features"),
        ({"id": "sku,age"}, "names several columns of The node table 'item'"),
        ({"type_column": "category"}, "--type-column is for one node table"),
        ({"edges": {("user", "in", "city"): "x"}}, "needs a table for the node type 'city'"),
        ({"edges": {"buys": "x"}}, "needs the types of its two ends"),
        ({"edges": "x"}, "needs the types of its two ends"),
        ({"edges": {"user:buys": "x"}}, "named like buys or user:buys:item"),
        ({"nodes": "x"}, "names node types, so each needs its table"),
        ({"nodes": {}}, "should name each of its tables once"),
    ],
)
def test_mistakes_in_the_options_are_named(changes, message):
    given = dict(zip(("edges", "nodes"), shop_tables(), strict=True))
    with pytest.raises(InputError, match=message):
        gd.from_tables(**given | OPTIONS | changes)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("a,b,1\nb,c,-2\n", {"weight": "n"}, "name the column in --edge-features"),
        ("a,b,1\nb,c,2\nc,a,inf\n", {"edge_features": "n"}, "data row 3: feature column 'n' holds"),
        ("a,b,1\nb,c,\n", {"edge_features": "n", "missing": "refuse"}, "row 2: .* --edge-features"),
        ("a,b,01/02/2024\n", {"edge_features": "n"}, "write dates as 2024-01-31"),
        ("a,b,2 Jan 2024\n", {"edge_features": "n"}, "row 1: .* holds '2 Jan 2024'"),
        ("a,b,x\nb,c,\n", {"edge_type_column": "n"}, "data row 2 .* needs a relation"),
        ("a,b,x\nb,c\n", {"edge_type_column": "n"}, "data row 2 does not have"),
    ],
)
def test_bad_cells_are_refused_with_their_row(read, rows, options, message):
    with pytest.raises(InputError, match=message):
        read(NODES, "source,target,n\n" + rows, **options)


def test_no_later_row_changes_what_training_sees():
    def graph(edges, users):
        items = pd.DataFrame({"id": ["pen", "n1", "ink"], "price": [1, 5, 2]})
        key = edges.source.str[-1].astype(int)
        edges = edges.assign(kind=np.where(edges.day < VAL_FROM, key % 3, 7), at=edges.day + 1.7e9)
        orders = edges.assign(target=items.id.to_numpy()[key % 3])
        return gd.from_tables(
            {FOLLOWS: edges, BUYS: orders},
            {"user": users, "item": items},
            **SPLIT,
            edge_features=["at", "kind", "weight"],
            categorical=["kind"],
            quantile=["follows.weight"],
            reverse_relations=True,
        )

    first = graph(*(tables := timed_tables()))
    second = graph(*with_another_future(*tables, VAL_FROM))
    assert first.for_training.fingerprint == second.for_training.fingerprint
    assert first.fingerprint != second.fingerprint
    assert set(multi_edges_of(first.for_training)) and len(first.for_training.relations) == 4
    assert first.for_training.feature_recipe == first.feature_recipe
    assert len(first.feature_recipe["edge_features"]["shifts"]) == 2


def test_a_relation_that_begins_after_training_is_refused():
    edges, nodes = timed_tables()
    edges["kind"] = np.where(edges.day < VAL_FROM, "old", "new")
    with pytest.raises(InputError, match="no edge of the relation 'new' before --val-from"):
        gd.from_tables(edges, nodes, **SPLIT, edge_type_column="kind")


def test_a_split_column_of_a_table_without_labels_is_refused():
    edges, nodes = shop_tables()
    nodes["item"] = nodes["item"].assign(part="train")
    with pytest.raises(InputError, match=r"--split-column names a column of .* has no labels"):
        gd.from_tables(edges, nodes, **OPTIONS | {"split_column": "item.part"})


def test_edges_are_not_reversed_into_a_relation_that_the_model_lacks():
    edges, nodes = shop_tables()
    recipe = gd.from_tables(edges, nodes, **OPTIONS).feature_recipe
    with pytest.raises(InputError, match="would add the relation 'item:rev_buys:user'"):
        gd.from_tables(edges, nodes, recipe=recipe, undirected=True)
