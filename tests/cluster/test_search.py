"""Searches on a real cluster. Side by side, they give what one process gives."""

import re
import signal
from functools import partial

import psutil
import pytest

import gnndask as gd
from gnndask.graph.store import write_store
from gnndask.tuning import side_by_side
from tests.cli.commands import ROOT, gnndask, wait_until
from tests.cluster import probes
from tests.samples import random_arrays
from tests.timed_tables import timed_graph, timed_tables
from tests.tuning.searches import (
    SPACE,
    assert_same_search,
    learnable_arrays,
    saved_trials,
    search,
    trials_of,
)


@pytest.fixture(scope="module")
def small():
    return gd.from_arrays(**learnable_arrays())


@pytest.fixture(scope="module")
def alone(small):
    return search(small)


def workers_of(run):
    return {trial["worker"] for trial in run.summary["search"]["trials"]}


def assert_freed(cluster):
    wait_until(lambda: not any(cluster.client.run(probes.runs_held).values()))
    wait_until(lambda: not any(cluster.client.run(probes.tasks_running).values()))


@pytest.mark.parametrize("kind", ["sent", "stored", "timed"])
def test_each_worker_loads_the_graph_once_without_its_test_labels(kind, cluster, small, tmp_path):
    graph = write_store(small, tmp_path / "store") if kind == "stored" else small
    graph = timed_graph(*timed_tables(), out=tmp_path / "store") if kind == "timed" else graph
    cluster.client.run(probes.watch_loads)
    options = {"node_embedding": 2} if kind == "timed" else {}
    ended, seen = [], []

    def before_the_winner(trial):
        ended.append(trial)
        if len(ended) == 10:
            seen.extend(cluster.client.run(probes.loads_seen).values())

    run = search(graph, client=cluster.client, threads=None, on_trial=before_the_winner, **options)
    assert_same_search(run, search(graph, threads=2, **options))
    assert workers_of(run) == {"a", "b"} and [each["graphs"] for each in seen] == [1, 1]
    assert [count for each in seen for count in each["test labels"]] == [0] * 10
    assert_freed(cluster)


def test_a_deep_winner_is_trained_on_the_cluster(cluster, small):
    options = {"space": {"layers": 24, "width": 4, "residual": True, "epochs": 2}}
    assert_same_search(search(small, client=cluster.client, **options), search(small, **options))


def test_a_graph_too_large_for_one_worker_takes_them_all_in_turn(cluster, tmp_path):
    arrays = random_arrays(0, nodes=100_000, degree=1, features=8)
    graph = write_store(gd.from_arrays(**arrays, reorder=False), tmp_path / "store")
    search(gd.from_arrays(**learnable_arrays()), client=cluster.client, trials=2)  # loads kernels
    held = max(psutil.Process(each.pid).memory_info().rss for each in cluster.workers.values())
    options = {"space": {"lr": [0.01, 0.02]}, "hidden": [128] * 9, "epochs": 1}
    cluster.client.run(probes.watch_loads)
    run = search(graph, client=cluster.client, memory_budget=held + (330 << 20), **options)
    for seen in cluster.client.run(probes.loads_seen).values():
        assert seen["graphs"] == 0 and [*map(bool, seen["test labels"])] == [False, False, True]
    best = trials_of(run)[run.summary["search"]["best"] - 1]
    assert run.summary["workers"] == 2 and run.summary["val"]["accuracy"] == best["score"]
    assert_freed(cluster)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_trial_of_a_lost_worker_starts_again(fate, cluster, small, alone, caplog):
    with cluster.with_worker("0"):
        cluster.on_worker("0", probes.signal_in_trial, fate)
        run = search(
            small, client=cluster.client, worker_timeout=30 if fate == signal.SIGKILL else 3
        )
    # With three workers a trial would learn from fewer others, but the first ones are the same.
    assert trials_of(run)[:4] == trials_of(alone)[:4] and "0" not in workers_of(run)
    assert [each["state"] != "failed" for each in trials_of(run)] == [True] * 10
    assert re.search("Worker 0 at .* (was lost|has been silent)", caplog.text)
    assert_freed(cluster)


def test_a_trial_that_kills_its_worker_fails_alone(cluster, small, monkeypatch):
    monkeypatch.setattr(side_by_side, "TRIES", 1)
    with cluster.with_worker("0"):
        cluster.on_worker("0", probes.signal_in_trial, signal.SIGKILL)
        first, *others = trials_of(search(small, client=cluster.client, trials=4))
    assert first["state"] == "failed" and "was lost" in first["error"]
    assert [each["state"] for each in others] == ["finished"] * 3


def test_trials_are_shown_as_they_run_and_stop_with_the_search(cluster, small, tmp_path):
    from tests.cluster.dashboard.test_dashboard import get

    def page_with(text):
        page = get(cluster.client.dashboard_link.replace("/status", "/gnndask?view"))
        return text in page and page

    def look_and_stop(trial):
        assert "A search on 300 nodes" in " ".join(
            wait_until(partial(page_with, "1 running, 1 finished")).replace("\\n", " ").split()
        )
        raise KeyboardInterrupt

    space = {"epochs": [4, 10**9]}
    with pytest.raises(KeyboardInterrupt):
        search(small, client=cluster.client, space=space, on_trial=look_and_stop, out=tmp_path)
    assert [trial["settings"] for trial in saved_trials(tmp_path)] == [{"epochs": 4}]
    assert page_with("interrupted")
    assert_freed(cluster)


def test_submit_searches_on_a_local_cluster(small, alone, tmp_path):
    write_store(small, store := tmp_path / "store")
    lines = (f"{name} = {each}" for name, each in SPACE.items())
    text = "\n".join(lines).replace("':", "' =").replace("True", "true")
    (space := tmp_path / "space.toml").write_text(text)
    flags = "--space", space, "--trials=10", "--out", tmp_path / "run"
    done = gnndask("submit", ROOT / "launch/local.toml", store, *flags)
    assert done.returncode == 0 and "side by side, on 2 workers" in done.stdout, done.stderr
    assert_same_search(gd.load_run(tmp_path / "run"), alone)
