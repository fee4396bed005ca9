"""What an op is told when it is asked for its cost or its launches, and what it answers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol


class Matrix(NamedTuple):
    """The size of an op's input or result on one worker."""

    rows: int
    width: int
    row_bytes: int  # with any padding

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_bytes


class Sizes(NamedTuple):
    """The sizes that an op's cost is computed from."""

    rows: int  # that the op goes through
    inputs: Sequence[Matrix]
    output: Matrix
    edges: int = 0  # that it follows, or entries of sparse features


class Cost(NamedTuple):
    """The arithmetic and memory traffic of an op on one worker."""

    flops: float = 0.0  # of a dense product
    passes: float = 0.0  # over its first input, each about as long as a copy
    gathered: float = 0.0  # bytes of rows that are read through edges
    streamed: float = 0.0  # bytes besides its inputs and its result
    fetched: float = 0.0  # bytes from the level below the device's memory
    offloaded: float = 0.0  # and to it


class Launch(NamedTuple):
    """A call of a backend's method. Arguments that follow the batch are filled in for each."""

    kernel: str
    arguments: tuple[Any, ...]


class Batched(Protocol):
    """An argument that stands for an array's rows in the batch."""

    @property
    def array(self) -> Any:
        """The whole array, on the device."""

    @property
    def width(self) -> int: ...

    def columns(self, start: int, stop: int) -> "Batched": ...

    def slab(self, number: int) -> "Batched": ...

    def reshaped(self, width: int) -> "Batched": ...


class Operands(Protocol):
    """All that a step's kernels can be given. See `runtime/operands.py`."""

    @property
    def inputs(self) -> Sequence[Batched]: ...

    @property
    def output(self) -> Batched: ...

    start: Any  # stands for the batch's first row
    nodes: int  # in the whole graph

    def epilogue(self, empty: bool = False) -> Any:
        """The backend's encoding of the op's fused epilogue, or of an empty one."""

    def index(self) -> Batched | None:
        """Where each row is in the first input, if that is on other nodes."""

    def index_from(self, start: int) -> Batched:
        """Each row's number plus `start`, or −1 where the first input has no such row."""

    def node_array(self, name: str) -> Batched:
        """The batch's rows of the nodes' "labels", "targets" or "splits"."""

    def constant(self, values: tuple[float, ...]) -> Any: ...

    def handed_gradient(self) -> Batched:
        """The gradient of a loss that is the caller's own."""

    def totals(self, terms: int | None = None) -> tuple[Any, Any]:
        """The array that a sum over rows adds to, and whether the batch has to clear it first.

        Sums of columns give their `terms`, and get a row for each.
        """

    def metric_sums(self) -> Any:
        """The metric sums that a loss adds to."""

    def sparse_features(self, features: Any, transposed: bool) -> Any: ...

    def edges(self, which: Any) -> Any:
        """The local edges of an edge set, or the edges from the halo of a route."""

    def neighbours(self, reduction: Any) -> tuple[Any, ...]:
        """The arguments of a kernel over neighbourhoods, as in `backends/protocol.py`."""

    def transfer(self) -> Launch:
        """The launch of this step's copy to or from the offload space."""
