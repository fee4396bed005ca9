"""What stays the same from epoch to epoch is computed once, and its halo moves once."""

from gnndask.nn import ops
from gnndask.nn.network import Network
from gnndask.nn.value import Value, in_order
from gnndask.plan.kernel_ops import Fused, Map, NeighbourReduce
from gnndask.plan.program import Program, descendants, rewrite

_VARYING = ops.Parameter | ops.Dropout | ops.Loss


class Frozen(ops.Parameter):
    """A parameter that keeps its first value for the whole run."""


def mark_frozen(program: Program, network: Network) -> Program:
    norms = (value for value in in_order([network.logits]) if isinstance(value.op, ops.BatchNorm))
    statistics = {running.op for norm in norms for running in norm.inputs[3:]}

    def rule(_: Value, value: Value) -> Value | None:
        op = value.op
        if isinstance(op, ops.Parameter) and not op.trained and op not in statistics:
            return Frozen(**vars(op))()
        return None

    return rewrite(program, rule)


def constant_values(program: Program) -> set[Value]:
    def varies(value: Value) -> bool:
        op = value.op.op if isinstance(value.op, NeighbourReduce) else value.op
        if isinstance(op, ops.Attention | ops.FeatureMatMul):
            return op.rate > 0
        epilogue = op.epilogue if isinstance(op, Fused) else ()
        return (
            any(isinstance(each, _VARYING) for each in (op, *epilogue)) and type(op) is not Frozen
        )

    return set(in_order(program.values())) - descendants(program, varies)


def hoisted_values(program: Program) -> set[Value]:
    """The constants to compute once. Selections of rows cost more to hold than to make."""

    def selects(value: Value) -> bool:
        op = value.op
        plain_copy = isinstance(op, Map) and not op.epilogue and not op.packs
        return value.width > 1 and (isinstance(op, ops.Take) or plain_copy)

    return set(in_order(value for value in constant_values(program) if not selects(value)))
