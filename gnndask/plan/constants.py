"""What stays the same from epoch to epoch is computed once, and its halo moves once."""

from gnndask.nn import ops
from gnndask.nn.value import Value, in_order
from gnndask.plan.kernel_ops import Fused, Map
from gnndask.plan.program import Program, descendants

_VARYING = ops.Parameter | ops.Dropout | ops.FeatureMatMul | ops.Loss


def constant_values(program: Program) -> set[Value]:
    def varies(value: Value) -> bool:
        epilogue = value.op.epilogue if isinstance(value.op, Fused) else ()
        return any(isinstance(op, _VARYING) for op in (value.op, *epilogue))

    return set(in_order(program.values())) - descendants(program, varies)


def hoisted_values(program: Program) -> set[Value]:
    """The constants to compute once. Selections of rows cost more to hold than to make."""

    def selects(value: Value) -> bool:
        op = value.op
        plain_copy = isinstance(op, Map) and not op.epilogue and not op.packs
        return value.width > 1 and (isinstance(op, ops.Take) or plain_copy)

    return set(in_order(value for value in constant_values(program) if not selects(value)))
