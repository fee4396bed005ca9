"""Runs on a cluster where nothing fails."""

import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import fsspec
import numpy as np
import pytest

import gnndask as gd
from gnndask.cluster import membership
from gnndask.cluster.runner import ClusterRunner
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard
from gnndask.graph.store import write_store
from gnndask.runtime.job import State
from gnndask.training.jobs import make_job
from gnndask.training.runners import load_job, open_runner
from gnndask.training.settings import Placement, Settings
from tests.cli.commands import PATIENCE, gnndask, wait_until
from tests.cluster import probes
from tests.cluster.outcomes import event_kinds
from tests.cluster.processes import running_cluster
from tests.histories import ROUNDING, difference, losses, read_metrics, without_times
from tests.samples import random_arrays

MODEL = gd.GCN(hidden=[64, 64], norm="batch")


def history(graph, client, **options):
    options = {"epochs": 4, "lr": 0.001, "device": "cpu"} | options
    return without_times(gd.train(MODEL, graph, client=client, **options).history)


def test_an_address_a_scheduler_file_and_a_client_give_the_same_bits(cluster, tmp_path):
    expected = without_times(gd.train(gd.GCN(), "demo", epochs=3, client=cluster.client).history)
    assert [part["worker"] for part in expected[0]["partitions"]] == ["a", "b"]
    for flag, value in [("--scheduler", cluster.address), ("--scheduler-file", cluster.file)]:
        result = gnndask("train", "demo", "--epochs=3", flag, value, "--out", tmp_path / flag)
        weak = gd.load_run(tmp_path / flag).summary["warning"]  # after so few epochs
        assert (result.returncode, result.stderr) == (0, f"Warning: {weak}\n" if weak else "")
        assert without_times(read_metrics(tmp_path / flag)) == expected


def test_tasks_have_readable_names_and_leave_nothing_behind(cluster, graph):
    history(graph, cluster.client)
    names = cluster.client.run_on_scheduler(probes.task_names)
    assert {"load-partition", "train-partition", "gather-metrics"} <= names
    wait_until(lambda: not any(cluster.client.run(probes.runs_held).values()))
    assert not cluster.client.who_has()


def test_one_partition_takes_one_worker_and_gives_the_bits_of_no_cluster(cluster, graph):
    found = history(graph, cluster.client, partitions=1)
    np.testing.assert_array_equal(losses(found), losses(history(graph, None)))


def test_the_length_of_a_round_changes_no_bit(cluster, graph, monkeypatch):
    found = []
    for seconds in (0, 10**6):
        monkeypatch.setattr(ClusterRunner, "round_seconds", seconds)
        found.append(history(graph, cluster.client, epochs=99, patience=3, metric="roc-auc"))
    assert found[0] == found[1] and 3 < len(found[0]) < 99


@pytest.mark.parametrize("sparse", [False, True])
def test_a_shard_is_sent_only_to_workers_that_cannot_see_the_store(
    sparse, cluster, tmp_path, monkeypatch
):
    graphs = [gd.from_arrays(**random_arrays(n, 300, sparse=sparse, weighted=True)) for n in (0, 1)]
    path, sent, to_arrays = tmp_path / "store", [], Shard.to_arrays
    monkeypatch.setattr(Shard, "to_arrays", lambda shard: sent.append(1) or to_arrays(shard))
    stored = write_store(graphs[0], path)
    expected = history(stored, cluster.client)
    assert not sent

    url = f"memory://{tmp_path.name}"  # which is the client's alone
    fsspec.filesystem("memory").put(str(path), url, recursive=True)
    assert history(url, cluster.client) == expected
    shutil.rmtree(path)  # the client still has it mapped
    assert history(stored, cluster.client) == expected
    write_store(graphs[1], path)  # another graph under the same name
    assert history(stored, cluster.client) == expected
    assert history(graphs[0], cluster.client) == expected
    assert len(sent) == 4 * 2


def test_workers_that_cannot_see_the_store_are_sent_it_again_after_a_loss(cluster, graph, tmp_path):
    stored = write_store(graph, tmp_path / "store")
    shutil.rmtree(tmp_path / "store")  # the client still has it mapped
    with cluster.with_worker("c") as victim:
        found = history(stored, cluster.client, on_epoch=lambda _: victim.kill())
    assert [len(record["partitions"]) for record in found] == [3, 2, 2, 2]
    assert difference(losses(found), losses(history(graph, None))) < ROUNDING


