"""Graphs as NetworkX, SciPy and Polars hold and save them."""

import gzip

import networkx
import numpy as np
import pytest
from scipy import io, sparse

import gnndask as gd
from gnndask.errors import InputError
from tests.graph.content import EXAMPLE, by_row, content, edges_of, labels_of, random_arrays
from tests.readers import writers


def entries(matrix):
    return {ends: float(weight) for ends, weight in sparse.dok_array(matrix).items()}


@pytest.mark.parametrize(
    "kind", [networkx.Graph, networkx.DiGraph, networkx.MultiGraph, networkx.MultiDiGraph]
)
def test_networkx_graphs_have_the_edges_of_their_matrix(kind):
    graph = kind()
    graph.add_nodes_from([(7, 1), "b", 3, "lone"])
    graph.add_edges_from([("b", 3, {"weight": 2.5}), (3, "b"), ((7, 1), 3), (3, 3), ("b", 3)])
    found = gd.from_networkx(graph)
    assert edges_of(found) == entries(networkx.to_scipy_sparse_array(graph))
    assert list(found.ids) == ["(7, 1)", "b", "3", "lone"]


def test_attributes_are_columns():
    graph = networkx.Graph()
    graph.add_node(5, x=np.float32([1, 2]), age=30, club="red", id="five")
    graph.add_node(9, x=(3, np.float64(4)), club="blue")
    found = gd.from_networkx(graph, label="club")
    assert (found.ids.tolist(), labels_of(found), found.edges) == ([5, 9], ["red", "blue"], 0)
    assert by_row(found, found.features).tolist() == [[1, 2, 30, 0], [3, 4, 30, 1]]
    with pytest.raises(InputError, match="a NetworkX graph, not dict"):
        gd.from_networkx({})


@pytest.mark.parametrize("name", ["g.graphml", "g.gexf"])
def test_a_cut_xml_file_is_refused(name, tmp_path):
    path = writers.network_file(tmp_path, random_arrays(0), name)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"Cannot read the G.*line"):
        gd.load(path)


def test_graphml_defaults_apply(tmp_path):
    (tmp_path / "g.graphml").write_text(
        """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
        <key id="k" for="node" attr.name="size" attr.type="double"><default>4</default></key>
        <graph edgedefault="undirected"><node id="a"><data key="k">1</data></node><node id="b"/>
        <edge source="a" target="b"/></graph></graphml>"""
    )
    graph = gd.load(tmp_path / "g.graphml")
    assert (by_row(graph, graph.features).tolist(), graph.edges) == ([[1], [4]], 2)


@pytest.mark.parametrize("form", ["general", "symmetric", "pattern", "dense", "packed", "windows"])
def test_matrix_market(form, tmp_path):
    matrix = sparse.coo_array(np.random.default_rng(0).choice([0, 0, 0, 0.3, 2], (9, 9)))
    matrix = matrix + matrix.T if form == "symmetric" else matrix
    path, field = tmp_path / "g.mtx", "pattern" if form == "pattern" else None
    symmetry = "symmetric" if form == "symmetric" else "general"
    io.mmwrite(path, matrix.toarray() if form == "dense" else matrix, "", field, None, symmetry)
    text = path.read_bytes()
    if form == "packed":
        (path := tmp_path / "g.mtx.gz").write_bytes(gzip.compress(text))
    elif form == "windows":
        path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    expected = entries(matrix != 0 if field else matrix.astype(np.float32))
    assert edges_of(gd.load(path)) == expected
    (tmp_path / "nodes.csv").write_text("id\n" + "\n".join("abcdefghi"))
    assert edges_of(gd.from_tables(path, tmp_path / "nodes.csv")) == expected


@pytest.mark.parametrize(
    ("nodes", "body", "message"),
    [
        ("1 2 3", "3 3 2\n1 2 1\n", "Matrix Market file .*[Tt]runcated"),
        ("1 2 3", "3 3 1\n1 4 1\n", "Matrix Market file .*out of bounds"),
        ("1 2 3", f"3 3 {10**14}\n", "needs at least"),
        ("1 2 3", "3 2 1\n1 2 1\n", "square"),
        ("1 2 3", "3 3 1\n1 2 -1\n", "not negative"),
        ("1 2", "3 3 1\n1 2 1\n", "has 3 rows"),
        ("2 1 3", "3 3 1\n1 2 1\n", "Sort the table"),
    ],
)
def test_matrix_market_refusals(nodes, body, message, read):
    header = "%%MatrixMarket matrix coordinate real general\n"
    with pytest.raises(InputError, match=message):
        read("id\n" + nodes.replace(" ", "\n"), header + body)


def test_matlab_files_as_they_are_published(tmp_path):
    ring, path = sparse.csc_array(np.roll(np.eye(3), 1, axis=1)), tmp_path / "g.mat"
    io.savemat(path, {"Problem": {"A": ring, "title": "A ring"}})
    assert edges_of(gd.load(path)) == entries(ring)
    io.savemat(path, {"network": ring, "group": sparse.csc_array([[1.0, 1], [0, 1], [1, 0]])})
    assert gd.load(path).task == "multi-label"
    io.savemat(path, {"A": ring.toarray(), "label": np.array(["cat", "dog", "cat"], object)})
    assert labels_of(gd.load(path)) == ["cat", "dog", "cat"]

    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut off"):
        gd.load(path)
    for variables, message in (({"B": ring}, "holds 'B'"), ({"A": ring, "W": ring}, "Keep one")):
        io.savemat(path, variables)
        with pytest.raises(InputError, match=message):
            gd.load(path)
    path.write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    with pytest.raises(InputError, match="-v7"):
        gd.load(path)


def test_polars_frames_and_files(tmp_path):
    polars = pytest.importorskip("polars")
    edges, nodes = (polars.scan_csv(EXAMPLE / f"{name}.csv") for name in ("edges", "nodes"))
    expected = content(gd.load(EXAMPLE))
    assert content(gd.from_tables(edges, nodes.with_row_index().collect())) == expected
    nodes.with_columns(polars.col("label").cast(polars.Categorical)).sink_parquet(tmp_path / "n")
    assert content(gd.from_tables(edges.collect(), tmp_path / "n")) == expected
