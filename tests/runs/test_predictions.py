"""Predictions as a table, and as files."""

import csv
import subprocess
import sys

import duckdb
import numpy as np
import pytest

from gnndask.errors import InputError
from gnndask.runs.predictions import Predictions

FORMULAS = ["=1+1", "+a", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1"]
HARMLESS = [
    "-5",
    "+1.5e3",
    "007",
    "NA",
    "null",
    "2024-01-02",
    "<b>",
    'a,"b"\nc',
    "x'); --",
    'x" FROM y; --',
    "$1 {}",
    "é",
]


def predictions_of(ids, classes):
    logits = np.eye(len(classes), dtype=np.float32)[np.arange(len(ids)) % len(classes)]
    return Predictions(np.array(ids, object), classes, logits, 2 * logits)


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def parquet_rows(path):
    with duckdb.connect() as connection:
        table = connection.read_parquet(str(path))
        return [table.columns, *map(list, table.fetchall())]


def test_text_is_exact_in_parquet_and_no_formula_in_csv(tmp_path, caplog):
    texts = FORMULAS + HARMLESS
    predictions = predictions_of(texts, texts)
    header = ["id", "prediction", *(f"p_{text}" for text in texts)]
    predictions.write(tmp_path / "p.parquet")
    names, *rows = parquet_rows(tmp_path / "p.parquet")
    assert (names, [row[:2] for row in rows]) == (header, [[text] * 2 for text in texts])
    assert not caplog.text

    predictions.write(tmp_path / "p.csv")
    names, *rows = csv_rows(tmp_path / "p.csv")
    shown = ["'" + text for text in FORMULAS] + HARMLESS
    assert (names, [row[:2] for row in rows]) == (header, [[text] * 2 for text in shown])
    assert np.array_equal(np.array([row[2:] for row in rows], float), predictions.probabilities)
    assert f"formulas ({2 * len(FORMULAS)})" in caplog.text


@pytest.mark.parametrize(
    ("names", "values"),
    [
        (["0", "7", "12"], [0, 7, 12]),
        (["007", "8"], None),
        (["1", "9" * 20], None),
        (["1", "a"], None),
    ],
)
def test_classes_are_integers_where_that_loses_nothing(names, values, tmp_path):
    predictions = predictions_of(list("abc")[: len(names)], names)
    predictions.write(tmp_path / "p.parquet")
    assert predictions["prediction"].tolist() == (values or list(names))
    assert [row[1] for row in parquet_rows(tmp_path / "p.parquet")[1:]] == (values or list(names))


def test_classes_that_differ_only_in_case_keep_a_column_each(tmp_path):
    predictions = predictions_of(list("xyz"), ["A", "a", "id"])
    predictions.write(tmp_path / "p.parquet")
    names, *rows = parquet_rows(tmp_path / "p.parquet")
    assert names == list(predictions) == ["id", "prediction", "p_A", "p_a_", "p_id"]
    assert [row[1] for row in rows] == ["A", "a", "id"]


def test_extreme_logits_give_probabilities_that_still_rank():
    logits = np.array([[1e4, -1e4], [0, 18], [0, 19]], np.float32)
    predictions = Predictions(np.arange(3), ["0", "1"], logits, None)
    assert predictions["p_1"][0] == 0 < predictions["p_1"][1] < predictions["p_1"][2] < 1
    with pytest.raises(InputError, match="embeddings=True"):
        predictions.write_embeddings("e.csv")


def test_pandas_and_arrow_take_it_as_it_is():
    predictions = predictions_of(["x", "y"], ["a", "b"])
    columns = {name: column.tolist() for name, column in predictions.items()}
    assert pytest.importorskip("pandas").DataFrame(predictions).to_dict("list") == columns
    assert pytest.importorskip("pyarrow").table(predictions).to_pydict() == columns


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_many_blocks_keep_their_order(suffix, tmp_path):
    logits = np.random.default_rng(0).standard_normal((300_000, 2), np.float32)
    ids = np.arange(len(logits))[::-1].copy()
    Predictions(ids, ["a", "b"], logits, logits).write_embeddings(tmp_path / f"e{suffix}")
    with duckdb.connect() as connection:
        read = connection.read_csv if suffix == ".csv" else connection.read_parquet
        found = read(str(tmp_path / f"e{suffix}")).fetchnumpy()
    assert list(found) == ["id", "embedding_0", "embedding_1"]
    assert np.array_equal(found["id"], ids)
    assert np.array_equal(found["embedding_1"].astype(np.float32), logits[:, 1])


@pytest.mark.parametrize("name", ["p.csv", "p [1]*.PARQUET"])
def test_only_an_earlier_output_of_the_same_kind_is_replaced(name, tmp_path):
    path = tmp_path / name
    path.touch()
    predictions_of(["x"], ["a", "b\nc"]).write(path)
    first = path.read_bytes()
    predictions_of(["y"], ["c", "d"]).write(path)
    second = path.read_bytes()
    with pytest.raises(InputError, match="does not hold earlier embeddings"):
        predictions_of(["y"], ["c", "d"]).write_embeddings(path)
    assert first != second == path.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "held",
    [b"id,label\n1,a\n", b"id,prediction\n", b"id,prediction,p_a,note\n", b"PAR1", b"\xff\0"],
)
def test_any_other_file_is_kept_even_behind_a_link(held, tmp_path):
    (tmp_path / "own.csv").write_bytes(held)
    (tmp_path / "link.csv").symlink_to(tmp_path / "own.csv")
    for name in ("own.csv", "link.csv"):
        with pytest.raises(InputError, match="never overwritten"):
            predictions_of(["x"], ["a", "b"]).write(tmp_path / name)
    assert (tmp_path / "own.csv").read_bytes() == held


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_write_that_fails_leaves_the_earlier_file(suffix, tmp_path):
    path = tmp_path / f"p{suffix}"
    predictions_of(["x"], ["a", "b"]).write(path)
    earlier = path.read_bytes()
    script = """
import resource, sys
sys.modules["pandas"] = sys.modules["pyarrow"] = None  # neither is a dependency
import numpy as np
from gnndask.runs.predictions import Predictions
ids = np.arange(50_000).astype(str).astype(object)
large = Predictions(ids, ["a", "b"], np.random.default_rng(0).random((len(ids), 2)), None)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
large.write(sys.argv[1])
"""
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert f"InputError: Cannot write {path}" in result.stderr
    assert "File too large" in result.stderr
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], earlier)


