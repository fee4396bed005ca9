"""Columns, their roles, features and recipes. How files are saved is in test_table_files.py."""

import json

import numpy as np
import pytest

from gnndask import from_tables
from gnndask.errors import InputError
from gnndask.graph.graph import NO_SPLIT, TEST, TRAIN, VAL
from gnndask.graph.store import write_store
from gnndask.readers.load import load
from tests.graph.content import EXAMPLE, by_row, content, edges_of, labels_of

EDGES = "source,target\na,b\n"


def features_of(graph):
    return by_row(graph, graph.features).tolist()


def test_ids_come_back_exactly_as_written(read):
    ids = ["007", "7", "7.0", "1e3", "2024-01-02", "NA", "null", "NaN", "5", str(10**12)]
    ids += ["=1+1", "<b>", "#tag", "it's", "a b", "é", "'; DROP TABLE ids; --"]
    edges = "source,target\n" + "".join(f"{name},007\n" for name in ids[1:])
    graph = read("id,label\n" + "".join(f"{name},x\n" for name in ids), edges)
    assert list(graph.ids) == ids
    assert set(edges_of(graph)) == {(row, 0) for row in range(1, len(ids))}


def test_column_and_file_names_stay_text(tmp_path):
    (folder := tmp_path / "it's [1] a=b").mkdir()
    (folder / "nodes.csv").write_text('id,"x""); DROP TABLE nodes; --",$1\na,1,2\nb,3,4\n')
    (folder / "edges.csv").write_text(EDGES)
    assert load(folder).feature_names == ('x"); DROP TABLE nodes; --', "$1")


def test_labels_and_splits_as_people_spell_them(read):
    graph = read(
        "id,label,split\na,0,Train\nb,,\nc,1,valid\nd,1,VALIDATION\ne,0, test\nf,-1,None\n"
    )
    assert labels_of(graph) == ["0", None, "1", "1", "0", None]
    assert list(by_row(graph, graph.splits)[:, 0]) == [TRAIN, NO_SPLIT, VAL, VAL, TEST, NO_SPLIT]


def test_masks_are_a_split_and_never_features(read):
    graph = read("id,f,y,train_mask,test_mask\na,5,0,True,False\nb,6,1,0,1\n")
    assert graph.feature_names == ("f",)
    assert list(by_row(graph, graph.splits)[:, 0]) == [TRAIN, TEST]


def test_ids_labels_and_row_numbers_are_never_features_by_default(read):
    nodes = ",key,id,label,team,f,note\n0,a,1,0,1,0.5,fine\n1,b,2,1,0,1.5,poor\n"
    graph = read(nodes, id="key", label="team")
    assert graph.feature_names == ("f",)
    assert "'note'" in " ".join(graph.notes)
    assert read(nodes, id="key", label="team", features=["id", 5]).feature_names == ("id", "f")


def test_columns_by_position_without_a_header(read):
    graph = read(
        "0.5 a red\n1.5 b blue\n", "2.5 b a\n", id=1, label=-1, source=1, target=2, weight=0
    )
    assert (edges_of(graph), labels_of(graph)) == ({(1, 0): 2.5}, ["red", "blue"])
    assert features_of(graph) == [[0.5], [1.5]]


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("a,b\nb,c\n", {(0, 1): 1, (1, 2): 1}),
        ("payer,payee\nb,c\n", {(1, 2): 1}),
        ("Target,Source\nb,c\n", {(2, 1): 1}),
        (",payer,payee\n0,b,c\n", {(1, 2): 1}),
        ("a,b,\nb,c,2\nc,a,3\n", {(0, 1): 1, (1, 2): 1, (2, 0): 1}),
        ("a,b,NA\nb,c,2\nc,a,3\n", {(0, 1): 1, (1, 2): 1, (2, 0): 1}),
        ("src;dst;weight\na;b;0,5\na;b;1,250\n", {(0, 1): 1.75}),
        ("# Directed graph\n# FromNodeId\tToNodeId\na\tb\n# more\nb\tc\n", {(0, 1): 1, (1, 2): 1}),
        ("% a list\n  a   b\n\n b\tc \n# the end\n", {(0, 1): 1, (1, 2): 1}),
        ("source,target\n", {}),
    ],
)
def test_edge_tables(edges, expected, read):
    assert edges_of(read("id\na\nb\nc\n", edges)) == expected


def test_a_node_named_like_a_column_is_still_a_node(read):
    graph = read("a,1,set\nb,2,x\nfrom,3,x\nto,4,x\n", "a b\nfrom to\nb a\n")
    assert set(edges_of(graph)) == {(0, 1), (2, 3), (1, 0)}


