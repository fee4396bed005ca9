"""The order in which a worker computes, sends and waits, so that transfers travel meanwhile.

A transfer has pieces. The stage that makes its rows is cut so that each piece sets out once its
rows are made. The stage that reads them is cut so that it waits only for what its next rows need.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from gnndask.graph.halo import Piece
from gnndask.nn.value import Nodes
from gnndask.plan.memory import Extent
from gnndask.plan.plan import Buffer, Stage, Step
from gnndask.plan.transfer_ops import SendNonZeros, SliceTransfer


class Compute(NamedTuple):
    """Run a stage on a range of rows, which lie in one partition unless they are no nodes."""

    stage: Stage
    start: int
    stop: int
    partition: int = 0


class Send(NamedTuple):
    """Start one piece of a transfer."""

    step: Step
    piece: int


class Wait(NamedTuple):
    """Block until one piece of a transfer has both left and arrived."""

    step: Step
    piece: int


Event = Compute | Send | Wait
PiecesOf = Callable[[Step], Sequence[Piece]]
Pending = list[tuple[int, Wait]]  # each with the first row of its reader that needs it


def interleave(stages: Sequence[Stage], extent: Extent, pieces_of: PiecesOf) -> Iterator[Event]:
    """The events of one phase. Every worker sends in the same order, and none is left under way."""
    travelling: dict[Buffer, Pending] = {}
    sent_early = None
    for stage, after in zip_longest(stages, stages[1:]):
        read = dict.fromkeys(source for step in stage.steps for source in step.inputs)
        pending = [each for source in read for each in travelling.pop(source, ())]
        if step := stage.transfer:
            # Non-zeros set out before the other workers' masks have come, and are read with them.
            if not (isinstance(step.op, SendNonZeros) and step.op.route.kind != "return"):
                yield from (wait for _, wait in pending)
                pending = []
            for number, piece in enumerate(pieces_of(step)):
                if step is not sent_early:
                    yield Send(step, number)
                pending.append((piece.needed, Wait(step, number)))
            travelling[step.output] = pending
        else:
            sent_early = _fed_by(stage, after.transfer if after else None)
            sends = [] if sent_early is None else pieces_of(sent_early)
            yield from _in_spans(stage, extent, pending, sent_early, sends)
    yield from (wait for pending in travelling.values() for _, wait in pending)


def _fed_by(stage: Stage, transfer: Step | None) -> Step | None:
    """The transfer, if its pieces are ranges of the rows that the stage makes."""
    sliced = transfer is not None and isinstance(transfer.op, SliceTransfer)
    made = {step.output for step in stage.steps}
    return transfer if transfer and sliced and transfer.inputs[0] in made else None


def _in_spans(
    stage: Stage, extent: Extent, pending: Pending, transfer: Step | None, sends: Sequence[Piece]
) -> Iterator[Event]:
    made = [(rows, number) for number, piece in enumerate(sends) for rows in piece.sent.values()]
    breaks = {row for row, _ in pending} | {rows.start for rows, _ in made}
    cuts = extent.cuts[stage.rows] if isinstance(stage.rows, Nodes) else (0, stage.rows)
    spans: list[list[Compute]] = [[] for _ in range(len(sends) or 1)]  # by the piece they make
    for partition, (first, last) in enumerate(pairwise(cuts)):
        inner = sorted(row for row in breaks if first < row < last)
        for start, stop in pairwise([first, *inner, last]):
            number = next((at for rows, at in made if rows.start <= start < rows.stop), 0)
            spans[number].append(Compute(stage, start, stop, partition))
    for number, computes in enumerate(spans):
        for compute in computes:
            yield from (wait for row, wait in pending if row <= compute.start)
            pending = [each for each in pending if each[0] > compute.start]
            yield compute
        if transfer:
            yield Send(transfer, number)
    yield from (wait for _, wait in pending)
