"""Where a plan's offloaded buffers lie, and the copies to and from them."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from gnndask.backends.protocol import BFLOAT16, Array, Backend, OffloadSpace, RowIndex, in_dtype
from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import Fetch
from gnndask.plan.memory import Extent, MemoryMap, bytes_of, shape_of
from gnndask.plan.plan import Buffer, Plan, Stage, Step
from gnndask.runtime.local_graph import LocalGraph

OpenOffload = Callable[[int, int], OffloadSpace]  # of its bytes, and the most fetched at once


def dtype_of(buffer: Buffer, backend: Backend) -> np.dtype:
    stored: dict[str, Any] = {"float64": np.float64, "bfloat16": BFLOAT16, "int64": np.int64}
    return np.dtype(stored.get(buffer.precision, backend.dtype))


def fetched_at_once(plan: Plan, extent: Extent) -> int:
    """The most bytes that a stage fetches for one batch or piece."""

    def window(step: Step) -> int:
        out = step.output
        part = (
            out if out.is_partial else Buffer(out.rows, out.width, "batch", out.op, out.precision)
        )
        return bytes_of(part, plan, extent)

    fetches = (
        [step for step in stage.steps if isinstance(step.op, Fetch)] for stage in plan.stages
    )
    return max((sum(map(window, steps)) for steps in fetches), default=0)


class Offloader:
    """Moves rows of a plan's offloaded buffers to and from the offload space."""

    def __init__(
        self,
        plan: Plan,
        extent: Extent,
        memory: MemoryMap,
        local_graph: LocalGraph,
        backend: Backend,
        open_offload: OpenOffload | None,
    ) -> None:
        """With no `open_offload`, it is only for a dry run."""
        self._local_graph, self._offsets = local_graph, memory.offloaded
        self._forms = {
            buffer: (shape_of(buffer, plan, extent)[-2:], dtype_of(buffer, backend))
            for buffer in memory.offloaded
        }
        self._indices: dict[tuple[Nodes, Nodes], np.ndarray] = {}
        if memory.offloaded and open_offload:
            self._space = open_offload(memory.offloaded_bytes, fetched_at_once(plan, extent))
            for buffer in memory.offloaded:
                if isinstance(buffer.op, ops.Features):
                    self._offload_features(buffer, buffer.op)

    def put(self, buffer: Buffer, rows: Array, start: int) -> None:
        """Offloads a buffer's rows from `start` on."""
        self._space.put(rows, self._offsets[buffer] + start * self._row_bytes(buffer))

    def get(self, buffer: Buffer, rows: Array, start: int) -> None:
        """Fetch a buffer's rows from `start` on into `rows`, and prefetch the next batch."""
        (count, _), row_bytes = self._forms[buffer][0], self._row_bytes(buffer)
        offset = self._offsets[buffer] + start * row_bytes
        self._space.get(rows, offset)
        left = (count - start) * row_bytes - rows.nbytes
        self._space.expect(offset + rows.nbytes, min(rows.nbytes, left))

    def get_rows(self, buffer: Buffer, rows: Array, start: int, nodes: Nodes, index: Array) -> None:
        """As `get`, for rows on other nodes. `index` has their positions among the buffer's."""
        assert isinstance(buffer.rows, Nodes)
        if (key := (nodes, buffer.rows)) not in self._indices:
            self._indices[key] = self._local_graph.positions(*key)
        wanted = RowIndex(self._indices[key], index, self._forms[buffer][0][0])
        self._space.get_rows(rows, self._offsets[buffer], wanted.cut(start, start + len(rows)))

    def expect(self, stage: Stage) -> None:
        """Prefetch the slabs that a stage fetches whole."""
        for step in stage.steps:
            if isinstance(step.op, Fetch) and not step.output.is_partial:
                shape, dtype = self._forms[step.inputs[0]]
                self._space.expect(self._offsets[step.inputs[0]], prod(shape) * dtype.itemsize)

    def read(self, buffer: Buffer) -> np.ndarray:
        host = np.empty(*self._forms[buffer])
        self._space.get_to_host(host, self._offsets[buffer])
        return host

    def _row_bytes(self, buffer: Buffer) -> int:
        (_, width), dtype = self._forms[buffer]
        return width * dtype.itemsize

    def _offload_features(self, buffer: Buffer, op: ops.Features) -> None:
        offset, dtype = self._offsets[buffer], self._forms[buffer][1]
        for rows, block in self._local_graph.feature_blocks(op):
            at = offset + rows.start * self._row_bytes(buffer)
            self._space.put_from_host(in_dtype(block, dtype), at)
