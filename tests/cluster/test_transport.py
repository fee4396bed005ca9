"""Runs on GPU workers that are processes, over each transport, in emulation and on a real GPU."""

import re
import signal

import pytest
from distributed import Client, LocalCluster, Security

import gnndask as gd
from gnndask.backends.cuda.devices import count_gpus
from gnndask.cluster.launch import keys
from tests.cli.commands import PATIENCE, gnndask, wait_until
from tests.cluster import probes
from tests.cluster.outcomes import assert_undisturbed, event_kinds, workers_of
from tests.cluster.processes import running_cluster
from tests.cluster.scripts import (
    after_epoch,
    messages,
    rounds_of_one_epoch,  # noqa: F401
    train,
)
from tests.devices import CUDA_PLACES
from tests.emulation import missing_requirement
from tests.histories import ROUNDING, difference, losses, without_times
from tests.samples import random_arrays

OVER_NCCL = "Rows go from GPU to GPU, over NCCL."
EPOCHS = 4


@pytest.fixture(scope="module")
def graph():
    return gd.from_arrays(**random_arrays(0, nodes=120, weighted=True))


@pytest.fixture(scope="module")
def expected(graph):
    return train(graph, epochs=EPOCHS).history


@pytest.fixture(scope="module", params=CUDA_PLACES)
def gpus(request, tmp_path_factory):
    """Workers a and b. NCCL takes each to be on a host of its own, so one GPU will do."""
    emulated = request.param == "emulated"
    if reason := missing_requirement() if emulated else not count_gpus() and "needs a GPU":
        pytest.skip(reason)
    with running_cluster(tmp_path_factory.mktemp("gpus")) as cluster:
        flags = ["--preload=tests.emulation.preload"] * emulated
        cluster.emulated = emulated
        cluster.options = lambda name: {"flags": flags, "NCCL_HOSTID": name, "NCCL_IB_DISABLE": "1"}
        for name in "ab":
            cluster.start_worker(name, **cluster.options(name))
        wait_until(lambda: len(cluster.addresses()) == 2)
        yield cluster


def train_on(gpus, graph, **options):
    return train(graph, **{"client": gpus.client, "device": "cuda", "epochs": EPOCHS} | options)


def assert_freed(gpus):
    wait_until(lambda: not any(gpus.client.run(probes.runs_held).values()))
    if gpus.emulated:
        wait_until(lambda: not any(gpus.client.run(probes.count, "communicators").values()))


@pytest.mark.parametrize(
    ("model", "layout"),
    [(gd.GCN([16], norm="batch", dropout=0.5), "rows"), (gd.GAT([8], heads=2), "columns")],
    ids=["gcn", "gat"],
)
def test_both_give_the_one_answer_and_the_same_bits_each_time(model, layout, gpus, graph):
    def history(transport):
        place = {"client": gpus.client, "device": "cuda", "partitions": 3, "transport": transport}
        return without_times(
            gd.train(model, graph, epochs=2, lr=0.001, layout=layout, **place).history
        )

    def sent():
        return gpus.emulated and sum(gpus.client.run(probes.count, "sent_bytes").values())

    before, over_dask = sent(), history("dask")
    assert sent() == before and history("nccl") == over_dask
    halo_bytes = sum(part["halo_bytes"] for each in over_dask for part in each["partitions"])
    assert not gpus.emulated or sent() - before > halo_bytes > 0
    assert history("auto") == over_dask
    alone = gd.train(model, graph, epochs=2, lr=0.001, device="cpu").history
    assert difference(losses(over_dask), losses(alone)) < ROUNDING
    assert_freed(gpus)


@pytest.mark.parametrize("transport", ["dask", "nccl"])
def test_a_run_resumes_on_more_workers_and_survives_one_killed_in_a_transfer(
    transport, gpus, graph, expected, tmp_path
):
    place = {"out": tmp_path, "transport": transport}
    train_on(gpus, graph, epochs=1, **place)
    with gpus.with_worker("c", **gpus.options("c")) as victim:
        strike = after_epoch(2, lambda: gpus.on_worker("c", probes.signal_at_transfer, "SIGKILL"))
        run = train_on(gpus, graph, resume=True, on_epoch=strike, **place)
        assert victim.wait(PATIENCE) == -signal.SIGKILL
    assert_undisturbed(tmp_path, expected)
    assert [len(workers_of(each)) for each in run.history] == [2, 3, 2, 2]
    assert "transport-failed" not in event_kinds(tmp_path) and run.summary["recoveries"] == 1
    assert (OVER_NCCL in messages(tmp_path, "transport")) == (transport == "nccl")
    assert_freed(gpus)


