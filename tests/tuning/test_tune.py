"""Searches in one process."""

import itertools
import logging
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest

import gnndask as gd
from gnndask.graph.graph import NO_LABEL, TEST, TRAIN, VAL
from gnndask.graph.store import write_store
from gnndask.runtime.runner import LocalRunner
from gnndask.tuning import search as searching
from gnndask.tuning import trial, tune
from tests.browser import browser, visiting  # noqa: F401
from tests.cli.commands import gnndask
from tests.link_samples import link_graph
from tests.samples import Written
from tests.tuning.searches import (
    SPACE,
    assert_same_search,
    learnable_arrays,
    saved_trials,
    search,
    trials_of,
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "store"
    write_store(gd.from_arrays(**learnable_arrays()), path)
    return path


@pytest.fixture(scope="module")
def whole(store, tmp_path_factory):
    return search(store, out=tmp_path_factory.mktemp("whole"))


def trained_alone(graph, settings):
    settings = dict(settings)
    model = {"gcn": gd.GCN, "sage": gd.GraphSAGE}[settings.pop("model")](settings.pop("hidden"))
    return gd.train(model, graph, **settings)


def test_each_trial_scores_as_train_does_and_the_best_wins(whole, store):
    trials = trials_of(whole)
    assert [each["number"] for each in trials] == list(range(1, 11))
    assert {each["state"] for each in trials} == {"finished", "pruned"}
    for each in trials:
        history = trained_alone(store, each["settings"]).history[: each["epochs"]]
        scores = [line["val"]["accuracy"] for line in history]
        assert (each["score"], each["best_epoch"]) == (max(scores), np.argmax(scores) + 1)
        assert (each["epochs"] < 16) == (each["state"] == "pruned")
    best = max((each for each in trials if each["state"] == "finished"), key=lambda at: at["score"])
    assert whole.summary["search"]["best"] == best["number"]
    assert whole.summary["val"]["accuracy"] == best["score"] > 0.6
    assert len({str(each["settings"]) for each in trials}) == 10


def test_the_winner_is_an_ordinary_run_that_its_config_repeats(whole, store, tmp_path):
    done = gnndask(
        "train", store, "--config", whole.path / "best.toml", "--out", tmp_path / "again"
    )
    assert done.returncode == 0, done.stderr
    again, loaded = gd.load_run(tmp_path / "again"), gd.load_run(whole.path)
    np.testing.assert_equal(again.weights, loaded.weights)
    assert again.summary["test"] == loaded.summary["test"] and loaded.summary == whole.summary
    np.testing.assert_equal(again.predict()["prediction"], loaded.predict()["prediction"])


def test_the_winner_repeats_its_trial_where_few_nodes_are_scored():
    arrays = learnable_arrays(degree=1.0)
    for split, (start, stop) in {"train": (0, 20), "val": (20, 50), "test": (50, 200)}.items():
        arrays[f"{split}_mask"] = (start <= np.arange(300)) & (np.arange(300) < stop)
    run = search(gd.from_arrays(**arrays), trials=2, metric="loss", hidden=[32, 32])
    best = trials_of(run)[run.summary["search"]["best"] - 1]
    assert best["score"] == pytest.approx(run.summary["val"]["loss"], rel=1e-6)


def test_trials_are_warm_started_as_train_is():
    from tests.timed_tables import timed_tables

    edges, nodes = timed_tables()
    start = gd.train(gd.GraphSAGE([8]), gd.from_tables(edges, nodes, standardize=True), epochs=30)
    graph, space = gd.from_tables(edges, nodes), {"lr": [0, 1e-9], "epochs": 1}
    run = search(graph, space=space, model="sage", hidden=[8], init_from=start, metric="loss")
    scores = [each["score"] for each in trials_of(run)] + [run.summary["val"]["loss"]]
    assert scores == pytest.approx([start.summary["val"]["loss"]] * 3, rel=1e-4)


def test_links():
    options = {"space": None, "trials": 3, "epochs": 4, "dimensions": 8, "metric": "recall@5"}
    graph = link_graph()
    run = search(graph, **options)
    trials = trials_of(run)
    assert {trial["state"] for trial in trials} <= {"finished", "pruned"}
    assert max(trial["score"] for trial in trials) == run.summary["val"]["recall@5"]
    assert run.summary["test"]["total"] == len(graph.links.held_out[1].pairs)
    with pytest.raises(gd.InputError, match="needs validation links"):
        search(link_graph(split={"val_share": 0}), **options)


def test_the_same_seed_gives_the_same_search_and_another_does_not(whole, store):
    assert_same_search(search(store), whole)
    settings = [
        [each["settings"] for each in trials_of(run)] for run in (search(store, seed=1), whole)
    ]
    assert settings[0] != settings[1]


@pytest.mark.parametrize("task", ["classes", "regression"])
def test_no_trial_is_given_a_test_label(task, monkeypatch):
    arrays, loaded, load = learnable_arrays(), [], LocalRunner.load
    arrays["y"] = arrays["y"] + (0.5 if task == "regression" else 0)
    space = SPACE | {"undirected": [False, True]}

    def spy(runner, loaded_job, partitioning):
        loaded.append(loaded_job.graph)
        load(runner, loaded_job, partitioning)

    monkeypatch.setattr(LocalRunner, "load", spy)
    first = search(gd.from_arrays(**arrays), space=space)
    *of_trials, of_winner = loaded
    assert len(of_trials) == 10 and (of_winner.splits == TEST).any()
    assert {graph.symmetric for graph in of_trials} == {False, True}
    for graph in of_trials:
        hidden = ~np.isin(graph.splits[:, 0], (TRAIN, VAL))
        assert not (graph.splits == TEST).any() and (graph.labels[hidden] == NO_LABEL).all()
        assert graph.targets is None or not graph.targets[hidden].any()

    arrays["y"][arrays["test_mask"]] = np.roll(arrays["y"][arrays["test_mask"]], 1)
    second = search(gd.from_arrays(**arrays), space=space)
    assert_same_search(second, first)
    assert second.summary["test"] != first.summary["test"]


def test_the_test_period_changes_nothing_that_is_chosen():
    from tests.timed_tables import TEST_FROM, timed_graph, timed_tables, with_another_future

    tables = timed_tables()
    first, second = (
        search(timed_graph(*each), space=None, trials=6, epochs=8)
        for each in (tables, with_another_future(*tables, TEST_FROM))
    )
    assert_same_search(second, first)
    assert second.summary["test"] != first.summary["test"]
    best = trials_of(first)[first.summary["search"]["best"] - 1]
    assert best["score"] == first.summary["val"]["roc_auc"]


def test_the_search_finds_the_rates_that_work(store):
    space = {"lr": {"low": 1e-9, "high": 5e-3, "log": True}, "epochs": 16, "model": "sage"}
    rates = [each["settings"]["lr"] for each in trials_of(search(store, space=space, trials=24))]
    assert np.median(rates[12:]) > 1e-4  # that of random ones would be 2e-6


@pytest.mark.parametrize("after", [1, 6, 10])
def test_an_interrupted_search_goes_on_as_it_would_have(after, whole, store, tmp_path):
    def interrupt(trial):
        if trial["number"] == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(store, out=tmp_path, on_trial=interrupt)
    assert len(saved_trials(tmp_path)) == after
    assert "interrupted" in (tmp_path / "report.html").read_text()
    with pytest.raises(gd.InputError, match="a search that has no winner yet"):
        gd.load_run(tmp_path)
    with pytest.raises(gd.InputError, match="add --resume"):
        search(store, out=tmp_path)
    with (tmp_path / "trials.jsonl").open("a") as file:
        file.write('{"number": ')  # as a kill would leave it
    ended = []
    resumed = search(store, out=tmp_path, resume=True, trials=None, on_trial=ended.append)
    assert [each["number"] for each in ended] == list(range(after + 1, 11))
    assert_same_search(resumed, whole)
    assert len(saved_trials(tmp_path)) == 10


def test_a_search_is_extended_and_its_earlier_winner_is_kept(whole, store, tmp_path):
    best = whole.summary["search"]["best"]
    assert 1 < best < 10
    first = search(store, out=tmp_path, trials=best - 1)
    for trials in (best, 10, 10):
        last = search(store, out=tmp_path, trials=trials, resume=True)
    assert_same_search(last, whole)
    assert_same_search(gd.load_run(tmp_path), whole)
    assert_same_search(gd.load_run(tmp_path / "earlier-1"), first)
    assert not (tmp_path / "earlier-2").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "--seed was 0, and is now 1"),
        ({"dropout": 0.1}, "--dropout was not set, and is now 0.1"),
        ({"precision": "bfloat16"}, "--precision was float32, and is now bfloat16"),
        ({"space": SPACE | {"epochs": 17}}, "it had another space"),
        ({"graph": gd.from_arrays(**learnable_arrays(1))}, "it searched on other data"),
    ],
)
def test_another_search_is_not_resumed(changes, message, whole, store):
    before = {path: path.read_bytes() for path in whole.path.iterdir()}
    with pytest.raises(gd.InputError, match=message):
        search(**{"graph": store, "out": whole.path, "resume": True} | changes)
    assert {path: path.read_bytes() for path in whole.path.iterdir()} == before


