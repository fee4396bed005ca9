"""Whatever fails, the run gives the losses of an undisturbed one, or stops ready to resume."""

import re
import signal
import socket

import pytest

import gnndask as gd
from benchmarks.recovery import kill_a_worker_and_then_the_client
from gnndask.cluster import connect, heartbeat_monitor
from tests.cli.commands import PATIENCE, gnndask, started, wait_for_epochs, wait_until
from tests.cluster import probes
from tests.cluster.outcomes import assert_undisturbed, event_kinds, workers_of
from tests.cluster.processes import running_cluster
from tests.cluster.scripts import (
    FOREVER,
    after_epoch,
    follow,
    messages,
    rounds_of_one_epoch,  # noqa: F401
    train,
    until,
    until_trained_by,
)
from tests.histories import read_metrics

# Small steps without momentum keep rounding small, however many epochs a test happens to take.
STEADY = {"optimizer": "sgd", "lr": 0.001}
STEADY_FLAGS = [f"--{name}={value}" for name, value in STEADY.items()]


def assert_stopped(out, epochs=None):
    run = gd.load_run(out)
    reached = run.summary["epochs"]
    assert run.summary["ending"] == "stopped" and 1 <= run.summary["best_epoch"] <= reached
    assert [record["epoch"] for record in run.history] == list(range(1, (epochs or reached) + 1))
    assert event_kinds(out)[-1] == "stopped"


def assert_freed(cluster):
    wait_until(lambda: not any(cluster.client.run(probes.runs_held).values()))


@pytest.mark.parametrize("moment", ["during load", "mid-exchange", "between rounds"])
def test_a_killed_worker(moment, cluster, graph, tmp_path):
    name = "0" if moment == "between rounds" else "c"  # 0 comes first, so it also gathers
    with cluster.with_worker(name) as victim:

        def strike():
            if moment == "mid-exchange":
                cluster.on_worker(name, probes.die_mid_exchange, 1)
            elif moment == "between rounds":
                victim.kill()
                wait_until(lambda: name not in cluster.addresses())

        if moment == "during load":
            cluster.on_worker(name, probes.die_during_load)
        run = train(graph, client=cluster.client, out=tmp_path, on_epoch=after_epoch(3, strike))
        assert victim.wait(PATIENCE) == -signal.SIGKILL
    assert_undisturbed(tmp_path, train(graph).history)
    with_victim = 0 if moment == "during load" else 3
    assert [len(workers_of(each)) for each in run.history] == [3] * with_victim + [2] * (
        8 - with_victim
    )
    assert run.summary.items() >= {"recoveries": 1, "workers": 2}.items()
    assert sorted(event_kinds(tmp_path)) == ["finished", "recovered", "started", "worker-lost"]
    assert re.match(rf"Worker {name} at tcp://\S+ was lost", messages(tmp_path, "worker-lost"))
    assert_freed(cluster)


def test_a_frozen_worker_is_left_out_until_it_thaws(cluster, graph, tmp_path, request):
    victim = cluster.workers["b"]
    request.addfinalizer(lambda: victim.send_signal(signal.SIGCONT))

    def script():
        yield from until_trained_by("a", "b")
        victim.send_signal(signal.SIGSTOP)
        yield from until_trained_by("a")
        victim.send_signal(signal.SIGCONT)
        yield from until_trained_by("a", "b")

    follow(script(), graph, tmp_path, client=cluster.client, worker_timeout=2)
    assert re.search(r"Worker b at \S+ has been silent for 2 s", messages(tmp_path, "worker-lost"))
    assert re.search(r"Worker b at \S+ joined", messages(tmp_path, "worker-joined"))
    assert_freed(cluster)


def test_a_worker_that_stays_paused_is_left_out(cluster, graph, tmp_path):
    address = cluster.addresses()["b"]

    def script():
        yield from until_trained_by("a", "b")
        cluster.client.run(probes.pause_above, 1e-9, workers=[address])
        yield from until_trained_by("a")

    try:
        follow(script(), graph, tmp_path, client=cluster.client, worker_timeout=2)
    finally:
        cluster.client.run(probes.pause_above, 0.8, workers=[address])
        wait_until(lambda: "b" in cluster.addresses())
    assert "paused for lack of memory for 2 s" in messages(tmp_path, "worker-lost")
    assert_freed(cluster)


