"""On a GPU, let a product write the slab that is aggregated next, which saves a pass over it."""

from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.value import Value, in_order
from gnndask.plan.kernel_ops import MAX_EPILOGUE_OPS, Map, PackedMatMul
from gnndask.plan.program import Program, count_uses, rewrite


def pack_in_products(program: Program, hoisted: set[Value]) -> Program:
    """Fuse packing into products. A scale for each row moves to the map of the left factor.

    That changes rounding, and depends on what else reads the factor. So it is left out of
    evaluation, whose bits `predict` has to repeat from a plan of its own.
    """
    uses = count_uses(program)
    evaluated = set(in_order(value for result, value in program.items() if not result.training))

    def is_own(source: Value, reader: Value) -> bool:
        return uses[source] == 1 and (source in hoisted) == (reader in hoisted)

    def rule(old: Value, value: Value) -> Value | None:
        op = value.op
        if not (isinstance(op, Map) and op.packs):
            return None
        product, *scales = value.inputs
        whole = (product.rows, product.width) == (value.rows, value.width)
        if not (isinstance(product.op, ops.MatMul) and whole and is_own(old.inputs[0], old)):
            return None
        x, weight = product.inputs
        if op.epilogue:
            by_row = (
                op.epilogue == (ops.Multiply(),) and scales[0].per_node and scales[0].width == 1
            )
            movable = by_row and old not in evaluated and is_own(old.inputs[0].inputs[0], old)
            if not (movable and isinstance(x.op, Map) and len(x.op.epilogue) < MAX_EPILOGUE_OPS):
                return None
            x = replace(x.op, epilogue=(*x.op.epilogue, *op.epilogue))(*x.inputs, *scales)
        return PackedMatMul(product.op.transposed)(x, weight)

    return rewrite(program, rule)