def test_a_resumed_search_keeps_its_model_and_its_precision(store, tmp_path):
    options = {"space": {"lr": [0.01, 0.1]}, "epochs": 2, "out": tmp_path, "resume": True}
    search(store, model=gd.GCN([4]), trials=1, precision="bfloat16", **options)
    with pytest.raises(gd.InputError, match="it had another model"):
        search(store, model=gd.GCN([8]), trials=2, **options)
    run = search(store, model=gd.GCN([4]), trials=2, **options)
    config = tomllib.loads((tmp_path / "best.toml").read_text())
    assert config["precision"] == run.summary["settings"]["precision"] == "bfloat16"


def test_a_search_by_time_is_not_resumed_on_another_test_period(tmp_path):
    from tests.timed_tables import TEST_FROM, timed_graph, timed_tables, with_another_future

    tables, options = timed_tables(), {"trials": 1, "out": tmp_path, "resume": True}
    search(timed_graph(*tables), **options)
    with pytest.raises(gd.InputError, match="it searched on other data"):
        search(timed_graph(*with_another_future(*tables, TEST_FROM)), **options)


def test_a_threshold_is_the_winners_alone_and_may_change(tmp_path):
    graph = gd.from_arrays(**learnable_arrays(classes=2))
    first = search(graph, trials=2, threshold="f1", out=tmp_path)
    for options in ({"threshold": 0.25}, {}):
        second = search(graph, trials=2, out=tmp_path, resume=True, **options)
        assert_same_search(second, first)
        assert second.summary["threshold"] == 0.25 != first.summary["threshold"]
        assert float(tomllib.loads((tmp_path / "best.toml").read_text())["threshold"]) == 0.25
    assert not (tmp_path / "earlier-1").exists()


