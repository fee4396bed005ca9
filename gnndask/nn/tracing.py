"""What the functions of `gd.nn` know about the model that is calling them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import count

from gnndask.errors import InputError
from gnndask.graph.kinds import NodeType
from gnndask.nn import ops
from gnndask.nn.value import ALL_NODES, Nodes, Value

_current: ContextVar["Tracing"] = ContextVar("tracing")


@dataclass
class Tracing:
    """The context of one call of a model's `forward`, which numbers and names what it makes."""

    node_types: Sequence[NodeType] = ()
    member: int | None = None
    frozen: Sequence[str] = ()  # patterns of names
    node_counts: Sequence[int] = ()  # of each type, or else of the whole graph
    relations: Sequence[str] = ()
    edge_features: int = 0
    links: bool = False  # whether the model's rows will score pairs of nodes
    nodes: Nodes = ALL_NODES  # of one type, inside `by_type`
    numbers: dict[str, Iterator[int]] = field(default_factory=lambda: defaultdict(count))  # by kind

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def next_dropout(self) -> int:
        return (next(self.numbers["dropout"]) + (self.member or 0) * ops.SEED_STEP) % 2**32

    def parameter(self, op: ops.Parameter) -> Value:
        op = replace(op, name=ops.member_prefix(self.member) + op.name, member=self.member)
        frozen = any(is_named_by(op, pattern) for pattern in self.frozen)
        return replace(op, trained=op.trained and not frozen)()


def tracing() -> Tracing:
    if (current := _current.get(None)) is None:
        raise InputError("The functions of gd.nn are for use inside a model's forward method.")
    return current


def is_named_by(op: ops.Parameter, pattern: str) -> bool:
    """Whether a pattern matches a parameter. It may hold * and ?; `a.0` covers `a.0.bias`."""
    names, patterns = (op.name, op.own_name), (pattern, f"{pattern}.*")
    if any(f"{name}.".startswith(f"{pattern}.") for name in names):  # a name may hold brackets
        return True
    return any(fnmatchcase(name, each) for name in names for each in patterns)
