"""Aggregations of ReLU's results, whose zeros travel neither forwards nor backwards.

Where such a row is zero, ReLU's or dropout's gradient zeroes whatever comes back. So the worker
that received the row sums its gradient, and returns only the positions that it was sent.
"""

from gnndask.nn import ops
from gnndask.nn.value import Value
from gnndask.plan import schemes
from gnndask.plan.cost import SKIPPING_EFFICIENCY
from gnndask.plan.program import Program, rewrite
from gnndask.plan.request import Request


class MaskedAggregate(ops.Aggregate):
    """An aggregation whose halo has no zeros, in so many `pieces`."""

    pieces: int = 1

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        (x,) = result.inputs
        return [self.as_op(MaskedGradient, rows=x.nodes, transposed=True)(gradient, x)]


class MaskedGradient(MaskedAggregate):
    """Aᵀ · g from g and x. It is right only where x is not zero."""


def is_rectified(value: Value) -> bool:
    """Whether the value's gradient is needed only where the value is not zero."""
    while isinstance(value.op, ops.Dropout | ops.Take):
        value = value.inputs[0]
    return isinstance(value.op, ops.Relu)


def sends_less_before_product(x: Value, width: int, request: Request) -> bool:
    """Whether (A · x) · W beats A · (x · W), although only the second product skips x's zeros."""
    # In 16 bits, the order decides what is rounded, so it must not depend on the workers.
    if request.workers == 1 or request.precision == "bfloat16" or not is_rectified(x):
        return False
    work = schemes.EdgeWork(x.width, density=schemes.density_of(x))
    if schemes.choose(work, request).halo != "zeros":
        return False
    skipped = max(0, 1 - work.density / SKIPPING_EFFICIENCY)
    flops = 2 * x.width * width * skipped * request.graph.nodes / request.workers
    saved = schemes.least_cost(schemes.EdgeWork(width), request) - schemes.least_cost(work, request)
    return saved > flops * schemes.FLOP or bool(request.scheme)


def mask_gradients(program: Program, request: Request) -> Program:
    """Mark the aggregations that send no zeros, before the program is differentiated."""

    def rule(_: Value, value: Value) -> Value | None:
        op = value.op
        if isinstance(op, ops.Aggregate) and is_rectified(value.inputs[0]):
            scheme = schemes.choose(schemes.edge_work(value), request)
            if scheme.halo == "zeros":
                return op.as_op(MaskedAggregate, pieces=scheme.pieces)(*value.inputs)
        return None

    return rewrite(program, rule)
