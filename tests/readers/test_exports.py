"""Tables as other tools export them give the right graph, or a refusal that names the cause."""

import duckdb
import numpy as np
import pytest
from scipy import sparse

import gnndask as gd
from gnndask.errors import InputError
from tests.graph.content import by_row, edges_of, labels_of

SIZE = 12
RING = [(node, node % SIZE + 1) for node in range(1, SIZE + 1)]  # ids count from 1
RING_ROWS = {(u - 1, v - 1): 1 for u, v in RING}


def lines(header, form, items=RING):
    return header + "".join(form.format(*item, at) + "\n" for at, item in enumerate(items, 1))


NODES = lines("id,size,label\n", "{0},{1},{2}", [(u, u * u % 7, "ab"[u % 2]) for u, _ in RING])
EDGES = lines("source,target\n", "{0},{1}")


def notes_of(graph):
    return " ".join(graph.notes)


@pytest.mark.parametrize(
    "edges",
    [
        lines(":START_ID,grade:int,:END_ID,:TYPE\n", "{0},2,{1},KNOWS"),
        lines("edge_id,payer,payee,amount\n", "{2},{0},{1},3"),
        lines("id,payer,payee\n", "{2},{0},{1}"),
        lines("payer,amount,payee\n", "{0},3,{1}"),
        lines('"payer" "payee"\n', '"{2}" {0} {1}'),  # R's write.table
        lines('"payer" "payee" "note"\n', '"{2}" {0} {1} "say \\"hi\\", ok"'),
        lines('"","payer","payee"\n', '"{2}",{0},{1}'),  # R's write.csv
        lines("0,1\n", "{0},{1}"),  # pandas, with unnamed columns
        lines("", "{0} {1} {{}}"),  # NetworkX
        lines("", "{0} {1} {{'colour': 'dark red'}}"),
    ],
)
def test_the_ends_are_found_among_other_columns(edges, read):
    assert edges_of(read(NODES, edges)) == RING_ROWS


MATRIX = np.roll(np.eye(SIZE, dtype=int), 1, axis=1)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("\n".join(",".join(map(str, row)) for row in MATRIX), "adjacency matrix"),
        ("\n".join(" ".join(map(str, row)) for row in zip(*RING, strict=True)), "edge_index"),
        (lines("1 2 7 9\n", "{0} {1}", RING[1:]), "adjacency list"),
        (lines("12 12\n", "{0} {1}"), "numbers of nodes and edges"),
        (lines("payer,broker,payee\n", "{0},{2},{1}"), "could each be an end.*--source"),
        ('{"nodes": [], "links": []}', "JSON"),
        ("*Vertices 12\n*Arcs\n1 2\n", "Pajek"),
        (EDGES + '"3,4\n4,5\n', "quote"),
        (EDGES + "1,2\n" * 300 + '"3,4\n' + "4,5\n" * 600_000, "quote"),
        (lines("payer\tpayee\n", "{2}\t{0}\t{1}"), "row.names = FALSE"),
        (lines("# NetworkX\n", "{0} 1\n{1} {{}}"), "adjacency list in several lines"),
    ],
    ids=range(11),
)
def test_what_is_no_list_of_edges_is_refused(edges, message, read):
    with pytest.raises(InputError, match=message):
        read(NODES, edges)


def test_networkx_weights_are_read(read):
    graph = read(NODES, "1 2 {'weight': 4, 'kind': 'a, b'}\n2 3 {}\n")
    assert edges_of(graph) == {(0, 1): 4, (1, 2): 1}


def test_gephis_undirected_edges_go_both_ways_and_its_labels_are_names(read):
    nodes = lines("Id,Label,team\n", "{0},Name {0},red")
    edges = "Source,Target,Type,Id\n1,2,Undirected,1\n2,3,Directed,2\n"
    graph = read(nodes, edges)
    assert set(edges_of(graph)) == {(0, 1), (1, 0), (1, 2)}
    assert graph.class_names == () and "display name" in notes_of(graph)
    assert len(read(nodes, edges, label="Label").class_names) == SIZE


def test_an_id_that_r_wrote_as_a_float_is_pointed_out(read):
    with pytest.raises(InputError, match=r"'1e\+05'.*'100000'"):
        read("id\n99999\n100000\n", "from,to\n99999,1e+05\n", drop_unknown_edges=True)


def test_a_long_cell_and_an_escaped_quote_are_read(read):
    nodes = f'id,text,label\na,{"x" * 200_000},p\nb,"a \\"b\\" c",q\n'
    assert labels_of(read(nodes)) == ["p", "q"]


@pytest.mark.parametrize("name", ["__null_dask_index__", "__index_level_0__", "Unnamed: 0", "X"])
def test_a_saved_row_number_is_no_feature(name, read):
    nodes = lines(f"id,{name},size,label\n", "{0},{2},{1},a", [(u, u % 5) for u, _ in RING])
    assert read(nodes, EDGES).feature_names == ("size",)


def test_a_folder_that_dask_wrote_leaks_no_index(tmp_path):
    pandas, frames = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    for name, text in (("nodes", NODES), ("edges", EDGES)):
        (tmp_path / "table").write_text(text)
        frame = frames.from_pandas(pandas.read_csv(tmp_path / "table"), npartitions=11)
        frame.to_parquet(tmp_path / name, compute_kwargs={"scheduler": "sync"})
    graph = gd.load(tmp_path)
    assert (graph.feature_names, edges_of(graph)) == (("size",), RING_ROWS)


