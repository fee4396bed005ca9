"""The balancer against simulated workers, whose true costs it does not know."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.graph.partition import edges_before, partition
from gnndask.training.balancer import Balancer
from tests.samples import random_arrays


@pytest.fixture(scope="module")
def graph():
    """Its first nodes have many more edges than its last."""
    return gd.from_arrays(**random_arrays(0, nodes=5000, degree=60), reorder=False)


class Simulated:
    def __init__(self, graph, speeds, partitions=None, per_node=50, noise=0.02, seed=0):
        self.graph, self.speeds, self.per_node, self.noise = graph, speeds, per_node, noise
        self.workers, self.random = len(speeds), np.random.default_rng(seed)
        self.partitioning = partition(graph, partitions or self.workers, self.workers)
        self.events = []

    def recut(self, partitioning):
        assert partitioning.cuts[0] == 0 and partitioning.cuts[-1] == self.graph.nodes
        self.partitioning = partitioning

    def seconds(self):
        cuts = list(self.partitioning.cuts)
        work = self.per_node * np.diff(cuts) + np.diff(edges_before(self.graph)[cuts])
        return work * 1e-5 / np.repeat(self.speeds, np.diff(self.partitioning.firsts))

    def imbalance(self):
        each = np.add.reduceat(self.seconds(), self.partitioning.firsts[:-1])
        return each.max() / each.min()

    def train(self, epochs, last_epoch=200, load_seconds=1.0):
        balancer = Balancer(
            self, self.graph, last_epoch, load_seconds, lambda *event: self.events.append(event)
        )
        owners = np.repeat(range(self.workers), np.diff(self.partitioning.firsts))
        for epoch in range(1, epochs + 1):
            seconds = self.seconds() * self.random.lognormal(0, self.noise, len(owners))
            entries = [
                {"worker": str(worker), "compute_seconds": each, "halo_bytes": 1000}
                for worker, each in zip(owners, seconds, strict=True)
            ]
            balancer.consider([{"epoch": epoch, "partitions": entries}])
        return self


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("per_node", [10, 50, 400])
@pytest.mark.parametrize(
    ("speeds", "partitions"), [([1, 0.5], 2), ([0.5, 1], 6), ([1, 0.3, 2, 1], 4)]
)
def test_unequal_workers_are_level_after_ten_epochs(graph, speeds, partitions, per_node, seed):
    runner = Simulated(graph, speeds, partitions, per_node, seed=seed).train(10)
    assert runner.imbalance() < (1.15 if len(speeds) == 2 else 1.3)
    assert {kind for kind, _ in runner.events} <= {"rebalanced"}


@pytest.mark.parametrize("seed", range(5))
def test_a_first_move_that_falls_short_is_corrected(graph, seed):
    class WithOverhead(Simulated):
        def seconds(self):
            return super().seconds() + np.array([0.4, 0.8])

    runner = WithOverhead(graph, [1, 0.5], noise=0.005, seed=seed).train(10)
    assert len(runner.events) == 2
    assert runner.imbalance() < 1.04


@pytest.mark.parametrize("seed", range(10))
def test_noise_does_not_keep_the_cuts_moving(graph, seed):
    assert not Simulated(graph, [1, 1], noise=0.03, seed=seed).train(200).events
    noisy = Simulated(graph, [1, 1], noise=0.15, seed=seed).train(200)
    assert len(noisy.events) <= 4
    assert noisy.imbalance() < 1.2


@pytest.mark.parametrize(("spell", "moves"), [(range(20, 28), False), (range(20, 60), True)])
def test_settled_cuts_move_for_a_lasting_slowdown_but_not_a_short_one(graph, spell, moves):
    class Disturbed(Simulated):
        epoch = 0

        def seconds(self):
            self.epoch += 1
            return super().seconds() * [1, 1.5 if self.epoch in spell else 1]

    assert bool(Disturbed(graph, [1, 1]).train(50).events) == moves


def test_a_move_that_would_not_pay_for_itself_is_not_made(graph):
    assert not Simulated(graph, [1, 0.5]).train(10, last_epoch=10, load_seconds=30).events
    assert Simulated(graph, [1, 0.5]).train(10, last_epoch=1000, load_seconds=30).events


def test_cuts_that_a_worker_refuses_are_taken_back(graph, caplog):
    runner = Simulated(graph, [1, 0.5])
    first, recut = runner.partitioning, runner.recut

    def refuse_all_but_the_first(partitioning):
        recut(partitioning)
        if partitioning != first:
            raise gd.InputError("It does not fit.")

    runner.recut = refuse_all_but_the_first
    assert runner.train(30).partitioning == first
    assert caplog.text.count("The cuts stay where they are. It does not fit.") == 1
