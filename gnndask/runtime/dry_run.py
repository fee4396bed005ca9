"""A GPU run's memory, found by setting the run up against a backend that only counts."""

from collections import Counter
from collections.abc import Callable, Hashable
from math import prod
from typing import Any, cast

import numpy as np

from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.counting import CountingGpu, allocated, hollow
from gnndask.backends.protocol import Array, Backend, Sparse
from gnndask.nn import ops
from gnndask.nn.operands import Launch
from gnndask.nn.value import Rows
from gnndask.plan.plan import Plan
from gnndask.runtime.exchange import LocalExchange
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import Job
from gnndask.runtime.launches import BatchCall
from gnndask.runtime.local_graph import LocalGraph
from gnndask.runtime.trainer import Trainer
from gnndask.runtime.workspace import Shape, Workspace


def dry_run(job: Job, plan: Plan, local_graph: LocalGraph, backend: CudaBackend) -> Counter[str]:
    """The bytes that a GPU run holds, as "activations", "features", "edges" and "other"."""
    gpu = CountingGpu(backend)
    executor = Executor(job, space := _DryWorkspace(plan, local_graph, gpu))
    if plan.request.train or plan.request.evaluate:
        trainer = Trainer(job, executor)
        trainer.updater.step(1, 1.0, LocalExchange())
        trainer.evaluator.try_scores()
    arena = allocated(space.memory.stored_bytes)
    gpu.taken.update(activations=arena, other=allocated(gpu.scratch_bytes) - arena)
    return gpu.taken


class _DryWorkspace(Workspace):
    def __init__(self, plan: Plan, local_graph: LocalGraph, gpu: CountingGpu) -> None:
        self._gpu = gpu
        super().__init__(plan, local_graph, cast(Backend, gpu), None)

    def bind(self, launch: Launch, rows: Rows) -> BatchCall:
        call = super().bind(launch, rows)
        call(0, min(self.extent.count(rows), self.extent.batch(rows)), 0)  # for its scratch
        return call

    def _upload(self, key: Hashable, shape: Shape, dtype: Any, make: Callable[[], Any]) -> Array:
        if key not in self._made:
            kind = "features" if isinstance(key, ops.Features) else "other"
            self._gpu.allocate(prod(shape) * np.dtype(dtype).itemsize, kind)
        return self._once(key, lambda: hollow(shape, dtype))

    def _sparse(self, op: ops.Features, transposed: bool) -> Sparse:
        """Count the memory of sparse features, as if the op read every column."""
        nodes, entries = self.extent.count(op.rows), self.local_graph.feature_entries(op.rows)
        width = self.local_graph.shard.features.shape[1]
        return self._gpu.sparse(width if transposed else nodes, entries, nodes)

    def _carve(self, memory: Array, offset: int, shape: Shape, dtype: Any) -> Array:
        return hollow(shape, dtype)