def test_two_runs_share_workers_of_one_thread(cluster, graph, monkeypatch):
    monkeypatch.setattr(ClusterRunner, "round_seconds", 0)
    graphs = [graph, gd.from_arrays(**random_arrays(1, 500))]
    expected = [history(each, cluster.client, epochs=15) for each in graphs]
    barrier = threading.Barrier(2, timeout=PATIENCE)  # so that their rounds start together

    def run(graph):
        placement = {"scheduler": cluster.address, "on_epoch": lambda _: barrier.wait()}
        return history(graph, None, epochs=15, **placement)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, graphs)) == expected


@contextmanager
def loaded_runner(graph, client):
    placement, (job, hops) = Placement(device="cpu"), make_job(MODEL, graph, Settings(lr=0.001))
    with open_runner(placement, client) as runner:
        yield runner, load_job(runner, job, graph, hops, placement)


def assert_rows_summed(runner, rows, dying=lambda: None):
    results = runner.call(probes.sum_rows, lambda start, stop: (rows[start:stop], dying()))
    totals, doubled = zip(*results, strict=True)
    np.testing.assert_array_equal(totals, [rows.sum(axis=0)] * runner.workers)
    np.testing.assert_array_equal(np.concatenate(doubled), 2 * rows)


def test_a_call_runs_on_each_workers_nodes_and_outlasts_one_of_them(cluster, graph):
    small, large = (np.arange(graph.nodes * width).reshape(-1, width) for width in (1, 50))
    with loaded_runner(graph, None) as (runner, _):
        assert runner.client is None
        assert_rows_summed(runner, small)
    with cluster.with_worker("c"), loaded_runner(graph, cluster.client) as (runner, _):
        assert (runner.client, runner.workers) == (cluster.client, 3)
        assert_rows_summed(runner, large, dying=lambda: 2)
        assert runner.workers == 2
        groups = []
        for _ in range(5):
            for rows in (small, large):
                assert_rows_summed(runner, rows)
            groups.append(cluster.client.run_on_scheduler(probes.group_count))
        assert groups[0] == groups[-1]
    assert "sum-rows" in cluster.client.run_on_scheduler(probes.task_names)


def test_cuts_can_move_between_rounds(cluster, graph):
    with loaded_runner(graph, cluster.client) as (runner, job):
        state, first = runner.run_round(State.initial(job), 2)
        runner.recut(Partitioning((0, 10, 20, graph.nodes), (0, 2, 3)))
        _, second = runner.run_round(state, 2)
    assert [part["worker"] for part in second[0]["partitions"]] == ["a", "a", "b"]
    assert difference(losses(first + second), losses(history(graph, None))) < ROUNDING


def memory_of(cluster):
    """[the scheduler and each worker, the figures of `probes.memory`]"""
    client = cluster.client
    return np.array([client.run_on_scheduler(probes.memory), *client.run(probes.memory).values()])


def test_memory_stays_flat_over_many_rounds(cluster, monkeypatch):
    monkeypatch.setattr(ClusterRunner, "round_seconds", 0)
    sizes, first, rounds = [], 110, 100  # the scheduler remembers its last 100 submissions

    def measure(record):
        if record["epoch"] in (first, first + rounds):
            sizes.append(memory_of(cluster))

    graph = gd.from_arrays(**random_arrays(0))
    gd.train(gd.GCN(), graph, epochs=first + rounds, client=cluster.client, on_epoch=measure)
    (on_scheduler, *on_workers), _, threads, files = (sizes[1] - sizes[0]).T
    # Any graph costs Dask's scheduler about five blocks. One task that was kept would be dozens.
    assert on_scheduler < 10 * rounds and max(on_workers) < 2 * rounds
    assert max(threads) < 5 and max(files) < 5


def test_memory_stays_flat_over_twenty_runs(cluster, graph):
    sizes, model = [], gd.GCN(hidden=[2048, 64], norm="batch")  # over 20 MB on each worker
    for runs in (4, 16):
        for _ in range(runs):
            gd.train(model, graph, epochs=1, client=cluster.client, device="cpu")
        wait_until(lambda: not any(cluster.client.run(probes.runs_held).values()))
        sizes.append(memory_of(cluster))
    _, resident, threads, files = (sizes[1] - sizes[0]).max(axis=0)
    assert resident < 60e6 and threads < 5 and files < 5


