"""When each worker would finish a pass, given its work and what it has to wait for.

A halo sets out once every worker has reached it, since a message waits for its receiver's buffer.
Workers go on computing until a stage reads it. An all-reduce stops them all.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnndask.forecast.meta_graph import MetaGraph
from gnndask.nn import ops
from gnndask.plan.cost import row_bytes
from gnndask.plan.kernel_ops import SendHalo
from gnndask.plan.memory import Extent, bytes_of
from gnndask.plan.plan import Buffer, Phase, Plan, Stage
from gnndask.runtime.exchange import SMALLEST_SHARED_SUM

# A worker's one event loop does all its sending and receiving. These two are from loopback.
SOCKET_RATE = 2e9  # bytes a second, sent and received together
MESSAGE_SECONDS = 2e-4  # to send one and receive one
PAYLOAD = 1448 / 1514  # of an Ethernet frame, under TCP


@dataclass(frozen=True)
class Link:
    """What joins one worker to a switch that is never full."""

    bandwidth: float | None  # bytes a second each way; None within one machine
    latency: float = 0.0
    hindrance: float = 0.0  # seconds of computing that are lost in each second of the event loop
    staging: float | None = None  # bytes a second between a GPU and its host


class Send(NamedTuple):
    """Start a halo exchange of so many bytes each way."""

    sent: float
    received: float
    peers: int


class Wait(NamedTuple):
    """Block until a halo has arrived."""

    halo: int  # counted in the order that they were sent


class AllReduce(NamedTuple):
    """Sum so many bytes over all workers."""

    nbytes: int


class Segment(NamedTuple):
    """A stretch of computing, and the communication that ends it."""

    seconds: float  # of computing, before the event
    event: Send | Wait | AllReduce


class Timing(NamedTuple):
    """The predicted time of a pass."""

    seconds: float
    waiting: float  # of the worker that waits least, which is what a perfect network would save


def segments(
    plan: Plan,
    extent: Extent,
    meta: MetaGraph,
    seconds: Mapping[Stage, float],
    phases: Collection[Phase],
    reduced_bytes: int,
) -> Iterator[Segment]:
    """Split a worker's pass at its communications, which are the same on every worker."""
    computing, sends = 0.0, 0
    travelling: dict[Buffer, int] = {}
    for stage in (stage for stage in plan.stages if stage.phase in phases):
        step = stage.barrier or stage.steps[0]
        for halo in (source for source in step.inputs if source in travelling):
            yield Segment(computing, Wait(travelling.pop(halo)))
            computing = 0.0
        computing += seconds[stage]
        if isinstance(step.op, SendHalo):
            count, row = meta.counts[step.op.edges], row_bytes(step.output, plan, extent)
            yield Segment(computing, Send(count.sent * row, sum(count.received) * row, count.peers))
            travelling[step.output], computing, sends = sends, 0.0, sends + 1
        elif isinstance(step.op, ops.AllReduce):
            yield Segment(computing, AllReduce(bytes_of(step.output, plan, extent)))
            computing = 0.0
    yield Segment(computing, AllReduce(reduced_bytes))


def simulate(workers: Sequence[Sequence[Segment]], link: Link) -> Timing:
    count = len(workers)
    clocks, waited, arrivals = np.zeros(count), np.zeros(count), []
    link_free = 0.0

    def transfer(sent: np.ndarray, received: np.ndarray, peers: np.ndarray) -> np.ndarray:
        nonlocal clocks, link_free
        loop = (sent + received) / SOCKET_RATE + peers * MESSAGE_SECONDS
        wire = np.maximum(sent, received) / (PAYLOAD * (link.bandwidth or np.inf))
        staged = link.staging or np.inf
        start = max(link_free, (clocks + sent / staged).max())
        done = start + np.maximum(wire, loop * max(1, link.hindrance))
        clocks, link_free = clocks + loop * link.hindrance, done.max()
        return done + link.latency + received / staged

    def wait_until(times: np.ndarray) -> None:
        nonlocal clocks, waited
        waited += (times - clocks).clip(0)
        clocks = np.maximum(clocks, times)

    for each in zip(*workers, strict=True):
        clocks += [segment.seconds for segment in each]
        match each[0].event:
            case Send():
                arrivals.append(transfer(*np.array([segment.event for segment in each], float).T))
            case Wait(halo):
                wait_until(arrivals[halo])
            case AllReduce(nbytes) if count > 1:
                in_pieces = count > 2 and nbytes >= SMALLEST_SHARED_SUM
                peers = np.full(count, count - 1)
                traffic = peers * nbytes / (count if in_pieces else 1)
                for _ in range(1 + in_pieces):
                    before = clocks
                    done = transfer(traffic, traffic, peers)
                    clocks = before  # nothing is being computed, so all of it is waiting
                    wait_until(done)
    return Timing(float(clocks.max()), float(waited.min()))
