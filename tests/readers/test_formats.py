import io
import pickle
import struct
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from gnndask.errors import InputError
from gnndask.graph.limits import LIMITS
from gnndask.readers.arrays import from_arrays
from gnndask.readers.load import load
from gnndask.readers.roc import load_roc
from tests.graph.content import assert_sound, content, damaged_copies, edges_of, random_arrays
from tests.readers import writers

WRITERS = {
    "array folder": writers.array_folder,
    "npz": writers.npz,
    "heterophily": writers.heterophily,
    "reddit": writers.reddit,
    "reddit csr": partial(writers.reddit, layout="csr"),
    "reddit csc": partial(writers.reddit, layout="csc"),
    "ogb": writers.ogb,
    "ogb binary": partial(writers.ogb, binary=True),
    "roc": writers.roc,
    "roc text": partial(writers.roc, binary=False),
    "tables": writers.tables,
    "matlab": writers.matlab,
    "graphml": partial(writers.network_file, name="g.graphml"),
    "gexf": partial(writers.network_file, name="g.gexf.gz"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_graph(name, tmp_path):
    arrays = random_arrays(0, nodes=200, edges=700)
    graph, expected = load(WRITERS[name](tmp_path, arrays)), from_arrays(**arrays)
    assert content(graph) | {"ids": None} == content(expected)
    assert graph.fingerprint == expected.fingerprint


@pytest.mark.parametrize(
    "write",
    [partial(writers.heterophily, name="graph.npz"), partial(writers.ogb, split="sales_ranking")],
)
def test_formats_that_store_an_edge_once_are_made_undirected(write, tmp_path):
    arrays = random_arrays(1)
    assert content(load(write(tmp_path, arrays))) == content(from_arrays(**arrays, undirected=True))


@pytest.mark.parametrize("protocol", [2, 4])
def test_planetoid(protocol, tmp_path):
    arrays, rows = random_arrays(2), np.arange(30)
    arrays |= {
        "train_mask": rows < 5,
        "val_mask": (rows >= 5) & (rows < 20),
        "test_mask": rows >= 20,
    }
    writers.planetoid(tmp_path, arrays, protocol)
    for path in (tmp_path, tmp_path / "ind.g", tmp_path / "ind.g.test.index"):
        assert content(load(path)) == content(from_arrays(**arrays, undirected=True))


def test_csr_npz_with_names(tmp_path):
    arrays, ids = random_arrays(3), [f"0{row}" for row in range(30)]
    graph = load(writers.csr_npz(tmp_path, arrays, node_names=ids, class_names=list("abc")))
    parts = arrays["edge_index"], arrays["x"], arrays["y"]
    assert content(graph) == content(from_arrays(*parts, ids=ids, class_names=list("abc")))


class Trap:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickles_never_run(tmp_path):
    arrays, trap = random_arrays(0), Trap(tmp_path / "ran")
    pickled = np.array([trap] * 30)
    for write in (writers.npz, writers.array_folder):
        (folder := tmp_path / write.__name__).mkdir()
        with pytest.raises(InputError, match="pickled"):
            load(write(folder, arrays | {"y": pickled}))
    unneeded = load(writers.csr_npz(tmp_path, arrays, node_names=pickled, metadata=pickled))
    assert "Did not read node_names: it is pickled." in unneeded.notes

    writers.planetoid(tmp_path, arrays)
    for value in (trap, pickled):
        (tmp_path / "ind.g.ally").write_bytes(pickle.dumps(value))
        with pytest.raises(InputError, match=r"ind\.g\.ally is refused .* not plain data"):
            load(tmp_path)
    assert not trap.path.exists()


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    claim = io.BytesIO()
    header = {"descr": "<i8", "fortran_order": False, "shape": (2, 10**12)}
    np.lib.format.write_array_header_1_0(claim, header)
    (tmp_path / "edge_index.npy").write_bytes(claim.getvalue())
    with zipfile.ZipFile(tmp_path / "graph.npz", "w") as archive:
        archive.writestr("edge_index.npy", claim.getvalue())
    (tmp_path / "g.add_self_edge.lux").write_bytes(struct.pack("<IQ", 2**31, 2**60))
    for path in (tmp_path, tmp_path / "graph.npz", tmp_path / "g"):
        with pytest.raises(InputError, match="cut off or damaged: its header"):
            load(path)


def test_an_archive_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "unpacked bytes", 1000)
    with pytest.raises(InputError, match="unpacked bytes; the limit is 1,000"):
        load(writers.npz(tmp_path, random_arrays(0)))


@pytest.mark.parametrize(
    ("write", "checksummed"),
    [
        *((write, True) for write in (writers.npz, writers.heterophily, writers.csr_npz)),
        *((write, True) for write in (writers.reddit, writers.ogb)),
        *((write, False) for write in (writers.array_folder, writers.planetoid, writers.roc)),
    ],
)
def test_a_cut_or_altered_file_is_read_rightly_or_refused(write, checksummed, tmp_path):
    """With no checksum an altered value is just another value, but the graph must be sound."""
    path = write(tmp_path, random_arrays(0))
    expected = load(path).fingerprint
    files = sorted(file for file in tmp_path.rglob("*") if file.is_file())
    for seed, file in enumerate(files):
        data = file.read_bytes()
        for damaged in damaged_copies(data, seed, 240 // len(files)):
            file.write_bytes(damaged)
            with suppress(InputError):
                graph = load(path)
                assert_sound(graph)
                assert graph.fingerprint == expected or not checksummed, file
        file.write_bytes(data)


def test_roc_removes_one_loop_per_node_and_keeps_class_numbers(tmp_path):
    arrays = random_arrays(0) | {"edge_index": np.array([[0, 4], [1, 4]]), "y": np.full(30, 2)}
    graph = load_roc(writers.roc(tmp_path, arrays), classes=5)
    assert edges_of(graph) == {(0, 1): 1, (4, 4): 1}
    assert set(graph.labels) == {2} and len(graph.class_names) == 5
    with pytest.raises(InputError, match=r"g\.label, line 1: the label is 2"):
        load_roc(tmp_path / "g", classes=2)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.mask", "Train\n" * 29 + "Trian\n", "line 30: 'Trian'"),
        ("g.label", "1\n" * 29, "has 29 rows, but the graph has 30 nodes"),
        ("g.feats.csv", "1,2\n1,x\n", r"g\.feats\.csv: .*'x'.* row 1, column 2"),
        ("g.feats.bin", "abc", "not a row of float32"),
    ],
)
def test_roc_refusals(name, text, message, tmp_path):
    prefix = writers.roc(tmp_path, random_arrays(0), binary=False)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load(prefix)


def test_what_is_not_a_graph_is_named(tmp_path):
    np.savez(tmp_path / "other.npz", scores=[1])
    (tmp_path / "graph.gml").touch()
    (tmp_path / "one.csv").touch()
    messages = {
        "absent": "not a file or folder, nor one of the names demo, cora",
        "other.npz": "holds 'scores'",
        "graph.gml": "no format",
        "one.csv": "a graph needs two",
        ".": "no table named like edges.csv",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)


def test_ogbs_citation_graphs_say_that_published_scores_are_undirected(tmp_path):
    folder = writers.ogb(tmp_path, random_arrays(0))
    assert "Published scores" in " ".join(load(folder).notes)
    assert "Published scores" not in " ".join(load(folder, undirected=True).notes)
