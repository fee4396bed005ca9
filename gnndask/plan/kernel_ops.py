"""Ops that only the planner makes. With those that it leaves alone, each is one kernel launch."""

from dataclasses import dataclass

from gnndask.graph.edges import EdgeSet
from gnndask.nn.edge_ops import OverEdges
from gnndask.nn.ops import MatMul, Pointwise
from gnndask.nn.value import ALL_NODES, Op, Rows, Shape, Value

MAX_STAGES = 12


@dataclass(frozen=True)
class DegreeScale(Op):
    """One column: d^-½ for GCN, else 1/d. Zero where d is."""

    gcn: bool

    def shape(self, *inputs: Value) -> Shape:
        return Shape(ALL_NODES, 1)


@dataclass(frozen=True)
class Pack(Op):
    """The same rows, laid out in slabs."""


@dataclass(frozen=True)
class PackedMatMul(MatMul):
    """A product that is written straight into a GPU's one slab. The padding is left as it was."""


@dataclass(frozen=True)
class SendHalo(Op):
    """Starts the exchange of rows. Its value holds the halo once that has arrived."""

    edges: EdgeSet
    packed: bool = True


@dataclass(frozen=True)
class Visit(Op):
    """Runs the kernel of an op over edges.

    Its inputs are the halos, if there are any, of `matrices` matrices that are read through the
    edges; those matrices; and the ones that are read at the rows themselves.
    """

    op: OverEdges
    edges: EdgeSet
    width: int
    matrices: int

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.op.rows, self.width)


@dataclass(frozen=True, kw_only=True)
class Fused(Op):
    """Makes rows from its first input and passes them through `stages`, which take the others.

    A per-node input that is on other nodes than the result is read as `Take` would read it.
    """

    rows: Rows
    width: int
    stages: tuple[Pointwise, ...] = ()

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, self.width)


@dataclass(frozen=True, kw_only=True)
class Map(Fused):
    first_column: int = 0
    packs: bool = False


@dataclass(frozen=True, kw_only=True)
class Gather(Fused):
    """Sums packed rows over edges: those within the worker, or those from the halo."""

    edges: EdgeSet
    from_halo: bool = False
    unfinished: bool = False  # the halo's part is still to be added


@dataclass(frozen=True)
class Move(Op):
    """Copies rows between the device and its shelf: a file, or for a GPU the host's memory."""

    made_by: Op


@dataclass(frozen=True)
class Fetch(Move):
    """From the shelf. Rows that are on other nodes are read as `Take` would read them."""


@dataclass(frozen=True)
class Shelve(Move):
    pass


BARRIERS = Gather | SendHalo | Visit  # they read any of their input's rows


def origin(op: Op) -> Op:
    return op.made_by if isinstance(op, Move) else op


def makes_slabs(op: Op) -> bool:
    op = origin(op)
    packs = (isinstance(op, Map) and op.packs) or (isinstance(op, SendHalo) and op.packed)
    return packs or isinstance(op, PackedMatMul)