def test_many_rows_keep_their_order(read):
    """More rows than DuckDB handles in one piece."""
    rows = np.arange(300_000)
    nodes = "id,f,g,pair,label\n" + "".join(f"n{r},{r},{-r},[{r}],{r % 7}\n" for r in rows.tolist())
    graph = read(nodes, "n299999,n5\n")
    assert np.array_equal(by_row(graph, graph.features), np.column_stack([rows, -rows, rows]))
    assert np.array_equal(by_row(graph, graph.labels), rows % 7)
    assert list(graph.ids) == [f"n{row}" for row in rows.tolist()]
    assert set(edges_of(graph)) == {(299_999, 5)}


def test_unknown_edges_are_dropped_on_request(read):
    graph = read("id\na\nb\n", "u,v,weight\na,x,1\nb,a,2\ny,b,3\n", drop_unknown_edges=True)
    assert edges_of(graph) == {(1, 0): 2}
    assert "Dropped 2 edges" in " ".join(graph.notes)


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ("id\na\nb\n", EDGES + "b,x\ny,a\n", r"edges.csv, data row 2: the target 'x' .*2 such"),
        ("id\na\nb\n", "a,x\na,b\n", "data row 1: the target 'x'"),
        ("id\na\nb\nb\na\n", EDGES, r"nodes.csv, data row 3 \(node 'b'\).*2 repeated ids"),
        ("id,f\na,1\n,2\n", EDGES, "data row 2 .* is empty"),
        ("id\na\nb\n", "u,v,weight\na,b,1\nb,a,-2\n", "data row 2: .* -2, .* negative"),
        ("id\na\nb\n", "u,v,weight\na,b,heavy\n", "data row 1: weight column .*'heavy'"),
        ("id\na\nb\n", EDGES + "b\n", "data row 2 does not have the table's 2 cells"),
        ("id\na\nb\n", EDGES + "b,a,a\n", "data row 2 does not have the table's 2 cells"),
        ("id,f,label\na,1,x\nb,2", EDGES, "data row 2 .* cut off"),
        ("id,label,split\na,,train\nb,x,\n", EDGES, "node 'a' is marked for training"),
        ("id,label,split\na,x,train\nb,x,2\n", EDGES, "data row 2 .* holds '2'"),
        ("id,y,train,test\na,0,1,1\nb,1,0,0\n", EDGES, "node 'a'.* both the train and the test"),
        ("id,label\na,1\nb,-2\n", EDGES, "-2 in .*data row 2.*--task regression"),
        ("id,label,class\na,x,y\nb,x,y\n", EDGES, "Choose one with --label"),
        ("id,f,f\na,1,2\nb,1,2\n", EDGES, "2 columns named 'f'"),
        ("name,team\na,x\nb,y\n", EDGES, "may be a header or a node"),
        ("a,oops,1\nb,2,3\nc,4,5\n", EDGES, "data row 1 .*'oops'"),
        *(
            (f"id;f\na;1\nb;{cell}\n", EDGES, r"data row 2 \(node 'b'\): feature column 'f'")
            for cell in ("inf", "1e39", "abc", "$5", "1.234,5")
        ),
        ("id;f\na;1,234\nb;12\n", EDGES, "decimals or thousands"),
        ("id;f;g\na;1,5;1.234\nb;2;3\n", EDGES, "'1.234', while other numbers"),
        ("id,f\na,5%\nb,7%\n", EDGES, "holds '5%'"),
        ('id,f\na,"[1, 2]"\nb,[3]\n', EDGES, "data row 2 .* not a list of 2 numbers"),
    ],
)
def test_refusals(nodes, edges, message, read):
    with pytest.raises(InputError, match=message):
        read(nodes, edges)


def test_a_missing_column_is_named_with_those_there_are(read):
    with pytest.raises(InputError, match=r"'team' for --label\. Its columns are 'id', 'f'"):
        read("id,f\na,1\nb,2\n", label="team")


MIXED = 'id,size,flat,ok,pair,town\na,1,7,yes,"[0, 2]",Oslo\nb,3,7,FALSE,"[4, 2]",Bern\n'


def test_each_kind_of_feature(read):
    graph = read(MIXED, categorical=["town"])
    assert graph.feature_names == (
        "size",
        "flat",
        "ok",
        "pair[0]",
        "pair[1]",
        "town=Bern",
        "town=Oslo",
    )
    assert features_of(graph) == [[1, 7, 1, 0, 2, 0, 1], [3, 7, 0, 4, 2, 1, 0]]