@pytest.mark.parametrize("task", ["classes", "multi-label", "regression"])
def test_a_ensemble_gives_its_mean_and_spread(task, monkeypatch, tmp_path):
    monkeypatch.setattr("gnndask.graph.rows.BLOCK_VALUES", 50)
    names, logits = ["=x", "y", "z"], np.random.default_rng(0).normal(0, 3, (40, 12)).astype("f4")
    own = np.stack(np.split(logits.astype(float), 4, axis=1), axis=1)
    if task != "regression":
        own = np.exp(own) / (
            np.exp(own).sum(2, keepdims=True) if task == "classes" else 1 + np.exp(own)
        )
    mean = own.mean(axis=1)
    prefix = "prediction_" if task == "regression" else "p_"
    expected = {prefix + name: column for name, column in zip(names, mean.T, strict=True)}
    expected["uncertainty"] = np.sqrt(((own - mean[:, None]) ** 2).sum(axis=2).mean(axis=1))
    expected |= {f"std_{name}": own[:, :, i].std(axis=1) for i, name in enumerate(names)}

    predictions = Predictions(np.arange(40), names, logits, logits[:, :8], task)
    np.testing.assert_allclose(predictions.member_outputs, own, 1e-12)
    assert list(predictions) == ["id", *["prediction"] * (task != "regression"), *expected]
    for name, column in expected.items():
        np.testing.assert_allclose(predictions[name], column, 1e-6)
    if task == "classes":
        assert predictions["prediction"].tolist() == [names[i] for i in mean.argmax(axis=1)]
    if task == "multi-label":
        listings = [";".join(np.array(names)[row > 0.5]) for row in mean]
        assert predictions["prediction"].tolist() == listings and "" in listings

    for _ in range(2):
        predictions.write(tmp_path / "p.csv")
        predictions.write_embeddings(tmp_path / "e.parquet")
    rows = csv_rows(tmp_path / "p.csv")
    assert rows[0] == list(predictions) and not any(cell[:1] == "=" for r in rows for cell in r)
    columns, first, *_ = parquet_rows(tmp_path / "e.parquet")
    assert dict(zip(columns, first, strict=True))["embedding_2_1"] == logits[0, 5]


def test_one_target_of_one_model_is_one_column(tmp_path):
    predictions = Predictions(np.arange(2), ["y"], np.float32([[-1.5], [2]]), None, "regression")
    for _ in range(2):
        predictions.write(tmp_path / "p.csv")
    assert csv_rows(tmp_path / "p.csv") == [["id", "prediction"], ["0", "-1.5"], ["1", "2.0"]]
    assert predictions.std is None and not hasattr(predictions, "probabilities")
