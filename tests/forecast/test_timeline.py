"""Each expected time is worked out by hand."""

import pytest

from gnndask.forecast import timeline
from gnndask.forecast.timeline import AllReduce, Link, Segment, Send, Wait, simulate

LINK = Link(bandwidth=1e6)


@pytest.fixture(autouse=True)
def bare_wire(monkeypatch):
    monkeypatch.setattr(timeline, "PAYLOAD", 1)
    monkeypatch.setattr(timeline, "SOCKET_RATE", float("inf"))
    monkeypatch.setattr(timeline, "MESSAGE_SECONDS", 0)


def layer(before, local, after, sent=3e6, received=3e6):
    return [
        Segment(before, Send(sent, received, 1)),
        Segment(local, Wait(0)),
        Segment(after, AllReduce(0)),
    ]


@pytest.mark.parametrize(("local", "expected"), [(1, (6, 2)), (3, (6, 0)), (5, (8, 0))])
def test_local_edges_hide_a_halo(local, expected):
    assert simulate([layer(2, local, 1)] * 2, LINK) == pytest.approx(expected)


def test_a_halo_waits_for_the_slowest_worker_and_the_fuller_direction():
    workers = [layer(1, 0, 1, sent=4e6, received=1e6), layer(5, 0, 1, sent=1e6, received=4e6)]
    assert simulate(workers, LINK) == pytest.approx((5 + 4 + 1, 4))


def test_two_halos_share_the_link():
    send = Segment(0, Send(1e6, 1e6, 1))
    segments = [send, send, Segment(0, Wait(0)), Segment(0, Wait(1))]
    assert simulate([segments] * 2, LINK).seconds == pytest.approx(2)


@pytest.mark.parametrize(
    ("workers", "nbytes", "expected"),
    [(1, 10**6, 0), (2, 10**6, 1 + 0.5), (10, 1000, 0.009 + 0.5), (10, 10**6, 2 * (0.9 + 0.5))],
)
def test_a_large_sum_among_many_goes_in_two_rounds_of_pieces(workers, nbytes, expected):
    timing = simulate([[Segment(0, AllReduce(nbytes))]] * workers, Link(1e6, latency=0.5))
    assert timing.seconds == pytest.approx(expected)


def test_the_event_loop_bounds_a_fast_link_and_takes_time_from_computing(monkeypatch):
    monkeypatch.setattr(timeline, "SOCKET_RATE", 2e6)
    assert simulate([layer(0, 1, 0)] * 2, Link(1e12)).seconds == pytest.approx(3)
    assert simulate([layer(0, 1, 0)] * 2, Link(1e12, hindrance=1)).seconds == pytest.approx(4)


def test_a_gpu_stages_its_halo_out_and_in():
    assert simulate([layer(0, 0, 0)] * 2, Link(1e6, staging=3e6)).seconds == pytest.approx(5)
