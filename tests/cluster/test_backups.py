"""Learned rows stay on the workers, and outlast them."""

import numpy as np
import pytest

import gnndask as gd
from gnndask import nn
from gnndask.cluster.worker_group import WorkerGroup
from gnndask.graph.partition import with_bounds
from gnndask.runtime import backups
from gnndask.training.balancer import Balancer
from gnndask.training.recording.recorder import Recorder
from tests.cluster import probes
from tests.cluster.outcomes import Smooth, assert_undisturbed, workers_of
from tests.cluster.scripts import after_epoch, rounds_of_one_epoch  # noqa: F401
from tests.samples import random_arrays


class Learned(Smooth):
    def forward(self, x, classes):
        return super().forward(x + nn.node_embedding(x.width, std=1, name="rows"), classes)


def train(graph, **options):
    steady = {"epochs": 8, "lr": 0.001, "group_lr": {"rows": 0.05}, "clip": 0.05, "device": "cpu"}
    return gd.train(Learned(), graph, **steady | options)


def assert_same_run(run, graph):
    expected = train(graph, epochs=run.summary["epochs"])
    assert_undisturbed(run.path, expected.history)
    assert run.summary["best_epoch"] == expected.summary["best_epoch"]
    assert np.abs(run.weights["rows"] - expected.weights["rows"]).mean() < 1e-6


@pytest.fixture(autouse=True)
def moved(monkeypatch):
    """The names of the functions that the workers are given. No backup is due by itself."""
    names, call = [], WorkerGroup.call
    monkeypatch.setattr(backups, "TRAINING_PER_BACKUP", np.inf)
    monkeypatch.setattr(
        WorkerGroup, "call", lambda *given: names.append(given[1].__name__) or call(*given)
    )
    return names


def test_rows_travel_only_at_the_start_and_the_end(cluster, graph, moved, tmp_path):
    run = train(graph, client=cluster.client, out=tmp_path)
    assert moved == ["write_weights"] * 3 + ["read_weights"] * 3
    assert_same_run(run, graph)
    found = run.predict(client=cluster.client, device="cpu").probabilities
    np.testing.assert_allclose(found, run.predict(device="cpu").probabilities, atol=1e-5)


def test_the_epochs_since_the_backup_are_repeated_after_a_killed_worker(cluster, graph, tmp_path):
    with cluster.with_worker("c"):
        strike = after_epoch(5, lambda: cluster.on_worker("c", probes.die_mid_exchange, 1))
        run = train(graph, client=cluster.client, out=tmp_path, on_epoch=strike)
    assert [len(workers_of(each)) for each in run.history] == [3] * 5 + [2] * 3
    assert_same_run(run, graph)


def test_a_newcomer_waits_for_a_backup(cluster, graph, tmp_path, monkeypatch):
    def script(record):
        if record["epoch"] == 2:
            cluster.add_workers("late")
        due.append(record["epoch"] >= 40)

    due = [False]
    monkeypatch.setattr(Recorder, "checkpoint_is_due", lambda _: due[-1])
    try:
        run = train(graph, client=cluster.client, out=tmp_path, epochs=44, on_epoch=script)
    finally:
        cluster.remove_worker("late")
    assert [len(workers_of(each)) for each in run.history] == [2] * 41 + [3] * 3
    assert_same_run(run, graph)


def test_cuts_move_only_after_a_backup(cluster, graph, tmp_path, monkeypatch):
    def consider(balancer, records, may_move):
        allowed.append(may_move)
        if may_move:
            runner = balancer._runner
            runner.recut(with_bounds(graph, runner.partitioning.firsts, [0, 9, graph.nodes]))

    allowed = []
    monkeypatch.setattr(Balancer, "consider", consider)
    monkeypatch.setattr(Recorder, "checkpoint_is_due", lambda _: len(allowed) == 3)
    run = train(graph, client=cluster.client, out=tmp_path, rebalance=True)
    assert allowed == [False] * 3 + [True] + [False] * 3
    assert_same_run(run, graph)


def test_a_run_resumes_on_another_number_of_workers(cluster, graph, tmp_path):
    train(graph, epochs=3, out=tmp_path)
    assert_same_run(train(graph, client=cluster.client, out=tmp_path, resume=True), graph)


def test_the_gradient_tools_join_the_workers_rows(cluster):
    graph, model = gd.from_arrays(**random_arrays(1, types=2)), gd.GCN([4], node_embedding=3)
    place = {"client": cluster.client, "device": "cpu"}
    assert gd.check(model, graph, **place)
    found = []
    for options in (place, {}):
        with gd.steps(model, graph, **options) as steps:
            steps.backward(steps.forward())
            run = steps.to_run()
            slopes = gd.jacobian(run, 0, wrt="node_embedding.1", **options).weights
            found.append([steps.gradients["node_embedding.1"], slopes["node_embedding.1"]])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