def test_newcomers_are_taken_in_unless_they_are_unfit(cluster, graph, tmp_path):
    out, old = tmp_path / "run", tmp_path / "old/gnndask"
    old.mkdir(parents=True)
    (old / "__init__.py").touch()
    (old / "version.py").write_text("__version__ = '0.0.1'")

    def script():
        yield
        cluster.start_worker("old", PYTHONPATH=str(old.parent))
        cluster.add_workers("c", "small")
        cluster.on_worker("small", probes.refuse_next_load)
        yield from until(lambda _: event_kinds(out).count("worker-refused") == 2)
        yield from until_trained_by("a", "b", "c")
        cluster.add_workers("walled")
        cluster.on_worker("c", probes.fail_to_reach, cluster.addresses()["walled"])
        yield from until(lambda _: event_kinds(out).count("worker-refused") == 3)

    try:
        follow(script(), graph, out, client=cluster.client, partitions=5)
    finally:
        for name in cluster.workers.keys() - {"a", "b"}:
            cluster.remove_worker(name)
    refusals = messages(out, "worker-refused")
    assert re.search(r"Worker old at \S+ has gnndask 0\.0\.1", refusals)
    assert re.search(r"Worker small at \S+ This run needs more memory", refusals)
    assert re.search(r"Worker walled at \S+ joined, and then: .* c cannot reach it", refusals)
    assert {len(record["partitions"]) for record in read_metrics(out)} == {5}


def test_with_every_worker_gone_a_run_waits_and_then_stops_ready_to_resume(graph, tmp_path):
    out = tmp_path / "run"
    with running_cluster(tmp_path, "a") as cluster:
        options = {"client": cluster.client, "out": out, "resume": True}
        kill = after_epoch(3, lambda: cluster.remove_worker("a"))
        with pytest.raises(gd.TrainingError, match=r"^No worker joined within 1 s\.$"):
            train(graph, worker_wait=1, on_epoch=kill, **options)
        assert_stopped(out, 3)
        assert event_kinds(out) == ["started", "worker-lost", "waiting", "stopped"]

        def replace():
            cluster.remove_worker("b")
            cluster.start_worker("c")

        cluster.start_worker("b")
        run = train(graph, worker_wait=PATIENCE, on_epoch=after_epoch(5, replace), **options)
    assert_undisturbed(out, train(graph).history)
    assert "".join(min(workers_of(record)) for record in run.history) == "aaabbccc"


def test_workers_that_are_too_few_for_the_graph_wait_for_more(cluster, graph, tmp_path):
    def shrink():
        cluster.on_worker("a", probes.refuse_next_load)
        cluster.workers["c"].kill()

    message = r"^There were not 3 workers within 1 s\. Worker a at \S+ This run needs more memory"
    with cluster.with_worker("c"), pytest.raises(gd.TrainingError, match=message):
        options = {"out": tmp_path, "worker_wait": 1, "on_epoch": after_epoch(3, shrink)}
        train(graph, client=cluster.client, **options)
    assert_stopped(tmp_path, 3)
    assert_freed(cluster)


def test_an_error_is_tried_again_until_it_has_come_three_times(cluster, graph, tmp_path):
    def fail(record):
        if times := {2: 1, 4: 3}.get(record["epoch"]):
            cluster.on_worker("b", probes.run_out_of_memory, times)

    for name in "ab":
        cluster.on_worker(name, probes.count_workspaces_at_loads)
    message = r"^Gave up after 3 tries\. Worker b at \S+ failed with MemoryError: no room"
    with pytest.raises(gd.TrainingError, match=message):
        train(graph, client=cluster.client, out=tmp_path, on_epoch=fail)
    assert_stopped(tmp_path, 4)
    # Neither the worker that failed nor the one that waited for it held two loads at once.
    assert list(cluster.client.run(probes.counted_workspaces).values()) == [[0, 0], [0, 0]]
    assert train(graph, client=cluster.client, out=tmp_path, resume=True).summary["recoveries"] == 3
    assert_undisturbed(tmp_path, train(graph).history)
    assert_freed(cluster)


