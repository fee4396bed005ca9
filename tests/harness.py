"""Runs the runtime on several workers that are threads of this process, with no Dask."""

import itertools
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np

from gnndask.backends.cpu.backend import CpuBackend
from gnndask.graph.partition import partition
from gnndask.graph.reach import hops_to_training, with_hops_to_scored
from gnndask.graph.shard import Shard
from gnndask.nn.optimizers import Adam
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.plan import Phase
from gnndask.plan.request import GraphFacts, Request
from gnndask.runtime.job import WEIGHT_FIELDS, Job, Schedule, State
from gnndask.runtime.records import combine
from gnndask.runtime.sharding import Sharding
from gnndask.runtime.worker_state import WorkerState
from gnndask.training.jobs import make_network
from gnndask.training.settings import Settings


class Post:
    """Joins each send with its receive, whichever comes first."""

    def __init__(self):
        self.lock, self.waiting, self.open, self.messages = threading.Lock(), {}, [], []
        self.failures = []  # of any worker, which the others then raise too
        self.sizes = []  # of the messages, in bytes

    def meet(self, key, side, arrays):
        done = Future()
        with self.lock:
            self.open.append(done)
            sides = self.waiting.setdefault(key, {})
            sides[side] = arrays, done
            if len(sides) < 2:
                return done
            del self.waiting[key]
        (sent, sending), (room, receiving) = sides["send"], sides["receive"]
        self.messages.append([array.shape for array in sent])
        for source, target in zip(sent, room, strict=True):
            assert source.dtype == target.dtype and source.size <= target.size
            assert source.flags.c_contiguous and target.flags.c_contiguous
            target.reshape(-1)[: source.size] = source.reshape(-1)
        self.sizes.append(sum(array.nbytes for array in sent))
        sending.set_result(0)
        receiving.set_result(sum(array.nbytes for array in sent))
        return done


class ThreadExchange:
    def __init__(self, post, worker, workers):
        self.post, self.worker, self.workers = post, worker, workers
        self.numbers = itertools.count()

    def transfer(self, sends, receives, ready=None):
        number, me = next(self.numbers), self.worker
        if ready:
            ready.result()
        parts = [
            self.post.meet((number, me, peer), "send", arrays)
            for peer, arrays in sends.items()
            if len(arrays)
        ]
        parts += [
            self.post.meet((number, peer, me), "receive", arrays)
            for peer, arrays in receives.items()
            if len(arrays)
        ]
        return _AllOf(parts, self.post.failures)

    def check(self):
        pass


class _AllOf:
    def __init__(self, parts, failures):
        self.parts, self.failures = parts, failures

    def result(self):
        for _ in range(600):
            if not wait(self.parts, timeout=0.1).not_done:
                break
            if self.failures:
                raise self.failures[0]
        return sum(part.result(timeout=0) for part in self.parts)


def make_job(model, graph, epochs=1, optimizer=None, seed=0, members=1, **request):
    network = make_network(model, graph, Settings(members=members))
    hops = hops_to_training(graph, 0)
    request = Request(GraphFacts.of(graph, 0, hops), **request)
    job = Job(network, request, optimizer or Adam(0.01), Schedule(epochs), seed)
    return job.with_cut_sizes(graph, hops)


def moved_weights(job, seed=0):
    """Float64 weights by name, away from the zeros and ones that would hide a mistake."""
    layout, random = ParameterLayout(job.network.parameters), np.random.default_rng(seed)
    named = layout.named(layout.initial(seed).astype(np.float64))
    return {name: array + random.uniform(0.02, 0.2, array.shape) for name, array in named.items()}


class Runner:
    def __init__(self, job, graph, partitions=1, workers=1, dtype=np.float64, batch_rows=16):
        """Small batches, so that even a tiny graph has several batches and chunks."""
        self.job, self.post = job, Post()
        self.layout = ParameterLayout(job.network.parameters)
        placed = partitions if not isinstance(partitions, int) else None
        placed = placed or partition(graph, partitions, workers)
        self.sharding, self.bounds = Sharding(job.network, graph), placed.bounds
        hops = with_hops_to_scored(hops_to_training(graph, 0), graph, 0)
        groups = job.plan(placed.workers).groups
        self.worker_states, self.exchanges = [], []
        for worker in range(placed.workers):
            cpu = job.request.device == "cpu"
            backend = CpuBackend(2, dtype) if cpu else job.open_backend(1)
            backend.batch_rows = batch_rows
            shard = Shard.cut(graph, placed, worker, 0, groups)
            self.worker_states.append(WorkerState(job, shard, hops, placed, worker, backend))
            self.exchanges.append(ThreadExchange(self.post, worker, placed.workers))
        sliced = placed.workers > 1 and any(each.needs_slices for each in self.worker_states)
        self.fallbacks = [each.set_up(sliced) for each in self.worker_states]

    def on_each(self, function):
        def run(worker_state, exchange):
            try:
                return function(worker_state, exchange)
            except Exception as error:
                self.post.failures.append(error)
                raise

        with ThreadPoolExecutor(len(self.worker_states)) as pool:
            return list(pool.map(run, self.worker_states, self.exchanges))

    def part(self, whole, exchange):
        return self.sharding.cut(whole, *self.bounds[exchange.worker : exchange.worker + 2])

    def gradients(self, weights, passes=0):
        """The mean training loss, and the gradients by name."""

        def run(worker_state, exchange):
            trainer, backend = worker_state.trainer, worker_state.executor.backend
            with backend.active():
                own = self.part(self.layout.flatten(weights), exchange)
                backend.write(trainer.updater.weights, own.astype(backend.dtype))
                worker_state.executor.run(Phase.CONSTANTS, exchange)
                _, loss = trainer.compute_gradient(passes, exchange)
                return loss, backend.read(trainer.updater.gradient)

        results, summed = self.on_each(run), slice(self.layout.summed_size)
        (loss, gradient), *others = results
        for other_loss, other_gradient in others:
            assert other_loss == loss
            np.testing.assert_array_equal(other_gradient[summed], gradient[summed])
        gradient = self.sharding.join([part for _, part in results], self.bounds)
        return loss / self.job.request.graph.training_nodes, self.layout.named(gradient)

    def train(self, weights=None, round_epochs=10**6):
        """The last state, and a record per epoch."""
        state, records = State.initial(self.job), []
        if weights:
            state = state._replace(weights=self.layout.flatten(weights))

        def run_round(worker_state, exchange):
            own = {name: self.part(getattr(state, name), exchange) for name in WEIGHT_FIELDS}
            return worker_state.trainer.run_round(state._replace(**own), round_epochs, exchange)

        while not state.ending:
            results = self.on_each(run_round)
            whole = {
                name: self.sharding.join([getattr(own, name) for own, _ in results], self.bounds)
                for name in WEIGHT_FIELDS
            }
            state, names = results[0][0]._replace(**whole), list(map(str, range(len(results))))
            for reports in zip(*(reports for _, reports in results), strict=True):
                records.append(combine(reports, names, self.job.schedule.metric))
        return state, records


def with_request(job, **changes):
    return replace(job, request=replace(job.request, **changes))


def assert_close(actual, expected, tolerance):
    """Relative to the largest of all the arrays, since some gradients are zero but for rounding."""
    assert actual.keys() == expected.keys()
    size = max(np.abs(array).max() for array in expected.values())
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, 0, tolerance * size + 1e-14, err_msg=name)
