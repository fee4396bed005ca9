"""Fuse pointwise ops, selections and packing into the epilogue of the kernel that writes rows."""

from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.value import Value
from gnndask.plan.kernel_ops import MAX_EPILOGUE_OPS, Fused, Map, Pack
from gnndask.plan.program import Program, count_uses, rewrite


def fuse(program: Program, hoisted: set[Value], chains: bool) -> Program:
    """Rewrite such ops as `Fused` ones. Without `chains`, each is a kernel of its own."""
    uses = count_uses(program)

    def rule(old: Value, value: Value) -> Value | None:
        def can_extend(side: int) -> bool:
            source, op = old.inputs[side], value.inputs[side].op
            return (
                chains
                and isinstance(op, Fused)
                and len(op.epilogue) < MAX_EPILOGUE_OPS
                and uses[source] == 1
                and (source in hoisted) == (old in hoisted)
                and (source.rows, source.width) == (old.rows, old.width)
            )

        def operand(side: int) -> Value:
            """An input of the op, looking through a `Take`, which a kernel does as it reads."""
            selects = isinstance(old.inputs[side].op, ops.Take) and old.inputs[side].width > 1
            return value.inputs[side].inputs[0] if chains and selects else value.inputs[side]

        copy = Map(rows=value.rows, width=value.width)
        match value.op:
            case ops.Take():
                return copy(*value.inputs)
            case ops.Columns(start):
                return replace(copy, first_column=start)(*value.inputs)
            case Pack():
                source = value.inputs[0]
                if can_extend(0) and isinstance(source.op, Map):
                    return replace(source.op, packs=True)(*source.inputs)
                return replace(copy, packs=True)(source)
            case ops.Pointwise() as pointwise:
                sides = list(range(len(value.inputs)))
                if (
                    isinstance(pointwise, ops.Add | ops.Multiply)
                    and not can_extend(0)
                    and can_extend(1)
                ):
                    sides.reverse()
                head = value.inputs[sides[0]] if can_extend(sides[0]) else copy(operand(sides[0]))
                assert isinstance(head.op, Fused)
                longer = replace(head.op, epilogue=(*head.op.epilogue, pointwise))
                return longer(*head.inputs, *map(operand, sides[1:]))
        return None

    return rewrite(program, rule)
