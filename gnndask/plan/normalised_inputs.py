"""The gradient of a weight between constant rows and a batch norm, with no pass for the norm's.

For z = Σ xᵢ · Wᵢ + b and the gradient g of batch norm's result, with x̃ = x − mean(x):

    xᵀ · ∂z = (x̃ᵀ · g + slope · Σ (x̃ᵀ · x̃ᵢ) · Wᵢ) · weight / σ

The x̃ᵀ · x̃ᵢ are constants. So g need not be stored until the slope is known, and the product
skips its zeros, of which ∂z has none. Each term is a worker's share.
"""

from functools import reduce

from gnndask.nn import ops
from gnndask.nn.value import Value
from gnndask.plan.program import Program, rewrite


def skip_norm_gradient(program: Program, constants: set[Value]) -> Program:
    def products_in(z: Value) -> list[Value] | None:
        """The products of constants whose sum is z, but for a bias."""
        if not z.per_node:
            return [] if z.rows == 1 else None
        if z.op == ops.MatMul() and z.inputs[0] in constants and z.inputs[0].width <= z.width:
            return [z]
        if not isinstance(z.op, ops.Add) or any(part.width != z.width for part in z.inputs):
            return None
        first, second = map(products_in, z.inputs)
        return None if first is None or second is None else first + second

    def rule(_: Value, value: Value) -> Value | None:
        if not isinstance(value.op, ops.WeightGradient):
            return None
        x, normalised = value.inputs
        if not isinstance(normalised.op, ops.BatchNormGradient) or x not in constants:
            return None
        gradient, z, weight = normalised.inputs
        if not (products := products_in(z)):
            return None
        slope, scale = normalised.op.factors(gradient, z, weight)
        outer, times = ops.WeightGradient(), ops.MatMul()
        terms = [times(outer(_centred(x), _centred(p.inputs[0])), p.inputs[1]) for p in products]
        centred = outer(x, gradient) - outer(ops.column_mean(x), ops.summed_gradient(gradient, z))
        return (reduce(ops.Add(), terms) * slope + centred) * scale

    return rewrite(program, rule)


def _centred(x: Value) -> Value:
    return x - ops.column_mean(x)
