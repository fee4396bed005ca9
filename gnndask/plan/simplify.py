"""Local identities, applied until nothing changes."""

from itertools import accumulate, pairwise

from gnndask.nn import ops
from gnndask.nn.value import Value
from gnndask.plan.program import Program, merge_repeats, rewrite


def simplify(program: Program) -> Program:
    while (simpler := merge_repeats(rewrite(program, _simpler))) != program:
        program = simpler
    return program


def _simpler(_: Value, value: Value) -> Value | None:
    source = value.inputs[0] if value.inputs else value
    match value.op, source.op:
        case (ops.Dropout(rate=0) | ops.Scale(1) | ops.Shift(0), _) | (ops.Relu(), ops.Relu()):
            return source
        case ops.Scale(outer), ops.Scale(inner):
            return source.inputs[0] * (outer * inner)
        case ops.Shift(outer), ops.Shift(inner):
            return source.inputs[0] + (outer + inner)
        case ops.Take(rows), _ if rows == source.rows:
            return source
        case ops.Add(), _ if _is_zero(value.inputs[1]):
            return source
        case ops.Add(), _ if _is_zero(source):
            return value.inputs[1] if value.inputs[1].rows == source.rows else None
        case ops.ColumnSums(), ops.BatchNormGradient() if len(value.inputs) == 1:
            # A bias that feeds batch norm has no gradient. Adam would turn its noise into steps.
            return ops.Filled(1, value.width, 0.0)()
        case ops.ReluGradient(), ops.Dropout(rate) as dropout:
            # What was dropped is zero after dropout too, so one value answers for both masks.
            return ops.ReluGradient()(source.inputs[0] * (1 / (1 - rate)), dropout(value.inputs[1]))
        case ops.Columns(0, stop), _ if stop == source.width:
            return source
        case ops.Columns(start, stop), ops.Join():
            return _part(source.inputs, start, stop)
        case ops.Join(), ops.Columns(start):
            whole = source.inputs[0]
            spans = pairwise(accumulate((part.width for part in value.inputs), initial=start))
            adjacent = [(ops.Columns(*span), (whole,)) for span in spans]
            if adjacent == [(part.op, part.inputs) for part in value.inputs]:
                return ops.Columns(start, start + value.width)(whole)
    return None


def _part(parts: tuple[Value, ...], start: int, stop: int) -> Value | None:
    spans = pairwise(accumulate((part.width for part in parts), initial=0))
    return dict(zip(spans, parts, strict=True)).get((start, stop))


def _is_zero(value: Value) -> bool:
    return isinstance(value.op, ops.Filled) and value.op.constant == 0
