import csv
import json
import shlex
import shutil
import subprocess
import sys

import duckdb
import pytest
from typer.testing import CliRunner

from gnndask.cli.main import app
from gnndask.errors import InputError
from tests.graph.content import EXAMPLE


def gnndask(command):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    tables = f"--edges '{EXAMPLE}/edges.csv' --nodes '{EXAMPLE}/nodes.csv'"
    gnndask(f"prepare {tables} --undirected --standardize --out {folder}/store")
    gnndask(f"train {folder}/store --epochs 30 --out {folder}/run")
    return folder / "run"


@pytest.fixture
def here(trained, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path / "tables")
    (tmp_path / "run").symlink_to(trained)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_from_the_example_tables_to_predictions_with_the_runs_test_score(here):
    gnndask("predict run --out new/p.csv --embeddings e.parquet")
    members, predictions = rows_of(EXAMPLE / "nodes.csv"), rows_of(here / "new/p.csv")
    assert list(predictions[0]) == ["id", "prediction", "p_cooking", "p_cycling", "p_gardening"]
    assert [row["id"] for row in predictions] == [row["id"] for row in members]
    pairs = zip(members, predictions, strict=True)
    right = [own["label"] == row["prediction"] for own, row in pairs if own["split"] == "test"]
    summary = json.loads((here / "run/summary.json").read_text())
    assert sum(right) / len(right) == summary["test"]["accuracy"] > 0.8
    with duckdb.connect() as connection:
        assert connection.read_parquet("e.parquet").shape == (240, 1 + 64)


def test_other_tables_with_other_column_names(here):
    gnndask("predict run --out expected.csv")
    nodes, edges = ((EXAMPLE / f"{name}.csv").read_text() for name in ("nodes", "edges"))
    (here / "tables/nodes.csv").write_text(nodes.replace("id", "member", 1))
    (here / "tables/edges.csv").write_text(edges.replace("source,target", "a,b") + "m001,gone\n")
    columns = "--id member --source a --target b"
    for data in ("tables", "--edges tables/edges.csv --nodes tables/nodes.csv"):
        with pytest.raises(InputError, match="'gone'"):
            gnndask(f"predict run {data} {columns} --out p.csv")
        result = gnndask(f"predict run {data} {columns} --drop-unknown-edges --out p.csv")
        assert "id from column 'member'" in result.stdout
        assert rows_of(here / "p.csv") == rows_of(here / "expected.csv")


def test_undirected_edges_for_a_model_that_never_asked_for_them(here):
    header, *edges = (EXAMPLE / "edges.csv").read_text().split()
    reverses = [",".join(edge.split(",")[::-1]) for edge in edges]
    (here / "tables/edges.csv").write_text("\n".join([header, *edges, *reverses]))
    gnndask("train tables --epochs 3 --out both")
    gnndask("predict both --out expected.csv")
    gnndask(f"predict both '{EXAMPLE}' --undirected --out p.csv")
    assert rows_of(here / "p.csv") == rows_of(here / "expected.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out p.xlsx", r"\.csv or \.parquet"),
        ("--out tables", r"\.csv or \.parquet"),
        ("--out tables/nodes.csv", "never overwritten"),
        ("--out p.csv --embeddings tables/edges.csv", "never overwritten"),
        ("--out p.csv --embeddings tables/../p.csv", "both name"),
        ("--out tables/nodes.csv/p.csv", "not a folder"),
        (f"--out {'p' * 300}.csv", "name too long"),
        ("--out p.csv --edges tables/edges.csv --nodes p.csv", "is an input"),
        ("--out p.csv --nodes tables/nodes.csv", "both --edges and --nodes"),
        ("--out p.csv --undirected", "--undirected is for another graph"),
        ("--out p.csv --workers 0", "--workers is at least 1"),
        ("--out p.csv", "not a run folder"),
    ],
)
def test_bad_options_are_refused_before_the_run_is_opened(arguments, message, here):
    before = {path: path.read_bytes() for path in here.rglob("*.csv")}
    with pytest.raises(InputError, match=message):
        gnndask(f"predict no-run {arguments}")
    assert {path: path.read_bytes() for path in here.rglob("*.csv")} == before


def test_a_refusal_is_one_line_with_status_2(here):
    command = [sys.executable, "-m", "gnndask", "predict", "run", "demo", "--out", "p.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    message = "Error: demo has 32 features, but the model was trained on 4.\n"
    assert (result.returncode, result.stderr) == (2, message)
    assert not (here / "p.csv").exists()
