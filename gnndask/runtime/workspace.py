"""The device arrays behind a plan's buffers. They are all made here, before the first epoch."""

from collections.abc import Callable, Hashable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gnndask.backends.protocol import (
    BFLOAT16,
    Array,
    Backend,
    EdgeAttributes,
    Edges,
    Sparse,
    in_dtype,
)
from gnndask.backends.relational import RelationLists, RelationScratch
from gnndask.graph.edges import EdgeSet
from gnndask.graph.halo import Route
from gnndask.nn import ops
from gnndask.nn.operands import Launch
from gnndask.nn.value import Nodes, Rows
from gnndask.plan.kernel_ops import DegreeScale
from gnndask.plan.memory import map_memory, relation_scratch_shapes, shape_of
from gnndask.plan.plan import Buffer, Plan, Step
from gnndask.plan.transfer_ops import sources_of
from gnndask.runtime.launches import BatchCall, bind
from gnndask.runtime.local_graph import LocalGraph
from gnndask.runtime.offloader import Offloader, OpenOffload, dtype_of

Shape = tuple[int, ...]


class Workspace:
    """Allocates and uploads a plan's arrays. `dry_run.py` overrides that, to count them."""

    def __init__(
        self,
        plan: Plan,
        local_graph: LocalGraph,
        backend: Backend,
        open_offload: OpenOffload | None,
        weights: Array | None = None,
    ) -> None:
        """`weights` are another workspace's, to be read in place."""
        self.plan, self.local_graph, self.backend = plan, local_graph, backend
        self.extent = local_graph.extent(plan, backend, backend.dtype.itemsize)
        self.memory = map_memory(plan, self.extent)
        # First, so that the features have left the memory before the arena takes it.
        self.offloader = Offloader(
            plan, self.extent, self.memory, local_graph, backend, open_offload
        )
        self._arena = backend.allocate(self.memory.stored_bytes)
        self._scratch = [backend.allocate(self.memory.batch_bytes) for _ in range(backend.threads)]
        self._made: dict[Hashable, Any] = {}
        self.halo_keys: dict[Route, list[Array]] = {}  # sent and received; see `halo_input_rows`
        self.parameters = plan.parameters.of_worker(self.extent.count)
        self.weights = self.zeros((self.parameters.size,)) if weights is None else weights
        self.gradient = self.zeros((self.parameters.trained_size * plan.trains,))

    def bind(self, launch: Launch, rows: Rows) -> BatchCall:
        """Make a launch into a call for each batch of `rows`."""
        return bind(launch, self.backend)

    def zeros(self, shape: Shape, dtype: Any = None) -> Array:
        dtype = np.dtype(dtype or self.backend.dtype)
        array = self._carve(self.backend.allocate(prod(shape) * dtype.itemsize), 0, shape, dtype)
        self.backend.zero(array)
        return array

    def array(self, buffer: Buffer, thread: int = 0) -> Array:
        if isinstance(buffer.op, ops.Parameter):
            return self.parameters.view(self.weights, buffer.op.name)
        if name := self.plan.gradients.get(buffer):
            return self.parameters.view(self.gradient, name)
        shape, dtype = shape_of(buffer, self.plan, self.extent), dtype_of(buffer, self.backend)
        if buffer.storage == "given":
            return self._upload(buffer.op, shape, dtype, lambda: self._given(buffer, shape))
        if buffer.storage == "batch":
            return self._carve(self._scratch[thread], self.memory.batch[buffer], shape, dtype)
        return self._carve(self._arena, self.memory.stored[buffer], shape, dtype)

    def partials(self, step: Step, chunks: int) -> Array:
        """What each chunk of a sweep sums its rows into."""
        dtype = np.float64 if isinstance(step.op, ops.ColumnSums) else self.backend.dtype
        shape = (chunks, *shape_of(step.output, self.plan, self.extent))
        return self._carve(self._arena, self.memory.stored[step], shape, dtype)

    def index(self, rows: Rows, among: Rows) -> Array | None:
        """Each node's position in `among`, on the device, or None if the sets are the same."""
        if rows == among or not (isinstance(rows, Nodes) and isinstance(among, Nodes)):
            return None
        shape = (self.extent.count(rows),)
        return self._upload(
            (rows, among), shape, np.int32, lambda: self.local_graph.positions(rows, among)
        )

    def index_from(self, start: int, rows: int, among: int) -> Array:
        """So many numbers from `start` on, on the device, with −1 for those outside `among`."""
        index = np.arange(start, start + rows)
        index[(index < 0) | (index >= among)] = -1
        return self._upload(("index", start, rows, among), (rows,), np.int32, lambda: index)

    def node_array(self, name: str, rows: Rows) -> Array:
        """Some nodes' rows of one of the shard's arrays."""
        assert isinstance(rows, Nodes)
        local_graph, whole = self.local_graph, getattr(self.local_graph.shard, name)
        shape = self.extent.count(rows), *whole.shape[1:]
        dtype = {"targets": self.backend.dtype, "splits": np.uint8}.get(name, np.int32)
        return self._upload((name, rows), shape, dtype, lambda: local_graph.node_array(name, rows))

    def numbers(self, values: tuple[float, ...]) -> Array:
        return self._upload(values, (len(values),), self.backend.dtype, lambda: np.array(values))

    def handed_gradient(self, loss: Buffer) -> Array:
        """Where the caller puts the gradient of a loss of its own."""
        return self._once(loss.op, lambda: self.zeros((self.extent.count(loss.rows), loss.width)))

    def halo_input_rows(self, route: Route) -> Array:
        """Each halo node's row in the user's input, once `fetch_input_rows` has run."""
        if route not in self.halo_keys:
            self.halo_keys[route] = [self.zeros((n,), np.int32) for n in self.extent.halos[route]]
        return self.halo_keys[route][1]

    def edges(self, which: EdgeSet | Route) -> Edges:
        """The local edges of an edge set, or the edges from the halo of a route."""
        given = self.local_graph.lists(which), self._sources(which)
        return self._once(which, lambda: self.backend.edges(*given))

    def attributes(self, which: EdgeSet | Route) -> EdgeAttributes:
        """What those edges carry, as far as their view reads it."""
        lists: Any = self.local_graph.lists(which)
        view, count = (
            (which.edges if isinstance(which, Route) else which).view,
            len(lists.neighbours),
        )
        features = relations = None
        if view.features:
            shape, dtype = (count, view.features), self.backend.dtype
            features = self._upload(("features", which), shape, dtype, lambda: lists.features)
        if view.one_hot:
            relations = self._upload(
                ("relations", which), (count,), np.int32, lambda: lists.relations
            )
        return EdgeAttributes(features, relations)

    def relation_lists(self, edge_set: EdgeSet, route: Route | None) -> RelationLists:
        """The local edges and those from the halo, split by relation."""

        def make() -> RelationLists:
            rows = self.local_graph.relation_rows(edge_set, route)
            sources = (self._sources(each) for each in (edge_set, route) if each)
            edges = list(map(self.backend.edges, rows.sides, sources))
            key, shape = ("relation nodes", edge_set), rows.nodes.shape
            nodes = self._upload(key, shape, np.int32, lambda: rows.nodes)
            return RelationLists(edges, nodes, rows.nodes, rows.bounds.tolist())

        return self._once(("relation lists", edge_set, route), make)

    @cached_property
    def relation_scratch(self) -> RelationScratch:
        """The batches that all of the plan's products by relation take turns with."""
        shapes = relation_scratch_shapes(self.plan, self.extent)
        return RelationScratch(*map(self.zeros, shapes))

    def sent_edges(self, route: Route) -> Edges:
        """For each row that a route sends, the edges from the rows that it is the sum of."""
        edges = route.edges.reversed() if route.kind == "return" else route.edges
        given = self.local_graph.halos[route].outgoing, self.extent.count(sources_of(edges))
        return self._once(("sent edges", route), lambda: self.backend.edges(*given))

    def sent_rows(self, route: Route) -> Array:
        """The sources that a route of the kind "rows" sends."""
        rows = self.local_graph.halos[route].outgoing.neighbours
        return self._upload(("sent rows", route), rows.shape, np.int32, lambda: rows)

    def sparse_features(self, op: ops.Features, transposed: bool) -> Sparse:
        return self._once((op, transposed), lambda: self._sparse(op, transposed))

    def _sources(self, which: EdgeSet | Route) -> int:
        if isinstance(which, Route):
            return self.extent.halos[which][1]
        return self.extent.count(sources_of(which))

    def _given(self, buffer: Buffer, shape: Shape) -> np.ndarray:
        match buffer.op:
            case ops.Filled(constant=constant):
                return np.full(shape, constant)
            case ops.Selector(rows, width, run):
                return np.arange(rows)[:, None] // run % width == np.arange(width)
            case DegreeScale(view, power):
                return self.local_graph.degree_scale(view, power)
        assert isinstance(buffer.op, ops.Features)
        if buffer.precision == "bfloat16":
            rounded = np.empty(shape, BFLOAT16)
            for block, features in self.local_graph.feature_blocks(buffer.op):
                rounded[block] = in_dtype(features, BFLOAT16)
            return rounded
        whole: Any = self.local_graph.features(buffer.op)
        return whole.toarray() if issparse(whole) else whole

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _upload(self, key: Hashable, shape: Shape, dtype: Any, make: Callable[[], Any]) -> Array:
        return self._once(
            key, lambda: self.backend.upload(np.asarray(make(), dtype).reshape(shape))
        )

    def _sparse(self, op: ops.Features, transposed: bool) -> Sparse:
        input_rows = self.local_graph.shard.input_rows[self.local_graph.members[op.rows]]
        return self.backend.sparse(self.local_graph.features(op), input_rows, transposed)

    def _carve(self, memory: Array, offset: int, shape: Shape, dtype: Any) -> Array:
        return carve(memory, offset, shape, dtype)


def carve(memory: Array, offset: int, shape: Shape, dtype: Any) -> Array:
    """A view of some bytes as an array."""
    nbytes = prod(shape) * np.dtype(dtype).itemsize
    return memory[offset : offset + nbytes].view(dtype).reshape(shape)
