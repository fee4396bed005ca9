"""Pods, as a `DaskCluster` of Dask's Kubernetes operator.

The resource is created with kubectl, because the operator's Python client, `KubeCluster`, reaches
the scheduler only without TLS. The scheduler and its dashboard are forwarded to loopback.
"""

import json
import logging
import os
import re
import socket
import subprocess
import tempfile
import time
from collections import Counter
from typing import Any

import yaml
from distributed import Security

from gnndask.cluster.launch import context, keys
from gnndask.cluster.launch.context import ClusterLaunch, Started
from gnndask.cluster.launch.network import LOOPBACK
from gnndask.cluster.launch.profile import Kubernetes
from gnndask.errors import InputError, TrainingError

PORT, DASHBOARD_PORT = 8786, 8787  # the operator's own
ASK_SECONDS = 2.0
KUBECTL_SECONDS = 60
# Runs a command until this process closes the pipe, or dies.
UNTIL_INPUT_ENDS = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" </dev/null'
RESTART_FOREVER = 'while :; do "$@"; sleep 2; done'

log = logging.getLogger(__name__)


def describe(profile: Kubernetes) -> str:
    name = context.new_name()
    note = f"# The Secret {name}, with new keys, is created beside this.\n" * profile.tls
    return note + yaml.safe_dump(manifest(profile, name), sort_keys=False).rstrip()


def start(profile: Kubernetes, launch: ClusterLaunch) -> Started:
    context.require_program("kubectl", "Install it, and point it at your cluster.")
    name, resources, security = launch.name, [manifest(profile, launch.name)], Security(False)
    if profile.tls:
        certificate, key = keys.new_keys()
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": _metadata(name)}
        resources.insert(0, secret | {"stringData": {"certificate": certificate, "key": key}})
        security = Security(**keys.security_options(certificate, key))
    # Now, since the user may switch kubectl to another context while the run lasts.
    kube_context = profile.context or _run(["kubectl", "config", "current-context"]).strip()
    kubectl = ["kubectl", f"--context={kube_context}"]
    kubectl += [f"--namespace={profile.namespace}"] * bool(profile.namespace)
    for resource in resources:
        launch.at_exit(*kubectl, "delete", resource["kind"].lower(), name, "--wait=false")
        _run([*kubectl, "create", "--filename=-"], json.dumps(resource))
    log.info("Created the DaskCluster %s", name)

    pods = Pods(kubectl, name)
    pods.wait_for_scheduler(launch)
    forward = [*kubectl, "port-forward", f"--address={LOOPBACK}", f"deployment/{name}-scheduler"]
    scheduler = _forward_scheduler(forward, launch)
    dashboard = _forward_dashboard(forward, launch, _dashboard_in_pod(profile)[1])
    address = f"{context.protocol(profile)}{LOOPBACK}:{scheduler}"
    try:
        client = launch.connect(address, security=security, direct_to_workers=False)
    except OSError as error:
        raise TrainingError(f"Cannot reach the scheduler through kubectl: {error}") from None
    return Started(client, profile.workers, f"{LOOPBACK}:{dashboard}", pods.status)


def manifest(profile: Kubernetes, name: str) -> dict[str, Any]:
    if "containers" in profile.pod:
        raise InputError("[pod] takes what is around the containers, such as nodeSelector.")
    python, protocol = [_text(profile.python or "python"), "-P", "-m"], context.protocol(profile)
    scheduler = {
        "name": "scheduler",
        "command": [*python, "distributed.cli.dask_scheduler"],
        "args": [
            *("--protocol", protocol, "--host", "0.0.0.0", "--port", str(PORT)),
            *("--dashboard-address", "{}:{}".format(*_dashboard_in_pod(profile))),
        ],
        "ports": [{"name": "tcp-comm", "containerPort": PORT, "protocol": "TCP"}],
        "readinessProbe": {"tcpSocket": {"port": "tcp-comm"}, "periodSeconds": 5},
        "resources": {"requests": {"cpu": "1", "memory": "2Gi"}},
    }
    limits = {"cpu": str(profile.threads), "memory": str(profile.memory)}
    worker = {
        "name": "worker",
        "command": [*python, context.WORKER],
        "args": [
            *(f"{protocol}{name}-scheduler:{PORT}", "--name", "$(DASK_WORKER_NAME)"),
            *("--nthreads", str(profile.threads), "--memory-limit", f"{profile.memory}B"),
        ],
        "resources": {"limits": limits | ({"nvidia.com/gpu": "1"} if profile.gpu else {})},
    }
    service = {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": PORT, "targetPort": "tcp-comm"}],
    }
    return {
        "apiVersion": "kubernetes.dask.org/v1",
        "kind": "DaskCluster",
        "metadata": _metadata(name),
        "spec": {
            "scheduler": {"spec": _pod(profile, name, scheduler), "service": service},
            "worker": {"replicas": profile.workers, "spec": _pod(profile, name, worker)},
        },
    }


