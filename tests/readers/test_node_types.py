"""Typed nodes: each type's own features, and finding a model's types in another graph."""

import numpy as np
import pytest
from scipy.sparse import csr_array, issparse

import gnndask as gd
from gnndask.errors import InputError
from gnndask.graph.kinds import NodeType
from gnndask.graph.store import write_store
from gnndask.readers.load import fit_to_recipe, read_raw
from gnndask.readers.tables.roles import TableOptions
from tests.graph.content import assert_sound, by_row, edges_of, labels_of

EDGES = [[0], [1]]
HEADER = "id,kind,age,shared,colour,size\n"
ROWS = ["a,user,10,1,,", 'b,item,,2,red,"[1, 2]"', "c,user,30,3,,NA", "d,tag,,,,"]
ROWS += ['e,item,NaN,6,blue,"[3, 2]"']
TABLE = HEADER + "\n".join(ROWS)
OPTIONS = {"type_column": "kind", "categorical": ["colour"], "standardize": True}


def seen_by_a_model(graph):
    """Each input row's type and own features. All its other features must be zero."""
    assert_sound(graph)
    assert graph.types.dtype == np.uint8
    rows = []
    for code, row in zip(by_row(graph, graph.types), by_row(graph, graph.features), strict=True):
        kind = graph.node_types[code]
        assert not np.delete(row, kind.columns).any()
        rows.append((kind.name, row[list(kind.columns)].tolist()))
    return rows


def test_one_matrix_is_every_types_and_integers_sort_by_value():
    graph = gd.from_arrays(EDGES, [[1, 2], [3, 4], [5, 6]], node_type=[10, 2.0, 10])
    assert graph.node_types == (NodeType("2", (0, 1)), NodeType("10", (0, 1)))
    assert seen_by_a_model(graph) == [("10", [1, 2]), ("2", [3, 4]), ("10", [5, 6])]


def test_without_features_every_type_has_the_degrees():
    graph = gd.from_arrays(EDGES, node_type=["q", "p"])
    assert {kind.columns for kind in graph.node_types} == {tuple(range(16))}
    other = gd.from_arrays(EDGES, [1, 2], node_type=["q", "q"], recipe=graph.feature_recipe)
    assert (other.node_types, other.types.tolist()) == (graph.node_types, [1, 1])


@pytest.mark.parametrize("seed", range(6))
def test_any_of_a_models_types_get_its_order_and_columns(seed, tmp_path):
    random = np.random.default_rng(seed)
    widths = dict(zip("pqrs", random.permutation([0, 1, 3, 70]), strict=True))

    def graph_of(names, **options):
        types = random.permutation(np.repeat(names, 3)).tolist()
        x = {name: random.integers(9, size=(3, widths[name])) for name in names}
        x = {name: rows * (random.random(rows.shape) < 0.2) for name, rows in x.items()}
        own = {name: iter(rows.tolist()) for name, rows in x.items()}
        expected = [(name, next(own[name]) or [1]) for name in types]
        x = {name: csr_array(rows) for name, rows in x.items()} if seed % 2 else x
        return gd.from_arrays(EDGES, x, node_type=types, **options), expected

    model, expected = graph_of(list("srqp"))
    assert seen_by_a_model(model) == expected and issparse(model.features)
    assert [kind.name for kind in model.node_types] == list("pqrs")
    recipe = model.feature_recipe
    for index, names in enumerate(["p", "q", "r", "s", "sq", "prs"]):
        graph, expected = graph_of(list(names), recipe=recipe)
        assert (graph.node_types, seen_by_a_model(graph)) == (model.node_types, expected)
        graph, expected = graph_of(list(names))
        graph = fit_to_recipe(write_store(graph, tmp_path / str(index)), recipe, "it")
        assert (graph.node_types, seen_by_a_model(graph)) == (model.node_types, expected)


@pytest.mark.parametrize(
    ("x", "node_type", "message"),
    [
        ({"p": [1, 2]}, None, "needs node_type"),
        ({"p": [1, 2]}, ["p", "q"], r"x\['p'\] has 2 rows for 1 node"),
        ({"P": [1]}, ["p", "q"], "features for 'P', but the node types are 'p', 'q'"),
        ({"p": [np.nan]}, ["q", "p"], r"'p\[0\]' holds nan in row 1"),
        ([1, 2], ["p", None], "empty in row 1"),
        ([1, 2], ["p"], "x has 2, node_type has 1"),
        (None, np.arange(65), "65 node types; the limit is 64"),
    ],
)
def test_refusals(x, node_type, message):
    with pytest.raises(InputError, match=message):
        gd.from_arrays(EDGES, x, node_type=node_type)


@pytest.mark.parametrize(
    ("x", "node_type", "message"),
    [
        ({"p": [1]}, ["p", "new"], "not trained on: 'new'. It knows 'p', 'q'"),
        ({"p": [[1, 2]]}, ["p", "q"], "type 'p' has 2 features, but the model was trained on 1"),
        ({"p": [1], "q": [1]}, ["p", "q"], "type 'q' has 1 features, but .* on 0"),
        ([[1, 0], [0, 1]], None, "no node types, and the model needs them"),
    ],
)
def test_a_graph_that_the_model_cannot_read(x, node_type, message):
    recipe = gd.from_arrays(EDGES, {"p": [5]}, node_type=["p", "q"]).feature_recipe
    with pytest.raises(InputError, match=message):
        gd.from_arrays(EDGES, x, node_type=node_type, recipe=recipe)
    with pytest.raises(InputError, match=message):
        fit_to_recipe(gd.from_arrays(EDGES, x, node_type=node_type), recipe, "it")


