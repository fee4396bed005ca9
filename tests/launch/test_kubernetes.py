"""No Kubernetes takes part: see kubectl.py."""

import os
import signal
import socket
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from tests.cli.commands import gnndask, wait_until
from tests.launch.submitting import (
    AWKWARD,
    ENDLESS,
    assert_trained_as_in_one_process,
    marked,
    records,
    submitted,
    write_profile,
)

PROFILE = {"launcher": "kubernetes", "image": "example/gnndask:1", "memory": "2Gi", "workers": 2}


def answers(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().read() == b"ok"


def test_the_manifest_makes_a_cluster_with_tls_that_outlives_a_broken_dashboard(tmp_path):
    kubectl, stand_in = tmp_path / "kubectl", Path(__file__).with_name("kubectl.py")
    kubectl.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{stand_in}" "$@"')
    kubectl.chmod(0o700)
    profile = PROFILE | {"context": "test", "namespace": "graphs", "python": sys.executable}
    profile |= {"dashboard": 0}
    profile |= {"env": {"MARK": str(tmp_path), "NOTE": "$(MARK) $$"}}
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "KUBECONFIG": os.devnull}
    variables["MARK"] = f"{tmp_path} here"
    with submitted(tmp_path, profile, *ENDLESS, **variables) as run:
        pods = run.wait_for(lambda: marked(str(tmp_path)))
        assert pods[0].environ()["NOTE"] == "$(MARK) $$"
        run.wait_for_epochs()
        port = urlsplit(run.said("Dashboard")).port
        run.wait_for(lambda: answers(port))
        with socket.create_connection(("127.0.0.1", port)) as browser:
            browser.sendall(b"BREAK")
            assert browser.recv(1) == b""
        run.wait_for(lambda: answers(port))
        done = len(records(tmp_path / "run"))
        run.wait_for(lambda: records(tmp_path / "run", done))
        run.send(signal.SIGINT)
        assert run.status() == 130, run.output
    assert run.said("Scheduler").startswith("tls://127.0.0.1:")
    assert "Waiting for the scheduler: 1 scheduler ContainerCreating" in run.output
    assert_trained_as_in_one_process(tmp_path / "run", workers=2)
    assert not (tmp_path / "secret.json").exists() and not (tmp_path / "daskcluster.json").exists()
    wait_until(lambda: not marked(str(tmp_path)) and not marked(variables["MARK"]))


def test_a_dry_run_prints_a_manifest_with_resources_and_no_key(tmp_path):
    pod = {"nodeSelector": {"pool": AWKWARD}, "volumeMounts": [], "volumes": []}
    path = write_profile(tmp_path, **PROFILE, threads=8, pod=pod)
    printed = gnndask("submit", path, "demo", "--dry-run", "--device", "cuda", "--workers", "3")
    workers = yaml.safe_load(printed.stdout)["spec"]["worker"]
    (container,) = workers["spec"]["containers"]
    assert workers["replicas"] == 3 and workers["spec"]["nodeSelector"] == {"pool": AWKWARD}
    limits = {"cpu": "8", "memory": str(2**31), "nvidia.com/gpu": "1"}
    assert container["resources"] == {"limits": limits} and container["volumeMounts"] == []
    assert "BEGIN" not in printed.stdout
