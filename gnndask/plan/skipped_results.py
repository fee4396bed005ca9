"""Tell a product which results a ReLU gradient is about to zero, so that it may skip them."""

from gnndask.nn import ops
from gnndask.nn.value import Value, in_order
from gnndask.plan.kernel_ops import Map
from gnndask.plan.program import Program, count_uses, rewrite


def skip_masked_results(program: Program) -> Program:
    """Give each such product the ReLU gradient's mask as a third input, after fusion."""
    uses = count_uses(program)
    masks: dict[Value, Value] = {}
    for value in in_order(program.values()):
        if not isinstance(value.op, Map):
            continue
        binary = [each for each in value.op.epilogue if isinstance(each, ops.Binary)]
        if ops.ReluGradient() in binary:
            at = 1 + binary.index(ops.ReluGradient())
            mask = value.inputs[at]
            for source in value.inputs[:at]:
                alike = len({(each.rows, each.width) for each in (source, mask, value)}) == 1
                if source.op == ops.MatMul(transposed=True) and uses[source] == 1 and alike:
                    masks[source] = mask
    # A mask is from the forward pass, which has no such products, so it is unchanged.
    return rewrite(
        program, lambda old, value: value.op(*value.inputs, masks[old]) if old in masks else None
    )