def test_a_model_without_types_ignores_them_unless_they_have_their_own_features():
    recipe = gd.from_arrays(EDGES, np.eye(2)).feature_recipe
    assert gd.from_arrays(EDGES, np.eye(2), node_type=[0, 1], recipe=recipe).types is None
    with pytest.raises(InputError, match="trained without types"):
        gd.from_arrays(EDGES, {0: [1], 1: [1]}, node_type=[0, 1], recipe=recipe)


def test_a_types_columns_are_those_it_fills_and_are_fitted_on_its_nodes(read):
    graph = read(TABLE, **OPTIONS)
    shared = (np.array([1, 2, 3, 6]) - 3) / np.std([1, 2, 3, 6])
    expected = [
        ("user", [-1, shared[0]]),
        ("item", [shared[1], 0, 1, -1, 0]),
        ("user", [1, shared[2]]),
        ("tag", [1]),
        ("item", [shared[3], 1, 0, 1, 0]),
    ]
    assert seen_by_a_model(graph) == [(name, pytest.approx(row)) for name, row in expected]
    assert graph.feature_names[-1] == "constant" and "none: 'tag'" in " ".join(graph.notes)
    backwards = read(HEADER + "\n".join(ROWS[::-1]), **OPTIONS)
    assert backwards.feature_recipe == graph.feature_recipe


def test_a_table_that_several_threads_read_keeps_its_rows_apart(tmp_path):
    rows = range(260_000)  # DuckDB gives a thread 122,880 at a time
    lines = (f"{row},p,{row},,0.5\n" if row % 3 else f"{row},q,,1,\n" for row in rows)
    (tmp_path / "nodes.csv").write_text("id,kind,f,g,y\n" + "".join(lines))
    (tmp_path / "edges.csv").write_text("source,target\n0,1\n")
    raw = read_raw(tmp_path, TableOptions(type_column="kind"))
    assert raw.node_types == (NodeType("p", (0,)), NodeType("q", (1,)))
    assert np.array_equal(raw.features[:, 0], np.where(raw.types, 0, rows))
    assert np.array_equal(raw.labels.codes == 0, raw.types == 0)


def test_frames_give_the_same_types(read):
    pandas = pytest.importorskip("pandas")
    nodes = {"id": list("abc"), "kind": [8, 1, 8], "f": [1, None, 2], "v": [None, [3.0, 4], None]}
    edges = pandas.DataFrame({"source": ["a"], "target": ["b"]})
    graph = gd.from_tables(edges, pandas.DataFrame(nodes), type_column="kind")
    assert seen_by_a_model(graph) == [("8", [1]), ("1", [3, 4]), ("8", [2])]


def test_new_tables_need_only_the_columns_of_their_own_types(read):
    model = read(TABLE, **OPTIONS, missing="refuse")
    recipe = model.feature_recipe
    assert read(TABLE, recipe=recipe).fingerprint == model.fingerprint
    graph = read("Kind,shared,id,age\nuser,3,a,40\ntag,9,b,\n", recipe=recipe)
    assert graph.node_types == model.node_types
    assert seen_by_a_model(graph) == [("user", [2, 0]), ("tag", [1])]
    for nodes, message in [
        ("id,kind,shared\na,user,1\nb,tag,\n", "no column 'age'"),
        ("id,kind,age,shared\na,user,,1\nb,tag,,\n", "'age' is empty.*the type 'user'"),
        ("id,kind\na,tag\nb,shop\n", "not trained on: 'shop'"),
        ("id,age\na,1\nb,2\n", "--type-column"),
    ]:
        with pytest.raises(InputError, match=message):
            read(nodes, recipe=recipe)


def test_a_prepared_table_is_matched_by_its_column_names(read):
    recipe = read("id,kind,f,g\na,p,1,\nb,q,,2\n", type_column="kind").feature_recipe
    graph = fit_to_recipe(read("id,kind,g\na,q,3\nb,q,4\n", type_column=1), recipe, "it")
    assert by_row(graph, graph.features).tolist() == [[0, 3], [0, 4]]
    with pytest.raises(InputError, match="starting at column 'g'"):
        fit_to_recipe(read("id,kind,f\na,q,3\nb,q,4\n", type_column=1), recipe, "it")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id,kind,f\na,p,1\nb,p,\nc,q,\n", r"data row 2.*'f' is empty.*type 'p' \(1 such row"),
        ("id,kind,f\na,p,1\nb,,2\n", "'kind' is empty in .*data row 2"),
    ],
)
def test_other_empty_cells_are_refused(read, nodes, message):
    with pytest.raises(InputError, match=message):
        read(nodes, type_column="kind", missing="refuse")


def test_hetero_data_agrees_with_pygs_own_flattening():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    data = pyg.HeteroData()
    data["paper"].x, data["paper"].y = torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([1, 0])
    data["paper"].train_mask = torch.tensor([True, False])
    data["author"].x = torch.tensor([[5.0], [6], [7]])
    data["author", "writes", "paper"].edge_index = torch.tensor([[2, 0], [0, 1]])
    data["paper", "cites", "paper"].edge_index = torch.tensor([[0], [1]])
    graph, flat = gd.from_pyg(data), gd.from_pyg(data.to_homogeneous())
    assert seen_by_a_model(graph)[1:3] == [("paper", [3, 4]), ("author", [5])]
    assert list(graph.ids)[1:3] == ["paper:1", "author:0"]
    assert (edges_of(graph), labels_of(graph)) == (edges_of(flat), labels_of(flat))
    for name in ("types", "splits"):
        assert np.array_equal(*(by_row(g, getattr(g, name)) for g in (graph, flat)))
    data["paper", "cites", "paper"].edge_index = torch.tensor([[0], [2]])
    with pytest.raises(InputError, match=r"cites.* edge 0 goes from 0 to 2"):
        gd.from_pyg(data)
