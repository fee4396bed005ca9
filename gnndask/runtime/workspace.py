"""The device arrays behind a plan's buffers. They are all made here, before the first epoch."""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gnndask.backends.epilogue import Code, Spread, Stage
from gnndask.backends.protocol import BFLOAT16, Array, Backend, Edges, Epilogue, Sparse, in_dtype
from gnndask.graph.edges import EdgeSet
from gnndask.nn import ops
from gnndask.nn.value import Nodes, Rows
from gnndask.plan.kernel_ops import DegreeScale, Fused
from gnndask.plan.memory import map_memory, shape_of
from gnndask.plan.plan import Buffer, Plan, Step
from gnndask.runtime.depot import Depot, OpenShelf, dtype_of
from gnndask.runtime.territory import Territory

CODES = {
    ops.Add: Code.ADD,
    ops.Multiply: Code.MULTIPLY,
    ops.Gate: Code.GATE,
    ops.Scale: Code.SCALE,
    ops.Shift: Code.SHIFT,
    ops.Relu: Code.RELU,
    ops.Sigmoid: Code.SIGMOID,
    ops.Rsqrt: Code.RSQRT,
    ops.Dropout: Code.DROPOUT,
}


class Workspace:
    def __init__(
        self, plan: Plan, territory: Territory, backend: Backend, open_shelf: OpenShelf
    ) -> None:
        self.plan, self.territory, self.backend = plan, territory, backend
        self.extent = territory.extent(plan, backend, backend.dtype.itemsize)
        self._map = map_memory(plan, self.extent)
        # First, so that the features have left the memory before the arena takes it.
        self.depot = Depot(plan, self.extent, self._map, territory, backend, open_shelf)
        self._arena = backend.allocate(self._map.stored_bytes)
        self._scratch = [backend.allocate(self._map.batch_bytes) for _ in range(backend.lanes)]
        self._made: dict[Hashable, Any] = {}
        self.weights = self.zeros((plan.parameters.size,))
        self.gradient = self.zeros((plan.parameters.trained_size * plan.trains,))

    def zeros(self, shape: tuple[int, ...], dtype: Any = None) -> Array:
        dtype = np.dtype(dtype or self.backend.dtype)
        array = carve(self.backend.allocate(prod(shape) * dtype.itemsize), 0, shape, dtype)
        self.backend.zero(array)
        return array

    def array(self, buffer: Buffer, lane: int = 0) -> Array:
        if buffer.place == "given":
            return self._once(buffer.op, lambda: self._given(buffer))
        if name := self.plan.gradients.get(buffer):
            return self.plan.parameters.view(self.gradient, name)
        shape = shape_of(buffer, self.plan, self.extent)
        if buffer.place == "batch":
            memory, offset = self._scratch[lane], self._map.batch[buffer]
        else:
            memory, offset = self._arena, self._map.stored[buffer]
        return carve(memory, offset, shape, dtype_of(buffer, self.backend))

    def batches(self, buffer: Buffer, lane: int) -> Callable[[int, int], Array]:
        """A function from a range of rows to the array that holds them."""
        array = self.array(buffer, lane)
        if buffer.is_partial and array.ndim == 3:
            return lambda start, stop: array[:, : stop - start]
        if buffer.is_partial:
            return lambda start, stop: array[: stop - start]
        if array.ndim == 3:
            return lambda start, stop: array[:, start:stop]
        return lambda start, stop: array[start:stop]

    def partials(self, step: Step, chunks: int) -> Array:
        dtype = np.float64 if isinstance(step.op, ops.ColumnSums) else self.backend.dtype
        shape = (chunks, *shape_of(step.output, self.plan, self.extent))
        return carve(self._arena, self._map.stored[step], shape, dtype)

    def epilogue(self, step: Step, lane: int = 0) -> Epilogue:
        assert isinstance(step.op, Fused)
        out, operands = step.output, iter(step.inputs[1:])
        stages = []
        for op in step.op.stages:
            stage = Stage(CODES[type(op)], constant=getattr(op, "constant", 0.0))
            if isinstance(op, ops.Dropout):
                rows = self.node_array("input_rows", out.rows)
                stage = Stage(Code.DROPOUT, index=rows, constant=op.rate, number=op.number)
            elif isinstance(op, ops.Binary):
                operand = next(operands)
                array, index = self.array(operand, lane), self.index(out.rows, operand.rows)
                stage = Stage(stage.code, array, _spread(operand, out), index)
            stages.append(stage)
        return self.backend.epilogue(stages)

    def index(self, rows: Rows, among: Rows) -> Array | None:
        """How to read a buffer on one set of nodes for another, unless they are the same."""
        if rows == among or not (isinstance(rows, Nodes) and isinstance(among, Nodes)):
            return None
        return self._upload((rows, among), lambda: self.territory.places(rows, among))

    def node_array(self, name: str, rows: Rows) -> Array:
        assert isinstance(rows, Nodes)

        def cut() -> np.ndarray:
            array = getattr(self.territory.shard, name)[self.territory.members[rows]]
            return array.astype(self.backend.dtype, copy=False) if name == "targets" else array

        return self._upload((name, rows), cut)

    def numbers(self, values: tuple[float, ...]) -> Array:
        return self._upload(values, lambda: np.array(values, self.backend.dtype))

    def handed_gradient(self, loss: Buffer) -> Array:
        """Where the caller puts the gradient of a loss of its own."""
        return self._once(loss.op, lambda: self.zeros((self.extent.count(loss.rows), loss.width)))

    def edges(self, edge_set: EdgeSet, from_halo: bool) -> Edges:
        edges = self.territory.edges[edge_set]
        if from_halo:
            adjacency, sources = edges.remote, self.extent.halos[edge_set][1]
        else:
            adjacency, sources = edges.local, self.extent.count(Nodes(edge_set.source_hops))
        return self._once((edge_set, from_halo), lambda: self.backend.edges(adjacency, sources))

    def sent_rows(self, edge_set: EdgeSet) -> Array:
        return self._upload(edge_set, lambda: np.concatenate(self.territory.edges[edge_set].sends))

    def sparse_features(self, op: ops.Features, transposed: bool) -> Sparse:
        def make() -> Sparse:
            input_rows = self.territory.shard.input_rows[self.territory.members[op.rows]]
            return self.backend.sparse(self.territory.features(op), input_rows, transposed)

        return self._once((op, transposed), make)

    def _given(self, buffer: Buffer) -> Array:
        match buffer.op:
            case ops.Parameter(name):
                return self.plan.parameters.view(self.weights, name)
            case ops.Filled(rows, width, constant):
                host = np.full((rows, width), constant)
            case ops.Selector(rows, width, run):
                host = np.arange(rows)[:, None] // run % width == np.arange(width)
            case DegreeScale(gcn):
                host = self.territory.degree_scale(gcn)
            case ops.Features() as op if buffer.precision == "bfloat16":
                return self._features_in_bfloat16(op)
            case ops.Features() as op:
                features: Any = self.territory.features(op)
                host = features.toarray() if issparse(features) else features
        return self.backend.upload(np.asarray(host, self.backend.dtype))

    def _features_in_bfloat16(self, op: ops.Features) -> Array:
        array = self.zeros((self.extent.count(op.rows), op.width), BFLOAT16)
        for rows, block in self.territory.feature_blocks(op):
            self.backend.write(array[rows], in_dtype(block, BFLOAT16))
        return array

    def _upload(self, key: Hashable, make: Callable[[], np.ndarray]) -> Array:
        return self._once(key, lambda: self.backend.upload(make()))

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def carve(memory: Array, offset: int, shape: tuple[int, ...], dtype: Any) -> Array:
    nbytes = prod(shape) * np.dtype(dtype).itemsize
    return memory[offset : offset + nbytes].view(dtype).reshape(shape)


def _spread(operand: Buffer, out: Buffer) -> Spread:
    if operand.rows == 1 != out.rows:
        return Spread.PER_COLUMN
    if operand.width < out.width:
        return Spread.PER_ROW
    return Spread.BATCH if operand.is_partial else Spread.FULL
