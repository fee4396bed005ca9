"""What `gd.nn` knows of a value for each edge. It is never stored: kernels make it as they go."""

from dataclasses import dataclass, replace
from typing import NoReturn

from gnndask.errors import InputError
from gnndask.nn import ops
from gnndask.nn.value import Value

ONLY_LINEAR = (
    "Edge values can only go through linear and matmul, and then be the `edges` of aggregate or "
    "attend."
)


@dataclass(frozen=True)
class EdgeValue:
    """[An edge's features, its one-hot relation] · `weight` + `bias`.

    It can go through `linear` and `matmul`, and then into `aggregate` or `attend`.
    """

    features: int
    one_hot: int  # the graph's relations, or none
    weight: Value | None = None
    bias: Value | None = None

    @property
    def width(self) -> int:
        inputs = self.features + self.one_hot + bool(self.one_hot)
        return inputs if self.weight is None else self.weight.width

    @property
    def projection(self) -> Value:
        return ops.Selector(self.width, self.width, 1)() if self.weight is None else self.weight

    @property
    def rows(self) -> NoReturn:
        """Every other op asks for this."""
        raise InputError(ONLY_LINEAR)

    def times(self, weight: Value) -> "EdgeValue":
        product = weight if self.weight is None else ops.MatMul()(self.weight, weight)
        return replace(self, weight=product, bias=self.bias and ops.MatMul()(self.bias, weight))

    def __add__(self, row: Value) -> "EdgeValue":
        if not isinstance(row, Value) or (row.rows, row.width) != (1, self.width):
            raise InputError(ONLY_LINEAR)
        return replace(self, bias=row if self.bias is None else self.bias + row)

    def __mul__(self, other: object) -> NoReturn:
        raise InputError(ONLY_LINEAR)

    __rmul__ = __sub__ = __truediv__ = __mul__
