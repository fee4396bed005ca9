"""NCCL's link between threads that each have an emulated GPU, and what emulation catches."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from unittest.mock import Mock

import numpy as np
import pytest

import gnndask as gd
from gnndask.backends.cuda import link, nccl
from gnndask.backends.cuda.backend import CudaBackend
from gnndask.nn.optimizers import Adam
from gnndask.runtime.communicator import AllToAll
from gnndask.runtime.job import Job
from gnndask.runtime.memory_budget import DoesNotFit
from gnndask.runtime.meter import Meter
from tests.cases import further_after
from tests.cli.commands import PATIENCE, wait_until
from tests.harness import Post, Runner, ThreadExchange, make_job
from tests.histories import losses, without_times
from tests.plan.test_schemes import MODELS, SCHEMES, graph_of
from tests.samples import RandomModel


class Ranks(ExitStack):
    def start(self, count, gpus=None):
        self.gpus = gpus or [CudaBackend(at) for at in range(count)]
        key = nccl.load_nccl().get_unique_id()
        self.pool = self.enter_context(ThreadPoolExecutor(count))
        self.communicators = [nccl.Communicator(at, key, at, count) for at in range(count)]
        for gpu, communicator in zip(self.gpus, self.communicators, strict=True):
            self.callback(communicator.abort)
            assert not communicator.started.result(PATIENCE)
            with gpu.active():
                gpu.link = link.NcclLink(gpu, communicator)
        return self

    def submit(self, rank, work):
        def run(gpu):
            with gpu.active():
                return work(gpu, rank)

        return self.pool.submit(run, self.gpus[rank])

    def on_each(self, work):
        running = [self.submit(rank, work) for rank in range(len(self.gpus))]
        return [each.result(PATIENCE) for each in running]


@pytest.fixture
def ranks(emulation, monkeypatch):
    monkeypatch.setattr(nccl, "POLL_SECONDS", 0.01)
    with Ranks() as ranks:
        yield ranks.start
    wait_until(lambda: not emulation.communicators)


def swap_many(gpu, rank, exchange=None):
    """30 transfers among 3 workers, from memory that kernels write into memory that they read."""
    sizes = np.random.default_rng(0).choice([0, 0, 0, 1, 70], (30, 3, 3, 2))
    sizes[::4, 0] = 0  # the first worker has nothing to send
    every, peers, copy = range(len(sizes)), {0, 1, 2} - {rank}, gpu.epilogue([])

    def values(*place):
        return np.random.default_rng(place).random((sizes[place], 4), np.float32)

    def pairs(*place):
        """A message's arrays, each with another for a kernel to copy it to or from."""
        return [[gpu.upload(sign * values(*place, i)) for sign in (-1, 1)] for i in (0, 1)]

    def copy_all(side, step):
        for pair in (pair for each in side.values() for pair in each):
            gpu.map(*pair[::step], copy, 0)

    outgoing = [{p: pairs(at, rank, p) for p in peers if sizes[at, rank, p].any()} for at in every]
    incoming = [{p: pairs(at, p, rank) for p in peers if sizes[at, p, rank].any()} for at in every]
    transfers = []
    for sides in zip(outgoing, incoming, strict=True):
        copy_all(sides[0], -1)
        copy_all(sides[1], 1)
        arrays = ({peer: [pair[0] for pair in side[peer]] for peer in side} for side in sides)
        transfers.append(AllToAll(gpu, *arrays))
        transfers[-1].start(exchange)
    for at in np.random.default_rng(rank).permutation(every):
        transfers[at].wait()
        copy_all(incoming[at], 1)
    for at in every:
        for peer, each in incoming[at].items():
            for i, (_, read) in enumerate(each):
                np.testing.assert_equal(gpu.read(read), values(at, peer, rank, i))
    return 16 * sum(sizes[:, rank, peer].sum() for peer in peers)


def test_many_transfers_may_be_waited_for_in_any_order(ranks, emulation):
    three, before = ranks(3), emulation.sent_bytes
    assert sum(three.on_each(swap_many)) == emulation.sent_bytes - before > 0
    assert not emulation.pinned_bytes


def test_the_same_holds_through_the_host(emulation):
    def work(exchange):
        gpu = CudaBackend(exchange.worker)
        with gpu.active():
            return swap_many(gpu, exchange.worker, exchange)

    post = Post()
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, [ThreadExchange(post, worker, 3) for worker in range(3)]))
    assert emulation.pinned_bytes


@pytest.mark.parametrize(
    ("count", "size", "dtype"),
    [(2, 5, np.float64), (2, 1000, np.float32), (3, 50, np.float32), (3, 1027, np.float64)],
)
def test_a_sum_has_the_bits_of_the_hosts_and_the_host_does_not_wait(
    count, size, dtype, ranks, emulation, monkeypatch
):
    monkeypatch.setattr(link, "PARTS_BYTES", 3072)
    monkeypatch.setattr(link, "SMALLEST_SHARED_SUM", 1000)
    shares = np.random.default_rng(0).normal(size=(count, size)).astype(dtype)

    def add(gpu, rank):
        share, total = gpu.upload(shares[rank]), gpu.upload(shares[rank])
        gpu.link.all_reduce(share, total)
        gpu.link.all_reduce(share, share)
        return share, total

    group, waits = ranks(count), emulation.synchronisations
    found = group.on_each(add)
    assert emulation.synchronisations == waits
    for both in group.on_each(lambda gpu, rank: [gpu.read(each) for each in found[rank]]):
        np.testing.assert_equal(both, [reduce(np.add, shares)] * 2)


