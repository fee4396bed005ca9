"""Trains while a script, which is a generator, disturbs the run and waits for its answers."""

import time

import pytest

import gnndask as gd
from gnndask.cluster import runner
from gnndask.cluster.runner import ClusterRunner
from tests.cli.commands import PATIENCE
from tests.cluster.outcomes import Smooth, assert_undisturbed, events, workers_of
from tests.histories import read_metrics

FOREVER = 10**9


@pytest.fixture(autouse=True)
def rounds_of_one_epoch(monkeypatch):
    monkeypatch.setattr(ClusterRunner, "round_seconds", 0)
    monkeypatch.setattr(runner, "MAX_COOLDOWN_SECONDS", 0)


def train(graph, **options):
    return gd.train(Smooth(), graph, **{"epochs": 8, "lr": 0.001, "device": "cpu"} | options)


def after_epoch(epoch, action):
    return lambda record: record["epoch"] == epoch and action()


def follow(script, graph, out, **options):
    """Trains for as long as the generator goes on. It is sent each epoch's record."""
    next(script)
    with pytest.raises(StopIteration):
        train(graph, epochs=FOREVER, out=out, on_epoch=script.send, **options)
    assert_undisturbed(out, train(graph, epochs=len(read_metrics(out))).history, "stopped")


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition((yield)):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)


def until_trained_by(*names):
    return until(lambda record: workers_of(record) == set(names))


def messages(out, kind):
    return "\n".join(event["message"] for event in events(out) if event["kind"] == kind)