class Pods:
    """Polls the states of a cluster's pods with kubectl."""

    def __init__(self, kubectl: list[str], name: str) -> None:
        selector = f"--selector=dask.org/cluster-name={name}"
        self._command = [*kubectl, "get", "pods", selector, "--output=json"]
        self._asked, self._states = -ASK_SECONDS, Counter[str]()

    def status(self) -> str:
        if time.monotonic() - self._asked >= ASK_SECONDS:
            self._states = Counter(map(_state, json.loads(_run(self._command))["items"]))
            self._asked = time.monotonic()
        counts = (f"{count} {state}" for state, count in sorted(self._states.items()))
        return ", ".join(counts) or "no pods; is Dask's operator running?"

    def wait_for_scheduler(self, launch: ClusterLaunch) -> None:
        said = None
        while (status := self.status()) and not self._states["scheduler ready"]:
            if launch.elapsed > launch.seconds:
                raise TrainingError(
                    f"The scheduler did not start within {launch.seconds:g} s (--worker-wait): "
                    f"{status}"
                )
            if status != said:
                log.info("Waiting for the scheduler: %s", said := status)
            time.sleep(0.25)


def _dashboard_in_pod(profile: Kubernetes) -> tuple[str, int]:
    """The dashboard's host and port in the pod. Port 0 becomes a fixed one, for kubectl."""
    host, _, port = profile.dashboard.partition(":")
    return host, int(port) or DASHBOARD_PORT


def _metadata(name: str) -> dict[str, Any]:
    return {"name": name, "labels": {"app.kubernetes.io/managed-by": "gnndask"}}


def _pod(profile: Kubernetes, name: str, container: dict[str, Any]) -> dict[str, Any]:
    variables: list[dict[str, Any]] = [
        {"name": variable, "value": _text(text)} for variable, text in profile.env.items()
    ]
    if profile.tls:
        # As Dask's own settings: a mounted file would be root's alone, or everyone's.
        prefix, role = "DASK_DISTRIBUTED__COMM__", container["name"].upper()
        variables.append({"name": f"{prefix}REQUIRE_ENCRYPTION", "value": "True"})
        parts = {"CA_FILE": "certificate", f"{role}__CERT": "certificate", f"{role}__KEY": "key"}
        for setting, part in parts.items():
            source = {"secretKeyRef": {"name": name, "key": part}}
            variables.append({"name": f"{prefix}TLS__{setting}", "valueFrom": source})
    around = {"automountServiceAccountToken": False} | json.loads(json.dumps(profile.pod))
    mounts = {"volumeMounts": around.pop("volumeMounts")} if "volumeMounts" in around else {}
    return around | {
        "containers": [container | {"image": profile.image, "env": variables} | mounts]
    }


def _text(text: str) -> str:
    """Escape $, or Kubernetes would put a variable's value in place of $(NAME)."""
    return text.replace("$", "$$")


def _state(pod: dict[str, Any]) -> str:
    role, status = pod["metadata"]["labels"]["dask.org/component"], pod.get("status", {})
    for container in status.get("containerStatuses", []):
        if container["ready"]:
            return f"{role} ready"
        if reason := container["state"].get("waiting", {}).get("reason"):
            return f"{role} {reason}"
    return f"{role} {status.get('phase', 'Pending').lower()}"


def _run(command: list[str], text: str = "") -> str:
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, text=True, timeout=KUBECTL_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise TrainingError(f"kubectl gave no answer in {KUBECTL_SECONDS} s.") from None
    if done.returncode:
        raise InputError(f"kubectl failed: {done.stderr.strip()}")
    return done.stdout


def _forward_scheduler(forward: list[str], launch: ClusterLaunch) -> int:
    """The port on this machine's loopback that leads to the scheduler."""
    # A file, since kubectl prints a line for each connection, and would fill a pipe.
    output = launch.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    process = _keep_running([*forward, f":{PORT}"], output, launch)
    deadline = time.monotonic() + KUBECTL_SECONDS
    while True:
        said = os.pread(output.fileno(), 1 << 16, 0).decode(errors="replace")
        if found := re.search(rf":(\d+) -> {PORT}\n", said):
            return int(found[1])
        if process.poll() is not None or time.monotonic() > deadline:
            raise TrainingError(f"kubectl did not forward the scheduler's port. {said.strip()}")
        time.sleep(0.1)


def _forward_dashboard(forward: list[str], launch: ClusterLaunch, port: int) -> int:
    """Forward the dashboard to loopback, by a kubectl of its own that restarts if it ends.

    One failed connection ends kubectl with all its ports, and browsers often break theirs off.
    """
    with socket.create_server((LOOPBACK, 0)) as free:
        near = free.getsockname()[1]
    command = ["/bin/sh", "-c", RESTART_FOREVER, "sh", *forward, f"{near}:{port}"]
    _keep_running(command, subprocess.DEVNULL, launch)
    return near


def _keep_running(
    command: list[str], output: Any, launch: ClusterLaunch
) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        ["/bin/sh", "-c", UNTIL_INPUT_ENDS, "sh", *command],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,  # Ctrl-C must leave it until the run has saved
    )
    return launch.stack.enter_context(process)
