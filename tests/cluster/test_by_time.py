"""Workers hold the graphs of both earlier periods, and give the answer of one process."""

from functools import partial

import pytest

import gnndask as gd
from gnndask.graph.graph import SPLITS
from tests.cluster import probes
from tests.cluster.outcomes import assert_undisturbed
from tests.cluster.scripts import after_epoch, rounds_of_one_epoch, train  # noqa: F401
from tests.timed_tables import (
    TEST_FROM,
    timed_graph,
    timed_tables,
    typed_graph,
    with_another_future,
)

TABLES = timed_tables(nodes=600)


def assert_same_scores(run, alone):
    for split in SPLITS:
        assert run.summary[split] == pytest.approx(alone.summary[split], abs=1e-4)
    assert run.summary["confusion"] == alone.summary["confusion"]


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_one_answer_that_the_future_cannot_change(cluster, layout, tmp_path):
    options = {"client": cluster.client, "layout": layout, "partitions": 3, "metric": "roc-auc"}
    stored = timed_graph(*TABLES, out=tmp_path / "store")
    run = train(stored, **options)
    assert_same_scores(run, train(stored, metric="roc-auc"))
    sent = train(timed_graph(*with_another_future(*TABLES, TEST_FROM)), **options)
    assert [each["val"] for each in sent.history] == [each["val"] for each in run.history]


def test_relations_and_edge_features(cluster, tmp_path):
    graph = typed_graph(*TABLES, out=tmp_path / "store", reverse_relations=True)
    shared, alone = (
        gd.train(gd.GINE([8]), graph, epochs=2, client=client) for client in (cluster.client, None)
    )
    assert_same_scores(shared, alone)


@pytest.mark.parametrize("epoch", [3, 8])  # after the last, the worker dies in the test pass
def test_a_killed_worker(cluster, epoch, tmp_path):
    graph = timed_graph(*TABLES)
    with cluster.with_worker("c") as victim:
        on_load = partial(cluster.on_worker, "c", probes.die_during_load)
        strike = after_epoch(epoch, victim.kill if epoch == 3 else on_load)
        run = train(graph, client=cluster.client, out=tmp_path, on_epoch=strike)
    alone = train(graph)
    assert_undisturbed(tmp_path, alone.history)
    assert_same_scores(run, alone)
    assert run.summary["recoveries"] == 1


def test_learned_rows_reach_their_workers_in_the_later_graphs(cluster):
    edges, nodes = TABLES
    kinds = nodes.assign(kind=["a", "b", "b"] * 200)
    graph, model = timed_graph(edges, kinds, type_column="kind"), gd.GCN([8], node_embedding=5)
    with cluster.with_worker("c"):
        run = gd.train(model, graph, epochs=4, device="cpu", client=cluster.client)
    assert_same_scores(run, gd.train(model, graph, epochs=4, device="cpu"))
