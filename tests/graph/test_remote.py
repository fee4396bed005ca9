import os
import shutil
from importlib.util import find_spec

import fsspec
import numpy as np
import pytest

from gnndask.errors import InputError
from gnndask.graph.remote import RemoteFiles
from gnndask.graph.store import open_store, write_store
from gnndask.graph.summary import summarize
from gnndask.readers.arrays import from_arrays
from gnndask.readers.load import load
from tests.graph.content import content, random_arrays
from tests.graph.s3_server import HOST, s3_server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not (shutil.which("weed") and find_spec("s3fs")) and not os.environ.get("CI"):
        pytest.skip("needs SeaweedFS's `weed` on PATH and the s3 extra")
    folder = tmp_path_factory.mktemp("s3")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_CONFIG_FILE", str(folder / "none"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder / "none"))
        patch.setenv("no_proxy", HOST)
        with s3_server(folder) as options:
            patch.setitem(fsspec.config.conf, "s3", options)
            filesystem = fsspec.filesystem("s3")
            filesystem.mkdir("graphs")
            yield filesystem


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_a_range_of_a_store_on_s3_costs_only_its_own_bytes(s3, kind, tmp_path, monkeypatch):
    arrays = random_arrays(0, nodes=400, edges=8000, width=100)
    arrays["x"][arrays["x"] < (1.5 if kind == "sparse" else -9)] = 0
    local = write_store(from_arrays(**arrays, ids=[f"n{row}" for row in range(400)]), tmp_path)
    s3.put(f"{tmp_path}/", f"graphs/{kind}", recursive=True, batch_size=1)
    stored_bytes = sum(path.stat().st_size for path in tmp_path.iterdir())

    monkeypatch.setattr("gnndask.graph.integrity.SMALL_STORE", 0)
    monkeypatch.setenv("GNNDASK_CACHE", str(tmp_path / "cache"))
    load(f"s3://graphs/{kind}")  # the first time, samples of it are checked
    fetched, read = [], RemoteFiles.read
    monkeypatch.setattr(RemoteFiles, "read", lambda *a: fetched.append(read(*a)) or fetched[-1])
    remote = load(f"s3://graphs/{kind}")
    ours, theirs = remote.incoming.rows(200, 220), local.incoming.rows(200, 220)
    assert np.array_equal(ours.offsets, theirs.offsets)
    assert np.array_equal(ours.neighbours, theirs.neighbours)
    assert abs(remote.features[200:220] - local.features[200:220]).sum() == 0
    assert np.array_equal(remote.splits[200:220, 0], local.splits[200:220, 0])
    assert sum(map(len, fetched)) < 0.1 * stored_bytes

    assert remote.location == f"s3://graphs/{kind}"
    assert (content(remote), summarize(remote)) == (content(local), summarize(local))

    labels = np.load(tmp_path / "node.labels.npy")
    labels[0] = (labels[0] + 1) % 3
    np.save(tmp_path / "labels.npy", labels)
    s3.put(f"{tmp_path}/labels.npy", f"graphs/{kind}/node.labels.npy")
    with pytest.raises(InputError, match="has changed since"):
        load(f"s3://graphs/{kind}")


def test_a_missing_store_and_a_wrong_key_are_named(s3, monkeypatch):
    with pytest.raises(InputError, match=r"s3://graphs/absent/\S+ does not exist"):
        open_store("s3://graphs/absent")
    monkeypatch.setitem(fsspec.config.conf, "s3", fsspec.config.conf["s3"] | {"secret": "wrong"})
    with pytest.raises(InputError, match="Cannot read s3://graphs/dense"):
        open_store("s3://graphs/dense")


def test_remote_values_are_checked_as_they_are_read(tmp_path):
    write_store(from_arrays(**random_arrays(0)), tmp_path)
    np.save(tmp_path / "node.labels.npy", np.arange(30, dtype=np.int32))
    graph = open_store(f"file://{tmp_path}")
    assert list(graph.labels[:3]) == [0, 1, 2]
    with pytest.raises(InputError, match=r"node\.labels\.npy is damaged"):
        graph.labels[3:5]
