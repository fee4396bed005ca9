"""The keys and the worker command that the launchers share, on a scheduler of the test's own."""

import datetime
import os
import signal
import socket
import ssl
import subprocess
import sys

import pytest
from distributed import Client, LocalCluster, Security

from gnndask.cluster.connect import dask_silenced
from gnndask.cluster.heartbeat_monitor import running_workers
from gnndask.cluster.launch import keys, worker
from tests.cli.commands import PATIENCE, environment, started, wait_until
from tests.launch.submitting import MODEL, assert_trained_as_in_one_process


@pytest.fixture(scope="module")
def key_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / keys.FILE
    keys.write_keys(path, "".join(keys.new_keys()))
    return str(path)


@pytest.fixture(scope="module")
def client(key_file):
    security = Security(**keys.security_options(key_file))
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tls://"}
    with (
        dask_silenced(),
        LocalCluster(n_workers=0, security=security, **here) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        command = [sys.executable, "-m", worker.__name__, cluster.scheduler_address, "--name=w"]
        with subprocess.Popen(
            [*command, "--nworkers=2", "--gpu", f"--tls-key={key_file}"],
            env=environment(CUDA_VISIBLE_DEVICES="GPU-a,GPU-b,GPU-c", SLURM_CPUS_ON_NODE="2"),
            process_group=0,
        ) as process:
            try:
                wait_until(lambda: len(running_workers(client)) == 2)
                yield client
            finally:
                os.killpg(process.pid, signal.SIGKILL)


def test_each_worker_has_its_own_gpu_and_share_of_the_cores(client):
    def look(dask_worker):
        return dask_worker.name, os.environ["CUDA_VISIBLE_DEVICES"], dask_worker.state.nthreads

    assert sorted(client.run(look).values()) == [("w", "GPU-a", 1), ("w.1", "GPU-b", 1)]


def test_workers_never_share_a_gpu_of_the_job(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    with pytest.raises(SystemExit, match="2 workers need a GPU each"):
        worker.own_gpu(0, 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert worker.own_gpu(1, 2) == "1"


def test_train_takes_its_certificates_from_dasks_settings(client, key_file, tmp_path):
    names = ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY")
    variables = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": key_file for name in names}
    flags = ("--epochs", 5, "--device", "cpu", "--scheduler", client.scheduler.address)
    with started("train", "demo", *MODEL, *flags, "--out", tmp_path, **variables) as process:
        assert process.wait(PATIENCE) == 0, process.stderr.read()
    assert_trained_as_in_one_process(tmp_path, workers=2)


def test_train_with_no_certificate_is_refused(client, tmp_path):
    address = client.scheduler.address
    with started("train", "demo", "--scheduler", address, "--out", tmp_path) as process:
        assert process.wait(PATIENCE) == 2
        assert f"Error: Cannot reach the scheduler at {address}" in process.stderr.read()


@pytest.mark.parametrize("holds", ["the keys", "other keys", "no certificate", "no TLS"])
def test_only_the_holder_of_the_keys_gets_an_answer(client, key_file, tmp_path, holds):
    """Dask greets whoever it lets in. Workers' ports are those that halos go through."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if holds == "other keys":
        keys.write_keys(key_file := tmp_path / "other", "".join(keys.new_keys()))
    if holds.endswith("keys"):
        tls.load_cert_chain(key_file)

    def is_greeted(address):
        port = int(address.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as plain:
            try:
                if holds == "no TLS":
                    plain.sendall(bytes(64))
                    return b"python" in plain.recv(4096)
                with tls.wrap_socket(plain) as wrapped:
                    return bool(wrapped.recv(1))
            except (ssl.SSLError, ConnectionError):
                return False

    addresses = [client.scheduler.address, *running_workers(client)]
    assert [is_greeted(address) for address in addresses] == [holds == "the keys"] * 3


def test_a_machine_whose_clock_is_behind_accepts_the_certificate():
    x509 = pytest.importorskip("cryptography.x509")
    certificate = x509.load_pem_x509_certificate(keys.new_keys()[0].encode())
    an_hour_ago = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=1)
    assert certificate.not_valid_before_utc < an_hour_ago
