"""Compute a forward value again in the backward pass, in place of keeping it."""

from gnndask.nn import ops
from gnndask.nn.value import Value, in_order
from gnndask.plan.program import Program, descendants, results_of, with_inputs

_CHEAP = ops.Pointwise | ops.Take | ops.RowWise


def _backward(program: Program) -> set[Value]:
    losses = set(results_of(program, "loss"))
    return descendants(program, losses.__contains__) - losses


def recompute(program: Program, chosen: set[Value]) -> Program:
    """Give the backward pass copies of its own of the chosen forward values."""
    backward = _backward(program)
    late: dict[Value, Value] = {}
    for value in in_order(program.values()):
        inputs = [late.get(source, source) for source in value.inputs]
        if value in backward:
            late[value] = with_inputs(value, inputs)
        elif value in chosen and inputs and not isinstance(value.op, ops.Loss):
            late[value] = value.op(*inputs)
    return {
        result: late[value] if value in backward else value for result, value in program.items()
    }


def all_forward_values(program: Program, hoisted: set[Value]) -> set[Value]:
    return set(in_order(results_of(program, "loss"))) - hoisted


def free_to_recompute(program: Program, hoisted: set[Value]) -> set[Value]:
    """Values that follow cheaply from what is held anyway. Making them again beats reading them."""
    backward = _backward(program)
    read_late = {source for value in backward for source in value.inputs}
    held: set[Value] = set()
    free: set[Value] = set()
    for value in in_order(results_of(program, "loss")):
        if not value.per_node or not value.inputs or value in hoisted:
            held.add(value)
        elif isinstance(value.op, _CHEAP) and all(s in held or s in free for s in value.inputs):
            free.add(value)
        elif value in read_late:
            held.add(value)
    return free
