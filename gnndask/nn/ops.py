"""The ops of models and of their gradients. Every value is a matrix."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import ClassVar, Literal

from gnndask.graph.kinds import Task
from gnndask.nn.value import ALL_NODES, Nodes, Op, Shape, Value

SEED_STEP = 0x85EBCA6B  # see `backends/dropout.py`

Aggregation = Literal["sum", "mean", "gcn"]


@dataclass(frozen=True)
class Features(Op):
    width: int
    columns: tuple[int, ...] | None = None  # which of the graph's; by default, all
    rows: Nodes = ALL_NODES

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, self.width)


@dataclass(frozen=True)
class Parameter(Op):
    """Starts uniform in centre ± spread, or normal with the spread as its deviation."""

    name: str
    rows: int
    width: int
    centre: float = 0.0
    spread: float = 0.0
    trained: bool = True  # else it is frozen, or a statistic
    normal: bool = False
    member: int | None = None  # of a committee; its name then starts with `member_prefix`

    @property
    def own_name(self) -> str:
        """The name that it has in a model trained alone."""
        return self.name.removeprefix(member_prefix(self.member))

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, self.width)


def member_prefix(member: int | None) -> str:
    return "" if member is None else f"members.{member}."


@dataclass(frozen=True)
class Filled(Op):
    rows: int
    width: int
    constant: float

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, self.width)


@dataclass(frozen=True)
class Selector(Op):
    """Zeros and ones. As a linear map, it adds column i of its input to (i // run) % width."""

    rows: int
    width: int
    run: int

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, self.width)


@dataclass(frozen=True)
class Embedding(Op):
    """Its input, marked as what `predict` gives for embeddings."""


@dataclass(frozen=True)
class Pointwise(Op):
    pass


@dataclass(frozen=True)
class Binary(Pointwise):
    """The second input has the shape of the first, or is a single row or column that repeats."""


@dataclass(frozen=True)
class Add(Binary):
    pass


@dataclass(frozen=True)
class Multiply(Binary):
    pass


@dataclass(frozen=True)
class Gate(Binary):
    """The first input where the second is positive, and zero elsewhere."""


@dataclass(frozen=True)
class Scale(Pointwise):
    constant: float


@dataclass(frozen=True)
class Shift(Pointwise):
    constant: float


@dataclass(frozen=True)
class Relu(Pointwise):
    pass


@dataclass(frozen=True)
class Sigmoid(Pointwise):
    pass


@dataclass(frozen=True)
class Rsqrt(Pointwise):
    pass


@dataclass(frozen=True)
class Dropout(Pointwise):
    rate: float
    number: int  # its place among the dropouts of the model as written, which seeds its mask


@dataclass(frozen=True)
class MatMul(Op):
    """x · W, or x · Wᵀ. The planner may add a third input, zero where the result is unwanted."""

    transposed: bool = False

    def shape(self, *inputs: Value) -> Shape:
        x, weight, *_ = inputs
        assert isinstance(weight.rows, int)
        return Shape(x.rows, weight.rows if self.transposed else weight.width)


@dataclass(frozen=True)
class Outer(Op):
    """xᵀ · y, over this worker's rows."""

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].width, inputs[1].width)


@dataclass(frozen=True)
class FeatureMatMul(Op):
    """dropout(X) · W for sparse features X; or transposed, dropout(X)ᵀ · y."""

    features: Features
    rate: float = 0.0
    number: int = 0
    transposed: bool = False

    def shape(self, *inputs: Value) -> Shape:
        return Shape(
            self.features.width if self.transposed else self.features.rows, inputs[0].width
        )


@dataclass(frozen=True)
class ColumnSums(Op):
    """Σx over this worker's rows; given y too, [Σx, Σx·y] side by side, in float64."""

    def shape(self, *inputs: Value) -> Shape:
        return Shape(1, inputs[0].width * len(inputs))


@dataclass(frozen=True)
class AllSum(Op):
    """The sum of the workers' shares."""


@dataclass(frozen=True)
class Covariance(Op):
    """From [Σx, Σx·y] and [Σy, …] over all nodes: [mean of x, covariance of x and y]."""


@dataclass(frozen=True)
class TimesNodes(Op):
    """The input times the number of nodes in the graph."""


@dataclass(frozen=True)
class Aggregate(Op):
    """A · x or Aᵀ · x, on the nodes `rows`. Row v of A covers the edges u → v.

    sum   A[v, u] = 1, and the user's self loops are edges
    mean  the same, divided by v's number of in-edges
    gcn   A[v, u] = weight / √(d(u)·d(v)), with exactly one self loop on each node, and d the
          sum of a node's in-weights
    """

    through_edges: ClassVar[int] = 1
    kind: Aggregation
    rows: Nodes = ALL_NODES
    transposed: bool = False

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, inputs[0].width)


@dataclass(frozen=True)
class Take(Op):
    """The same values on another set of nodes, and zeros for those that the input lacks."""

    rows: Nodes

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, inputs[0].width)


@dataclass(frozen=True)
class Columns(Op):
    start: int
    stop: int

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, self.stop - self.start)


def split(value: Value, widths: Iterable[int]) -> list[Value]:
    return [Columns(*span)(value) for span in pairwise(accumulate(widths, initial=0))]


@dataclass(frozen=True)
class Join(Op):
    """The inputs side by side."""

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, sum(part.width for part in inputs))


@dataclass(frozen=True)
class Committee(Join):
    """The members' logits side by side."""


@dataclass(frozen=True)
class PoolMembers(Op):
    """From the members' logits side by side, the logits of their mean probabilities."""

    members: int
    exclusive: bool

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, inputs[0].width // self.members)


@dataclass(frozen=True)
class Standardize(Op):
    """(x − mean) / √(variance + ε) along each row."""

    epsilon: float


@dataclass(frozen=True)
class StandardizeGradient(Op):
    """Of the result's gradient and x."""

    epsilon: float


@dataclass(frozen=True)
class BatchNorm(Op):
    """Of x, weight, bias, running mean and running variance. See `batch_statistics.py`."""

    epsilon: float
    momentum: float


@dataclass(frozen=True)
class BatchNormGradient(Op):
    """The gradient of x, from the result's gradient, x and the weight."""

    epsilon: float


@dataclass(frozen=True)
class Loss(Op):
    """Tallies the loss and the counts of each split. Its value seeds the backward pass: `scale`
    times the gradient of a training node's loss, and zero for other nodes.

    With no scale it only tallies, and has no columns, or one with the class that it predicts.
    With no task, the loss is the caller's, who hands over its gradient.
    """

    task: Task | None
    scale: float | None
    member: int = 0  # whose tally it is; a committee's own comes after its members'
    weights: tuple[float, ...] | None = None  # of the classes or outputs; see the protocol
    predicts: bool = False

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, int(self.predicts) if self.scale is None else inputs[0].width)
