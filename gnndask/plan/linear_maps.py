"""Rewrites around linear maps."""

from collections import defaultdict
from itertools import accumulate

from gnndask.nn import ops
from gnndask.nn.value import Op, Value, in_order
from gnndask.plan.constants import constant_values
from gnndask.plan.program import Program, count_uses, rewrite

# Past this joint width a product is bound by arithmetic, not by reading its input, and merging
# would only tie the lifetimes of its results together.
WIDEST_MERGE = 128


def _dropped_features(value: Value) -> ops.Dropout | None:
    """If the value is the features, perhaps after one dropout: that dropout."""
    if isinstance(value.op, ops.Features):
        return ops.Dropout(0.0, 0)
    if isinstance(value.op, ops.Dropout) and isinstance(value.inputs[0].op, ops.Features):
        return value.op
    return None


def aggregate_on_narrower_side(program: Program, hoist: bool, sparse_features: bool) -> Program:
    """A · (x · W) = (A · x) · W. Aggregating a constant is free, so that beats being narrow."""

    def aggregates_first(x: Value, width: int) -> bool:
        if sparse_features and _dropped_features(x):
            return False
        # On a tie the map goes first: its gradient then needs only x, which is kept anyway.
        return x in constants or x.width < width

    def rule(old: Value, value: Value) -> Value | None:
        if not old.inputs or uses[old.inputs[0]] > 1 or old.inputs[0] is not value.inputs[0]:
            return None
        inner = value.inputs[0]
        match value.op, inner.op:
            case ops.Aggregate(), ops.MatMul() if aggregates_first(inner.inputs[0], inner.width):
                return inner.op(value.op(inner.inputs[0]), inner.inputs[1])
            case ops.MatMul(), ops.Aggregate() if not aggregates_first(
                inner.inputs[0], value.width
            ):
                return inner.op(value.op(inner.inputs[0], value.inputs[1]))
        return None

    while True:
        uses = count_uses(program)
        constants = constant_values(program) if hoist else set()
        if (swapped := rewrite(program, rule)) == program:
            return program
        program = swapped


def multiply_sparse_features(program: Program) -> Program:
    def rule(_: Value, value: Value) -> Value | None:
        if value.op == ops.MatMul() and (dropout := _dropped_features(value.inputs[0])):
            x, weight = value.inputs
            return ops.FeatureMatMul(x.width, rate=dropout.rate, number=dropout.number)(weight)
        return None

    return rewrite(program, rule)


def merge_linear_maps(program: Program) -> Program:
    """x·W₁ and x·W₂ become x·[W₁ W₂], and likewise xᵀ·g₁ and xᵀ·g₂, so that x is read once."""
    while group := _mergeable(program):
        first = group[0]
        joint = first.op(*first.inputs[:-1], ops.Join()(*(value.inputs[-1] for value in group)))
        stops = accumulate(value.width for value in group)
        parts = {
            value: ops.Columns(stop - value.width, stop)(joint)
            for value, stop in zip(group, stops, strict=True)
        }
        program = rewrite(program, lambda old, _, parts=parts: parts.get(old))  # type: ignore[misc]
    return program


def _mergeable(program: Program) -> list[Value]:
    groups: dict[tuple[Op, tuple[Value, ...]], list[Value]] = defaultdict(list)
    for value in in_order(program.values()):
        dense = value.op in (ops.MatMul(), ops.Outer()) and value.inputs[0].per_node
        if dense or isinstance(value.op, ops.FeatureMatMul):
            group = groups[value.op, value.inputs[:-1]]
            if value.width + sum(member.width for member in group) <= WIDEST_MERGE:
                group.append(value)
    return next((group for group in groups.values() if len(group) > 1), [])
