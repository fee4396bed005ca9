"""Matrix products."""

from dataclasses import replace

from gnndask.nn.operands import Cost, Launch, Operands, Sizes
from gnndask.nn.ops.leaves import Features
from gnndask.nn.ops.sums import Reduction
from gnndask.nn.value import Op, Shape, Value


class MatMul(Op, saved_as="matmul"):
    """x · W, or x · Wᵀ. The planner may add a third input, zero where the result is unwanted."""

    transposed: bool = False

    def shape(self, *inputs: Value) -> Shape:
        x, weight, *_ = inputs
        assert isinstance(weight.rows, int)
        return Shape(x.rows, weight.rows if self.transposed else weight.width)

    def accepts(self, *inputs: Value) -> bool:
        x, weight = inputs
        return weight.rows == x.width and not self.transposed

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        x, weight = result.inputs
        factors = (gradient, x) if self.transposed else (x, gradient)
        return [MatMul(not self.transposed)(gradient, weight), WeightGradient()(*factors)]

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(flops=2.0 * sizes.rows * sizes.inputs[0].width * sizes.output.width)

    def launches(self, step: Operands) -> list[Launch]:
        x, weight, *wanted = step.inputs
        out = step.output.columns(0, step.output.width)
        return [Launch("matmul", (x, weight.array, out, self.transposed, *wanted))]


class WeightGradient(Reduction):
    """xᵀ · y: the gradient of a weight matrix."""

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].width, inputs[1].width)

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(flops=2.0 * sizes.rows * sizes.output.rows * sizes.output.width)

    def launches(self, step: Operands) -> list[Launch]:
        return [Launch("add_weight_gradient", (*step.inputs, *step.totals()))]


class FeatureMatMul(Op):
    """dropout(X) · W for sparse features X; or transposed, dropout(X)ᵀ · y."""

    features: Features
    rate: float = 0.0
    number: int = 0
    transposed: bool = False

    def shape(self, *inputs: Value) -> Shape:
        features = self.features
        return Shape(features.width if self.transposed else features.rows, inputs[0].width)

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [replace(self, transposed=not self.transposed)(gradient)]

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(gathered=sizes.edges * (1 - self.rate) * sizes.output.row_bytes)

    def launches(self, step: Operands) -> list[Launch]:
        factors = step.sparse_features(self.features, self.transposed), step.inputs[0].array
        return [
            Launch("sparse_matmul", (*factors, step.output, step.start, self.rate, self.number))
        ]
