import json
import re
from pathlib import Path

import pytest

from gnndask.runs.report.page import MOST_RUNS
from tests.cli.commands import gnndask
from tests.made_up_runs import event, record, write_run


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_run(Path("run"), [record(epoch) for epoch in (1, 2, 3)], ending="running")


def charts(path):
    view = re.search(r'<script id="view"[^>]*>(.*?)</script>', Path(path).read_text("utf-8"))[1]
    return {chart["title"]: chart for chart in json.loads(view)["charts"]}


def test_a_run_in_progress_is_shown_up_to_its_last_whole_line(run):
    for name, line in (("metrics", record(4)), ("events", event(4, "waiting"))):
        with (run / f"{name}.jsonl").open("a") as file:
            file.write(f"{json.dumps(line)}\n{json.dumps(line)[:30]}")
    for _ in range(2):
        assert gnndask("report", run).stdout == "Wrote run/report.html\n"
    loss = charts("run/report.html")["Loss"]
    assert loss["lines"][0]["x"] == [1, 2, 3, 4] and loss["best"] == 4 and len(loss["marks"]) == 1


@pytest.mark.parametrize(
    ("shape", "titles"),
    [
        ({"task": "regression", "partitions": 1}, ["Loss", "RMSE", "MAE", "R²"]),
        ({"splits": ("train",)}, ["Loss", "Accuracy"]),
        ({"splits": ()}, ["Loss"]),
        ({"members": 2}, ["Loss", "Accuracy"]),
    ],
)
def test_each_score_that_a_run_has_gets_a_chart(shape, titles, tmp_path):
    history = [record(epoch, **shape) for epoch in (1, 2)]
    run = write_run(tmp_path / "run", history, task=shape.get("task", "classes"))
    assert not gnndask("report", run).returncode
    drawn = charts(run / "report.html")
    assert [title for title in drawn if drawn[title]["group"] == "learning"] == titles
    labels = [line["label"] for line in drawn[titles[-1]]["lines"]]
    assert ("highest member" in labels) == ("members" in shape)


def test_runs_of_one_name_are_told_apart(run):
    other = write_run(Path("other/run"), [record(1)])
    assert gnndask("report", run, other, "./run").stdout == "Wrote report.html\n"
    labels = [line["label"] for line in charts("report.html")["Training loss"]["lines"]]
    assert labels == [f"{Path.cwd().name}/run", "other/run"]


def test_a_long_run_makes_a_small_report(tmp_path):
    records = [record(epoch, 1) for epoch in range(1, 98)]
    history = [records[epoch % 97] | {"epoch": epoch} for epoch in range(1, 4001)]
    run = write_run(tmp_path / "run", history, classes=[f"c{at}" for at in range(2000)])
    assert not gnndask("report", run).returncode
    assert charts(run / "report.html")["Loss"]["lines"][0]["x"][-1] == 4000
    assert (run / "report.html").stat().st_size < 1e6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere is not a run folder"),
        (["run/summary.json"], "is not a run folder"),
        (["run", "--out", "run/summary.json"], "already exists, and is not a report"),
        (["run", "--out", "run"], "already exists, and is not a report"),
        (["run", "--out", "run/summary.json/page.html"], "Cannot write"),
        (range(MOST_RUNS + 1), f"at most {MOST_RUNS} runs"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(arguments, message, run):
    before = {path: path.read_bytes() for path in run.iterdir()}
    done = gnndask("report", *arguments)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1
    assert {path: path.read_bytes() for path in run.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metrics.jsonl", "not JSON\n"),
        ("metrics.jsonl", '{"epoch": 1}\n'),
        ("summary.json", "[]"),
        ("summary.json", '{"version": 1}'),
    ],
)
def test_a_damaged_run_is_named(name, text, run):
    (run / name).write_text(text)
    done = gnndask("report", run)
    assert done.returncode == 2 and "run is damaged" in done.stderr
