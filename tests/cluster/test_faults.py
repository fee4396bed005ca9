"""Whatever fails, the run stops with one clear error, keeps what it reached, and lets go."""

import signal
import socket

import pytest

import gnndask as gd
from gnndask.cluster import connect, watch
from gnndask.cluster.team import ClusterTeam
from tests.cli.commands import PATIENCE, gnndask, started, wait_for_epochs, wait_until
from tests.cluster import probes
from tests.cluster.processes import running_cluster

MODEL = gd.GCN(hidden=[64, 64])
FOREVER = 10**9


@pytest.fixture(autouse=True)
def rounds_of_one_epoch(monkeypatch):
    monkeypatch.setattr(ClusterTeam, "round_seconds", 0)


def after_epoch(epoch, action):
    return lambda record: record["epoch"] == epoch and action()


def assert_kept(out, epochs=None):
    run = gd.load_run(out)
    reached = run.summary["epochs"]
    assert run.summary["ending"] == "stopped" and 1 <= run.summary["best_epoch"] <= reached
    assert [record["epoch"] for record in run.history] == list(range(1, (epochs or reached) + 1))


def assert_recovered(cluster, graph):
    wait_until(lambda: not any(cluster.client.run(probes.runs_held).values()))
    assert len(gd.train(MODEL, graph, epochs=2, client=cluster.client).history) == 2


@pytest.mark.parametrize("moment", ["during load", "mid-exchange", "between rounds"])
def test_a_killed_worker(moment, cluster, graph, tmp_path):
    name = "0" if moment == "between rounds" else "c"  # 0 comes first, so it also gathers
    with cluster.with_worker(name) as victim:

        def strike():
            if moment == "mid-exchange":
                cluster.on_worker(name, probes.die_mid_exchange, 1)
            else:
                victim.kill()
                wait_until(lambda: name not in cluster.addresses())

        if moment == "during load":
            cluster.on_worker(name, probes.die_during_load)
        options = {"out": tmp_path / "run", "on_epoch": after_epoch(3, strike), "epochs": FOREVER}
        with pytest.raises(gd.TrainingError, match=rf"^Worker {name} at tcp://\S+ was lost"):
            gd.train(MODEL, graph, client=cluster.client, **options)
        assert victim.wait(PATIENCE) == -signal.SIGKILL
    if moment == "during load":
        assert not (tmp_path / "run").exists()
    else:
        assert_kept(tmp_path / "run", 3)
    assert_recovered(cluster, graph)


def test_a_frozen_worker(cluster, graph, tmp_path, monkeypatch, request):
    victim = cluster.workers["b"]
    request.addfinalizer(lambda: victim.send_signal(signal.SIGCONT))

    def freeze():
        monkeypatch.setattr(watch, "SILENCE_SECONDS", 3)
        victim.send_signal(signal.SIGSTOP)

    options = {"out": tmp_path, "on_epoch": after_epoch(3, freeze), "epochs": FOREVER}
    with pytest.raises(gd.TrainingError, match=r"^Worker b at \S+ has been silent for 3 s\.$"):
        gd.train(MODEL, graph, scheduler=cluster.address, **options)
    assert_kept(tmp_path, 3)
    monkeypatch.undo()
    wait_until(lambda: not cluster.on_worker("a", probes.runs_held))
    victim.send_signal(signal.SIGCONT)
    assert_recovered(cluster, graph)


def test_a_worker_that_stays_paused(cluster, graph, monkeypatch):
    address = cluster.addresses()["b"]

    def pause():
        monkeypatch.setattr(watch, "SILENCE_SECONDS", 3)
        cluster.client.run(probes.pause_above, 1e-9, workers=[address])

    try:
        with pytest.raises(gd.TrainingError, match=r"^Worker b .* paused for lack of memory for 3"):
            gd.train(
                MODEL, graph, client=cluster.client, epochs=FOREVER, on_epoch=after_epoch(1, pause)
            )
    finally:
        monkeypatch.undo()
        cluster.client.run(probes.pause_above, 0.8, workers=[address])
        wait_until(lambda: "b" in cluster.addresses())
    assert_recovered(cluster, graph)


def test_an_error_on_one_worker_frees_the_peer_that_waits_for_it(cluster, graph, tmp_path):
    fail = after_epoch(3, lambda: cluster.on_worker("b", probes.run_out_of_memory_once))
    with pytest.raises(
        gd.TrainingError, match=r"^Worker b at \S+ failed with MemoryError: no room"
    ):
        gd.train(MODEL, graph, client=cluster.client, epochs=FOREVER, out=tmp_path, on_epoch=fail)
    assert_kept(tmp_path, 3)
    assert_recovered(cluster, graph)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_client_that_is_stopped_frees_the_workers(number, cluster, graph, tmp_path):
    flags = f"--epochs={FOREVER}", f"--scheduler={cluster.address}", f"--out={tmp_path}"
    with started("train", "demo", *flags) as client:
        wait_for_epochs(client, tmp_path)
        assert all(cluster.client.run(probes.runs_held).values())
        client.send_signal(number)
        assert client.communicate(timeout=PATIENCE)[1] == ""
    if number == signal.SIGINT:
        assert_kept(tmp_path)
    assert_recovered(cluster, graph)


def test_a_frozen_scheduler(cluster, graph, tmp_path, monkeypatch, request):
    request.addfinalizer(lambda: cluster.scheduler.send_signal(signal.SIGCONT))

    def freeze():
        monkeypatch.setattr(watch, "SILENCE_SECONDS", 2)
        cluster.scheduler.send_signal(signal.SIGSTOP)

    options = {"out": tmp_path, "on_epoch": after_epoch(3, freeze), "epochs": FOREVER}
    with pytest.raises(gd.TrainingError, match=r"^The scheduler has been silent for 2 s\.$"):
        gd.train(MODEL, graph, scheduler=cluster.address, **options)
    assert_kept(tmp_path, 3)
    monkeypatch.undo()
    cluster.scheduler.send_signal(signal.SIGCONT)
    assert_recovered(cluster, graph)


def test_a_killed_scheduler(tmp_path):
    with running_cluster(tmp_path, "a", "b") as doomed:
        doomed.client.close()
        out = tmp_path / "run"
        flags = f"--epochs={FOREVER}", f"--scheduler-file={doomed.file}", f"--out={out}"
        with started("train", "demo", *flags) as client:
            wait_for_epochs(client, out)
            doomed.scheduler.kill()
            _, errors = client.communicate(timeout=PATIENCE)
        assert errors == "Error: The scheduler was lost: it died or cannot be reached.\n"
        assert client.returncode == 1
        assert_kept(out)
        for worker in doomed.workers.values():  # no task of ours keeps them alive
            worker.wait(PATIENCE)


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
