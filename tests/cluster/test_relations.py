"""Models of relations and edge features outlive a worker, from a store and from memory."""

import pytest

import gnndask as gd
from gnndask.graph.store import write_store
from tests.cluster.outcomes import assert_undisturbed
from tests.cluster.scripts import after_epoch, rounds_of_one_epoch  # noqa: F401
from tests.samples import random_arrays


@pytest.mark.parametrize(
    ("model", "stored"), [(gd.RGCN([8]), True), (gd.SimpleHGN([8], heads=2), False)]
)
def test_a_killed_worker(cluster, model, stored, tmp_path):
    graph = gd.from_arrays(**random_arrays(0, nodes=300, relations=4, edge_features=2))
    graph = gd.load(write_store(graph, tmp_path / "store").location) if stored else graph
    options = {"epochs": 6, "lr": 0.001, "device": "cpu", "layout": "columns"}
    with cluster.with_worker("c") as victim:
        place = {"client": cluster.client, "on_epoch": after_epoch(3, victim.kill)}
        run = gd.train(model, graph, out=tmp_path / "run", **options | place)
    assert_undisturbed(tmp_path / "run", gd.train(model, graph, **options).history)
    assert run.summary["recoveries"] == 1
