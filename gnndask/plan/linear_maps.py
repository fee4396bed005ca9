"""Rewrites around linear maps."""

from functools import reduce
from itertools import accumulate

from gnndask.nn import ops
from gnndask.nn.value import Value
from gnndask.plan.constants import constant_values
from gnndask.plan.masked_gradients import sends_less_before_product
from gnndask.plan.program import Program, count_uses, merge_repeats, rewrite
from gnndask.plan.request import Request, Rewrite


def _dropped_features(value: Value) -> ops.Dropout | None:
    """The dropout on a value that is the features (of rate 0 if it has none), or else None."""
    if isinstance(value.op, ops.Features):
        return ops.Dropout(0.0, 0)
    if isinstance(value.op, ops.Dropout) and isinstance(value.inputs[0].op, ops.Features):
        return value.op
    return None


def aggregate_on_narrower_side(
    program: Program, request: Request, sparse_features: bool
) -> Program:
    """A · (x · W) = (A · x) · W. Aggregating a constant is free, so that beats being narrow.

    Between workers, rows that are mostly zeros may count as the narrower.
    """

    def aggregates_first(x: Value, width: int) -> bool:
        origin = x
        while isinstance(origin.op, ops.Aggregate):
            origin = origin.inputs[0]
        parts = origin.inputs if origin.op == ops.Join() else [origin]
        if sparse_features and any(map(_dropped_features, parts)):
            return False
        # On a tie the map goes first: its gradient then needs only x, which is kept anyway.
        return x in constants or x.width < width or sends_less_before_product(x, width, request)

    def rule(old: Value, value: Value) -> Value | None:
        if not old.inputs or old.inputs[0].op != value.inputs[0].op:
            return None
        if uses[old.inputs[0]] > 1 and old.inputs[0] not in constants:
            return None
        inner, sources = value.inputs[0], old.inputs[0].inputs
        match value.op, inner.op:
            case ops.Aggregate(), ops.MatMul() if aggregates_first(sources[0], inner.width):
                return inner.op(value.op(inner.inputs[0]), inner.inputs[1])
            case ops.MatMul(), ops.Aggregate() if not aggregates_first(sources[0], value.width):
                return inner.op(value.op(inner.inputs[0], value.inputs[1]))
            case ops.MatMul(), ops.Add() if not aggregates_first(sources[0], value.width):
                # (x + A · x) · W = y + A · y, for y = x · W
                x, pooled = inner.inputs
                alone = isinstance(pooled.op, ops.Aggregate) and uses[sources[1]] == 1
                if alone and pooled.inputs == (x,):
                    mapped = value.op(x, value.inputs[1])
                    return mapped + pooled.op(mapped)
        return None

    while True:
        uses = count_uses(program)
        constants = constant_values(program) if Rewrite.HOIST in request.rewrites else set()
        if (swapped := merge_repeats(rewrite(program, rule))) == program:
            return program
        program = swapped


def multiply_features_apart(program: Program) -> Program:
    """[x | y] · W = x · W₁ + y · W₂, for features x: they may be sparse, and need no gradient."""

    def rule(_: Value, value: Value) -> Value | None:
        if value.op != ops.MatMul() or value.inputs[0].op != ops.Join():
            return None
        parts, weight = value.inputs[0].inputs, value.inputs[1]
        if not any(map(_dropped_features, parts)):
            return None
        starts = accumulate((part.width for part in parts), initial=0)
        products = (
            value.op(part, ops.WeightRows(start, part.width)(weight))
            for part, start in zip(parts, starts, strict=False)
        )
        return reduce(ops.Add(), products)

    return rewrite(program, rule)


def multiply_weights_first(program: Program) -> Program:
    """(x · W) · V = x · (W · V), where V narrows rows that W has widened, as attention's does."""

    def rule(_: Value, value: Value) -> Value | None:
        if value.op == ops.MatMul() and (inner := value.inputs[0]).op == ops.MatMul():
            x, weight = inner.inputs
            if x.per_node and value.width < x.width < inner.width:
                return value.op(x, value.op(weight, value.inputs[1]))
        return None

    return rewrite(program, rule)


def fold_identities(program: Program) -> Program:
    """a · x + b · (x · W) = x · (a · I + b · W), as in GCNII. Not for products that round x."""
    uses = count_uses(program)

    def rule(old: Value, value: Value) -> Value | None:
        if not isinstance(value.op, ops.Add):
            return None
        kept, mapped = value.inputs
        if not (isinstance(kept.op, ops.Scale) and isinstance(mapped.op, ops.Scale)):
            return None
        (x,), (product,) = kept.inputs, mapped.inputs
        alone = uses[old.inputs[1]] == 1 and all(uses[v] == 1 for v in old.inputs[1].inputs)
        if not alone or product.op != ops.MatMul() or product.inputs[0] is not x:
            return None
        if product.width != x.width:
            return None
        identity = ops.Selector(x.width, x.width, 1)()
        return product.op(x, mapped.op(product.inputs[1]) + kept.op(identity))

    return rewrite(program, rule)


def multiply_sparse_features(program: Program) -> Program:
    def rule(_: Value, value: Value) -> Value | None:
        if value.op == ops.MatMul() and (dropout := _dropped_features(value.inputs[0])):
            x, weight = value.inputs
            features = (x.inputs[0] if x.inputs else x).op
            assert isinstance(features, ops.Features)
            return ops.FeatureMatMul(features, dropout.rate, dropout.number)(weight)
        return None

    return rewrite(program, rule)
