"""Spell out the ops that have no kernel of their own."""

from gnndask.graph.edges import EdgeSet
from gnndask.nn import ops
from gnndask.nn.value import ALL_NODES, Nodes, Value
from gnndask.plan.kernel_ops import DegreeScale, NeighbourReduce, Pack, SendHalo, SpMM
from gnndask.plan.layout import slab_shape
from gnndask.plan.program import Program, merge_repeats, rewrite
from gnndask.plan.request import Request


def slice_columns(program: Program) -> Program:
    """Split each wide aggregation or maximum into one op per slab of columns."""

    def rule(_: Value, value: Value) -> Value | None:
        slabs, width = slab_shape("cpu", max(1, value.width))
        if not value.op.through_edges or isinstance(value.op, ops.Attention) or slabs == 1:
            return None
        widths = [min(width, value.width - start) for start in range(0, value.width, width)]
        return ops.Join()(*map(value.op, *(ops.split(source, widths) for source in value.inputs)))

    return rewrite(program, rule)


def lower(program: Program, request: Request) -> Program:
    def expand_batch_norm(_: Value, value: Value) -> Value | None:
        match value.op:
            case ops.BatchNorm() | ops.BatchNormGradient() as op:
                return op.expanded(*value.inputs)
        return None

    def to_kernels(_: Value, value: Value) -> Value | None:
        match value.op:
            case ops.Aggregate() as op:
                return _aggregate(op, value.inputs[0], request)
            case ops.OverEdges() as op:
                return _reduce_neighbours(op, value, request)
            case ops.TimesNodes():
                return value.inputs[0] * request.graph.nodes
            case ops.AllReduce() if not request.several_workers:
                return value.inputs[0]
        return None

    return merge_repeats(rewrite(rewrite(program, expand_batch_norm), to_kernels))


def _aggregate(op: ops.Aggregate, x: Value, request: Request) -> Value:
    """Lower an aggregation to `SpMM`s. Scaling rows before and after spares edge values."""
    gcn = op.kind == "gcn"
    if gcn or (op.kind == "mean" and op.transposed):
        x = _scaled(x, gcn)
    assert isinstance(x.rows, Nodes)
    edges = EdgeSet(gcn, op.transposed and not request.graph.symmetric, x.rows.hops, op.rows.hops)
    packed = Pack()(x)
    several = request.several_workers
    total = SpMM(rows=op.rows, width=x.width, edges=edges, unfinished=several)(packed)
    if several:
        # The halo is the first input, so it is sent before the local edges are summed.
        finish = SpMM(
            rows=op.rows, width=x.width, edges=edges, from_halo=True, epilogue=(ops.Add(),)
        )
        total = finish(SendHalo(edges)(packed), total)
    return _scaled(total, gcn) if gcn or (op.kind == "mean" and not op.transposed) else total


def _reduce_neighbours(op: ops.OverEdges, value: Value, request: Request) -> Value:
    read, own = value.inputs[: op.through_edges], value.inputs[op.through_edges :]
    if isinstance(op, ops.AttendSourceGradient):
        read = read[0], ops.Join()(*read[1:])  # one cache line and one message for all three
    assert isinstance(read[0].rows, Nodes)
    transposed = op.out_edges and not request.graph.symmetric
    edges = EdgeSet(op.one_loop, transposed, read[0].rows.hops, op.rows.hops)
    halos = [SendHalo(edges, packed=False)(rows) for rows in read if request.several_workers]
    return NeighbourReduce(op, edges, value.width, len(read))(*halos, *read, *own)


def _scaled(x: Value, gcn: bool) -> Value:
    scale = DegreeScale(gcn)()
    assert isinstance(x.rows, Nodes)
    return ops.Multiply()(x, scale if x.rows == ALL_NODES else ops.Take(x.rows)(scale))
