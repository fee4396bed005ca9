"""No Kubernetes takes part: see kubectl.py."""

import os
import sys
from pathlib import Path

import yaml

from tests.cli.commands import gnndask, wait_until
from tests.launch.submitting import (
    AWKWARD,
    assert_trained_as_in_one_process,
    marked,
    submitted,
    write_profile,
)

PROFILE = {"launcher": "kubernetes", "image": "example/gnndask:1", "memory": "2Gi", "workers": 2}


def test_the_manifests_containers_make_a_cluster_with_tls(tmp_path):
    kubectl, stand_in = tmp_path / "kubectl", Path(__file__).with_name("kubectl.py")
    kubectl.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{stand_in}" "$@"')
    kubectl.chmod(0o700)
    profile = PROFILE | {"context": "test", "namespace": "graphs", "python": sys.executable}
    profile |= {"env": {"MARK": str(tmp_path), "NOTE": "$(MARK) $$"}}
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "KUBECONFIG": os.devnull}
    with submitted(tmp_path, profile, "--epochs", "5", **variables) as run:
        pods = run.wait_for(lambda: marked(str(tmp_path)))
        assert pods[0].environ()["NOTE"] == "$(MARK) $$"
        assert run.status() == 0, run.output
    assert run.said("Scheduler").startswith("tls://127.0.0.1:")
    assert "Waiting for the scheduler: 1 scheduler ContainerCreating" in run.output
    assert_trained_as_in_one_process(tmp_path / "run", workers=2)
    assert not (tmp_path / "secret.json").exists() and not (tmp_path / "daskcluster.json").exists()
    wait_until(lambda: not marked(str(tmp_path)))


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