def test_a_recipe_repeats_what_was_fitted(read):
    trained = read(MIXED, categorical="town", standardize=True)
    assert features_of(trained) == [[-1, 0, 1, -1, 0, 0, 1], [1, 0, 0, 1, 0, 1, 0]]
    recipe = json.loads(json.dumps(trained.feature_recipe))
    assert content(read(MIXED, recipe=recipe)) == content(trained)

    others = 'TOWN,extra,id,size,flat,ok,pair\nRome,9,a,6,8,no,"[6, 3]"\nOslo,9,b,2,7,1,"[2, 2]"\n'
    graph = read(others, recipe=recipe)
    assert features_of(graph) == [[4, 1, 0, 2, 1, 0, 0], [0, 0, 1, 0, 0, 0, 1]]
    assert "'Rome'" in " ".join(graph.notes)
    with pytest.raises(InputError, match="no column 'flat'"):
        read("id,size\na,1\nb,2\n", recipe=recipe)


def test_a_recipe_remembers_which_columns_had_which_role(read):
    nodes, edges = "f,key,team\n1,a,x\n2,b,y\n", "payee,payer,sum\na,b,3\n"
    trained = read(
        nodes, edges, id="key", label="team", source="payer", target="payee", weight="sum"
    )
    assert content(read(nodes, edges, recipe=trained.feature_recipe)) == content(trained)


def test_a_store_prepared_with_another_recipe_is_refused(read, tmp_path):
    nodes, others = "id,f\na,1\nb,2\n", "id,f\na,5\nb,9\n"
    plain, scaled = (read(nodes, standardize=choice).feature_recipe for choice in (False, True))
    write_store(read(others), tmp_path / "plain")
    write_store(read(others, standardize=True), tmp_path / "scaled")
    assert features_of(load(tmp_path / "plain", recipe=plain)) == [[5], [9]]
    for store in ("plain", "scaled"):
        with pytest.raises(InputError, match="prepared with other features"):
            load(tmp_path / store, recipe=scaled)


def test_frames_and_parquet_give_the_graph_of_the_csv_files(tmp_path):
    pandas, arrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    edges, nodes = (pandas.read_csv(EXAMPLE / f"{name}.csv") for name in ("edges", "nodes"))
    edges.to_parquet(tmp_path / "edges.parquet")
    nodes.set_index("id").to_parquet(tmp_path / "nodes.parquet")
    expected = content(load(EXAMPLE))
    assert content(load(tmp_path)) == expected
    assert content(from_tables(edges, nodes)) == expected
    assert (
        content(from_tables(edges, nodes.set_index("id").astype({"label": "category"}))) == expected
    )
    assert content(from_tables(arrow.table(edges), arrow.table(nodes))) == expected


def test_typed_columns():
    pandas = pytest.importorskip("pandas")
    vectors = list(np.float32([[1, 2], [3, 4], [5, 6]]))
    nodes = pandas.DataFrame({"id": [5, 10**12, 7], "x": vectors, "y": [0, None, 1], 0: [1, 2, 3]})
    graph = from_tables(pandas.DataFrame({"u": [5.0], "v": [1e12]}), nodes)
    assert graph.ids.tolist() == [5, 10**12, 7]
    assert (edges_of(graph), labels_of(graph)) == ({(0, 1): 1}, ["0", None, "1"])
    assert features_of(graph) == [[1, 2, 1], [3, 4, 2], [5, 6, 3]]


def test_large_features_earn_a_note_until_they_are_scaled(read):
    def advice(graph):
        return [note for note in graph.notes if "--standardize" in note]

    nodes = 'id,flag,age,pair,income\na,0,30,"[1, -900]",10000\nb,1,70,"[0, 800]",70000\n'
    graph = read(nodes)
    (note,) = advice(graph)
    assert "'income' are about 50,000 in size (also large: 'pair')" in note
    assert features_of(graph)[0] == [0, 30, 1, -900, 10000]
    assert not advice(read(nodes, standardize=True))
    assert not advice(read(nodes, features=["flag", "age"], categorical="income"))
    assert not advice(read(nodes, recipe=graph.feature_recipe))


def test_empty_cells_suggest_types_and_stray_text_does_not(read):
    with pytest.raises(InputError, match=r"is empty.*--type-column"):
        read("id,kind,age\na,user,30\nb,shop,\n", missing="refuse")
    assert "--type-column" in " ".join(read("id,kind,age\na,user,30\nb,shop,\n").notes)
    with pytest.raises(InputError, match=r"holds 'old'.*--categorical\.$"):
        read("id,kind,age\na,user,30\nb,user,old\n")
