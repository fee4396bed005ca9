import json
import shutil

import pytest

from gnndask.errors import InputError
from gnndask.graph.graph import NO_SPLIT, TEST, TRAIN, VAL
from gnndask.graph.summary import summarize
from gnndask.readers.load import load
from tests.graph.content import by_row, content, labels_of, multi_edges_of, real_data

INFO = {
    "node.dat": {"node type": {"0": "paper", "1": "venue"}},
    "link.dat": {"link type": {"0": {"meaning": "paper-cite-paper"}, "1": {"meaning": "p->v"}}},
    "label.dat": {"node type": {"0": {"0": "AI", "1": "Databases"}}},
}
FILES = {
    "info.dat": json.dumps(INFO),
    "node.dat": "".join(f'{n}\tA "title\t0\t{n},-0.5\n' for n in range(6)) + "6\tKDD\t1\n",
    "link.dat": "0\t1\t0\t1.0\n0\t1\t0\t1.0\n2\t6\t1\t3\n",
    "label.dat": "".join(f"{n}\tname\t0\t{n % 2}\n" for n in range(5)),
    "label.dat.test": "5\tname\t0\t1\n",
}


def written(folder, changes=()):
    folder.mkdir()
    for name, text in (FILES | dict(changes)).items():
        if text is not None:
            (folder / name).write_bytes(text.encode())
    return folder


def test_a_folder_its_archive_and_a_copy_from_windows_are_one_graph(tmp_path):
    graph = load(folder := written(tmp_path / "ACM"))
    cite = (0, 1, "paper:cite:paper", 1)
    assert multi_edges_of(graph) == [cite, cite, (2, 6, "paper:to:venue", 3)]
    assert by_row(graph, graph.features)[[2, 6]].tolist() == [[2, -0.5, 0], [0, 0, 1]]
    assert labels_of(graph) == ["AI", "Databases"] * 3 + [None]
    splits = by_row(graph, graph.splits)[:, 0].tolist()
    assert sorted(splits[:5]) == [TRAIN] * 4 + [VAL] and splits[5:] == [TEST, NO_SPLIT]
    windows = {name: "\ufeff" + text.replace("\n", "\r\n") + "\r\n" for name, text in FILES.items()}
    for path in (
        shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "ACM"),
        shutil.make_archive(tmp_path / "flat", "zip", folder),
        written(tmp_path / "windows", windows),
    ):
        assert content(load(path)) == content(graph)


def test_several_labels_and_no_names(tmp_path):
    graph = load(written(tmp_path / "g", {"info.dat": None, "label.dat.test": "5\tn\t0\t1,0\n"}))
    assert graph.task == "multi-label" and graph.relations == ("0:to:0", "0:to:1")
    assert by_row(graph, graph.targets)[3:6].tolist() == [[0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"link.dat": None}, "link.dat is missing"),
        ({"link.dat": "0\t1\t0\t1\n0\t1\n"}, "line 2: it has 2 cells"),
        ({"link.dat": "0\t9\t0\t1\n"}, "numbered from 0 to 6"),
        ({"node.dat": "0\ta\t0\t1,2\n1\tb\t0\t1\n"}, "line 2: other nodes of its type have 2"),
        ({"node.dat": "1\ta\t0\n"}, "this should be 0"),
        ({"node.dat": ""}, "node.dat"),
        ({"label.dat.test": "0\ta\t0\t1\n"}, "has a label already"),
    ],
)
def test_damaged_files_are_refused(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(written(tmp_path / "g", changes))


def test_dblp_is_as_published():
    found = summarize(load(real_data("hgb/DBLP.zip")))
    assert (found["nodes"], sum(each["edges"] for each in found["relations"])) == (26128, 239566)
    assert found["relations"][0] == {"name": "author:to:paper", "edges": 19645}
    assert [kind["features"] for kind in found["node_types"].values()] == [334, 4231, 50, 1]
    assert found["splits"] == [{"train": 974, "val": 243, "test": 2840}]
