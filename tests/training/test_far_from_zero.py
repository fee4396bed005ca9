"""Targets and features such as 1.7e9 + N(0, 10) give the results of N(0, 10)."""

import csv

import numpy as np
import pytest
from scipy.sparse import csr_array

import gnndask as gd
from gnndask.graph.shifts import shift_of, without_target_shifts
from gnndask.graph.store import write_store
from tests.cli.commands import gnndask
from tests.graph.content import by_row
from tests.samples import random_arrays

FAR, NODES = 1.7e9, 200
ARRAYS = random_arrays(0, nodes=NODES)
SMALL = 10 * ARRAYS["x"][:, 0].astype(np.float64) + np.random.default_rng(0).normal(size=NODES)
MODEL, OPTIONS = gd.GraphSAGE([8], dropout=0), {"epochs": 5}


def regression(offset):
    y = np.column_stack([offset + SMALL, SMALL[::-1]])
    y[np.flatnonzero(ARRAYS["val_mask"])[0]] = np.nan
    return gd.from_arrays(**ARRAYS | {"y": y}, task="regression")


@pytest.mark.parametrize(
    "options", [{}, {"members": 2, "partitions": 3}, {"precision": "bfloat16"}], ids=str
)
def test_scores_and_predictions_are_those_without_the_offset(options, device, tmp_path):
    options = OPTIONS | options | {"device": device}
    near = gd.train(MODEL, regression(0), **options)
    write_store(regression(-FAR), tmp_path / "store")
    gd.train(MODEL, tmp_path / "store", out=tmp_path / "run", **options)
    run = gd.load_run(tmp_path / "run")
    found, test = run.predict(device=device).mean + np.array([FAR, 0]), ARRAYS["test_mask"]
    errors = found - np.column_stack([SMALL, SMALL[::-1]])
    assert run.summary["test"]["rmse"] == pytest.approx(np.mean(errors[test] ** 2) ** 0.5, 1e-4)
    assert run.summary["test"] == pytest.approx(near.summary["test"], rel=1e-2, abs=1e-3)
    rounding = 0.2 if "precision" in options else 1e-3
    np.testing.assert_allclose(found, near.predict(device=device).mean, atol=rounding)


def test_every_tool_speaks_in_the_users_units():
    graph = regression(FAR)
    run = gd.train(MODEL, graph, **OPTIONS)
    predicted = run.predict().mean
    assert run.explain(3)["value"] == pytest.approx(predicted[3, 0], abs=1e-3)
    np.testing.assert_allclose(gd.jacobian(run, [3]).logits[0], predicted[3], rtol=0, atol=1e-3)
    with gd.steps(MODEL, graph) as steps:
        steps.weights.update(run.weights)
        train = steps.mask("train")
        np.testing.assert_array_equal(steps.targets[train, 0], FAR + SMALL[train])
        for found in (steps.forward(), steps.to_run().predict().mean):
            np.testing.assert_allclose(found, predicted, rtol=0, atol=1e-3)
    with gd.steps(MODEL, graph, outputs=2) as steps:
        assert abs(steps.forward()).max() < 100


def test_weights_start_a_run_whose_targets_have_another_shift(tmp_path):
    first, other = regression(FAR + 4.9 - (SMALL.min() + SMALL.max()) / 2), regression(FAR + 15)
    assert first.target_shifts != other.target_shifts
    run = gd.train(MODEL, first, out=tmp_path, **OPTIONS)
    started = gd.train(MODEL, other, init_from=tmp_path, epochs=0)
    np.testing.assert_allclose(started.predict().mean, run.predict().mean, rtol=0, atol=1e-3)


def test_a_store_that_has_lost_the_digits_is_named(tmp_path, caplog):
    write_store(without_target_shifts(regression(FAR)), tmp_path)
    gd.train(MODEL, tmp_path, epochs=0)
    assert "holds the target '0' only in steps of 128" in caplog.text


def write_tables(folder, times, more=0):
    folder.mkdir(exist_ok=True)
    edges = [] if len(times) < NODES else ARRAYS["edge_index"].T.tolist()
    (folder / "edges.csv").write_text(
        "source,target\n0,0\n" + "".join(f"{a},{b}\n" for a, b in edges)
    )
    lines = [f'{n},{t!r},"[0.1, {-t!r}]",{t + more!r}\n' for n, t in enumerate(times.tolist())]
    (folder / "nodes.csv").write_text("id,time,pair,label\n" + "".join(lines))
    return folder / "edges.csv", folder / "nodes.csv"


