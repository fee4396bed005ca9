"""The ops that the planner lowers a model to. Each maps onto a kernel or a transfer."""

from gnndask.graph.edges import EdgeSet
from gnndask.graph.halo import Route
from gnndask.graph.kinds import EdgeView
from gnndask.nn.operands import Cost, Launch, Operands, Sizes
from gnndask.nn.ops import ByRelation, MatMul, OverEdges, Pointwise
from gnndask.nn.value import ALL_NODES, Op, Rows, Shape, Value
from gnndask.plan.transfer_ops import SendHalo, SendNonZeros, ToColumns, Transfer

MAX_EPILOGUE_OPS = 12
CACHE_LINE = 64  # bytes: the least that reading a row costs


class DegreeScale(Op):
    """A column of each node's normaliser: a power of its degree in a view, or zero for none."""

    view: EdgeView
    power: float

    def shape(self, *inputs: Value) -> Shape:
        return Shape(ALL_NODES, 1)


class Pack(Op):
    """The same rows, laid out in slabs."""


class PackedMatMul(MatMul):
    """A product that is written straight into a GPU's one slab. The padding is left as it was."""


class NeighbourReduce(Op):
    """A non-linear reduction over each row's edges, such as attention, by `op`'s kernel.

    Its inputs are the halos, if there are any, of `matrices` matrices that are read through the
    edges; those matrices; the ones that are read at the rows themselves; and any projection.
    """

    op: OverEdges
    edges: EdgeSet
    width: int
    matrices: int
    route: Route | None = None  # of the halos

    def shape(self, *inputs: Value) -> Shape:
        return self.op.shape(*inputs) if self.op.sums_all_edges else Shape(self.op.rows, self.width)

    @property
    def title(self) -> str:
        return self.op.title

    def cost(self, sizes: Sizes) -> Cost:
        row_bytes = sum(each.row_bytes for each in sizes.inputs[: self.matrices])
        gathered, view, flops = sizes.edges * max(row_bytes, CACHE_LINE), self.edges.view, 0.0
        if isinstance(self.op, ByRelation):  # a product for each node and relation that has edges
            relations, projection = len(view.relations or ()), sizes.inputs[-1]
            pairs = min(sizes.edges, sizes.rows * relations)
            flops = 2.0 * pairs * projection.rows / relations * projection.width
        elif view.features:
            flops = 2.0 * sizes.edges * view.features * sizes.inputs[-1].width
        return Cost(flops, gathered=gathered, streamed=4 * sizes.edges * (1 + view.features))

    def launches(self, step: Operands) -> list[Launch]:
        return [Launch(self.title, step.neighbours(self))]


class Fused(Op, kw_only=True):
    """Makes rows from its first input and applies an `epilogue`, whose ops take the others.

    A per-node input that is on other nodes than the result is read as `Take` would read it.
    """

    rows: Rows
    width: int
    epilogue: tuple[Pointwise, ...] = ()

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, self.width)


class Map(Fused, kw_only=True):
    """Copies some columns, from `first_column` on, into rows or into slabs."""

    first_column: int = 0
    packs: bool = False

    @property
    def title(self) -> str:
        return "+".join([*(each.title for each in self.epilogue), *["pack"] * self.packs]) or "map"

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(passes=2 + len(self.epilogue) / 2)

    def launches(self, step: Operands) -> list[Launch]:
        source = step.inputs[0].columns(self.first_column, self.first_column + self.width)
        index = step.index()
        rows = source if index is None else source.array
        return [Launch("map", (rows, step.output, step.epilogue(), step.start, index))]


class SpMM(Fused, kw_only=True):
    """Sparse-dense product: sums packed rows over the worker's own edges, or the halo's."""

    edges: EdgeSet
    route: Route | None = None  # of the halo that it sums
    compressed: bool = False  # that halo has no zeros
    unfinished: bool = False  # the halo's part is still to be added

    @property
    def title(self) -> str:
        name = "aggregate" + "_halo" * bool(self.route) + "_transposed" * self.edges.transposed
        return "+".join([name, *(each.title for each in self.epilogue)])

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(gathered=sizes.edges * sizes.inputs[0].row_bytes, streamed=4 * sizes.edges)

    def launches(self, step: Operands) -> list[Launch]:
        read = step.edges(self.route or self.edges), step.inputs[0].array
        kernel = "aggregate_compressed" if self.compressed else "aggregate"
        return [Launch(kernel, (*read, step.output, step.epilogue(), step.start))]


class Move(Op):
    """Copies rows between the device and its offload space: a file, or a GPU's host."""

    made_by: Op

    def launches(self, step: Operands) -> list[Launch]:
        return [step.transfer()]


class Fetch(Move):
    """Copies from the offload space. Rows on other nodes are read as `Take` would read them."""

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(fetched=min(sizes.rows, sizes.inputs[0].rows) * sizes.inputs[0].row_bytes)


class Offload(Move):
    """Copies to the offload space."""

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(offloaded=sizes.output.nbytes)


BARRIERS = SpMM | Transfer | NeighbourReduce  # they read any of their input's rows


def origin(op: Op) -> Op:
    return op.made_by if isinstance(op, Move) else op


def makes_slabs(op: Op) -> bool:
    op = origin(op)
    if isinstance(op, SendHalo | ToColumns):
        return op.packed
    return op.packs if isinstance(op, Map) else isinstance(op, PackedMatMul | SendNonZeros)
