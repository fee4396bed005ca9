"""The device's arrays for one step, as its op asks for them. See `nn/operands.py`."""

from collections.abc import Mapping
from typing import Any

from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.backends.protocol import Array, Attention, Edges, Epilogue, Messages, Side, Sparse
from gnndask.backends.relational import RelationWeights
from gnndask.graph.edges import EdgeSet
from gnndask.graph.halo import Route
from gnndask.nn import ops
from gnndask.nn.operands import Launch
from gnndask.plan.kernel_ops import Fused, NeighbourReduce, Offload
from gnndask.plan.plan import Buffer, Step
from gnndask.plan.transfer_ops import sources_of
from gnndask.runtime.launches import IsFirst, Part, PerBatch, Rows, Several
from gnndask.runtime.transfers import Transfer
from gnndask.runtime.workspace import Workspace


class StepOperands:
    """The `Operands` of one step, from a workspace."""

    start = PerBatch()

    def __init__(
        self,
        step: Step,
        space: Workspace,
        transfers: Mapping[Buffer, Transfer],
        thread: int = 0,
        parts: Array | None = None,
    ) -> None:
        """`parts` has what a sum over rows adds to in each chunk, or a loss in each partition."""
        self._step, self._space, self._transfers = step, space, transfers
        self._thread, self._parts, self.nodes = thread, parts, space.plan.request.graph.nodes

    @property
    def inputs(self) -> list[Rows]:
        return list(map(self._rows, self._step.inputs))

    @property
    def output(self) -> Rows:
        return self._rows(self._step.output)

    def _rows(self, buffer: Buffer) -> Rows:
        transfer = self._transfers.get(buffer)
        array = transfer.rows if transfer else self._space.array(buffer, self._thread)
        return Rows(array, buffer.width, buffer.is_partial)

    def epilogue(self, empty: bool = False) -> Epilogue:
        op, out, space = self._step.op, self._step.output, self._space
        operands, chain = iter(self._step.inputs[1:]), []
        for each in op.epilogue if isinstance(op, Fused) and not empty else ():
            code = Code[each.title.upper()]
            if isinstance(each, ops.Dropout):
                rows = space.node_array("input_rows", out.rows)
                chain.append(EpilogueOp(code, index=rows, constant=each.rate, number=each.number))
            elif isinstance(each, ops.Binary):
                operand = next(operands)
                array = space.array(operand, self._thread)
                index = space.index(out.rows, operand.rows)
                chain.append(EpilogueOp(code, array, _spread(operand, out), index))
            else:
                chain.append(EpilogueOp(code, constant=getattr(each, "constant", 0.0)))
        return space.backend.epilogue(chain)

    def index(self) -> Rows | None:
        index = self._space.index(self._step.output.rows, self._step.inputs[0].rows)
        return None if index is None else Rows(index)

    def index_from(self, start: int) -> Rows:
        count = self._space.extent.count
        rows, among = count(self._step.output.rows), count(self._step.inputs[0].rows)
        return Rows(self._space.index_from(start, rows, among))

    def node_array(self, name: str) -> Rows:
        return Rows(self._space.node_array(name, self._step.output.rows))

    def constant(self, values: tuple[float, ...]) -> Array:
        return self._space.numbers(values)

    def handed_gradient(self) -> Rows:
        return Rows(self._space.handed_gradient(self._step.output))

    def totals(self, terms: int | None = None) -> tuple[Part, IsFirst | bool]:
        parts = self.output.array[None] if self._parts is None else self._parts
        shaped = parts.reshape(len(parts), terms, -1) if terms else parts
        return Part(shaped), self._parts is None and IsFirst()

    def metric_sums(self) -> Part:
        return Part(self._parts)

    def sparse_features(self, features: ops.Features, transposed: bool) -> Sparse:
        return self._space.sparse_features(features, transposed)

    def edges(self, which: EdgeSet | Route) -> Edges:
        return self._space.edges(which)

    def neighbours(self, reduction: NeighbourReduce) -> tuple[Any, ...]:
        op, edge_set, route, space = reduction.op, reduction.edges, reduction.route, self._space
        inputs, matrices = self.inputs, reduction.matrices
        projection = inputs.pop().array if op.has_projection else None
        halos = inputs[:matrices] if route else []
        read, own = inputs[len(halos) :][:matrices], inputs[len(halos) + matrices :]
        rows = [[each.array for each in read], [each.array[0] for each in halos]][: 1 + bool(route)]
        rest = Several(own), self.output.array if op.sums_all_edges else self.output, self.start
        if isinstance(op, ops.ByRelation):
            lists = space.relation_lists(edge_set, route)
            sides = list(map(Side, lists.edges, rows))
            return sides, *rest, RelationWeights(projection, lists, space.relation_scratch)

        drops = isinstance(op, ops.Attention) and op.rate > 0
        keys = space.node_array("input_rows", sources_of(edge_set)) if drops else None
        sides = [Side(space.edges(edge_set), rows[0], keys, space.attributes(edge_set))]
        if route:
            keys = space.halo_input_rows(route) if drops else None
            sides.append(Side(space.edges(route), rows[1], keys, space.attributes(route)))
        if isinstance(op, ops.Messages):
            return sides, *rest, Messages(projection, op.rectified)
        if not isinstance(op, ops.Attention):
            return sides, *rest
        keys = space.node_array("input_rows", op.rows) if drops else None
        part = space.local_graph.worker % edge_set.group, edge_set.group
        return (
            sides,
            *rest,
            Attention(op.heads, op.slope, op.rate, op.numbers, keys, *part, projection),
        )

    def transfer(self) -> Launch:
        offloader, (source,), out = self._space.offloader, self._step.inputs, self._step.output
        if isinstance(out.op, Offload):
            return Launch("enqueue", (offloader.put, out, self._rows(source), self.start))
        if (index := self._space.index(out.rows, source.rows)) is None:
            return Launch("enqueue", (offloader.get, source, self.output, self.start))
        return Launch(
            "enqueue", (offloader.get_rows, source, self.output, self.start, out.rows, index)
        )


def _spread(operand: Buffer, out: Buffer) -> Spread:
    if operand.rows == 1 != out.rows:
        return Spread.PER_COLUMN
    if operand.width < out.width:
        return Spread.PER_ROW
    return Spread.BATCH if operand.is_partial else Spread.FULL