def test_a_run_of_train_is_not_taken_for_a_search(store, tmp_path):
    gd.train(gd.GCN(), store, epochs=1, out=tmp_path)
    with pytest.raises(gd.InputError, match="is a run of train, not a search"):
        search(store, out=tmp_path, resume=True)


def test_trials_that_diverge_are_refused_or_crash_end_nothing(store, monkeypatch):
    def load_job(runner, job, *others, real=trial.load_job):
        if job.optimizer.lr == 0.02:
            raise MemoryError("too large")
        return real(runner, job, *others)

    monkeypatch.setattr(trial, "load_job", load_job)
    space = {"model": "gat", "heads": [2, 3], "lr": [1e30, 0.02, 0.05], "optimizer": "sgd"}
    run = search(store, space=space, epochs=8)
    errors = {(at["settings"]["heads"], at["settings"]["lr"]): at["error"] for at in trials_of(run)}
    assert len(trials_of(run)) == 6  # all that the space has
    assert errors[2, 0.05] is None and errors[2, 0.02] == "MemoryError: too large"
    assert "turned NaN" in errors[2, 1e30] and "cannot be shared" in errors[3, 0.05]
    assert run.summary["settings"].items() >= {"heads": 2, "lr": 0.05}.items()


def test_a_search_whose_trials_all_fail_gives_up_and_tries_them_again_if_resumed(store, tmp_path):
    with pytest.raises(gd.TrainingError, match=r"The first 8 trials all failed\. No plan fits"):
        search(store, trials=100, memory_budget="1MB", out=tmp_path)
    run = search(store, trials=2, out=tmp_path, resume=True)
    assert [each["state"] for each in saved_trials(tmp_path)] == ["finished"] * 2
    assert len(trials_of(run)) == 2


def test_a_time_limit_leaves_time_for_the_winner(store, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now[0])
    now, ticks = [0.0], itertools.count(10, 10)
    for module in (searching, tune, trial):
        monkeypatch.setattr(module, "time", clock)

    def load_job(*arguments, real=trial.load_job):
        now[0] = next(ticks)
        return real(*arguments)

    monkeypatch.setattr(trial, "load_job", load_job)
    # Each trial takes 10 s. The sixth is still training at 55 s, when the winner must begin.
    assert len(trials_of(search(store, trials=None, time_limit="65s"))) == 5
    assert len(trials_of(search(store, trials=None, time_limit=0.001))) == 1


def test_a_given_option_holds_for_every_trial_of_the_built_in_space(store, tmp_path, caplog):
    graph = gd.from_arrays(**learnable_arrays(weighted=True))
    options = {"model": "gat", "hidden": [6], "class_weights": {"1": 2}, "members": 2}
    with caplog.at_level(logging.WARNING):
        run = search(graph, space=None, trials=6, epochs=8, out=tmp_path, **options)
    assert len(caplog.messages) == len(set(caplog.messages)) > 0  # of the edges' weights, once
    assert run.summary["settings"].items() >= options.items()
    assert tomllib.loads((tmp_path / "best.toml").read_text())["class-weights"] == {"1": 2}
    for each in trials_of(run):
        assert each["state"] != "failed" and not each["settings"].keys() & {*options, "epochs"}
    best = trials_of(run)[run.summary["search"]["best"] - 1]
    assert best["score"] == run.summary["val"]["accuracy"]


def test_a_model_of_ones_own_has_its_training_searched(store):
    model = Written(lambda x, classes: gd.nn.linear(x, classes))
    run = search(store, space=None, trials=7, epochs=30, model=model)
    assert run.weights.keys() == gd.train(model, store, epochs=0).weights.keys()
    assert all(each["state"] != "failed" for each in trials_of(run))
    assert len({each["settings"]["lr"] for each in trials_of(run)}) > 2


def test_the_report_lists_the_trials(whole, browser):  # noqa: F811
    with visiting(browser, (whole.path / "report.html").as_uri()) as page:
        rows = [row.split() for row in page.locator(".trials tr").all_inner_texts()]
    assert rows[1][:3] == [str(whole.summary["search"]["best"]), "best", "finished"]
    assert sorted(int(row[0]) for row in rows[1:]) == list(range(1, 11))
    assert {"model", "hidden", "lr"} <= set(rows[0]) and "epochs" not in rows[0]
