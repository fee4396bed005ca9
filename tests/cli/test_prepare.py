import os
import subprocess
import sys
import time

import pytest
import typer
from typer.testing import CliRunner

from gnndask import from_tables
from gnndask.cli.prepare import prepare
from gnndask.errors import InputError
from gnndask.graph.store import open_store
from gnndask.readers.load import load
from tests.graph.content import EXAMPLE, content

COMMAND = [sys.executable, "-c", "from gnndask.cli.main import main; main()", "prepare"]
TABLES = ["--edges", EXAMPLE / "edges.csv", "--nodes", EXAMPLE / "nodes.csv"]


def run(*arguments):
    app = typer.Typer()
    app.command()(prepare)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_store_holds_what_load_gives(tmp_path):
    result = run("demo", "--out", tmp_path / "store")
    stored, graph = open_store(tmp_path / "store"), load("demo")
    assert (content(stored), stored.fingerprint) == (content(graph), graph.fingerprint)
    assert "Ordering 4,800 nodes" in result.stderr


@pytest.mark.parametrize("data", [TABLES, [EXAMPLE]])
def test_table_options(data, tmp_path):
    options = "--features 1,km_per_week --categorical region --standardize --label -2 --undirected"
    result = run(*data, *options.split(), "--out", tmp_path / "store")
    choices = {"features": ["recipes_saved", "km_per_week"], "categorical": ["region"]}
    expected = from_tables(TABLES[1], TABLES[3], **choices, standardize=True, undirected=True)
    assert content(open_store(tmp_path / "store")) == content(expected)
    assert "label from column 'label'" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either DATA"),
        (TABLES[:2], "either DATA"),
        (["demo", *TABLES], "either DATA"),
        (["demo", "--label", "y"], "no columns to choose"),
    ],
)
def test_options_that_do_not_go_together(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(*arguments, "--out", tmp_path / "store")


def test_bad_input_exits_with_2_and_leaves_nothing(tmp_path):
    arguments = [*TABLES, "--label", "[bold]team", "--out", tmp_path / "store"]
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "[bold]team" in result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_sigterm_leaves_no_store_and_no_scratch_files(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    edges = tmp_path / "edges.csv"
    edges.write_text("m001,m002\n" * 2_000_000)
    command = [*COMMAND, "--edges", edges, *TABLES[2:], "--out", scratch / "store"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert any(str(edges) in line for line in process.stderr)
        time.sleep(0.05)  # into the query
        process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0
    assert not list(scratch.iterdir())


def test_help_needs_no_heavy_library():
    script = "import sys, gnndask.cli.prepare; print({'numpy', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_types_and_targets(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\na,b\n")
    (tmp_path / "nodes.csv").write_text("id,kind,f,p,q\na,user,1,1,0\nb,tag,,0,1\nc,user,2,,\n")
    options = [tmp_path, "--type-column", "kind", "--label", "p,q", "--task"]
    shown = run(*options, "regression", "--out", tmp_path / "numbers").stdout
    assert "user: nodes 2, features 1" in shown
    assert "2 (regression); unlabelled nodes: 1" in shown and "q: min 0, mean 0.5, max 1" in shown
    assert "1  50.0%  p" in run(*options, "multi-label", "--out", tmp_path / "labels").stdout
