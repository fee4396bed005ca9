"""Tell a product which of its results a gate is about to zero, so that it may skip them."""

from gnndask.nn import ops
from gnndask.nn.value import Value, in_order
from gnndask.plan.kernel_ops import Map
from gnndask.plan.program import Program, count_uses, rewrite


def skip_gated_results(program: Program) -> Program:
    """For a fused program. The product gets the gate's operand as a third input."""
    uses = count_uses(program)
    gates: dict[Value, Value] = {}
    for value in in_order(program.values()):
        if not isinstance(value.op, Map):
            continue
        binary = [stage for stage in value.op.stages if isinstance(stage, ops.Binary)]
        if ops.ReluGradient() in binary:
            place = 1 + binary.index(ops.ReluGradient())
            gate = value.inputs[place]
            for source in value.inputs[:place]:
                alike = len({(each.rows, each.width) for each in (source, gate, value)}) == 1
                if source.op == ops.MatMul(transposed=True) and uses[source] == 1 and alike:
                    gates[source] = gate
    # A gate's operand is from the forward pass, which has no such products, so it is unchanged.
    return rewrite(
        program, lambda old, value: value.op(*value.inputs, gates[old]) if old in gates else None
    )
