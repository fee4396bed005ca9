"""Parts that workers write hold the predictions that one process gives."""

import duckdb
import numpy as np
import pytest

import gnndask as gd
from gnndask.errors import InputError
from gnndask.runs import prediction_parts
from tests.cli.commands import gnndask
from tests.samples import random_arrays


def columns_of(path, order=""):
    query = f"SELECT * FROM read_parquet($1) {order}"
    return duckdb.connect().execute(query, [str(path)]).fetchnumpy()


def assert_same_table(folder, file):
    found, expected = columns_of(folder / "*.parquet", "ORDER BY row"), columns_of(file)
    assert found.pop("row").tolist() == list(range(len(expected["id"])))
    assert list(found) == list(expected)
    for name, column in expected.items():
        if column.dtype.kind == "f":
            np.testing.assert_allclose(found[name], column, atol=1e-5)
        else:
            assert found[name].tolist() == column.tolist()


def test_workers_write_their_own_rows(cluster, tmp_path):
    pytest.importorskip("dask.dataframe")
    graph = gd.from_arrays(**random_arrays(0, nodes=400), ids=[f"é{row}" for row in range(400)])
    run = gd.train(gd.GCN([8]), graph, epochs=3, members=2, device="cpu")
    whole = run.predict(embeddings=True, device="cpu")
    whole.write(tmp_path / "whole.parquet")
    whole.write_embeddings(tmp_path / "hidden.parquet")
    parts = run.predict_parts(
        tmp_path / "parts", embeddings=tmp_path / "hidden", client=cluster.client, device="cpu"
    )
    assert_same_table(parts.path, tmp_path / "whole.parquet")
    assert_same_table(tmp_path / "hidden", tmp_path / "hidden.parquet")
    frame = parts.to_dask()
    assert frame.npartitions == 2
    assert sorted(frame["id"].compute(scheduler=cluster.client)) == sorted(whole["id"])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_command_writes_a_new_folder_whole_or_not_at_all(precision, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(prediction_parts, "PART_VALUES", 1000)
    arrays = random_arrays(0, nodes=400) | {"y": 1.7e9 + np.arange(400) / 8}
    np.savez("graph.npz", **arrays)
    gd.train(gd.GCN([8]), "graph.npz", epochs=1, out="run", precision=precision, device="cpu")
    command = "predict", "run", "--device", "cpu", "--out"
    assert not gnndask(*command, "whole.parquet", "--embeddings", "hidden.parquet").returncode
    done = gnndask(*command, "parts", "--parts", "--embeddings", "hidden")
    assert "Wrote 400 predictions" in done.stdout, done.stderr
    assert_same_table(tmp_path / "parts", tmp_path / "whole.parquet")
    assert_same_table(tmp_path / "hidden", tmp_path / "hidden.parquet")
    assert len(list((tmp_path / "hidden").iterdir())) == 4
    assert "never overwritten" in gnndask(*command, "parts", "--parts").stderr

    huge = gd.from_arrays(**arrays | {"x": np.full_like(arrays["x"], 3.3e38)})
    with pytest.raises(InputError, match="NaN or infinite"):
        gd.load_run("run").predict_parts("failed", huge, device="cpu")
    assert not list(tmp_path.glob("*failed*"))