def test_a_frames_integer_index_is_the_id_where_no_column_can_be():
    pandas = pytest.importorskip("pandas")
    nodes = pandas.DataFrame({"a": [0.5, 1.5, 2.5], "label": [0, 1, 0]}, index=[5, 17, 23])
    graph = gd.from_tables(pandas.DataFrame({"source": [5], "target": [23]}), nodes)
    assert (graph.ids.tolist(), graph.feature_names) == ([5, 17, 23], ("a",))


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize("pattern", ["", "/*/*"])
def test_a_split_in_the_names_of_folders_is_kept(form, pattern, tmp_path):
    (tmp_path / "edges.csv").write_text(EDGES)
    duckdb.connect().execute(
        f"""COPY (SELECT id, id % 2 AS label, ['train', 'val', 'test'][id % 3 + 1] AS split
        FROM range(1, 13) t(id)) TO '{tmp_path}/parts' (FORMAT {form}, PARTITION_BY (split))"""
    )
    graph = gd.from_tables(tmp_path / "edges.csv", f"{tmp_path}/parts{pattern}")
    splits = by_row(graph, graph.splits)[:, 0].tolist()
    assert splits == [int(name) % 3 for name in graph.ids]


def test_sparks_folder_of_parts_is_a_table(tmp_path):
    (tmp_path / "nodes.csv").write_text(NODES)
    (folder := tmp_path / "edges.csv").mkdir()
    parts = {"part-0.csv": RING[:5], "part-1.csv": [], "part-2.csv": RING[5:], "_SUCCESS": []}
    for name, edges in parts.items():
        (folder / name).write_text(lines("", "{0},{1}", edges))
    assert edges_of(gd.load(tmp_path)) == RING_ROWS


def test_a_split_is_found_by_its_values(read):
    graph = read("id,part,label\na,train,x\nb,test,y\n")
    assert by_row(graph, graph.splits)[:, 0].tolist() == [0, 2]


def test_placeholders_are_no_classes(read):
    nodes = "id,class\na,1\nb,2\nc,unknown\n"
    assert labels_of(read(nodes)) == ["1", "2", None]
    assert labels_of(read(nodes, unlabelled=[])) == ["1", "2", "unknown"]
    words = "id,class\na,cat\nb,Unknown\nc,-999\n"
    assert "--unlabelled" in notes_of(read(words))
    assert labels_of(read(words, unlabelled=["unknown", -999])) == ["cat", None, None]


def test_amounts_are_no_classes_unless_the_user_says_so(read):
    nodes = lines("id,label\n", "{0},{1}00")
    with pytest.raises(InputError, match="--task regression"):
        read(nodes, EDGES)
    assert len(read(nodes, EDGES, task="classes").class_names) == SIZE


def test_masked_labels_are_unknown_and_minus_one_is_explained():
    edges = [[0, 1], [1, 2]]
    masked = gd.from_arrays(edges, y=np.ma.masked_array([0, 1, 1], [0, 0, 1]))
    assert labels_of(masked) == ["0", "1", None]
    assert "-1, which means no label" in notes_of(gd.from_arrays(edges, y=[-1, 1, 1]))


def test_load_points_an_object_to_its_function():
    with pytest.raises(InputError, match="from_scipy"):
        gd.load(sparse.eye_array(4))


def test_a_graph_shows_its_size_and_no_array(read):
    expected = "<Graph: 12 nodes, 12 edges (directed), 1 feature, 2 classes>"
    assert repr(read(NODES, EDGES)) == expected


def test_the_two_directions_of_an_edge_can_be_added_up(read):
    nodes, edges = "id\na\nb\nc\n", "u,v,weight\na,b,100\nb,a,60\nb,c,5\n"
    larger = read(nodes, edges, undirected=True)
    assert edges_of(larger)[1, 0] == 100 and "--undirected-weights sum" in notes_of(larger)
    added = read(nodes, edges, undirected=True, undirected_weights="sum")
    assert edges_of(added) == {(0, 1): 160, (1, 0): 160, (1, 2): 5, (2, 1): 5}
    assert edges_of(read(nodes, edges, recipe=added.feature_recipe)) == edges_of(added)


def test_a_type_column_changes_the_edges_only_as_gephis_and_not_for_an_earlier_model(read):
    nodes, edges = "id,f\na,1\nb,2\n", "source,target,type\na,b,{}\n"
    assert read(nodes, edges.format("mutual")).edges == 1
    recipe = read(nodes, "source,target\na,b\n").feature_recipe
    assert read(nodes, edges.format("Undirected"), recipe=recipe).edges == 1
    recipe = read(nodes, edges.format("Directed")).feature_recipe
    assert read(nodes, edges.format("Undirected"), recipe=recipe).edges == 2


def test_a_first_column_named_id_is_an_end_where_no_other_pair_could_be(read):
    nodes = "id,FEA1\na,1\nb,2\nc,4\n"
    graph = read(nodes, "id,friend,since\na,b,2019\nb,c,2020\nc,b,2021\n")
    assert edges_of(graph) == edges_of(read(nodes, "source,target\na,b\nb,c\nc,b\n"))
    assert read("FEA1,id\n1,a\n2,b\n").feature_names == ("FEA1",)
