"""Through a real sshd on loopback, which accepts only a key that the test makes."""

import base64
import re
import signal
import socket
import urllib.request

import psutil
import pytest

import gnndask as gd
from tests.cli.commands import PATIENCE, ROOT, wait_until
from tests.launch.sshd import running_sshd
from tests.launch.submitting import (
    AWKWARD,
    ENDLESS,
    assert_keys_are_private,
    assert_on_loopback,
    assert_trained_as_in_one_process,
    marked,
    submitted,
)


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sshd")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with running_sshd(folder, f"127.0.0.1:{port}"):
        yield folder, port


@pytest.fixture
def submit(sshd, tmp_path):
    home, port = sshd
    known = tmp_path / ".ssh/known_hosts"
    known.parent.mkdir()
    known.write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    profile = {
        "launcher": "ssh",
        "hosts": [f"127.0.0.1:{port}"],
        "identity_file": str(home / "user"),
        "interface": "auto",
        "dashboard": 0,
        "threads": 1,
        "setup": ["echo; echo a login script talks >&2"],
        "env": {"PYTHONPATH": str(ROOT), "MARK": str(tmp_path), "NOTE": AWKWARD},
    }
    variables = {"SSH_AUTH_SOCK": "", "DASK_SERVICE__TOKEN": "not-for-command-lines"}
    yield lambda *flags, **keys: submitted(tmp_path, profile | keys, *flags, **variables)
    wait_until(lambda: not marked(str(tmp_path)))
    wait_until(lambda: not list(home.glob(".gnndask/*")))


def test_two_workers_train_and_leave(submit, tmp_path):
    with submit("--epochs", "5", workers_per_host=2) as run:
        assert run.status() == 0, run.output
    assert run.said("Scheduler").startswith("tls://127.0.0.1:")
    assert_trained_as_in_one_process(tmp_path / "run", workers=2)


def test_two_workers_search_and_an_ended_search_starts_no_cluster(submit, tmp_path):
    (tmp_path / "space.toml").write_text("lr = [0.01, 0.02, 0.03]")
    flags = "--epochs=5", "--eval-every=1", "--space=space.toml", "--trials=3", "--resume"
    for said in ("Trials run side by side, on 2 workers", "Nothing is left to do"):
        with submit(*flags, workers_per_host=2) as run:
            assert run.status() == 0 and said in run.output, run.output
    assert "Scheduler" not in run.output
    trials = gd.load_run(tmp_path / "run").summary["search"]["trials"]
    assert len(trials) == 3 and len({trial["worker"] for trial in trials}) == 2


def test_a_cluster_is_private_and_ends_with_a_killed_client(submit, sshd, tmp_path):
    with submit(*ENDLESS) as run:
        run.wait_for_epochs()
        remote = marked(str(tmp_path))
        assert_on_loopback([*remote, psutil.Process(run.process.pid)], least=6)
        assert_keys_are_private(sshd[0] / ".gnndask", remote)
        assert {process.environ()["NOTE"] for process in remote} == {AWKWARD}
        passed = {process.environ().get("DASK_INTERNAL_INHERIT_CONFIG") for process in remote}
        settings = b"".join(map(base64.urlsafe_b64decode, passed - {None}))
        assert b"distributed" in settings and b"not-for-command-lines" not in settings

        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(run.said("Dashboard"), timeout=PATIENCE) as page:
            assert re.search(b"<title>Dask", page.read())
        run.send(signal.SIGKILL)


def test_an_unknown_host_is_refused(submit, tmp_path):
    (tmp_path / ".ssh/known_hosts").write_text("")
    with submit() as run:
        assert run.status() == 2
    assert "Cannot connect to 127.0.0.1" in run.output and "not trusted" in run.output


def test_a_host_without_gnndask_is_named(submit):
    with submit(python="/absent/python") as run:
        assert run.status() == 2
    assert "Cannot start gnndask on 127.0.0.1" in run.output and "/absent/python" in run.output
