"""Each way of sharing an aggregation, on workers that are processes."""

import signal
from functools import partial

import pytest

import gnndask as gd
from gnndask.graph.store import write_store
from gnndask.plan.request import Request, Scheme
from gnndask.training import jobs
from tests.cli.commands import PATIENCE
from tests.cluster import probes
from tests.cluster.outcomes import workers_of
from tests.cluster.scripts import after_epoch, rounds_of_one_epoch  # noqa: F401
from tests.histories import ROUNDING, difference, losses, without_times

SCHEMES = {
    "zeros": Scheme(1, "zeros", 3),
    "a grid with a cover": Scheme(2, "cover", 2),
    "columns": Scheme(12, "rows", 2),  # as many as divide the workers
}
# Small steps without momentum, since Adam makes much of a ReLU that rounding has switched.
STEADY = {"optimizer": "sgd", "lr": 0.01, "device": "cpu"}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_run_resumes_on_more_workers_and_survives_one_killed_in_a_transfer(
    scheme, cluster, graph, tmp_path, monkeypatch
):
    train = partial(gd.train, gd.GCN([128, 128], dropout=0.5), graph, **STEADY)
    expected = train(epochs=5).history
    monkeypatch.setattr(jobs, "Request", partial(Request, scheme=SCHEMES[scheme]))
    train = partial(train, client=cluster.client)
    first = train(epochs=2, out=tmp_path).history
    assert without_times(train(epochs=2).history) == without_times(first)
    with cluster.with_worker("c"), cluster.with_worker("d") as victim:
        strike = after_epoch(3, lambda: cluster.on_worker("d", probes.die_mid_exchange, 1))
        run = train(epochs=5, out=tmp_path, resume=True, on_epoch=strike)
        assert victim.wait(PATIENCE) == -signal.SIGKILL
    assert [len(workers_of(each)) for each in run.history] == [2, 2, 4, 3, 3]
    assert difference(losses(run.history), losses(expected)) < ROUNDING


@pytest.mark.parametrize("stored", [False, True])
def test_the_layout_changes_the_bytes_and_not_the_predictions(stored, cluster, graph, tmp_path):
    graph = write_store(graph, tmp_path / "store") if stored else graph
    train = partial(gd.train, gd.GAT([16], heads=2), graph, epochs=2, **STEADY)
    rows, columns = (train(client=cluster.client, layout=each) for each in ("rows", "columns"))
    assert difference(losses(columns.history), losses(rows.history)) < ROUNDING
    received = [run.history[-1]["partitions"][0]["halo_bytes"] for run in (rows, columns)]
    assert 0 < received[0] != received[1] > 0
    spread = columns.predict(graph, client=cluster.client, layout="columns", device="cpu")
    alone = columns.predict(graph, device="cpu")
    assert abs(spread.probabilities - alone.probabilities).max() < 1e-5


def test_columns_that_cannot_be_divided_are_warned_of(cluster, graph, caplog):
    gd.train(gd.GAT([9], heads=3), graph, epochs=1, client=cluster.client, layout="columns")
    assert "nothing to divide among 2 workers" in caplog.text
