"""Predictions for chosen ids."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.graph.store import write_store
from gnndask.readers.tables.id_list import read_id_list
from gnndask.training import predict
from tests.cli.commands import gnndask
from tests.samples import RandomModel, random_arrays
from tests.training.cases import CASES

ROWS = [311, 5, 0, 5, 399]


def assert_as_on_the_whole_graph(run, graph=None, **options):
    whole = run.predict(graph, embeddings=options.get("embeddings", False))
    found = run.predict(graph, ids=whole["id"][ROWS], **options)
    assert list(found) == list(whole) and np.array_equal(found["id"], whole["id"][ROWS])
    np.testing.assert_allclose(found.mean, whole.mean[ROWS], 1e-5, 1e-6)
    if found.embeddings is not None:
        np.testing.assert_allclose(found.embeddings, whole.embeddings[ROWS], 1e-4, 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_only_the_neighbourhood_is_computed(name, device, monkeypatch):
    case, sizes, load_job = CASES[name], [], predict.load_job
    graph = case.graph(case.arrays(nodes=400, degree=1))
    run = gd.train(case.model, graph, epochs=2, device="cpu", **case.options)
    monkeypatch.setattr(predict, "load_job", lambda *a: sizes.append(a[2].nodes) or load_job(*a))
    assert_as_on_the_whole_graph(run, embeddings=name != "no edges", device=device, partitions=2)
    assert sizes[0] == 400 and sizes[1] < 300


@pytest.mark.parametrize("seed", range(6))
def test_any_model_gives_the_same_scores_in_a_store_with_text_ids(seed, tmp_path):
    arrays = random_arrays(seed, nodes=400, degree=1.5 + 9 * (seed == 5), weighted=seed % 2)
    graph = gd.from_arrays(**arrays, ids=[f"é {row}" for row in range(400)])
    run = gd.train(RandomModel(seed), graph, epochs=2)
    assert_as_on_the_whole_graph(run, write_store(graph, tmp_path / "store").location)


@pytest.mark.parametrize("types", [0, 2])
def test_learned_rows_go_with_their_nodes(types):
    graph = gd.from_arrays(**random_arrays(0, nodes=400, degree=1, types=types))
    assert_as_on_the_whole_graph(gd.train(gd.GCN([8], node_embedding=4), graph, epochs=3))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chosen")
    graph = write_store(gd.from_arrays(**random_arrays(0, nodes=400)), folder / "store")
    return gd.train(gd.GCN([8]), graph, epochs=2, out=folder / "run")


def test_whole_numbers_may_be_written_with_a_point(run):
    assert run.predict(ids=[7.0, "30.00", 100])["id"].tolist() == [7, 30, 100]


def test_a_lone_node_is_predicted_on_more_partitions_than_it_fills():
    run = gd.train(gd.GCN([], output_layer=True), gd.from_arrays(**random_arrays(0)), epochs=1)
    found = run.predict(ids=[7], partitions=3).mean
    np.testing.assert_allclose(found, run.predict().mean[[7]], 1e-5)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([], "no ids"),
        ("12", "a list of ids"),
        (12, "a list of ids"),
        ([3, 400], "no node '400'"),
        ([10**19], "no node '1000"),
    ],
)
def test_a_mistake_is_named(ids, message, run):
    with pytest.raises(gd.InputError, match=message):
        run.predict(ids=ids)


def test_the_command_takes_a_file_or_flags(run, tmp_path):
    ids, out = tmp_path / "ids.txt", tmp_path / "out.csv"
    ids.write_text("\n".join(map(str, ROWS)))
    for flags in (["--ids", ids], [f"--node={row}" for row in ROWS]):
        assert "Wrote 5 predictions" in gnndask("predict", run.path, *flags, "--out", out).stdout
        table = np.genfromtxt(out, delimiter=",", names=True)
        assert table["id"].tolist() == ROWS
        np.testing.assert_allclose(table["p_2"], run.predict()["p_2"][ROWS], 1e-5)
    for flags in (["--ids", out], ["--ids", ids, "--parts"]):
        assert gnndask("predict", run.path, *flags, "--out", out).returncode == 2


@pytest.mark.parametrize(
    "text",
    [
        "Ann Lee\n007\n",
        "\ufeffNode ID\r\n Ann Lee \r\n\r\n007\r\n",
        'customer\n"Ann Lee"\n"007"',
        "To review\n\nscore;id\n0,5;Ann Lee\n1;007\n;\n",
        ",0\n0,Ann Lee\n1,007\n",
    ],
)
def test_a_list_of_ids_is_read_as_people_save_it(text, tmp_path):
    (tmp_path / "ids.csv").write_text(text, encoding="utf-8")
    assert read_id_list(tmp_path / "ids.csv", "customer") == ["Ann Lee", "007"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1,2,3\n", "several columns"), ("id\na\nb\nc\nLee, Ann\n", "row 4"), ("id\n", "no rows")],
)
def test_a_doubtful_list_is_refused(text, message, tmp_path):
    (tmp_path / "ids.csv").write_text(text)
    with pytest.raises(gd.InputError, match=message):
        read_id_list(tmp_path / "ids.csv")