def assert_the_same_bits_over_both(job, graph, workers, ranks, monkeypatch):
    found = []
    for linked in (False, True):
        gpus = [CudaBackend(at) for at in range(workers)]
        monkeypatch.setattr(Job, "open_backend", Mock(side_effect=gpus))
        if linked:
            ranks(workers, gpus)
        runner = Runner(job, graph, workers + 1, workers, np.float32, batch_rows=512)
        state, records = runner.train()
        found.append((state.weights.tobytes(), without_times(records)))
    assert found[0] == found[1] and np.isfinite(losses(records)).all()
    return runner


@pytest.mark.parametrize("seed", further_after(7, range(28)))
def test_any_scheme_trains_to_the_bits_that_it_has_through_the_host(seed, ranks, monkeypatch):
    schemes = [scheme for name, scheme in SCHEMES.items() if "zeros" not in name]
    model = MODELS["gat"] if seed % 6 == 5 else RandomModel(seed)
    _, graph = graph_of(seed, degree=1 + seed % 4)
    job = make_job(model, graph, 2, device="cuda", scheme=schemes[seed % len(schemes)])
    assert_the_same_bits_over_both(job, graph, 4, ranks, monkeypatch)


def test_so_do_learned_rows_whose_gradient_is_clipped(ranks, monkeypatch):
    _, graph = graph_of(1)
    model, optimizer = gd.GCN([4], node_embedding=3), Adam(0.01, clip=0.01)
    job = make_job(model, graph, 2, optimizer, device="cuda")
    assert_the_same_bits_over_both(job, graph, 3, ranks, monkeypatch)


def test_so_does_a_run_that_offloads(ranks, monkeypatch):
    monkeypatch.setattr("gnndask.plan.budget.SEARCH_STEPS", 400)
    _, graph = graph_of(1, nodes=640, degree=2, features=24)
    job = make_job(gd.GraphSAGE([32, 32], norm="batch"), graph, 2, device="cuda", sliced=True)
    budget = 1
    for _ in range(3):  # each worker names its own
        try:
            Runner(replace(job, memory_budget=budget), graph, 3, 2, np.float32, batch_rows=512)
        except DoesNotFit as refusal:
            budget = refusal.smallest
    job = replace(job, memory_budget=budget)
    runner = assert_the_same_bits_over_both(job, graph, 2, ranks, monkeypatch)
    assert all("on the host" in each for each in runner.fallbacks)


def swap(gpu, rank, size=4, meanwhile=None):
    sent, received = (gpu.upload(np.full((size, 4), rank, np.float32)) for _ in range(2))
    finish = gpu.link.start({1 - rank: [sent]}, {1 - rank: [received]})
    if meanwhile:
        meanwhile(gpu, sent, received)
    finish()
    return gpu.read(received)


def test_waiting_is_timed_on_the_device(ranks):
    def work(gpu, rank):
        meter = Meter(gpu, 1)
        with meter.waiting():
            first = gpu.mark()
            swap(gpu, rank)
            second = gpu.mark()
        return meter.take()[0], gpu.seconds(first, second)

    for (computed, waited, _), between in ranks(2).on_each(work):
        assert computed == 0 and waited >= between > 0


def test_an_abort_ends_the_wait_for_a_peer_that_never_calls(ranks):
    two = ranks(2)
    waiting = two.submit(0, swap)
    with pytest.raises(TimeoutError):
        waiting.result(0.2)
    two.communicators[0].abort()
    assert np.isnan(waiting.result(PATIENCE)).all() and two.communicators[0].join(PATIENCE)
    two.submit(0, swap).result(PATIENCE)  # a later call does nothing


def test_a_lost_peer_is_reported_and_aborts(ranks):
    two = ranks(2)
    two.communicators[1].abort()
    two.submit(0, swap).result(PATIENCE)
    assert "REMOTE_ERROR" in two.communicators[0].failed.result(0)


def test_emulation_reports_sizes_that_do_not_match(ranks):
    two = ranks(2)
    two.on_each(lambda gpu, rank: swap(gpu, rank, size=4 + rank))
    assert any(" bytes, not " in each.failed.result(0) for each in two.communicators)


@pytest.mark.parametrize(("side", "words"), [(0, "sending it"), (1, "filling it")])
def test_emulation_refuses_a_write_under_a_transfer(side, words, ranks):
    with pytest.raises(RuntimeError, match=words):
        ranks(2).on_each(
            lambda gpu, rank: swap(gpu, rank, meanwhile=lambda gpu, *both: gpu.zero(both[side]))
        )


def test_emulation_spoils_what_is_read_too_early(ranks):
    early = []

    def look(gpu, _, received):
        early.append(gpu.read(received))

    found = ranks(2).on_each(lambda gpu, rank: swap(gpu, rank, meanwhile=look))
    assert np.isnan(early).all() and (found[0] == 1).all() and (found[1] == 0).all()


def test_emulation_refuses_a_call_that_does_not_follow_the_kernels(ranks):
    two = ranks(2)

    def work(gpu, rank):
        gpu.zero(array := gpu.allocate(8))
        two.communicators[rank].send_and_receive([nccl.Span(array.data.ptr, 8, 1)], [])

    with pytest.raises(RuntimeError, match="races"):
        two.submit(0, work).result(PATIENCE)


def test_two_ranks_on_one_gpu_do_not_start(emulation):
    key = sys.modules["cupy"].cuda.nccl.get_unique_id()
    for communicator in [nccl.Communicator(0, key, rank, 2) for rank in (0, 1)]:
        assert "INVALID_USAGE" in communicator.started.result(PATIENCE)
