"""Multi-label and regression targets, from arrays, files and tables."""

import gzip

import numpy as np
import pytest
from scipy.sparse import eye_array

import gnndask as gd
from gnndask.errors import InputError
from gnndask.graph.graph import NO_SPLIT
from gnndask.graph.summary import summarize
from tests.graph.content import by_row, labels_of

EDGES, NAN = [[0], [1]], np.nan


def targets_of(graph):
    assert graph.targets.dtype == np.float32 and set(graph.labels) <= {0, -1}
    assert not graph.targets[graph.labels < 0].any()
    rows = zip(by_row(graph, graph.labels), by_row(graph, graph.targets).tolist(), strict=True)
    return [row if label == 0 else None for label, row in rows]


@pytest.mark.parametrize(
    ("y", "task", "found", "targets"),
    [
        ([0.5, -1, NAN], None, "regression", [[0.5], [-1], None]),
        (["0.5", "", None], None, "regression", [[0.5], None, None]),
        ([3, -1, 1e6], "regression", "regression", [[3], [-1], [1e6]]),
        ([[2, 0], [-1, -1], [NAN, NAN]], None, "regression", [[2, 0], [-1, -1], None]),
        ([[1, 1], [0, 0], [-1, -1]], None, "multi-label", [[1, 1], [0, 0], None]),
        ([[True, True], [False, True]], None, "multi-label", [[1, 1], [0, 1]]),
        ([[1, 0], [0, 0], [NAN, NAN]], "multi-label", "multi-label", [[1, 0], [0, 0], None]),
        ([1, 0, -1], "multi-label", "multi-label", [[1], [0], None]),
        (["y;x", "y", None], "multi-label", "multi-label", [[1, 1], [0, 1], None]),
    ],
)
def test_the_task_is_given_or_shown_by_the_values(y, task, found, targets):
    graph = gd.from_arrays(EDGES, y=y, task=task)
    assert (graph.task, targets_of(graph)) == (found, targets)
    assert any(f"the task to be {found}" in note for note in graph.notes) == (task is None)


def test_one_hot_rows_and_whole_numbers_are_classes_and_doubt_is_noted():
    one_hot = gd.from_arrays(EDGES, y=[[0, 1], [1, 0], [0, 0]], target_names=["p", "q"])
    assert (one_hot.task, one_hot.targets, labels_of(one_hot)) == (
        "classes",
        None,
        ["q", "p", None],
    )
    assert "--task multi-label" in " ".join(one_hot.notes)
    assert "--task regression" in " ".join(gd.from_arrays(EDGES, y=np.arange(99.0)).notes)
    assert "--task" not in " ".join(gd.from_arrays(EDGES, y=np.arange(99), task="classes").notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [[0.5, 1], [NAN, 2]], "target_names": "pq"}, "2 columns for 1 name"),
        ({"y": [[0.5, 1], [NAN, 2]], "target_names": ["p", "q"]}, "lacks 'p' in row 1.*or none"),
        ({"y": [[1, 1], [1, -1]]}, "lacks '1' in row 1.*If -1 is a value"),
        ({"y": [[1, 1], [2, 0]], "task": "multi-label"}, "holds 2 for '0' in row 1.*0 or 1"),
        ({"y": [0.5, 1e300]}, "row 1.*finite float32"),
        ({"y": [0.5, np.inf]}, "inf for '0' in row 1"),
        ({"y": ["1", "x"], "task": "regression"}, "'x' in row 1"),
        ({"y": [0.5, NAN], "train_mask": [1, 1]}, "node 1 is marked for training"),
        ({"y": [0, 1], "task": "ranking"}, "'ranking'; it should be classes"),
    ],
)
def test_refusals_of_arrays(options, message):
    with pytest.raises(InputError, match=message):
        gd.from_arrays(EDGES, **options)


@pytest.mark.parametrize("task", ["multi-label", "regression"])
def test_a_split_is_drawn_among_the_labelled_nodes(task):
    y = np.random.default_rng(0).integers(2, size=(60, 3)).astype(float)
    y[::6] = NAN
    graph = gd.from_scipy(eye_array(60, k=1), y=y, task=task, target_names=list("pqr"))
    summary = summarize(graph)
    assert summary["splits"] == [{"train": 30, "val": 10, "test": 10}]
    assert np.all(by_row(graph, graph.splits)[::6] == NO_SPLIT)
    if task == "regression":
        assert summary["targets"]["q"]["mean"] == pytest.approx(np.nanmean(y[:, 1]))
    else:
        assert summary["class_sizes"] == dict(zip("pqr", np.nansum(y, axis=0), strict=True))


