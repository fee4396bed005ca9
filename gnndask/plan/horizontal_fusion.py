"""An ensemble's members go over the edges together.

Their rows are put side by side for each op that reads neighbours. The edges are then read once for
all of them, and one halo message carries all their rows.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.ops import Attention, OverEdges
from gnndask.nn.value import Value, in_order
from gnndask.plan.program import Program, with_inputs


def join_edge_ops(program: Program, constants: set[Value]) -> Program:
    # Ops that have equally many such ops behind them cannot depend on each other.
    depths: dict[Value, int] = {}
    groups: dict[Hashable, list[Value]] = defaultdict(list)
    for value in in_order(program.values()):
        behind = max((depths[source] for source in value.inputs), default=0)
        depths[value] = behind + bool(value.op.through_edges)
        if value.op.through_edges and not getattr(value.op, "has_projection", False):
            groups[depths[value], value in constants, _kind(value)].append(value)
    group_of = {value: group for group in groups.values() for value in group if len(group) > 1}

    new: dict[Value, Value] = {}
    # By depth, with the edge ops first, so that all inputs of a group are ready when it is met.
    for value in sorted(depths, key=lambda value: (depths[value], not value.op.through_edges)):
        if value not in group_of:
            new[value] = with_inputs(value, (new[source] for source in value.inputs))
        elif value not in new:
            new |= zip(group_of[value], _together(group_of[value], new), strict=True)
    return {result: new[value] for result, value in program.items()}


def _kind(value: Value) -> Hashable:
    rows = tuple(source.rows for source in value.inputs)
    if isinstance(value.op, Attention):
        return replace(value.op, numbers=()), rows, value.inputs[0].width
    return value.op, rows


def _together(group: list[Value], new: dict[Value, Value]) -> list[Value]:
    op = group[0].op
    if isinstance(op, Attention):
        numbers = tuple(each.op.numbers[0] for each in group if isinstance(each.op, Attention))
        op = replace(op, heads=op.heads * len(group), numbers=numbers)
    columns = zip(*(value.inputs for value in group), strict=True)
    joint = op(*(ops.Join()(*(new[source] for source in column)) for column in columns))
    # The result holds all the members' first sections, and then all their second ones.
    sections = [
        value.op.sections(*value.inputs) if isinstance(value.op, OverEdges) else (value.width,)
        for value in group
    ]
    parts = ops.split(joint, (width for same in zip(*sections, strict=True) for width in same))
    owned = (parts[member :: len(group)] for member in range(len(group)))
    return [own[0] if len(own) == 1 else ops.Join()(*own) for own in owned]
