"""The memory that a worker will need, and the refusal of a run that cannot fit."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.sparse import issparse

from gnndask.backends import host_memory
from gnndask.backends.protocol import Backend
from gnndask.errors import InputError
from gnndask.graph.shard import mapping_of
from gnndask.nn import ops
from gnndask.plan.memory import Batching, bytes_of, map_memory
from gnndask.plan.plan import Phase, Plan
from gnndask.runtime.job import Job
from gnndask.runtime.territory import Territory

NODE_BYTES = 48  # labels, splits, scales and the lists of which nodes are in which set
STATE_COPIES = 3  # of the weights and moments: on the device, coming in, and going out


@dataclass(frozen=True)
class Footprint:
    """In bytes, each part at the moment when their sum is largest."""

    activations: int
    features: int
    edges: int
    other: int

    @property
    def total(self) -> int:
        return self.activations + self.features + self.edges + self.other


def footprint(job: Job, plan: Plan, territory: Territory, batching: Batching) -> Footprint:
    extent, shard = territory.extent(batching, 4), territory.shard
    memory = map_memory(plan, extent)
    state = 4 * plan.parameters.size * (2 + job.optimizer.slots) * STATE_COPIES
    other = state + memory.batch_bytes * batching.lanes + NODE_BYTES * len(shard.labels)
    other += 2 * _bytes(shard.targets)  # for evaluation, and for the training nodes
    lists = [part for edges in territory.edges.values() for part in (edges.local, edges.remote)]
    edges = sum(_bytes(*vars(part).values()) for part in lists) or shard.incoming.neighbours.nbytes

    features = shard.features
    readers = {
        stage.phase
        for stage in plan.stages
        for step in stage.steps
        if any(isinstance(source.op, ops.Features) for source in step.inputs)
    }
    given = {buffer.op: buffer for buffer in plan.buffers if isinstance(buffer.op, ops.Features)}
    dense = sum(bytes_of(buffer, plan, extent) for buffer in given.values())
    if issparse(features):
        copies = {
            (s.op.features, s.op.transposed)
            for s in plan.steps
            if isinstance(s.op, ops.FeatureMatMul)
        }
        return Footprint(memory.stored_bytes, dense + 8 * features.size * len(copies), edges, other)
    in_place = given.keys() <= {ops.Features(features.shape[1])} and plan.request.device == "cpu"
    if readers - {Phase.CONSTANTS} or not in_place or mapping_of(features) is None:
        return Footprint(memory.stored_bytes, dense, edges, other)
    # The features' pages are let go once the constants have been made from them.
    made = (step for stage in plan.stages if stage.phase is Phase.CONSTANTS for step in stage.steps)
    early = min(memory.stored_bytes, sum(bytes_of(step.output, plan, extent) for step in made))
    moments = Footprint(early, dense, edges, other), Footprint(memory.stored_bytes, 0, edges, other)
    return max(moments, key=lambda moment: moment.total)


@dataclass(frozen=True)
class Room:
    free: int
    where: str

    @classmethod
    def now(cls, backend: Backend, memory_limit: int | None) -> "Room":
        if backend.name != "cpu":
            return cls(backend.free_bytes(), f"on {backend.name}")
        left = memory_limit - host_memory.resident_bytes() if memory_limit else None
        if left is not None and left < backend.free_bytes():
            return cls(max(0, left), "within the worker's memory limit")
        return cls(backend.free_bytes(), "on the machine")

    def refusal(self, needed: Footprint) -> str | None:
        if needed.total <= self.free:
            return None
        parts = ", ".join(f"{name} {size_text(size)}" for name, size in vars(needed).items())
        return (
            f"This run needs at least {size_text(needed.total)} on one worker ({parts}), and "
            f"{size_text(self.free)} is free {self.where}. It would help to have "
            f"{ceil(needed.total / max(self.free, 1 << 20)):,} times as many workers, each with "
            "that much memory of its own, or narrower --hidden layers, or --precision bfloat16."
        )

    def refuse_excess(self, needed: Footprint) -> None:
        if refusal := self.refusal(needed):
            raise InputError(refusal)


def size_text(nbytes: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= size:
            return (
                f"{nbytes / size:,.2f} {unit}" if unit == "GiB" else f"{nbytes / size:.0f} {unit}"
            )
    return f"{nbytes:.0f} B"


def _bytes(*arrays: np.ndarray | None) -> int:
    return sum(array.nbytes for array in arrays if array is not None)
