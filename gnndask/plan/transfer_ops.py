"""The ops that move rows between workers. A transfer starts at its stage, and a reader waits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import ClassVar

from gnndask.graph.edges import EdgeSet
from gnndask.graph.halo import Piece, Route
from gnndask.graph.partition import even_cuts
from gnndask.nn.operands import Cost, Launch, Operands, Sizes
from gnndask.nn.value import Nodes, Op, Shape, Value

Ranges = dict[int, tuple[int, int]]  # of rows, by member of a group


@dataclass(frozen=True, kw_only=True)
class GroupNodes(Nodes):
    """The nodes of all the workers in this one's group, of which it has a slice of the columns."""

    group: int

    def __str__(self) -> str:
        return f"{super().__str__()} of {self.group} workers"


def nodes_within(hops: int | None, group: int) -> Nodes:
    return Nodes(hops) if group == 1 else GroupNodes(hops, group=group)


def sources_of(edges: EdgeSet) -> Nodes:
    return nodes_within(edges.source_hops, edges.group)


def targets_of(edges: EdgeSet) -> Nodes:
    return nodes_within(edges.target_hops, edges.group)


def slice_width(width: int, group: int) -> int:
    return -(-width // group)


def slice_start(width: int, group: int, member: int) -> int:
    """Where a group member's columns start. All slices are as wide, so the last may overlap."""
    each = slice_width(width, group)
    return min(member * each, width - each)


class Transfer(Op):
    """Starts to send rows. Its value holds what the other workers send, once that has arrived."""

    holds_last_input: ClassVar[bool] = False  # which is in use until the value is read


class HaloTransfer(Transfer):
    """A transfer of the rows that a route names."""

    route: Route


class SendHalo(HaloTransfer):
    """Sends rows whole, laid out as they are: in slabs if `packed`."""

    packed: bool = True

    @property
    def title(self) -> str:
        return "sum_and_send_halo" if self.route.kind == "cover" else "send_halo"

    def cost(self, sizes: Sizes) -> Cost:
        row_bytes = sizes.output.row_bytes
        summed = sizes.edges - sizes.rows
        return Cost(streamed=2 * sizes.rows * row_bytes, gathered=summed * row_bytes)


class SendMasks(HaloTransfer):
    """Sends, for each slab of each row, a bit mask of its non-zeros."""

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(streamed=sizes.inputs[0].nbytes + 2 * sizes.output.nbytes)


class SendNonZeros(HaloTransfer):
    """From slabs and masks: sends only the numbers that the masks name, a `density` of them all.

    On a "return" route these are the masks of the forward pass, which both sides have kept.
    """

    holds_last_input = True
    density: float

    def cost(self, sizes: Sizes) -> Cost:
        row_bytes = sizes.output.row_bytes
        return Cost(
            streamed=2 * sizes.rows * row_bytes * self.density, gathered=sizes.edges * row_bytes
        )


class SliceTransfer(Transfer):
    """An all-to-all within a group, between ranges of rows and slices of columns."""

    holds_last_input = True
    group: int
    pieces: int

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(streamed=2 * sizes.output.nbytes / self.group)  # its own share is copied

    def cut_into_pieces(self, counts: Sequence[int], worker: int) -> list[Piece]:
        """A worker's pieces, its own share included, given the rows of each member of its group."""
        me, firsts = worker % self.group, list(accumulate(counts, initial=0))

        def by_worker(ranges: Ranges) -> dict[int, slice]:
            return {worker - me + at: slice(a, b) for at, (a, b) in ranges.items() if a < b}

        return [Piece(by_worker(a), by_worker(b)) for a, b in self._ranges(counts, firsts, me)]

    def _ranges(
        self, counts: Sequence[int], firsts: list[int], me: int
    ) -> Iterator[tuple[Ranges, Ranges]]:
        """What each piece sends and receives. `firsts` are where the members' rows start."""
        raise NotImplementedError


class ToColumns(SliceTransfer):
    """From every slice of a worker's rows to one slice of its group's, as a slab if `packed`."""

    packed: bool = False

    def shape(self, *inputs: Value) -> Shape:
        (slices,) = inputs
        return Shape(nodes_within(slices.nodes.hops, self.group), slices.width)

    def _ranges(
        self, counts: Sequence[int], firsts: list[int], me: int
    ) -> Iterator[tuple[Ranges, Ranges]]:
        for spans in zip(*(pairwise(even_cuts(n, self.pieces)) for n in counts), strict=True):
            received = {at: (firsts[at] + a, firsts[at] + b) for at, (a, b) in enumerate(spans)}
            yield dict.fromkeys(received, spans[me]), received


class ToRows(SliceTransfer):
    """From one slice of a group's rows to every slice of the worker's own."""

    def shape(self, *inputs: Value) -> Shape:
        return Shape(Nodes(inputs[0].nodes.hops), inputs[0].width)

    def _ranges(
        self, counts: Sequence[int], firsts: list[int], me: int
    ) -> Iterator[tuple[Ranges, Ranges]]:
        # Each member serves the next ones first, so that all links are busy, and itself last.
        group, others = self.group, even_cuts(self.group - 1, min(self.pieces, self.group - 1))
        for first, last in pairwise([*others, group] if self.pieces > 1 else [0, group]):
            steps = range(first + 1, last + 1)
            served = ((me + step) % group for step in steps)
            sent = {at: (firsts[at], firsts[at + 1]) for at in served}
            yield sent, {(me - step) % group: (0, counts[me]) for step in steps}


class SplitSlices(Op):
    """Cuts rows into a slice of columns for each member of a group, as [group, rows, width]."""

    group: int

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, slice_width(inputs[0].width, self.group))

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(passes=2)

    def launches(self, step: Operands) -> list[Launch]:
        (x,), out, copy = step.inputs, step.output, (step.epilogue(empty=True), step.start)
        starts = (slice_start(x.width, self.group, member) for member in range(self.group))
        return [
            Launch("map", (x.columns(start, start + out.width), out.slab(member), *copy))
            for member, start in enumerate(starts)
        ]


class JoinSlices(Op):
    """Undoes `SplitSlices`, for matrices of the widths `sections` that lie side by side."""

    group: int
    sections: tuple[int, ...]

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, sum(self.sections))

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(passes=2 * self.group)

    def launches(self, step: Operands) -> list[Launch]:
        (slices,), copy = step.inputs, (step.epilogue(empty=True), step.start)
        launches, read, written = [], 0, 0
        for width in self.sections:
            each = slice_width(width, self.group)
            for member in range(self.group):
                start = written + slice_start(width, self.group, member)
                source = slices.slab(member).columns(read, read + each)
                target = step.output.columns(start, start + each)
                launches.append(Launch("map", (source, target, *copy)))
            read, written = read + each, written + width
        return launches
