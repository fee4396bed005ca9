"""When each worker would finish a pass, given its work and what it has to wait for.

A piece of a transfer sets out once every worker has reached it, since a message waits for its
receiver's buffer. Workers go on computing until a stage needs it. An all-reduce stops them all.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnndask.forecast.meta_graph import MetaGraph
from gnndask.nn import ops
from gnndask.plan import overlap
from gnndask.plan.cost import row_bytes
from gnndask.plan.memory import Extent, bytes_of
from gnndask.plan.plan import Phase, Plan, Stage, Step
from gnndask.plan.transfer_ops import SendNonZeros, ToRows
from gnndask.runtime.exchange import SMALLEST_SHARED_SUM

# A worker's CPU time over loopback without TLS, from benchmarks/connections.py.
SOCKET_RATE = 5.8e9  # bytes a second, sent and received together, in messages of 4 MB
MESSAGE_SECONDS = 1.3e-4  # to send one and receive one
PAYLOAD = 1448 / 1514  # of an Ethernet frame, under TCP
NCCL_SECONDS = 3e-5  # for one grouped call; assumed


@dataclass(frozen=True)
class Link:
    """What joins the workers: within a host, and through a switch that is never full."""

    bandwidth: float | None  # bytes a second each way, for each host; None if there is only one
    latency: float = 0.0
    hindrance: float = 0.0  # seconds of computing that are lost in each second of moving bytes
    staging: float | None = None  # bytes a second between a GPU and its host
    direct: float | None = None  # bytes a second between the GPUs of a host, if NCCL is used
    per_host: int = 1  # workers, where there are several hosts

    def is_far(self, worker: int, peer: int) -> bool:
        return self.bandwidth is not None and worker // self.per_host != peer // self.per_host


class Send(NamedTuple):
    """Start an all-to-all of so many bytes each way."""

    sent: float
    received: float
    peers: int
    far: float = 1.0  # the share of them that goes between hosts


class Wait(NamedTuple):
    """Block until an all-to-all is over."""

    number: int  # counted in the order that they were sent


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


def sent_row_bytes(step: Step, plan: Plan, extent: Extent) -> float:
    """The bytes of one row of a transfer on its way, as expected where zeros are left out."""
    size = row_bytes(step.inputs[0] if isinstance(step.op, ToRows) else step.output, plan, extent)
    return size * step.op.density if isinstance(step.op, SendNonZeros) else size


def rows_by_peer(ranges: Mapping[int, slice], worker: int) -> dict[int, int]:
    return {peer: rows.stop - rows.start for peer, rows in ranges.items() if peer != worker}


def segments(
    plan: Plan,
    extent: Extent,
    meta: MetaGraph,
    link: Link,
    seconds: Mapping[Stage, float],
    phases: Collection[Phase],
    reduced_bytes: int,
) -> Iterator[Segment]:
    """Split a worker's pass at its sends, its waits and its sums."""
    stages = [stage for stage in plan.stages if stage.phase in phases]
    pieces = {stage.transfer: meta.pieces(stage.transfer) for stage in stages if stage.transfer}
    preparing = {stage.transfer: seconds[stage] for stage in stages}
    computing = 0.0
    numbers: dict[tuple[Step, int], int] = {}
    for event in overlap.interleave(stages, extent, pieces.__getitem__):
        ending: Send | Wait | AllReduce
        if isinstance(event, overlap.Compute):
            stage, rows = event.stage, extent.count(event.stage.rows)
            computing += seconds[stage] * (event.stop - event.start) / max(1, rows)
            if not isinstance(stage.steps[0].op, ops.AllReduce):
                continue
            ending = AllReduce(bytes_of(stage.steps[0].output, plan, extent))
        elif isinstance(event, overlap.Send):
            piece, size = pieces[event.step][event.piece], sent_row_bytes(event.step, plan, extent)
            sent, received = (rows_by_peer(side, meta.worker) for side in piece[:2])
            both = [*sent.items(), *received.items()]
            far = sum(n for peer, n in both if link.is_far(meta.worker, peer))
            share = far / max(1, sum(n for _, n in both))
            ending = Send(
                size * sum(sent.values()), size * sum(received.values()), len(received), share
            )
            computing += preparing[event.step] / len(pieces[event.step])
            numbers[event] = len(numbers)
        else:
            ending = Wait(numbers[event])
        yield Segment(computing, ending)
        computing = 0.0
    yield Segment(computing, AllReduce(reduced_bytes))


def simulate(workers: Sequence[Sequence[Segment]], link: Link) -> Timing:
    """All workers send and sum in one order. Each waits where its own stages need to."""
    count, link_free = len(workers), 0.0
    arrivals: list[np.ndarray] = []
    clocks, waited = np.zeros(count), np.zeros(count)

    def transfer(
        sent: np.ndarray, received: np.ndarray, peers: np.ndarray, far: np.ndarray
    ) -> np.ndarray:
        nonlocal clocks, link_free
        fuller = np.maximum(sent, received)
        staged = np.inf if link.direct else link.staging or np.inf
        wire = fuller * far * min(count, link.per_host) / (PAYLOAD * (link.bandwidth or np.inf))
        if link.direct:
            local = fuller * (1 - far) / link.direct + NCCL_SECONDS
        else:
            local = (sent + received) / SOCKET_RATE + peers * MESSAGE_SECONDS
        start = max(link_free, (clocks + sent / staged).max())
        done = start + np.maximum(wire, local * max(1, link.hindrance))
        clocks, link_free = clocks + local * link.hindrance, done.max()
        return done + link.latency * (far > 0) + received / staged

    def wait_until(times: np.ndarray | float, who: int | slice = slice(None)) -> None:
        waited[who] += np.maximum(0, times - clocks[who])
        clocks[who] = np.maximum(clocks[who], times)

    def collectives(worker: int) -> Iterator[Send | AllReduce]:
        """Moves the worker's clock on to each in turn."""
        for seconds, event in workers[worker]:
            clocks[worker] += seconds
            if isinstance(event, Wait):
                wait_until(arrivals[event.number][worker], worker)
            else:
                yield event

    for events in zip(*map(collectives, range(count)), strict=True):
        if isinstance(events[0], Send):
            arrivals.append(transfer(*np.array(events, float).T))
        elif count > 1:
            in_pieces = count > 2 and events[0].nbytes >= SMALLEST_SHARED_SUM
            peers = np.full(count, count - 1)
            traffic = peers * events[0].nbytes / (count if in_pieces else 1)
            far = np.mean([link.is_far(0, peer) for peer in range(1, count)])
            for _ in range(1 + in_pieces):
                before = clocks
                done = transfer(traffic, traffic, peers, np.full(count, far))
                clocks = before  # nothing is being computed, so all of it is waiting
                wait_until(done)
    return Timing(float(clocks.max()), float(waited.min()))
