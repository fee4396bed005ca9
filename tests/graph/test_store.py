import errno
import json
import os

import numpy as np
import pytest

from gnndask.errors import InputError
from gnndask.graph.multigraph import owners_of
from gnndask.graph.store import MANIFEST, is_store, open_store, verify_store, write_store
from gnndask.readers.arrays import from_arrays
from gnndask.readers.load import load
from tests.graph.content import content, damaged_copies, random_arrays

KINDS = {
    "directed": {},
    "symmetric": {"undirected": True},
    "no edges": {"edge_index": []},
    "no features or labels": {"x": None, "y": None},
    "integer ids": {"ids": np.arange(30) * 10**11},
    "no non-zero feature": {"x": np.zeros((30, 64))},
    "multi-label": {"y": np.arange(90).reshape(30, 3) % 2},
    "typed regression": {
        "x": {0: np.ones((10, 2)), 2: np.arange(10)},
        "node_type": np.arange(30) % 3,
        "y": np.arange(60).reshape(30, 2) / 4,
    },
    "relations": {"edge_type": np.arange(90) % 2 * 2, "reverse_relations": True},
    "edge features": {"edge_attr": np.arange(90) + 1.7e9, "undirected": True},
    "a relation with no edges": {"edge_index": [], "edge_type": [], "relation_names": ["a"]},
    "everything": {
        "edge_type": np.arange(90) % 3,
        "edge_attr": np.arange(180).reshape(90, 2) - 50,
        "edge_index": np.random.default_rng(0).integers(30, size=(2, 90)),
        "x": np.eye(30, 80),
        "edge_weight": np.arange(90),
        "ids": [f"é{row}" * (row % 3) + str(row) for row in range(30)],
    },
}


def make(kind):
    return from_arrays(**random_arrays(0) | KINDS[kind])


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_store_gives_back_the_graph(kind, prefix, tmp_path):
    graph = make(kind)
    write_store(graph, tmp_path / "store")
    stored = open_store(f"{prefix}{tmp_path}/store")
    assert content(stored) == content(graph)
    for field in ("fingerprint", "notes", "symmetric", "feature_names", "feature_recipe"):
        assert getattr(stored, field) == getattr(graph, field)


