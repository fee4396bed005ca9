"""The exchange and Dask's internals, over each kind of connection, on workers in this process."""

import asyncio
import shutil
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import Future

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, Security, WorkerPlugin

import gnndask as gd
from gnndask.backends.cpu.backend import CpuBackend
from gnndask.cluster import connections, internals, plugin
from gnndask.cluster.exchange import Abandoned, WorkerExchange
from tests.cli.commands import PATIENCE, wait_until
from tests.histories import ROUNDING, difference, losses


def own_certificate(folder):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = str(folder / "key.pem"), str(folder / "certificate.pem")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    files = {
        f"tls_{role}_{part}": file
        for role in ("client", "scheduler", "worker")
        for part, file in (("key", key), ("cert", certificate))
    }
    return Security(require_encryption=True, tls_ca_file=certificate, **files)


@pytest.fixture(scope="module", params=["tcp", "tls", "inproc"])
def client(request, tmp_path_factory):
    protocol, folder = request.param, tmp_path_factory.mktemp("workers")
    with (
        LocalCluster(
            n_workers=6,  # Dask's own listing stops at five
            threads_per_worker=2,
            processes=False,
            protocol=f"{protocol}://",
            host=None if protocol == "inproc" else "127.0.0.1",
            security=own_certificate(folder) if protocol == "tls" else None,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            worker_dashboard_address=None,
            memory_limit=0,
            local_directory=str(folder),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert client.scheduler.address.startswith(protocol)
        yield client


@pytest.fixture
def workers(client):
    return [client.cluster.workers[number] for number in (0, 1)]


def on_loop(worker, work):
    return asyncio.run_coroutine_threadsafe(work, internals.event_loop(worker)).result(PATIENCE)


@pytest.fixture
def exchanges(workers):
    names = {worker.address: str(worker.name) for worker in workers}
    pair = [WorkerExchange(worker, "run", names) for worker in workers]
    for worker, exchange in zip(workers, pair, strict=True):
        plugin.installed(worker)
        worker.plugins[plugin.NAME].runs["run"] = plugin.WorkerRun(
            "run-id", "load", exchange, CpuBackend(1)
        )
    yield pair
    for worker in workers:
        abandon(worker)


def abandon(worker):
    async def release():
        worker.plugins[plugin.NAME].transition("load", "memory", "released")

    on_loop(worker, release())


def test_training_agrees_with_no_cluster(client, graph):
    model, options = gd.GCN(hidden=[64, 64], norm="batch"), {"epochs": 3, "lr": 0.001}
    found = gd.train(model, graph, client=client, partitions=2, **options).history
    assert difference(losses(found), losses(gd.train(model, graph, **options).history)) < ROUNDING
    assert found[-1]["partitions"][0]["halo_bytes"] > 4 * connections.TLS_RECORD


def test_overlapping_transfers_of_any_size_arrive_in_order(exchanges):
    first, second = exchanges
    random, ready = np.random.default_rng(0), Future()
    sizes = [[3_000_000, 0, 5], [7], [], [0], [connections.TLS_RECORD // 8], [1], [3] * 2500]
    sent = [[random.random(size) for size in message] for message in sizes]
    there, back = ([[np.zeros(size) for size in message] for message in sizes] for _ in range(2))
    done = []
    for number, arrays in enumerate(sent):
        done.append(first.transfer({1: arrays}, {1: back[number]}, None if number else ready))
        done.append(second.transfer({0: arrays}, {0: there[number]}))
    sent[0][2][:] = 9  # the first worker's arrays are not read until they are ready
    ready.set_result(None)
    for future in done:
        future.result(PATIENCE)
    np.testing.assert_equal(there, sent)
    np.testing.assert_equal([back[0][0], *back[1:]], [sent[0][0], *sent[1:]])


def test_a_shorter_array_leaves_the_rest_of_its_room(exchanges, monkeypatch):
    monkeypatch.setattr(connections, "LARGEST_TLS_WRITE", 10_001)
    sent = [np.arange(size, dtype=np.float32) for size in (50_000, 0, 3)]
    room = [np.full(size, -1, np.float32) for size in (60_000, 2, 3)]
    exchanges[0].transfer({1: sent}, {})
    assert exchanges[1].transfer({}, {0: room}).result(PATIENCE) == 4 * 50_003
    for values, received in zip(sent, room, strict=True):
        np.testing.assert_equal(received[: len(values)], values)
        assert (received[len(values) :] == -1).all()


def test_a_transfer_does_not_wait_for_an_earlier_one_in_the_other_direction(exchanges):
    first, second = exchanges
    never, received = Future(), np.zeros(3)
    held = first.transfer({1: [np.ones(3)]}, {}, never), second.transfer({}, {0: [np.ones(3)]})
    second.transfer({0: [np.ones(3)]}, {})
    first.transfer({}, {1: [received]}).result(PATIENCE)
    assert received.all() and not any(each.done() for each in held)


def test_an_array_is_free_once_its_transfer_is_done(exchanges):
    sent, received = np.ones(5), np.zeros(5)
    exchanges[0].transfer({1: [sent]}, {}).result(PATIENCE)
    sent[:] = 2
    exchanges[1].transfer({}, {0: [received]}).result(PATIENCE)
    assert received.tolist() == [1] * 5


def test_a_message_waits_for_a_receiver_that_is_later_than_dasks_timeout(exchanges, monkeypatch):
    def set_short_timeout(stream):
        stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 300)

    sent, received = np.ones(5_000_000), np.zeros(5_000_000)  # more than the sockets hold
    with monkeypatch.context() as patched:
        patched.setattr("distributed.comm.tcp.set_tcp_timeout", set_short_timeout)
        exchanges[0].transfer({1: [sent[:1]]}, {}).result(PATIENCE)
        exchanges[1].transfer({}, {0: [received[:1]]}).result(PATIENCE)
    sending = exchanges[0].transfer({1: [sent]}, {})
    time.sleep(1.5)
    exchanges[1].transfer({}, {0: [received]}).result(PATIENCE)
    sending.result(PATIENCE)
    assert received.all()


def test_workers_that_are_out_of_step_are_noticed(exchanges):
    exchanges[0].transfer({1: [np.ones(5)]}, {})
    with pytest.raises(gd.TrainingError, match="out of step"):
        exchanges[1].transfer({}, {0: [np.zeros(4)]}).result(PATIENCE)


def test_abandoning_ends_the_waits_of_the_worker_and_of_its_peer(exchanges, workers):
    first, second = exchanges
    first.transfer({1: [np.ones(1)]}, {})
    second.transfer({}, {0: [np.ones(1)]}).result(PATIENCE)
    waits = first.transfer({}, {1: [np.ones(1)]}), second.transfer({}, {0: [np.ones(1)]})
    abandon(workers[0])
    assert isinstance(waits[0].exception(PATIENCE), Abandoned)
    assert str(waits[1].exception(PATIENCE)).startswith("Worker 0 at")
    with pytest.raises(Abandoned):
        first.check()


def test_abandoning_ends_a_blocked_write_and_every_thread(exchanges, workers):
    def threads():
        return [t for t in threading.enumerate() if t.name.startswith(("gnndask-to", "gnndask-fr"))]

    first, second = exchanges
    first.transfer({1: [np.ones(1)]}, {})
    second.transfer({}, {0: [np.ones(1)]}).result(PATIENCE)
    first.transfer({1: [np.ones(5_000_000)]}, {})  # more than the sockets hold
    behind = first.transfer({1: [np.ones(1)]}, {}, Future())
    assert threads()
    for worker in workers:
        abandon(worker)
    assert isinstance(behind.exception(PATIENCE), Abandoned)
    assert isinstance(first.transfer({}, {}).exception(), Abandoned)
    wait_until(lambda: not threads())


def test_event_loop(client, workers):
    async def running_loop():
        return id(asyncio.get_running_loop())

    assert client.run(running_loop)[workers[0].address] == id(internals.event_loop(workers[0]))


def test_add_plugin_keeps_the_first_and_tells_no_other_worker(workers):
    class Plugin(WorkerPlugin):
        def setup(self, worker):
            self.worker = worker

    first = Plugin()
    for each in (first, Plugin()):
        on_loop(workers[0], internals.add_plugin(workers[0], "test", each))
    assert workers[0].plugins["test"] is first and first.worker is workers[0]
    assert "test" not in workers[1].plugins


def test_a_handler_owns_the_connection_that_connect_opens(workers):
    async def serve(comm, word, times):
        await comm.write(word * times + await comm.read())
        await comm.read()

    async def call():
        comm = await internals.connect(workers[0], workers[1].address, "repeat", "ab", 2)
        await comm.write("c")
        answer = await comm.read()
        await comm.write("done")
        with pytest.raises(OSError):  # it is closed, and Dask adds no reply of its own
            await comm.read()
        return answer

    internals.add_handler(workers[1], "repeat", serve)
    assert on_loop(workers[0], call()) == "ababc"


def test_greet_tells_a_worker_from_a_closed_port(workers):
    on_loop(workers[0], internals.greet(workers[0], workers[1].address))
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "50ms"}):
        closed.bind(("127.0.0.1", 0))
        protocol = "tls" if workers[0].address.startswith("tls") else "tcp"
        address = f"{protocol}://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(OSError, match="Timed out"):
            on_loop(workers[0], internals.greet(workers[0], address))


def test_a_taken_socket_outlives_its_comm_and_keeps_its_encryption(workers):
    taken = Future()

    async def serve(comm):
        taken.set_result(internals.has_socket(comm) and internals.take_socket(comm))
        if taken.result():
            taken.result().sendall(b"!")

    async def call():
        comm = await internals.connect(workers[0], workers[1].address, "raw")
        if not internals.has_socket(comm):
            return comm.abort()
        assert await internals.read_byte(comm) == b"!"
        own = internals.take_socket(comm)
        with pytest.raises(OSError):
            internals.take_socket(comm)
        return own

    internals.add_handler(workers[1], "raw", serve)
    own, protocol = on_loop(workers[0], call()), workers[0].address.split(":")[0]
    assert bool(own) == (protocol != "inproc")
    if own:
        with own, taken.result(PATIENCE) as other:
            own.sendall(b"rows")
            assert other.recv(4) == b"rows"
            assert isinstance(own, ssl.SSLSocket) == (protocol == "tls")


def test_members_lists_every_worker(client):
    members = internals.members(client, PATIENCE)
    assert {at: (each["name"], each["status"]) for at, each in members.items()} == {
        worker.address: (name, "running") for name, worker in client.cluster.workers.items()
    }
    assert len(members) == 6 and all(each["last_seen"] > 0 for each in members.values())


def test_threads_and_memory_limit(workers, monkeypatch):
    assert internals.threads_of(workers[0]) == 2
    assert internals.memory_limit_of(workers[0]) is None
    monkeypatch.setattr(workers[0].memory_manager, "memory_limit", 10**12)
    assert internals.memory_limit_of(workers[0]) == 8 * 10**11  # Dask pauses at 80 %
