import numpy as np
import pytest
from scipy import sparse

from gnndask.errors import InputError
from gnndask.graph.graph import NO_SPLIT, TEST, TRAIN
from gnndask.readers.arrays import from_arrays
from gnndask.readers.load import load
from gnndask.readers.pyg import from_pyg
from gnndask.readers.scipy_matrix import from_scipy
from tests.graph.content import by_row, edges_of, labels_of, random_arrays


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i4", "u8", "f2", ">f8", object, list])
def test_any_dtype_gives_the_same_graph(dtype):
    arrays = random_arrays(0) | {"x": np.arange(60).reshape(30, 2), "edge_weight": np.arange(90)}
    other = {
        k: v.tolist() if dtype is list else v.astype(int).astype(dtype) for k, v in arrays.items()
    }
    assert from_arrays(**other).fingerprint == from_arrays(**arrays).fingerprint


def test_the_node_count_comes_from_the_nodes():
    for nodes in ({"x": [[1], [2], [3]]}, {"y": [0, 1, 0]}, {"num_nodes": 3}, {"ids": [9, 8, 7]}):
        assert from_arrays([[0], [1]], **nodes).nodes == 3


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        *(([0, missing, 1], ["0", None, "1"]) for missing in (-1, np.nan, None, "")),
        ([[10], [9], [10]], ["10", "9", "10"]),
        (["1", "NA", "1.0"], ["1", None, "1"]),
        (["EU", "NA", "=1+1"], ["EU", "NA", "=1+1"]),
        (["\u00e9", "e\u0301", "e"], ["\u00e9", "\u00e9", "e"]),
        ([True, False, True], ["True", "False", "True"]),
        ([[0, 1], [0, 0], [1, 0]], ["1", None, "0"]),
    ],
)
def test_labels(y, expected):
    graph = from_arrays([[1], [0]], y=y)
    assert labels_of(graph) == expected
    assert len(graph.class_names) == len(set(expected) - {None})


def test_numbered_classes_are_in_numeric_order_and_can_be_named():
    assert from_arrays([], y=[10, 9, 2]).class_names == ("2", "9", "10")
    assert labels_of(from_arrays([], y=[2, -1, 0], class_names=["a", "b", "c"])) == ["c", None, "a"]


@pytest.mark.parametrize("transpose", [False, True])
def test_several_splits_may_share_a_test_mask(transpose):
    train = np.array([[1, 0], [0, 1], [0, 0]])
    graph = from_arrays(
        [], y=[0, 1, 0], train_mask=train.T if transpose else train, test_mask=[0, 0, 1]
    )
    assert by_row(graph, graph.splits).tolist() == [
        [TRAIN, NO_SPLIT],
        [NO_SPLIT, TRAIN],
        [TEST, TEST],
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_weight": [1, -2]}, "-2 in row 1"),
        ({"edge_weight": [np.nan, 1]}, "nan in row 0"),
        ({"edge_weight": [1]}, "for 2 edges"),
        ({"edge_index": [[0, 3, -1], [1, 1, 1]]}, r"edge 1 goes from 3 .*\(2 such edges\)"),
        ({"edge_index": [[0.5], [1]]}, "edge 0 goes from 0.5"),
        ({"edge_index": [[np.nan], [1]]}, "edge 0 goes from nan"),
        ({"edge_index": [0, 1, 2]}, "should be .2, edges."),
        ({"edge_index": [[0, 1], [1]]}, "rows of one length"),
        ({"x": [[1, 2], [3, "a"], [5, 6]]}, "'a' in row 1, column 1"),
        ({"x": np.ones((3, 2), complex)}, "not real numbers"),
        ({"x": np.ones((4, 2))}, "x has 4, y has 3"),
        ({"y": [0, 0.5, 1], "task": "classes"}, "0.5 in row 1"),
        ({"y": [0, 1, -100]}, "-100 in row 2"),
        ({"y": [[1, 0], [1, 1], [0, 1]], "task": "classes"}, "row 1 is not one-hot"),
        ({"class_names": ["only"]}, "holds the label 1"),
        ({"ids": ["a", "b", "a"]}, "'a' more than once"),
        ({"train_mask": [0, 2]}, "True or False for each of the 3 nodes"),
        (
            {"train_mask": [1, 1, 0], "test_mask": [0, 1, 1]},
            "node 1 is in both the train and the test",
        ),
    ],
)
def test_refusals(change, message):
    with pytest.raises(InputError, match=message):
        from_arrays(**{"edge_index": [[0, 1], [1, 2]], "y": [0, 1, 0]} | change)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.lil_array, np.array])
def test_from_scipy_reads_rows_as_sources(form):
    graph = from_scipy(form(np.array([[0, 2, 0], [0, 1, 0], [0, 0, 0]])))
    assert (graph.nodes, edges_of(graph)) == (3, {(0, 1): 2, (1, 1): 1})
    with pytest.raises(InputError, match="square"):
        from_scipy(form(np.ones((2, 3))))


def test_from_pyg_reads_data_and_any_tensor():
    torch = pytest.importorskip("torch")
    pyg = pytest.importorskip("torch_geometric.data")
    arrays = random_arrays(0) | {"x": np.eye(30, dtype=np.float32), "edge_weight": np.arange(90)}
    data = pyg.Data(**{name: torch.tensor(array) for name, array in arrays.items()})
    x = data.x
    for data.x in (x, x.bfloat16().requires_grad_(), x.to_sparse()):
        assert from_pyg(data).fingerprint == from_arrays(**arrays).fingerprint
    with pytest.raises(InputError, match="one Data object"):
        from_pyg(pyg.HeteroData())


def test_neighbours_beat_features_alone_on_the_demo():
    graph = load("demo")
    edges = (np.ones(graph.edges), graph.incoming.neighbours, graph.incoming.offsets)
    adjacency = sparse.csr_array(edges, (graph.nodes,) * 2) + sparse.eye_array(graph.nodes)
    mean = adjacency / adjacency.sum(axis=1)[:, None]
    train, test = (graph.splits[:, 0] == split for split in (TRAIN, TEST))

    def accuracy(x):
        weights = np.linalg.lstsq(x[train], np.eye(6)[graph.labels[train]])[0]
        return np.mean((x[test] @ weights).argmax(axis=1) == graph.labels[test])

    assert accuracy(graph.features) < 0.6
    assert accuracy(mean @ (mean @ graph.features)) > 0.85
