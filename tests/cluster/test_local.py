"""`--workers N`, as a user runs it."""

import os
import re
import signal
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

import gnndask as gd
from gnndask.backends.cuda.devices import count_gpus
from gnndask.cli.progress import showing_messages
from gnndask.cluster import runner
from gnndask.cluster.runner import ClusterRunner
from gnndask.training.jobs import make_job
from gnndask.training.runners import load_job, open_runner
from gnndask.training.settings import Placement, Settings
from tests.cli.commands import PATIENCE, has_ended, started, wait_for_epochs, wait_until
from tests.cluster import probes
from tests.cluster.outcomes import Smooth, assert_undisturbed
from tests.histories import ROUNDING, difference, losses, read_metrics, without_times
from tests.samples import random_arrays


def test_the_same_command_twice_gives_the_same_bits(tmp_path, monkeypatch):
    """Both at once, so that they also compete for the dashboard's port and the default folder."""
    flags = "--workers=2", "--epochs=10", "--norm=batch", "--input-dropout=0.2", "--partitions=3"
    monkeypatch.chdir(tmp_path)
    with started("train", "demo", *flags) as first, started("train", "demo", *flags) as second:
        for process in (first, second):
            assert process.communicate(timeout=PATIENCE)[1] == "" and process.returncode == 0
    one, other = tmp_path / "runs/demo", tmp_path / "runs/demo-2"
    assert (one / "model.safetensors").read_bytes() == (other / "model.safetensors").read_bytes()
    assert without_times(read_metrics(one)) == without_times(read_metrics(other))
    assert [part["worker"] for part in read_metrics(one)[-1]["partitions"]] == ["0", "1", "1"]


@pytest.mark.parametrize(("event", "status"), [("ctrl-c", 130), ("term", 143), ("kill", -9)])
def test_however_a_run_is_stopped_nothing_is_left_behind(event, status, tmp_path):
    out, scratch = tmp_path / "run", tmp_path / "scratch"
    scratch.mkdir()
    flags = "--workers=2", "--epochs=1000000000", f"--out={out}"
    with started("train", "demo", *flags, TMPDIR=str(scratch)) as client:
        wait_for_epochs(client, out)
        workers = psutil.Process(client.pid).children(recursive=True)
        assert len(workers) == 2
        if event == "ctrl-c":
            os.killpg(client.pid, signal.SIGINT)
        else:
            client.send_signal(signal.SIGTERM if event == "term" else signal.SIGKILL)
        output, errors = client.communicate(timeout=PATIENCE)
    assert client.returncode == status
    wait_until(lambda: all(map(has_ended, workers)))
    assert not list(scratch.glob("gnndask-*"))
    assert errors == ""
    if event != "kill":
        run = gd.load_run(out)
        assert (run.summary["ending"], run.summary["epochs"]) == ("stopped", len(run.history))
        assert f"Stopped after epoch {len(run.history)}. {out} has the weights after" in output


def test_local_workers_that_die_are_started_again(graph, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ClusterRunner, "round_seconds", 0)
    before = set(psutil.Process().children())

    def kill_all(record):
        if record["epoch"] == 3:
            for worker in set(psutil.Process().children()) - before:
                worker.kill()

    options = {"epochs": 6, "lr": 0.001, "device": "cpu"}
    with showing_messages():
        run = gd.train(Smooth(), graph, workers=2, out=tmp_path, on_epoch=kill_all, **options)
    assert_undisturbed(tmp_path, gd.train(Smooth(), graph, **options).history)
    assert run.summary["recoveries"] == 1
    assert (
        "Worker 1 was killed, perhaps by the system for lack of memory" in capsys.readouterr().err
    )
    assert set(psutil.Process().children()) <= before


def test_a_step_that_kills_its_worker_every_time_is_given_up(graph, monkeypatch):
    monkeypatch.setattr(runner, "LOSS_TRIES", 2)
    placement = Placement(workers=1, device="cpu")
    job, hops = make_job(gd.GCN(), graph, Settings())
    message = r"^Gave up after 2 tries in a row .* was lost.* Worker 0 was killed"
    with pytest.raises(gd.TrainingError, match=message), open_runner(placement, None) as workers:
        load_job(workers, job, graph, hops, placement)
        workers.call(probes.die, lambda start, stop: ())


def test_each_worker_gets_its_own_gpu_and_listens_on_loopback(emulation, monkeypatch, capsys):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PRELOAD", "['tests.emulation.preload']")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,5,3,1,0,2,4,6")
    client, seen = psutil.Process(), {}
    before = set(client.children()), set(client.net_connections())
    printed = []

    def has_printed_a_link():
        printed.append(capsys.readouterr())
        return "Watch this run at" in printed[-1].out

    def look(_):
        workers = set(client.children()) - before[0]
        seen["gpus"] = sorted(worker.environ()["CUDA_VISIBLE_DEVICES"] for worker in workers)
        sockets = {each for process in (client, *workers) for each in process.net_connections()}
        seen["hosts"] = {each.laddr.ip for each in sockets - before[1] if each.status == "LISTEN"}
        wait_until(has_printed_a_link)
        output, seen["warnings"] = map("".join, zip(*printed, strict=True))
        (link,) = re.findall(r"http://\S+", output)
        assert link.startswith("http://127.0.0.1:")
        with build_opener(ProxyHandler({})).open(link, timeout=PATIENCE) as page:
            seen["dashboard"] = page.status

    graph = gd.from_arrays(**random_arrays(0))
    with showing_messages():
        run = gd.train(gd.GCN(hidden=[8]), graph, epochs=1, workers=2, device="cuda", on_epoch=look)
    assert seen == {"gpus": ["5", "7"], "hosts": {"127.0.0.1"}, "dashboard": 200, "warnings": ""}
    assert run.summary["device"] == "cuda"
    assert set(client.children()) <= before[0]


@pytest.mark.gpu
def test_local_workers_on_real_gpus_follow_the_cpu(graph):
    if not count_gpus():
        pytest.skip("needs a GPU")
    model = gd.GCN(hidden=[64, 64], norm="batch")
    found, expected = (
        losses(gd.train(model, graph, epochs=10, lr=0.001, **placement).history)
        for placement in ({"device": "cuda", "workers": 2}, {"device": "cpu"})
    )
    assert difference(found, expected) < ROUNDING


def test_a_worker_that_cannot_start_says_why(graph, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "no number")
    with pytest.raises(gd.TrainingError, match=r"(?s)Worker 0 ended with status 1.*PYTHONHASHSEED"):
        gd.train(gd.GCN(), graph, workers=1)
