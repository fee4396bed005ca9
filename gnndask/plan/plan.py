"""A plan: the kernel launches of a run in their order, and the buffers between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from gnndask.graph.edges import EdgeSet
from gnndask.nn.value import Op, Rows
from gnndask.plan.kernel_ops import Gather, Visit
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.program import Result
from gnndask.plan.request import Request


class Phase(Enum):
    """They run in this order."""

    CONSTANTS = "constants"  # once
    SHARED = "shared"  # once for each set of weights, for both of the passes below
    EVALUATE = "evaluate"
    FORWARD = "forward"  # only where the loss is the caller's; TRAIN is then the backward pass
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
        ops = (step.op for step in self.steps)
        return list(dict.fromkeys(op.edges for op in ops if isinstance(op, Gather | Visit)))

    @property
    def buffers(self) -> list[Buffer]:
        touched = (buffer for step in self.steps for buffer in (*step.inputs, step.output))
        return list(dict.fromkeys([*touched, *self.results.values()]))