@pytest.mark.parametrize(
    ("source", "has"), [("", "no gnndask"), ("__version__ = '0.0.1'", "gnndask 0.0.1")]
)
def test_another_version_is_named_before_any_load(
    source, has, cluster, graph, tmp_path, monkeypatch
):
    history(graph, cluster.client, epochs=1)  # which must not stop such a worker from joining
    (tmp_path / "gnndask").mkdir()
    (tmp_path / "gnndask/__init__.py").touch()
    (tmp_path / "gnndask/version.py").write_text(source)
    monkeypatch.delattr(ClusterRunner, "load")
    message = f"Worker c at tcp.* has {has}, and the client has {gd.__version__}"
    with (
        cluster.with_worker("c", PYTHONPATH=str(tmp_path)),
        pytest.raises(gd.InputError, match=message),
    ):
        history(graph, cluster.client)


def test_another_version_on_the_scheduler_is_named(cluster, graph):
    def set_version(version):
        sys.modules["gnndask.version"].__version__ = version

    history(graph, cluster.client, epochs=1)
    cluster.client.run_on_scheduler(set_version, "0.0.1")
    try:
        with pytest.raises(gd.InputError, match=r"The scheduler has gnndask 0\.0\.1"):
            history(graph, cluster.client)
    finally:
        cluster.client.run_on_scheduler(set_version, gd.__version__)


def test_a_run_over_a_workers_memory_limit_is_refused(cluster, graph):
    with (
        cluster.with_worker("c", flags=["--memory-limit=800MB"]),
        pytest.raises(gd.InputError) as kept,  # as a notebook keeps its last error
    ):
        gd.train(gd.GCN(hidden=[4096] * 3), graph, epochs=1, client=cluster.client, device="cpu")
    wait_until(lambda: not any(cluster.client.run(probes.runs_held).values()))
    assert kept.match(r"^Worker c at \S+ This run needs .* within the worker's memory limit")


def test_queued_workers_are_waited_for_within_a_limit(graph, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "gnndask")
    monkeypatch.setattr(membership, "REMINDER_SECONDS", 0.1)
    out = tmp_path / "run"
    with running_cluster(tmp_path) as empty, ThreadPoolExecutor(1) as pool:
        flags = f"--scheduler={empty.address}", "--worker-wait=1.5", f"--out={out}"
        result = gnndask("train", "demo", *flags)
        assert (result.returncode, result.stderr) == (1, "Error: No worker joined within 1.5 s.\n")
        assert "Still waiting for a worker, after " in result.stdout and not out.exists()

        running = pool.submit(history, graph, empty.client, out=out, worker_wait=PATIENCE)
        wait_until(lambda: f"Waiting up to {PATIENCE} s for a worker to join" in caplog.text)
        empty.add_workers("late")
        assert running.result(PATIENCE)[-1]["partitions"][0]["worker"] == "late"
    assert event_kinds(out) == ["waiting", "started", "finished"]


def test_emulated_gpus_on_real_workers(emulation, tmp_path, caplog):
    graph = gd.from_arrays(**random_arrays(0, nodes=150))
    flags = ["--preload=tests.emulation.preload"]
    with running_cluster(tmp_path, "a", "b", flags=flags) as gpus:
        found = history(graph, gpus.client, device="cuda", partitions=3)
        launches = gpus.client.run(lambda: sys.modules["cupy"].counts.launches)
        assert all(launches.values()) and not emulation.launches
        assert "Workers a, b share one GPU, Emulated GPU" in caplog.text
        assert difference(losses(found), losses(history(graph, None))) < ROUNDING
        live = lambda: sys.modules["cupy"].counts.live_bytes  # noqa: E731
        wait_until(lambda: not any(gpus.client.run(live).values()))

        gpus.on_worker("b", lambda: sys.modules.update(cupy=None))
        with pytest.raises(gd.InputError, match=r"Worker b at .*: A GPU run needs CuPy"):
            history(graph, gpus.client, device="cuda")
        assert gd.train(MODEL, graph, epochs=1, client=gpus.client).summary["device"] == "cpu"
