"""Compute only the rows that can reach the loss.

This runs before differentiation, so the backward pass inherits the subsets: an aggregation onto
the training nodes has as its gradient an aggregation from them.
"""

from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.value import ALL_NODES, Nodes, Value, in_order
from gnndask.plan.program import Program


def restrict_rows(program: Program, subsets: int, constants: set[Value]) -> Program:
    """`subsets` is how many counts of hops have a subset. Constants stay whole, to be shared."""

    def nodes(hops: int) -> Nodes:
        return Nodes(hops) if hops < subsets else ALL_NODES

    def asks_for(value: Value) -> int:
        return needed[value] + isinstance(value.op, ops.Aggregate)

    needed = dict.fromkeys(program.values(), 0)
    for value in reversed(in_order(program.values())):
        if value in constants or isinstance(value.op, ops.BatchNorm | ops.Features):
            needed[value] = subsets
        for source in value.inputs:
            needed[source] = max(needed.get(source, 0), asks_for(value))

    new: dict[Value, Value] = {}
    for value in in_order(program.values()):
        op, inputs = value.op, [new[source] for source in value.inputs]
        rows = nodes(needed[value])
        if isinstance(op, ops.Aggregate | ops.FeatureMatMul):
            op = replace(op, rows=rows)
        else:
            inputs = [
                ops.Take(rows)(source) if source.per_node and source.rows != rows else source
                for source in inputs
            ]
        new[value] = op(*inputs)
    return {result: new[value] for result, value in program.items()}
