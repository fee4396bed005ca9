"""Spell out the ops that have no kernel of their own."""

from dataclasses import replace

from gnndask.graph.edges import EdgeSet
from gnndask.graph.halo import Route
from gnndask.graph.kinds import EdgeView
from gnndask.nn import ops
from gnndask.nn.value import ALL_NODES, Value
from gnndask.plan import schemes
from gnndask.plan.constants import constant_values
from gnndask.plan.kernel_ops import DegreeScale, NeighbourReduce, Pack, SpMM
from gnndask.plan.layout import slab_shape
from gnndask.plan.masked_gradients import MaskedAggregate, MaskedGradient
from gnndask.plan.program import Program, merge_repeats, rewrite
from gnndask.plan.request import Request, Rewrite, Scheme
from gnndask.plan.transfer_ops import (
    JoinSlices,
    SendHalo,
    SendMasks,
    SendNonZeros,
    SplitSlices,
    ToColumns,
    ToRows,
    nodes_within,
    slice_width,
    targets_of,
)


def slice_columns(program: Program) -> Program:
    """Split each wide aggregation or maximum into one op per slab of columns."""

    def rule(_: Value, value: Value) -> Value | None:
        slabs, width = slab_shape("cpu", max(1, value.width))
        whole = isinstance(value.op, ops.ReadsEdgeValues | ops.ByRelation)
        if not value.op.through_edges or whole or slabs == 1:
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

    program = rewrite(program, expand_batch_norm)
    constants = constant_values(program) if Rewrite.HOIST in request.rewrites else set()

    def to_kernels(old: Value, value: Value) -> Value | None:
        match value.op:
            case ops.Aggregate() as op:
                return _aggregate(op, value, request, old in constants)
            case ops.OverEdges() as op:
                return _reduce_neighbours(op, value, request)
            case ops.TimesNodes():
                return value.inputs[0] * request.graph.nodes
            case ops.AllReduce() if request.workers == 1:
                return value.inputs[0]
        return None

    return merge_repeats(rewrite(program, to_kernels))


def _aggregate(op: ops.Aggregate, value: Value, request: Request, once: bool) -> Value:
    """Lower an aggregation to `SpMM`s. Scaling rows before and after spares edge values."""
    both, x = op.scales_both_ends, value.inputs[0]
    if isinstance(op, MaskedAggregate):
        scheme = Scheme(1, "zeros", op.pieces)
    else:
        scheme = schemes.choose(schemes.edge_work(value)._replace(once=once), request)
    edges = _edge_set(op, op.transposed, x, scheme.group, request)
    scaled = _scaled(x, op) if both or (op.kind == "mean" and op.transposed) else x
    packed = _packed(scaled, scheme.group, request)
    has_halo = scheme.group < request.workers
    local = SpMM(rows=targets_of(edges), width=packed.width, edges=edges)
    total = replace(local, unfinished=has_halo)(packed)
    if has_halo:
        route = Route(edges, "cover" if scheme.halo == "cover" else "rows", scheme.pieces)
        if isinstance(op, MaskedGradient):
            forward, kept = replace(edges.reversed(), transposed=False), value.inputs[1]
            masks = SendMasks(replace(route, edges=forward))(
                Pack()(_scaled(kept, op) if both else kept)
            )
            route = Route(forward, "return", scheme.pieces)
            halo = SendNonZeros(route, schemes.density_of(kept))(packed, masks)
        elif scheme.halo == "zeros":
            halo = SendNonZeros(route, schemes.density_of(x))(packed, SendMasks(route)(packed))
        else:
            halo = SendHalo(route)(packed)
        # The halo is the first input, so it is sent before the local edges are summed.
        finish = replace(local, route=route, compressed=scheme.halo == "zeros")
        total = replace(finish, epilogue=(ops.Add(),))(halo, total)
    total = _to_rows(total, (x.width,), scheme.group, request)
    return _scaled(total, op) if both or (op.kind == "mean" and not op.transposed) else total


def _reduce_neighbours(op: ops.OverEdges, value: Value, request: Request) -> Value:
    group, _, pieces = schemes.choose(schemes.edge_work(value), request)
    sections = op.sections(*value.inputs)
    inputs = [_to_columns(source, group, request) for source in value.inputs]
    read, own = inputs[: op.through_edges], inputs[op.through_edges :]
    if isinstance(op, ops.AttendSourceGradient):
        read = [read[0], ops.Join()(*read[1:])]  # one cache line and one message for all three
    averages = isinstance(op, ops.Messages) and op.kind == "mean"
    if averages and op.out_edges:
        read = [_scaled(read[0], op)]
    edges = _edge_set(op, op.out_edges, value.inputs[0], group, request)
    op = replace(op, rows=nodes_within(op.rows.hops, group))
    if isinstance(op, ops.Attention):
        op = replace(op, heads=op.heads // group)
    route = Route(edges, "rows", pieces) if group < request.workers else None
    halos = [SendHalo(route, packed=False)(rows) for rows in read] if route else []
    reduce = NeighbourReduce(op, edges, sum(op.sections(*inputs)), len(read), route)
    result = _to_rows(reduce(*halos, *read, *own), sections, group, request)
    return _scaled(result, op) if averages and not op.out_edges else result


def _edge_set(
    op: ops.Aggregate | ops.OverEdges, backward: bool, x: Value, group: int, request: Request
) -> EdgeSet:
    """The edges through which an op reads x."""
    symmetric = request.graph.symmetric and op.relations is None
    return EdgeSet(op.view, backward and not symmetric, x.nodes.hops, op.rows.hops, group)


def _packed(x: Value, group: int, request: Request) -> Value:
    """The slabs of a worker's rows of x, or of its slice of its group's rows."""
    width = slice_width(x.width, group)
    if group > 1 and slab_shape(request.device, width) == (1, width):
        return ToColumns(group, _pieces(x, request), packed=True)(SplitSlices(group)(x))
    return Pack()(_to_columns(x, group, request))


def _to_columns(x: Value, group: int, request: Request) -> Value:
    if group == 1:
        return x
    if x.op == JoinSlices(group, (x.width,)):  # it was made in columns
        return x.inputs[0].inputs[0]
    return ToColumns(group, _pieces(x, request))(SplitSlices(group)(x))


def _to_rows(x: Value, sections: tuple[int, ...], group: int, request: Request) -> Value:
    if group == 1:
        return x
    return JoinSlices(group, sections)(ToRows(group, _pieces(x, request))(x))


def _pieces(x: Value, request: Request) -> int:
    return schemes.slice_pieces(request.graph.count(x.nodes.hops), request)


def _scaled(x: Value, op: ops.ReadsEdges) -> Value:
    """x with the normaliser of GCN or of a mean, which counts edges whatever they weigh."""
    scale = DegreeScale(EdgeView(relations=op.relations), -1.0)()
    if isinstance(op, ops.Aggregate) and op.scales_both_ends:
        scale = DegreeScale(op.view, -0.5)()
    return ops.Multiply()(x, scale if x.rows == ALL_NODES else ops.Take(x.nodes)(scale))
