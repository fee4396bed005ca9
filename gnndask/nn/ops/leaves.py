"""Ops with no inputs: the features, parameters and constant matrices."""

from gnndask.nn.value import ALL_NODES, Nodes, Op, Rows, Shape, Value


class Leaf(Op):
    """An op with no inputs, whose fields give its shape."""

    def shape(self, *inputs: Value) -> Shape:
        rows: Rows = vars(self)["rows"]
        return Shape(rows, vars(self)["width"])


class Features(Leaf, saved_as="features"):
    """The nodes' input features, or some of their columns."""

    width: int
    columns: tuple[int, ...] | None = None  # which of the graph's; by default, all
    rows: Nodes = ALL_NODES

    def accepts(self, *inputs: Value) -> bool:
        if self.columns is None:
            return not inputs and self.rows == ALL_NODES
        ascending = list(self.columns) == sorted(set(self.columns))
        return not inputs and ascending and self.width == len(self.columns) and self.columns[0] >= 0


class Parameter(Leaf, saved_as="parameter"):
    """A learned matrix. It starts uniform in centre ± spread, or normal with that deviation.

    With `nodes` it is a *table*: a row for each of them, which only that node's worker holds.
    """

    name: str
    rows: int
    width: int
    centre: float = 0.0
    spread: float = 0.0
    trained: bool = True  # else it is frozen, or a statistic
    normal: bool = False
    member: int | None = None  # of an ensemble; its name then starts with `member_prefix`
    nodes: Nodes | None = None

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.nodes or self.rows, self.width)

    @property
    def node_type(self) -> int | None:
        """The one type whose nodes a table has, if it is not of all nodes."""
        return self.nodes.type if self.nodes else None

    @property
    def title(self) -> str:
        return self.name

    @property
    def own_name(self) -> str:
        """The name that it has in a model trained alone."""
        return self.name.removeprefix(member_prefix(self.member))

    def accepts(self, *inputs: Value) -> bool:
        return not inputs and self.rows >= (self.nodes is None)


def member_prefix(member: int | None) -> str:
    return "" if member is None else f"members.{member}."


class Filled(Leaf, saved_as="filled"):
    """A matrix of one number."""

    rows: int
    width: int
    constant: float

    def accepts(self, *inputs: Value) -> bool:
        return not inputs and self.rows == 1


class Selector(Leaf, saved_as="selector"):
    """A matrix of zeros and ones that adds column i of its input to (i // run) % width."""

    rows: int
    width: int
    run: int

    def accepts(self, *inputs: Value) -> bool:
        return not inputs and self.width <= self.rows and 0 < self.run <= self.rows