def test_a_killed_worker_and_then_a_killed_client(cluster, tmp_path):
    cluster.add_workers("c")
    flags = *STEADY_FLAGS, "--checkpoint-every=0"
    _, epochs = kill_a_worker_and_then_the_client(cluster, "demo", "c", tmp_path, *flags)
    expected = gd.train(gd.GCN(hidden=[64]), "demo", epochs=epochs, **STEADY)
    assert_undisturbed(tmp_path, expected.history)
    assert gd.load_run(tmp_path).summary["recoveries"] == 1
    assert event_kinds(tmp_path) == ["started", "worker-lost", "recovered", "resumed", "finished"]
    assert_freed(cluster)


def test_ctrl_c_while_a_worker_is_frozen_saves_and_frees_the_others(cluster, tmp_path, request):
    request.addfinalizer(lambda: cluster.workers["b"].send_signal(signal.SIGCONT))
    flags = f"--epochs={FOREVER}", f"--scheduler={cluster.address}", f"--out={tmp_path}"
    with started("train", "demo", *flags, f"--worker-timeout={2 * PATIENCE}") as client:
        wait_for_epochs(client, tmp_path)
        assert all(cluster.client.run(probes.runs_held).values())
        cluster.workers["b"].send_signal(signal.SIGSTOP)
        client.send_signal(signal.SIGINT)
        assert client.communicate(timeout=PATIENCE)[1] == "" and client.returncode == 130
    assert_stopped(tmp_path)
    wait_until(lambda: not cluster.on_worker("a", probes.runs_held))
    cluster.workers["b"].send_signal(signal.SIGCONT)
    assert_freed(cluster)


def test_a_frozen_scheduler(cluster, graph, tmp_path, monkeypatch, request):
    request.addfinalizer(lambda: cluster.scheduler.send_signal(signal.SIGCONT))

    def freeze():
        monkeypatch.setattr(heartbeat_monitor, "SCHEDULER_SECONDS", 2)
        cluster.scheduler.send_signal(signal.SIGSTOP)

    with pytest.raises(gd.TrainingError, match=r"^The scheduler has been silent for 2 s\.$"):
        train(graph, client=cluster.client, out=tmp_path, on_epoch=after_epoch(3, freeze))
    assert_stopped(tmp_path, 3)
    monkeypatch.undo()
    cluster.scheduler.send_signal(signal.SIGCONT)
    assert_freed(cluster)


def test_a_killed_scheduler(tmp_path):
    with running_cluster(tmp_path, "a", "b") as doomed:
        doomed.client.close()
        out = tmp_path / "run"
        flags = f"--epochs={FOREVER}", f"--scheduler-file={doomed.file}", f"--out={out}"
        with started("train", "demo", *flags, *STEADY_FLAGS) as client:
            wait_for_epochs(client, out)
            doomed.scheduler.kill()
            _, errors = client.communicate(timeout=PATIENCE)
        assert errors == "Error: The scheduler was lost: it died or cannot be reached.\n"
        assert client.returncode == 1
        assert_stopped(out)
        for worker in doomed.workers.values():  # no task of ours keeps them alive
            worker.wait(PATIENCE)
    options = STEADY | {"epochs": len(read_metrics(out)) + 3}
    gd.train(gd.GCN(), "demo", out=out, resume=True, **options)
    assert_undisturbed(out, gd.train(gd.GCN(), "demo", **options).history)


def test_a_scheduler_that_is_not_there_is_a_mistake(tmp_path, monkeypatch):
    monkeypatch.setattr(connect, "CONNECT_SECONDS", 0.5)
    (tmp_path / "empty.json").write_text("{}")
    with socket.socket() as refusing, socket.create_server(("127.0.0.1", 0)) as mute:
        refusing.bind(("127.0.0.1", 0))
        for flag, value, message in [
            ("--scheduler", f"127.0.0.1:{refusing.getsockname()[1]}", "Cannot reach the scheduler"),
            ("--scheduler", f"127.0.0.1:{mute.getsockname()[1]}", "Cannot reach the scheduler"),
            ("--scheduler", "pigeon://127.0.0.1:port", "Cannot reach the scheduler"),
            ("--scheduler-file", tmp_path / "none.json", "No such file"),
            ("--scheduler-file", tmp_path / "empty.json", "names no address"),
        ]:
            result = gnndask("train", "demo", flag, value, "--out", tmp_path / "run")
            assert result.returncode == 2 and message in result.stderr, result
            assert result.stderr.count("\n") == 1 and not (tmp_path / "run").exists()
