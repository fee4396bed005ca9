"""Today's code opens what release 19777a2 stored, and runs what was written against it."""

import csv
import inspect
import json
import tarfile
from pathlib import Path

import pytest

import gnndask as gd
from gnndask.cluster.launch.profile import read_profile
from tests.release import program, samples
from tests.release.write_archive import ARCHIVE, command

with tarfile.open(ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("expected.json"))


@pytest.fixture(autouse=True)
def in_the_archive(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def assert_keeps(found, expected, rounding=1e-4, at=""):
    """Keys may have been added, and numbers may round otherwise."""
    found = samples.plain(found)
    if isinstance(expected, dict):
        assert not expected.keys() - found.keys(), at
        for key, item in expected.items():
            assert_keeps(found[key], item, rounding, f"{at}/{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), at
        for place, item in enumerate(expected):
            assert_keeps(found[place], item, rounding, f"{at}/{place}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=rounding, abs=rounding / 10), at
    elif expected != repr(inspect.Parameter.empty):  # an argument may gain a default
        assert found == expected, at


@pytest.mark.parametrize("name", samples.STORES)
def test_a_store_holds_the_same_graph_and_so_does_one_prepared_today(name):
    graph = gd.load(f"{name}.store")
    assert graph.fingerprint == EXPECTED["fingerprints"][name]
    assert_keeps(samples.described(graph), EXPECTED["graphs"][name], rounding=0)
    command(f"info {name}.store --verify")
    command(f"prepare {EXPECTED['prepared_by'][name]} --out again")
    assert_keeps(samples.described(gd.load("again")), EXPECTED["graphs"][name], rounding=1e-12)


@pytest.mark.parametrize("name", samples.RUNS)
def test_a_run_opens_and_predicts_the_same(name):
    run, expected = gd.load_run(f"{name}.run"), EXPECTED["runs"][name]
    assert_keeps(run.summary, json.loads(Path(f"{name}.run/summary.json").read_text()), rounding=0)
    assert samples.losses(run) == expected["losses"]
    predictions = run.predict()
    assert list(predictions) == list(expected["predictions"])
    assert_keeps(predictions, expected["predictions"])


@pytest.mark.parametrize("name", samples.RUNS)
def test_a_stopped_run_goes_on_to_the_same_losses(name):
    epochs = []
    run = samples.train(name, out=f"{name}.stopped", resume=True, on_epoch=epochs.append)
    assert epochs[0]["epoch"] == samples.STOPPED_AFTER + 1
    assert_keeps(samples.losses(run), EXPECTED["runs"][name]["losses"])


def test_a_finished_run_is_left_alone_or_goes_on_to_more_epochs():
    saved = Path("tables.run/checkpoint.safetensors").read_bytes()
    samples.train("tables", out="tables.run", resume=True)
    assert Path("tables.run/checkpoint.safetensors").read_bytes() == saved
    run = samples.train("tables", out="tables.run", resume=True, epochs=10)
    assert_keeps(samples.losses(run), EXPECTED["longer"])


def test_a_models_feature_recipe_is_applied_to_new_tables_and_replaces_its_own_output():
    def rows():
        with Path("new.csv").open() as file:
            header, *lines = csv.reader(file)
        return [header, *([*line[:2], *map(float, line[2:])] for line in lines)]

    expected = rows()
    command("predict tables.run --edges edges.csv --nodes new-nodes.csv --out new.csv")
    assert_keeps(rows(), expected)


def test_a_repeated_flag_keeps_its_last_value():
    Path("e.csv").write_text("a,b\n1,2\n2,3\n")
    Path("n.csv").write_text("id,x,z\n1,1,4\n2,2,6\n3,5,5\n")
    flags = "--source b --source a --target b --features x --features z"
    command(f"prepare --edges e.csv --nodes n.csv {flags} --out repeated")
    assert gd.load("repeated").feature_names == ("z",)


def test_an_explanation_is_the_same():
    found = json.loads(command("explain tables.run --node n3 --json"))
    assert_keeps(found, json.loads(Path("explanation.json").read_text()))


def test_runs_are_reported_and_started_from():
    command("report " + " ".join(f"{name}.run" for name in samples.RUNS))
    assert all(f"{name}.run" in Path("report.html").read_text() for name in samples.RUNS)
    command("report tables.run")
    started = samples.train("tables", init_from="tables.run", epochs=0)
    assert_keeps(started.weights, samples.plain(gd.load_run("tables.run").weights), rounding=0)


def test_cluster_profiles_are_read():
    names = ("dask-cuda", "kubernetes", "local", "lsf", "pbs", "slurm", "ssh")
    assert tuple(read_profile(Path(f"launch/{name}.toml")).launcher for name in names) == names


@pytest.mark.parametrize("name", samples.MODELS)
def test_a_built_in_model_has_the_same_first_losses(name):
    assert_keeps(samples.first_losses(name), EXPECTED["first_losses"][name])


@pytest.mark.parametrize("part", program.PARTS)
def test_the_public_interface_is_kept(part):
    assert_keeps(part(), EXPECTED[part.__name__])


def test_the_program_uses_every_public_name():
    source = Path(program.__file__).read_text()
    for name in EXPECTED["signatures"]:
        assert f".{name.split('.')[-1]}" in source or f"import {name}" in source, name
