"""A plan: the kernel launches of a run in their order, and the buffers between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from gnndask.graph.edges import EdgeSet
from gnndask.nn.value import Op, Rows
from gnndask.plan.kernel_ops import Gather
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.program import Result
from gnndask.plan.request import Request


class Phase(Enum):
    """They run in this order."""

    CONSTANTS = "constants"  # once
    SHARED = "shared"  # once for each set of weights, for both of the passes below
    EVALUATE = "evaluate"
    TRAIN = "train"


@dataclass(eq=False)
class Buffer:
    rows: Rows
    width: int
    # "given" by the graph or the parameters, "stored" whole, or held one "batch" at a time
    place: Literal["given", "stored", "batch"]
    op: Op  # what makes it
    precision: Literal["working", "float64", "bfloat16"] = "working"


@dataclass(frozen=True, eq=False)
class Step:
    inputs: tuple[Buffer, ...]
    output: Buffer

    @property
    def op(self) -> Op:
        return self.output.op


@dataclass(frozen=True, eq=False)
class Stage:
    """A sweep of steps over the same rows, or a single step that exchanges or aggregates."""

    phase: Phase
    rows: Rows
    steps: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    request: Request
    parameters: ParameterLayout
    stages: tuple[Stage, ...]
    results: dict[Result, Buffer]

    @property
    def steps(self) -> Iterator[Step]:
        return (step for stage in self.stages for step in stage.steps)

    @property
    def edge_sets(self) -> list[EdgeSet]:
        return list(dict.fromkeys(s.op.edges for s in self.steps if isinstance(s.op, Gather)))
