"""How `gd.nn` chooses edges, and a value for each that kernels make as they go."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from gnndask.errors import InputError
from gnndask.nn import ops
from gnndask.nn.tracing import tracing
from gnndask.nn.value import Value
from gnndask.options import no_such

TO_GET_RELATIONS = (
    "Give prepare --edge-type-column or a table for each relation, or edge_type for arrays."
)
ONLY_LINEAR = (
    "Edge values can only go through linear and matmul, and then be the `edges` of aggregate or "
    "attend."
)

Relations = str | Sequence[str] | None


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

    def checked(self) -> "EdgeValue":
        if not self.width:
            raise InputError(
                "This model needs edge features, and the graph has none. Give prepare "
                "--edge-features for tables, or edge_attr for arrays."
            )
        return self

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


def which_edges(
    relation: Relations,
    weighted: bool | None,
    edges: EdgeValue | None,
    usually_weighted: bool = False,
) -> dict[str, Any]:
    """The fields of an op that say which edges it follows, and what it reads of them."""
    known, fields = tracing().relations, dict[str, Any]()
    if weighted is not None and bool(weighted) != usually_weighted:
        fields["weighted"] = bool(weighted)
    if edges is not None:
        if not isinstance(edges, EdgeValue):
            raise InputError("edges is a value that is made from nn.edge_features().")
        edges.checked()
        every = tuple(range(len(known) or 1))
        fields |= {"features": edges.features, "one_hot": edges.one_hot, "relations": every}
    if relation is not None:
        if not known:
            raise InputError(
                f"The graph has no relations, so none can be chosen. {TO_GET_RELATIONS}"
            )
        numbers = {name: number for number, name in enumerate(known)}
        names = list(relation) if isinstance(relation, list | tuple) else [relation]
        for name in names or [""]:
            if str(name) not in numbers:
                raise InputError(no_such("relation", "relation", str(name), known))
        fields["relations"] = tuple(sorted({numbers[str(name)] for name in names}))
    return fields
