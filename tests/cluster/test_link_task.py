"""A run on links gives one answer on any workers, and after losing one."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.graph.store import write_store
from tests.cluster import probes
from tests.cluster.scripts import after_epoch, rounds_of_one_epoch  # noqa: F401
from tests.histories import ROUNDING
from tests.link_samples import link_graph, payment_tables

MODEL = gd.GCN(hidden=[16], node_embedding=8)
OPTIONS = {"epochs": 6, "lr": 0.001, "dimensions": 16, "negatives": 100, "metric": "ndcg@10"}


def assert_alike(found, expected):
    for ours, theirs in zip(found.history, expected.history, strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=ROUNDING)
        assert ours["test"] == pytest.approx(theirs["test"], abs=2e-3)


def test_workers_share_the_training_and_the_answers(cluster):
    graph = link_graph(nodes=600, bipartite=True)
    alone = gd.train(MODEL, graph, **OPTIONS)
    spread = gd.train(MODEL, graph, client=cluster.client, partitions=5, **OPTIONS)
    assert_alike(spread, alone)
    last = spread.history[-1]
    assert sum(each["test"]["total"] for each in last["partitions"]) == last["test"]["total"]

    here, there = (alone.recommend(client=client) for client in (None, cluster.client))
    np.testing.assert_allclose(there["score"], here["score"], atol=1e-4)
    pairs = np.column_stack([there["source"], there["target"]])[::-1]
    scored = alone.predict(pairs=pairs, client=cluster.client)
    np.testing.assert_allclose(scored["score"], here["score"][::-1], atol=1e-4)


def test_a_killed_worker(cluster, tmp_path):
    graph = write_store(link_graph(nodes=4000), tmp_path / "store")
    with cluster.with_worker("c"):
        strike = after_epoch(2, lambda: cluster.on_worker("c", probes.die_mid_exchange, 1))
        run = gd.train(MODEL, graph, client=cluster.client, on_epoch=strike, **OPTIONS)
    assert run.summary["recoveries"] == 1
    assert_alike(run, gd.train(MODEL, graph, **OPTIONS))


def test_labels_on_edges(cluster):
    edges, nodes = payment_tables(accounts=300, rows=3000)
    graph = gd.from_tables(edges, nodes, edge_label="fraud", edge_features=["amount"])
    options = {"epochs": 4, "lr": 0.001, "dimensions": 16, "metric": "roc-auc"}
    alone = gd.train(MODEL, graph, **options)
    assert_alike(gd.train(MODEL, graph, client=cluster.client, partitions=5, **options), alone)
    here, there = (alone.predict(pairs=edges, client=each) for each in (None, cluster.client))
    np.testing.assert_allclose(there["score"], here["score"], atol=1e-5)
