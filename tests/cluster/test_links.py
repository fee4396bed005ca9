"""A worker on each of several hosts, under TLS, and links between them that are cut."""

import random
import re

import pytest

from benchmarks.soak import HOSTS, soak
from gnndask.cluster.links import to_leave_out
from tests.cluster import network
from tests.cluster.forked import cluster_across_hosts
from tests.cluster.outcomes import event_kinds
from tests.cluster.scripts import (
    follow,
    messages,
    rounds_of_one_epoch,  # noqa: F401
    until_trained_by,
)


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    if reason := network.missing_requirement():
        pytest.skip(reason)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with cluster_across_hosts(tmp_path_factory.mktemp("hosts"), "abc", tls=True) as cluster:
        yield cluster


def test_of_two_workers_that_cannot_reach_each_other_one_sits_out(hosts, graph, tmp_path):
    def script():
        yield from until_trained_by("a", "b", "c")
        with hosts.network.cut("a", "b"):
            yield from until_trained_by("a", "c")
        yield from until_trained_by("a", "b", "c")

    follow(script(), graph, tmp_path, client=hosts.client, worker_timeout=5)
    lost = messages(tmp_path, "worker-lost")
    assert re.search(r"Worker b at tls://10\S+ is cut off from worker a\b", lost)
    assert "worker-refused" not in event_kinds(tmp_path)


def test_a_worker_that_reaches_only_the_scheduler_is_the_one_to_sit_out(hosts, graph, tmp_path):
    """From the start of the run, so that no connection is ever made."""

    def script():
        yield from until_trained_by("b", "c")
        hosts.workers["b"].kill()
        hosts.workers["c"].kill()
        yield from until_trained_by("a")

    with hosts.network.cut("a", "b"), hosts.network.cut("a", "c"):
        follow(script(), graph, tmp_path, client=hosts.client, worker_timeout=5)
    assert "is cut off from workers b, c" in messages(tmp_path, "worker-lost")


@pytest.mark.further  # .ci/newest-python runs it
def test_a_short_soak(tmp_path):
    with cluster_across_hosts(tmp_path, HOSTS, tls=True) as cluster:
        counts, _ = soak(cluster, 6, random.Random(0), epochs=20)
    faults = "kill", "freeze", "join", "cut host", "cut pair", "crash host"
    assert all(counts[each] for each in (*faults, "recovered", "runs"))


@pytest.mark.parametrize(
    ("links", "left_out"),
    [("", ""), ("ab", "b"), ("ab ac ad", "a"), ("ab cd", "bd"), ("ac ad bc bd", "cd")],
)
def test_few_workers_are_left_out(links, left_out):
    cuts = {}
    for one, other in links.split() + links[::-1].split():
        cuts.setdefault(one, set()).add(other)
    assert to_leave_out(cuts, "abcd").keys() == set(left_out)