def test_array_files_and_ogb_folders(tmp_path):
    np.savez(tmp_path / "g.npz", edge_index=EDGES, y=[3, 4])
    assert targets_of(gd.load(tmp_path / "g.npz", task="regression")) == [[3], [4]]
    (tmp_path / "raw").mkdir()
    for labels, task, targets in [
        ("1,1\n0,1\n0,0\n", "multi-label", [[1, 1], [0, 1], [0, 0]]),
        ("1,1\n,\n0,0\n", "multi-label", [[1, 1], None, [0, 0]]),
        ('0.5\n""\n-1\n', "regression", [[0.5], None, [-1]]),
    ]:
        for name, text in {"edge": "0,1\n", "num-node-list": "3\n", "node-label": labels}.items():
            (tmp_path / f"raw/{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
        graph = gd.load(tmp_path)
        assert (graph.task, targets_of(graph)) == (task, targets)
    with pytest.raises(InputError, match="task of demo is classes"):
        gd.load("demo", task="regression")


@pytest.mark.parametrize(
    ("nodes", "options", "names", "targets"),
    [
        ("id,f,y\na,1,0.5\nb,2,NA\nc,3,-1\n", {}, "y", [[0.5], None, [-1]]),
        ("id;f;y\na;1;0,5\nb;2;\nc;3;-1\n", {}, "y", [[0.5], None, [-1]]),
        ("id;f;y\na;0,5;1,125\nb;2;3\n", {}, "y", [[1.125], [3]]),
        ("id,f,y\na,1,7\nb,2,-1\n", {"task": "regression"}, "y", [[7], [-1]]),
        ('id,f,"p, q"\na,1,0.5\nb,2,1\n', {"label": "p, q"}, ["p, q"], [[0.5], [1]]),
        ("id,p,f,q\na,2,1,3\nb,,2,\n", {"label": "Q, p"}, "qp", [[3, 2], None]),
        ("p,q,key,f\nyes,TRUE,a,1\nno,0,b,2\n", {"label": [0, 1]}, "pq", [[1, 1], [0, 0]]),
    ],
)
def test_label_columns(read, nodes, options, names, targets):
    graph = read(nodes, **options)
    assert (graph.class_names, targets_of(graph)) == (tuple(names), targets)
    assert graph.feature_names == ("f",)


@pytest.mark.parametrize("both", ["y;x", " y ; x;", "y|x", '"y, x"', "\"['y', 'x']\""])
def test_a_cell_that_lists_labels(read, both):
    graph = read(f"id,f,label\na,1,{both}\nb,1,y\nc,1,[]\nd,1,\n", task="multi-label")
    assert (graph.class_names, targets_of(graph)) == (("x", "y"), [[1, 1], [0, 1], [0, 0], None])


def test_a_typed_column_of_lists():
    table = pytest.importorskip("pyarrow").table
    nodes = table({"id": [0, 1, 2, 3], "label": [[10, 2], [2], [], None]})
    graph = gd.from_tables(table({"source": [0], "target": [1]}), nodes, task="multi-label")
    assert (graph.class_names, targets_of(graph)) == (("2", "10"), [[1, 1], [1, 0], [0, 0], None])


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ("id,p,q\na,1,2\nb,,2\n", {"label": "p,q"}, "lacks 'p' in .*data row 2 .node 'b'"),
        ("id,y\na,0.5\nb,1.5\nc,1.5kg\n", {}, "data row 3.*label column 'y' holds '1.5kg'"),
        ('id,y\na,"[0,1,1]"\nb,\n', {"task": "multi-label"}, "a column of its own"),
        ("id,p,q\na,1,2\nb,1,2\n", {"label": "p,q", "features": ["q"]}, "both a label and a"),
        ("id,p,q\na,1,2\nb,1,2\n", {"label": "p,r"}, "no column 'r' for --label"),
    ],
)
def test_refusals_of_tables(read, nodes, options, message):
    with pytest.raises(InputError, match=message):
        read(nodes, **options)


@pytest.mark.parametrize(
    "nodes",
    [
        "id,f,y\na,1,-7\nb,2,3\n",
        "id,f,y,split\na,1,,train\nb,2,3,train\n",
        "id,f,y,split\na,1,0,new\nb,2,3,old\n",
        "id,f,label,class\na,1,0,0\nb,2,1,1\n",
    ],
)
def test_labels_never_stop_a_prediction(read, nodes):
    recipe = read("id,f,p,q\na,1,0,1\nb,2,1,1\n", label="p,q").feature_recipe
    with pytest.raises(InputError):
        read(nodes)
    graph = read(nodes, recipe=recipe)
    assert (graph.class_names, by_row(graph, graph.features).tolist()) == ((), [[1], [2]])


def test_nor_do_the_labels_of_arrays():
    recipe = gd.from_arrays(EDGES, [1, 2]).feature_recipe
    graph = gd.from_arrays(EDGES, [1, 2], [[1, NAN], [2, 2]], recipe=recipe)
    assert "Left out the labels" in " ".join(graph.notes)


@pytest.mark.parametrize("amounts", [("1,200.5", "3,400.25"), ("1.200,5", "3.400,25")])
def test_amounts_with_thousands_marks_are_not_taken_for_classes(read, amounts):
    nodes = 'id,x,label\na,1,"{}"\nb,2,"{}"\n'.format(*amounts)
    with pytest.raises(InputError, match=r"label column 'label' holds .* write 1234\.5"):
        read(nodes=nodes)
    assert read(nodes=nodes, task="classes").class_names == amounts
