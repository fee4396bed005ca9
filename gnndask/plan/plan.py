"""A plan: the kernel launches of a run in their order, and the buffers between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Literal

from gnndask.graph.edges import EdgeSet
from gnndask.graph.halo import Route
from gnndask.nn.value import Op, Rows
from gnndask.plan.kernel_ops import BARRIERS, NeighbourReduce, SpMM
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.program import Result
from gnndask.plan.request import Request
from gnndask.plan.transfer_ops import HaloTransfer, Transfer


class Phase(Enum):
    """The parts of a plan, in the order in which they run."""

    CONSTANTS = "constants"  # once
    SHARED = "shared"  # once for each set of weights, for both of the passes below
    EVALUATE = "evaluate"
    FORWARD = "forward"  # only where the loss is the caller's; TRAIN is then the backward pass
    TRAIN = "train"


# "given" by the graph or the parameters; "stored" whole; held one "batch" of a sweep, or one
# "piece" of an aggregation, at a time; or "offloaded", a level below the device's memory
Storage = Literal["given", "stored", "batch", "piece", "offloaded"]


@dataclass(eq=False)
class Buffer:
    """The memory for one value, and how it is held."""

    rows: Rows
    width: int
    storage: Storage
    op: Op  # what makes it
    precision: Literal["working", "float64", "bfloat16", "int64"] = "working"

    @property
    def is_partial(self) -> bool:
        return self.storage in ("batch", "piece")


@dataclass(frozen=True, eq=False)
class Step:
    """One op, from its input buffers to its output."""

    inputs: tuple[Buffer, ...]
    output: Buffer

    @property
    def op(self) -> Op:
        return self.output.op


@dataclass(frozen=True, eq=False)
class Stage:
    """A sweep of steps over the same rows, or a step that exchanges or aggregates.

    Either may have steps that fetch its inputs from the offload space, and offload its results.
    """

    phase: Phase
    rows: Rows
    steps: tuple[Step, ...]

    @property
    def barrier(self) -> Step | None:
        return next((step for step in self.steps if isinstance(step.op, BARRIERS)), None)

    @property
    def transfer(self) -> Step | None:
        return next((step for step in self.steps if isinstance(step.op, Transfer)), None)


@dataclass(frozen=True, eq=False)
class Plan:
    """The stages that compute a request's results."""

    request: Request
    parameters: ParameterLayout
    stages: tuple[Stage, ...]
    results: dict[Result, Buffer]
    batch_rows: int | None = None  # by default, the backend's
    recomputed: tuple[Buffer, ...] = ()  # to keep within a budget, in each sweep that reads them

    @property
    def steps(self) -> Iterator[Step]:
        return (step for stage in self.stages for step in stage.steps)

    @property
    def trains(self) -> bool:
        return any(result.training for result in self.results)

    @cached_property
    def gradients(self) -> dict[Buffer, str]:
        """The buffers that are written straight into the flat gradient, with their names."""
        made = {step.output for s in self.stages if s.phase is Phase.TRAIN for step in s.steps}
        return {
            buffer: result.name
            for result, buffer in self.results.items()
            if result.kind == "gradient" and buffer in made
        }

    @property
    def edge_sets(self) -> list[EdgeSet]:
        ops = (step.op for step in self.steps)
        return list(dict.fromkeys(op.edges for op in ops if isinstance(op, SpMM | NeighbourReduce)))

    @property
    def routes(self) -> list[Route]:
        """Each return route comes after the route that it transposes."""
        ops = (step.op for step in self.steps)
        return list(dict.fromkeys(op.route for op in ops if isinstance(op, HaloTransfer)))

    @property
    def groups(self) -> set[int]:
        """The sizes of the groups of workers that divide columns."""
        return {edge_set.group for edge_set in self.edge_sets} - {1}

    @property
    def buffers(self) -> list[Buffer]:
        touched = (buffer for step in self.steps for buffer in (*step.inputs, step.output))
        return list(dict.fromkeys([*touched, *self.results.values()]))