def test_a_frozen_peer_aborts_nccl(gpus, graph, expected, tmp_path):
    freeze = after_epoch(2, lambda: gpus.on_worker("b", probes.signal_at_transfer, "SIGSTOP"))
    try:
        run = train_on(gpus, graph, out=tmp_path, on_epoch=freeze, worker_timeout=3)
    finally:
        gpus.workers["b"].send_signal(signal.SIGCONT)
    assert_undisturbed(tmp_path, expected)
    assert messages(tmp_path, "transport") == OVER_NCCL and workers_of(run.history[-1]) == {"a"}
    assert re.search(r"Worker b at \S+ has been silent", messages(tmp_path, "worker-lost"))
    assert_freed(gpus)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("library", "cannot start. Worker b: CuPy cannot load the NCCL library. Install"),
        ("start", "cannot start. Worker b: NCCL_ERROR_SYSTEM_ERROR."),
        ("transfers", "the tries with NCCL have failed."),
    ],
    ids=["library", "start", "transfers"],
)
def test_a_run_says_why_nccl_fails_and_goes_on(fault, words, gpus, graph, expected, tmp_path):
    gpus.on_worker("b", probes.break_nccl, fault)
    try:
        train_on(gpus, graph, out=tmp_path, transport="nccl")
    finally:
        gpus.on_worker("b", probes.mend)
    assert_undisturbed(tmp_path, expected)
    assert words in messages(tmp_path, "transport-failed")
    assert_freed(gpus)


def test_a_start_that_hangs_is_given_up(gpus, graph, expected, tmp_path):
    gpus.on_worker("b", probes.break_nccl, "hang")
    try:
        train_on(gpus, graph, out=tmp_path)
    finally:
        gpus.on_worker("b", probes.mend)
    assert_undisturbed(tmp_path, expected)
    assert "did not reach the others within 0.5 s" in messages(tmp_path, "transport-failed")


def test_a_second_run_on_the_same_workers_leaves_nccl_to_the_first(gpus, graph, expected, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train_on(
        gpus, graph, out=first, on_epoch=after_epoch(1, lambda: train_on(gpus, graph, out=second))
    )
    for out in (first, second):
        assert_undisturbed(out, expected)
    assert messages(first, "transport") == OVER_NCCL
    assert "Another run is using NCCL" in messages(second, "transport-failed")


def test_workers_without_gpus_say_so_only_if_nccl_is_asked_for(gpus, tmp_path):
    command = "train", "demo", "--epochs=1", "--device=cpu", f"--scheduler={gpus.address}"
    result = gnndask(*command, "--transport=nccl", "--out", tmp_path / "asked")
    assert result.returncode == 0 and "since NCCL is only for GPUs" in result.stderr
    assert "NCCL" not in gnndask(*command, "--out", tmp_path / "auto").stderr
    assert gnndask(*command, "--transport=ucx").returncode == 2


def test_under_tls_nccl_is_tried_only_when_asked_for(emulation, graph, tmp_path):
    with (
        LocalCluster(
            n_workers=2,
            processes=False,
            protocol="tls://",
            host="127.0.0.1",
            security=Security(**keys.security_options(*keys.new_keys())),
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            local_directory=str(tmp_path),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for name in ("auto", "nccl"):
            train(
                graph, client=client, device="cuda", epochs=1, transport=name, out=tmp_path / name
            )
    assert "NCCL would not encrypt them" in messages(tmp_path / "auto", "transport")
    assert "transport-failed" not in event_kinds(tmp_path / "auto")
    assert "Workers 0, 1 share a GPU" in messages(tmp_path / "nccl", "transport-failed")