def test_a_store_is_read_only_plain_npy_at_an_absolute_location(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = write_store(make("directed"), "new/store")
    assert stored.location == str(tmp_path.resolve() / "new/store")
    assert not stored.features.flags.writeable
    assert np.array_equal(np.load("new/store/node.features.npy"), stored.features)


def test_nothing_is_overwritten(tmp_path):
    first = write_store(make("directed"), tmp_path / "store")
    (tmp_path / "file").write_text("mine")
    for name in ("store", "file"):
        with pytest.raises(InputError, match="already exists"):
            write_store(make("symmetric"), tmp_path / name)
    assert open_store(tmp_path / "store").fingerprint == first.fingerprint
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left"), InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_write_leaves_nothing(fault, raised, tmp_path, monkeypatch):
    synced = []

    def sync(descriptor):
        assert not any(is_store(path) for path in tmp_path.iterdir())
        synced.append(descriptor)
        if len(synced) == 4:
            raise fault

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(raised):
        write_store(make("directed"), tmp_path / "store")
    assert not list(tmp_path.iterdir())


def test_only_a_multigraph_needs_version_3_and_verifying_reads_its_features(tmp_path, monkeypatch):
    for kind, version in {"directed": 1, "edge features": 3}.items():
        write_store(make(kind), tmp_path / kind)
        assert json.loads((tmp_path / kind / MANIFEST).read_text())["version"] == version
    monkeypatch.setattr("gnndask.graph.store.check_samples", lambda *_: None)
    np.load(tmp_path / kind / "multigraph.outgoing.features.npy", mmap_mode="r+")[7] += 1
    with pytest.raises(InputError, match="has changed"):
        verify_store(tmp_path / kind)


def test_another_version_is_refused(tmp_path):
    write_store(make("directed"), tmp_path)
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    (tmp_path / MANIFEST).write_text(json.dumps(manifest | {"version": 99}))
    with pytest.raises(InputError, match="version 99"):
        open_store(tmp_path)


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_a_missing_or_cut_file_is_refused(prefix, tmp_path):
    write_store(make("everything"), tmp_path)
    for path in list(tmp_path.iterdir()):
        data = path.read_bytes()
        path.unlink()
        for length in (None, 0, 50, len(data) - 1):
            if length is not None:
                path.write_bytes(data[:length])
            with pytest.raises(InputError, match=path.name):
                open_store(f"{prefix}{tmp_path}")
        path.write_bytes(data)


def test_an_altered_store_is_refused_or_still_safe_to_index_with(tmp_path):
    write_store(make("everything"), tmp_path)
    refused = 0
    for seed, path in enumerate(sorted(tmp_path.iterdir())):
        data = path.read_bytes()
        for damaged in damaged_copies(data, seed, 24):
            path.write_bytes(damaged)
            try:
                graph = open_store(tmp_path)
            except InputError:
                refused += 1
                continue
            for side in (graph.incoming, graph.outgoing):
                assert np.all(np.diff(side.offsets) >= 0)
                assert (side.offsets[0], side.offsets[-1]) == (0, len(side.neighbours))
            for side in (graph.multigraph.incoming, graph.multigraph.outgoing):
                assert len(owners_of(side)) == len(side.neighbours) == len(side.features)
                assert 0 <= side.neighbours.min() <= side.neighbours.max() < 30
                assert side.relations.max() < len(graph.relations)
            graph.features.check_format(full_check=True)
            assert -1 <= graph.labels.min() <= graph.labels.max() < len(graph.class_names)
            assert sorted(graph.input_rows) == list(range(30))
            assert len(np.asarray(graph.ids)) == 30
        path.write_bytes(data)
    assert refused > 200


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_verifying_finds_any_altered_value_that_training_sees(prefix, tmp_path):
    write_store(make("everything"), tmp_path)
    verify_store(f"{prefix}{tmp_path}")
    for path in set(tmp_path.glob("*.npy")) - set(tmp_path.glob("ids*")):
        data = path.read_bytes()
        path.write_bytes(data[:-4] + bytes([data[-4] ^ 1]) + data[-3:])
        with pytest.raises(InputError, match="again"):
            verify_store(f"{prefix}{tmp_path}")
        path.write_bytes(data)


@pytest.mark.parametrize("kind", ["directed", "everything", "no features or labels"])
def test_undirected_on_a_store_equals_undirected_on_its_input(kind, tmp_path):
    write_store(make(kind), tmp_path)
    graph = load(tmp_path, undirected=True)
    expected = from_arrays(**random_arrays(0) | KINDS[kind], undirected=True)
    assert graph.location is None
    assert (content(graph), graph.fingerprint) == (content(expected), expected.fingerprint)


def test_a_symmetric_store_is_not_rebuilt(tmp_path):
    write_store(make("symmetric"), tmp_path)
    assert load(tmp_path, undirected=True).location is not None


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("typed regression", "types", 3),
        ("typed regression", "targets", np.nan),
        ("typed regression", "labels", 1),
        ("multi-label", "targets", 2),
    ],
)
def test_a_type_or_target_out_of_range_is_refused(kind, name, value, prefix, tmp_path):
    write_store(make(kind), tmp_path)
    array = np.load(tmp_path / f"node.{name}.npy")
    array[7] = value
    np.save(tmp_path / f"node.{name}.npy", array)
    with pytest.raises(InputError, match=f"node.{name}.npy is damaged"):
        getattr(open_store(f"{prefix}{tmp_path}"), name)[5:10]


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.update(task="classes"),
        lambda m: m.update(task="ranking"),
        lambda m: m["class_names"].pop(),
        lambda m: m["arrays"].remove("node.types"),
        lambda m: m["feature_recipe"]["types"].pop(),
        lambda m: m["feature_recipe"]["types"][0].update(columns=[]),
        lambda m: m["feature_recipe"]["types"][0].update(columns=[0, 4]),
        lambda m: m["feature_recipe"]["types"][0].update(columns=[-1]),
        lambda m: m["feature_recipe"].update(
            width=9, types=[{"name": n, "columns": [8]} for n in "012"]
        ),
    ],
)
def test_a_manifest_must_suit_the_types_and_targets(change, tmp_path):
    write_store(make("typed regression"), tmp_path)
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    change(manifest)
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"damaged|does not belong"):
        open_store(tmp_path)


def test_types_and_targets_count_in_the_fingerprint_and_survive_a_rebuild(tmp_path):
    arrays = random_arrays(0) | KINDS["multi-label"] | {"node_type": np.arange(30) % 2}
    changes = [{}, {"task": "regression"}, {"y": 1 - arrays["y"], "task": "multi-label"}]
    changes += [{"node_type": np.arange(30) % 2 * 2}, {"node_type": np.arange(30) // 15}]
    assert len({from_arrays(**arrays | change).fingerprint for change in changes}) == len(changes)
    write_store(make("typed regression"), tmp_path)
    direct = from_arrays(**random_arrays(0) | KINDS["typed regression"], undirected=True)
    assert content(load(tmp_path, undirected=True)) == content(direct)
