"""OGB's link data sets, whose splits PyTorch itself writes here."""

import gzip
import os

import numpy as np
import pytest

import gnndask as gd
from tests.link_samples import in_input_rows

torch = pytest.importorskip("torch")


def write(folder, val, test, **saving):
    (folder / "raw").mkdir()
    (folder / "raw/edge.csv.gz").write_bytes(gzip.compress(b"0,1\n1,2\n2,3\n"))
    (folder / "raw/num-node-list.csv.gz").write_bytes(gzip.compress(b"9\n"))
    (folder / "split/time").mkdir(parents=True)
    for name, content in (("valid", val), ("test", test)):
        torch.save(content, folder / f"split/time/{name}.pt", **saving)
    return folder


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "kind", [np.array, lambda rows: torch.tensor([[9, 9], *rows]).T.clone().T[1:]]
)
def test_shared_negatives(tmp_path, zipped, kind):
    val = {"edge": kind([[4, 0]]), "edge_neg": kind([[0, 8], [7, 1]]), "year": [2018]}
    test = {"edge": kind([[5, 0], [6, 1]]), "edge_neg": kind([[2, 8]])}
    graph = gd.load(write(tmp_path, val, test, _use_new_zipfile_serialization=zipped))
    assert (graph.task, graph.edges, graph.links.undirected) == ("links", 6, True)
    for given, found in zip((val, test), graph.links.held_out, strict=True):
        for name, pairs in (("edge", found.pairs), ("edge_neg", found.negatives)):
            assert in_input_rows(graph, pairs) == [*map(tuple, given[name].tolist())]


def test_each_links_own_negatives_stay_with_it(tmp_path):
    names = "source_node", "target_node", "target_node_neg"
    val = dict(zip(names, map(np.array, ([4], [0], [[1, 2]])), strict=True))
    test = dict(zip(names, map(np.array, ([8, 5], [0, 1], [[3, 4], [6, 7]])), strict=True))
    graph = gd.load(write(tmp_path, val, test))
    found = graph.links.held_out[1]
    rows = in_input_rows(graph, np.hstack([found.pairs, found.own_negatives]))
    assert sorted(rows) == [(5, 1, 6, 7), (8, 0, 3, 4)] and not graph.symmetric
    assert gd.train(gd.GCN(), graph, epochs=1, metric="mrr").summary["test"]["mrr"] >= 1 / 3


def test_refusals(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    pair = np.array([[0, 4]])
    for number, (val, message) in enumerate(
        [
            ({"edge": Folder()}, "not plain data"),
            ({"edge": pair, "edge_neg": pair + 5}, "not one of the 9"),
            ({"head": pair[0], "tail": pair[0]}, "should hold edge and edge_neg"),
        ]
    ):
        (folder := tmp_path / str(number)).mkdir()
        with pytest.raises(gd.InputError, match=message):
            gd.load(write(folder, val, {"edge": pair, "edge_neg": pair}))
    assert not (tmp_path / "ran").exists()


def test_ddi(real_data):
    counts = gd.load(real_data / "ogbl-ddi").links.counts()
    assert list(counts.values()) == [1_067_911, 133_489, 101_882, 133_489, 95_599, 4267, 4267]
