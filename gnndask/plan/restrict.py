"""Compute only the rows that can reach the loss or, in an evaluation, a scored node.

This runs before differentiation, so the backward pass inherits the subsets: an aggregation onto
the training nodes has as its gradient an aggregation from them.
"""

from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.ops import OverEdges
from gnndask.nn.value import ALL_NODES, Nodes, Value, in_order
from gnndask.plan.program import Program, Result


def restrict_evaluation(program: Program, subsets: int, constants: set[Value]) -> Program:
    """The same scores and outputs, but with zeros for the nodes that are not scored."""
    rows: dict[Result, Value] = {
        result: value.inputs[0] if result.kind == "metrics" else value
        for result, value in program.items()
    }
    for result, value in restrict_rows(rows, subsets, constants, True, scored=True).items():
        whole = value if value.rows == ALL_NODES else ops.Take(ALL_NODES)(value)
        rows[result] = program[result].op(whole) if result.kind == "metrics" else whole
    return rows


def restrict_rows(
    program: Program,
    subsets: int,
    constants: set[Value],
    whole_features: bool,
    scored: bool = False,
) -> Program:
    """Limit each value to the nodes that reach the results, if within `subsets` hops."""

    def within(hops: int, value: Value) -> Nodes:
        subset = None if hops >= subsets else ~hops if scored else hops
        return Nodes(subset, getattr(value.rows, "type", None))

    def asks_for(value: Value) -> list[int]:
        reaching = value.op.through_edges
        return [needed[value] + (at < reaching) for at in range(len(value.inputs))]

    needed = dict.fromkeys(program.values(), 0)
    for value in reversed(in_order(program.values())):
        whole = ops.BatchNorm | ops.Features if whole_features else ops.BatchNorm
        if value in constants or isinstance(value.op, whole):
            needed[value] = subsets
        for source, hops in zip(value.inputs, asks_for(value), strict=True):
            needed[source] = max(needed.get(source, 0), hops)

    new: dict[Value, Value] = {}
    for value in in_order(program.values()):
        op, inputs = value.op, [new[source] for source in value.inputs]
        rows = within(needed[value], value)
        if isinstance(op, ops.FeatureMatMul):
            op = replace(op, features=replace(op.features, rows=rows))
        elif isinstance(op, ops.Aggregate | ops.Take | ops.Features | OverEdges):
            op = replace(op, rows=rows)
        if not isinstance(op, ops.Aggregate | ops.Take):  # these read from any set of nodes
            for at, hops in enumerate(asks_for(value)):
                if inputs[at].per_node and inputs[at].rows != within(hops, value):
                    inputs[at] = ops.Take(within(hops, value))(inputs[at])
        new[value] = op(*inputs)
    return {result: new[value] for result, value in program.items()}