@pytest.mark.parametrize("standardize", [False, True])
def test_a_tables_numbers_and_lists_keep_their_digits(standardize, tmp_path):
    graph = gd.from_tables(*write_tables(tmp_path, FAR + SMALL), standardize=standardize)
    features = by_row(graph, graph.features).astype(np.float64)
    expected = (SMALL - SMALL.mean()) / (SMALL.std() if standardize else 1)
    centred = features - features.mean(axis=0)
    np.testing.assert_allclose(centred[:, ::2], np.c_[expected, -expected], atol=1e-5)
    notes = " ".join(graph.notes)
    assert ("Subtracted 1,700,000,0" in notes) != standardize and "Scale them" not in notes
    alone = write_tables(tmp_path, FAR + SMALL[:1])
    assert (gd.from_tables(*alone, recipe=graph.feature_recipe).features == features[:1]).all()


def lost(graph):
    return [note for note in graph.notes if "loses its last digits" in note]


@pytest.mark.parametrize("standardize", [False, True])
def test_a_placeholder_that_costs_a_tables_column_its_digits_is_named(standardize, tmp_path):
    times = FAR + SMALL
    assert not lost(gd.from_tables(*write_tables(tmp_path, times), standardize=standardize))
    times[5] = 0
    notes = lost(gd.from_tables(*write_tables(tmp_path, times), standardize=standardize))
    named = [note.split(" loses")[0] for note in notes]
    assert named == ["The feature 'time'", "The feature 'pair[1]'", "The target 'label'"]
    assert "near 1,700,000,0" in notes[0] and "1 node with 0." in notes[0]


@pytest.mark.parametrize("form", [np.asarray, csr_array, lambda x: x.astype(int)])
def test_a_placeholder_in_arrays_is_named_however_common(form):
    x = np.c_[SMALL, FAR + SMALL, FAR + SMALL, FAR + 1e6 * SMALL, np.full(NODES, FAR + 1)]
    x[:150, 2:] = -999
    (note,) = lost(gd.from_arrays(**ARRAYS | {"x": form(x)}))
    assert note.startswith("The feature '2'") and "150 nodes with -999." in note


def test_the_commands_keep_the_digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tables(tmp_path / "tables", FAR + SMALL)
    assert f"min {FAR + SMALL.min():.2f}"[:-1] in gnndask("prepare", "tables", "--out", "s").stdout
    gnndask("train", "s", "--model", "sage", "--hidden=", "--epochs", 300, "--out", "run")
    assert gnndask("predict", "run", "tables", "--out", "p.csv").returncode == 0
    with (tmp_path / "p.csv").open() as file:
        found = np.array([float(row["prediction"]) for row in csv.DictReader(file)])
    assert np.mean((found - FAR - SMALL) ** 2) ** 0.5 < SMALL.std() / 2


@pytest.mark.parametrize("form", ["dense", "integers", "sparse", "typed"])
def test_arrays_keep_their_digits_and_another_graph_gets_the_same_shift(form, tmp_path):
    def make(offset):
        x, more = np.c_[offset + SMALL.round(), np.eye(NODES, 70)], {}
        if form == "typed":
            x, more = {0: x[::2], 1: np.ones((NODES // 2, 1))}, {"node_type": np.arange(NODES) % 2}
        x = csr_array(x) if form == "sparse" else x.astype(int) if form == "integers" else x
        return ARRAYS | {"x": x} | more

    graph = write_store(gd.from_arrays(**make(FAR)), tmp_path)
    ((column, shift),) = graph.feature_recipe["shifts"]
    expected = FAR - shift + SMALL.round()
    expected[1::2] *= form != "typed"
    assert column == 0 and abs(expected).max() < 100
    for each in (graph, gd.load(tmp_path, undirected=True)):
        np.testing.assert_array_equal(by_row(each, each.features)[:, 0], expected)

    run = gd.train(MODEL, graph, epochs=1)
    later = gd.from_arrays(**make(FAR + 50))
    by_recipe = gd.from_arrays(**make(FAR + 50), recipe=run.feature_recipe)
    assert later.feature_recipe["shifts"] != by_recipe.feature_recipe["shifts"] == [[0, shift]]
    assert by_row(by_recipe, by_recipe.features)[0, 0] == expected[0] + 50
    np.testing.assert_array_equal(run.predict(later).mean, run.predict(by_recipe).mean)


@pytest.mark.parametrize(
    "values",
    [[1990, 2020], [0.3, 0.1 + 0.2], [FAR, FAR], [0, FAR], [FAR, np.nan], [np.inf] * 2, []],
)
def test_other_columns_get_no_shift(values):
    assert shift_of(np.array(values)) == 0
